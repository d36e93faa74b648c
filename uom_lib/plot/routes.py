"""Routes on a large map: a picture, and a figure that plans in the reader's browser."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm

from uom_lib.domains.grid_map import GridMap
from uom_lib.options.landmarks.routes import LandmarkOptions
from uom_lib.plot.frames import Frame, packed
from uom_lib.plot.style import COLOURS, DIVERGING, INK, ORANGE, subplots

GOAL_STEPS, HAZARD_COST, HAZARD_WIDTH = 3, 3, 0.06  # the last is a share of the map's longer side


def map_values(grid: GridMap, values: Any, ax: Any = None, label: str = "", **options: Any) -> Axes:
    """Colour each free cell of a map by its value. Options go to ``imshow``.

    Examples
    --------
    >>> ul.plot.map_values(ul.domains.GridMap(["..@"]), [1, -1], label="reward").get_xlabel()
    'column'
    """
    ax = ax or subplots(width=5, height=4)[1]
    colours = colormaps[options.pop("cmap", DIVERGING)].with_extremes(bad=COLOURS["wall"])
    scale = {} if {"norm", "vmin", "vmax"} & set(options) else {"norm": CenteredNorm()}
    image = ax.imshow(grid.image(values), colours, interpolation="nearest", **scale, **options)
    if label:
        plt.colorbar(image, ax=ax, label=label, shrink=0.8)
    ax.set(xlabel="column", ylabel="row")
    return ax  # type: ignore[no-any-return, unused-ignore]


def route_map(grid: GridMap, routes: LandmarkOptions) -> Frame:
    """Drag goals and hazards over a map, and watch the route follow.

    The page holds the models of ``routes``, at about 30 bytes a cell, and needs no kernel.

    Examples
    --------
    >>> grid = ul.domains.GridMap.caves(60, seed=0)
    >>> ul.plot.route_map(grid, ul.landmark_options(grid.mdp, gamma=0.999, seed=0)).title
    'Routes on a large map'
    """
    pairs = zip(grid.mdp.transitions, routes.mdp.transitions, strict=False)
    if routes.mdp.terminal.any() or any(P.shape != Q.shape or (P != Q).sum() for P, Q in pairs):
        raise ValueError("routes were made for another MDP; pass landmark_options(grid.mdp, ...).")
    height, width = grid.free.shape
    radius = HAZARD_WIDTH * max(height, width)

    def squared_distances(place: Any) -> Any:
        return ((grid.xy - place) ** 2).sum(axis=1)

    # The opening view: hazards lie on the way that would be best without them.
    start, goal = (squared_distances(at * np.array([width, height])).argmin() for at in (0.1, 0.9))
    reward, hazards = 1.0 * (abs(grid.xy - grid.xy[goal]).sum(axis=1) <= GOAL_STEPS), []
    for share in (0.5, 0.25, 0.75):
        way = grid.path(routes.plan(reward).act, start)
        hazards.append(way[int(share * len(way))])
        cost = HAZARD_COST * (1 - squared_distances(grid.xy[hazards[-1]]) / radius**2)
        reward = np.where(cost > 0, np.minimum(reward, -cost), reward)

    def still() -> Axes:
        ax = map_values(grid, reward, label="reward")
        ax.plot(*grid.xy[grid.path(routes.plan(reward).act, start)].T, color=ORANGE, linewidth=2)
        for state, mark, colour in [(start, "S", INK), (goal, "+", COLOURS["goal"])]:
            disc = {"boxstyle": "circle", "facecolor": colour, "edgecolor": "white"}
            ax.annotate(mark, grid.xy[state], color="white", ha="center", va="center", bbox=disc)
        return ax

    arrays = {
        "regions": np.nan_to_num(grid.image(routes.region + 1)).astype(int),  # 0 where blocked
        **{name: getattr(routes, name) for name in ("landmarks", "homing", "starts")},
    }
    for name, X in [("u", routes.U), ("m", routes.M)]:
        arrays |= {f"{name}Bounds": X.indptr, f"{name}Columns": X.indices, f"{name}Weights": X.data}
    data = {
        "arrays": {name: packed(array) for name, array in arrays.items()},
        "world": {"width": width, "height": height, "gamma": routes.gamma, "slip": grid.slip},
        "shapes": {"goalSteps": GOAL_STEPS, "hazardCost": HAZARD_COST, "radius": radius},
        "opening": [("start", start), ("goal", goal), *(("hazard", s) for s in hazards)],
    }
    return Frame("routes", data, title="Routes on a large map", still=still)

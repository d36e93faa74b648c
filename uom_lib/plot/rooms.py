"""Rooms in which the reader drops goals and hazards, and the page plans for them."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from scipy import sparse

from uom_lib.book.runs import bump
from uom_lib.checks import as_floats
from uom_lib.discovery.pipeline import Skills
from uom_lib.domains.rooms import Rooms
from uom_lib.plot.discovery import plan
from uom_lib.plot.frames import Frame, packed
from uom_lib.plot.style import COLOURS
from uom_lib.plot.worlds import walls

MAX_NODES, MAX_CELLS = 5000, 1000
FINE = 8  # pixels along the side of a cell
GOAL, HAZARD = 1, -5  # the heights of the bumps


def _packed_rows(chances: sparse.csr_array) -> list[list[str]]:
    """The size of each row, and the column and 16-bit share of each entry."""
    shares = np.rint(65535 * chances.data).astype(int)
    return [packed(part) for part in (np.diff(chances.indptr), chances.indices, shares)]


def _arrivals(skills: Skills, shape: tuple[int, ...]) -> sparse.csr_array:
    """The chance that each action from each node arrives in each pixel."""
    events, imagined = skills.holds.dynamics.events, skills.holds.imagined
    chances, places = events.jumps, events.arrivals
    if imagined is not None:
        smooth = imagined.goes_on.swapaxes(0, 1).reshape(chances.shape[0], -1)
        order = np.arange(smooth.size).reshape(imagined.goes_on.shape).swapaxes(0, 1).ravel()
        rows = np.arange(len(smooth)).repeat(smooth.shape[1])
        chances = sparse.hstack([chances, sparse.csr_array((smooth.ravel(), (rows, order)))])
        places = np.vstack([places, imagined.arrivals])
    pixels = np.ravel_multi_index(tuple((FINE * places.T).astype(int)), shape, mode="clip")
    return (chances @ sparse.eye_array(np.prod(shape), format="csr")[pixels]).tocsr()


def _opening_view(skills: Skills, env: Rooms, bumps: list[list[float]]) -> Axes:
    if not bumps:
        return walls(env)
    solved = skills.plan(lambda states: sum(h * bump(at)(states) for *at, h in bumps))
    ax = walls(env, plan(solved, solved.rollouts(env, 6, max_steps=70)))
    for x, y, height in bumps:
        role, marker = ("goal", "P") if height > 0 else ("hazard", "X")
        ax.scatter(x, y, s=130, marker=marker, color=COLOURS[role], edgecolor="white", zorder=5)
    return ax


def playground(skills: Skills, env: Rooms, goals: Any = (), hazards: Any = ()) -> Frame:
    """An interactive figure: drop goals and hazards into rooms, and see the plan change.

    Each adds a Gaussian bump of width 1 to the reward, of height 1 for a goal and −5 for a hazard.
    The page finds the values that ``skills.plan`` would. Its paths take the action that is
    best at the nearest nodes, through the real dynamics.

    Parameters
    ----------
    skills, env
        Skills with a hold of 1, no transform and at most 5,000 nodes, and the rooms they are for,
        which have at most 1,000 cells and no goal of their own.
    goals, hazards : arrays of shape (m, 2)
        What is there at first.

    Examples
    --------
    >>> env = ul.domains.Rooms(["..#..", ".....", "..#.."])
    >>> ul.plot.playground(ul.discover(env, 20_000, hold=1), env, goals=[[4, 2]]).title
    'Drop goals and hazards into the rooms'
    """
    n_nodes = len(skills.graph.nodes)
    if not (
        hasattr(env, "walls")
        and (skills.hold, skills.transform, skills.steps.dim, len(skills.counts)) == (1, None, 2, 4)
        and n_nodes <= MAX_NODES
        and env.walls.size <= MAX_CELLS
        and not skills.steps.terminated.any()
    ):
        raise ValueError(
            f"skills has hold {skills.hold} and {n_nodes:,} nodes; pass ul.domains.Rooms with no "
            f"goal and at most {MAX_CELLS:,} cells, and its skills, with hold=1, no "
            f"transform and at most {MAX_NODES:,} nodes."
        )
    bumps = [
        [x, y, height]
        for name, places, height in (("goals", goals, GOAL), ("hazards", hazards, HAZARD))
        for x, y in as_floats(name, places, (1, 2)).reshape(-1, 2).tolist()
    ]
    shape = tuple(FINE * side for side in env.walls.shape)
    pixels = (np.indices(shape).reshape(2, -1).T + 0.5) / FINE
    data = {
        "walls": env.walls.astype(int),
        "stride": env.stride,
        "noise": env.noise,
        "gamma": float(skills.gamma),
        "fine": FINE,
        "tried": skills.holds.dynamics.tried.ravel().astype(int),
        "moves": _packed_rows(skills.holds.moves),
        "arrivals": _packed_rows(_arrivals(skills, shape)),
        "features": _packed_rows(skills.features(pixels)),
        "bumps": bumps,
        "heights": {"goal": GOAL, "hazard": HAZARD},
        "colours": {role: COLOURS[role] for role in ("goal", "hazard", "wall")},
    }
    title = "Drop goals and hazards into the rooms"
    return Frame("playground", data, title, still=lambda: _opening_view(skills, env, bumps))

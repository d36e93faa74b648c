"""Pictures of discovered skills and of plans."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import CenteredNorm

from uom_lib.checks import Floats
from uom_lib.discovery.pipeline import Skills
from uom_lib.discovery.plans import Plan
from uom_lib.experience.transitions import Transitions
from uom_lib.plot.projection import cluster_colours, name_axes, number_clusters, project
from uom_lib.plot.style import COLOURS, DIVERGING, INK, subplots

MAX_DOTS = 30_000


def _sample(steps: Transitions) -> Floats:
    """At most ``MAX_DOTS`` of the states, without the repeats that bumps into walls leave."""
    states = steps.states[np.r_[True, np.diff(steps.states, axis=0).any(axis=1)]]
    return states[:: -(-len(states) // MAX_DOTS)]


def skills(skills: Skills, *, dims: tuple[int, int] = (0, 1), ax: Axes | None = None) -> Axes:
    """The stored states coloured by region, with an arrow for each skill between two regions.

    ``dims`` are two axes of the untransformed state. Crosses mark where episodes terminated.

    Examples
    --------
    >>> skills = ul.discover(ul.domains.Rooms(["..#..", ".....", "..#.."]), 20_000)
    >>> ul.plot.skills(skills).get_xlabel()
    'state[0]'
    """
    if not isinstance(skills, Skills):
        raise ValueError(f"skills is a {type(skills).__name__}; pass what ul.discover returns.")
    steps, states = skills.steps, _sample(skills.steps)
    places, regions = project(states, dims), skills.regions(states)
    ax = ax or subplots(width=4.6, height=3.8)[1]
    ax.scatter(places[:, 0], places[:, 1], c=cluster_colours(regions), s=3, alpha=0.4, linewidths=0)
    ends = project(steps.next_states[steps.terminated][:MAX_DOTS], dims)
    ax.scatter(ends[:, 0], ends[:, 1], color=INK, marker="x", s=14, linewidths=0.8)
    centres = number_clusters(ax, places, regions)
    arrow = {"arrowstyle": "-|>", "connectionstyle": "arc3,rad=0.2", "shrinkA": 11, "shrinkB": 11}
    for skill in skills.prototypes:
        if skill.source in centres and skill.target in centres:
            tip, tail = tuple(centres[skill.target]), tuple(centres[skill.source])
            ax.annotate("", tip, tail, arrowprops={**arrow, "color": INK})
    return name_axes(ax, steps.dim, dims)


def plan(
    plan: Plan,
    rollouts: Transitions | None = None,
    *,
    dims: tuple[int, int] = (0, 1),
    colorbar: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """The plan's value wherever there are data, and the paths of ``rollouts`` from their rings.

    ``dims`` are two axes of the untransformed state; the value is averaged over the others. A
    one-dimensional state is drawn against its value, without paths.

    Examples
    --------
    >>> env = ul.domains.Rooms(["..#..", ".....", "..#.."], max_steps=50)
    >>> plan = ul.discover(env, 20_000).plan(lambda states: states[:, 0] > 4)
    >>> ul.plot.plan(plan, plan.rollouts(env, 3)).get_ylabel()
    'state[1]'
    """
    if not isinstance(plan, Plan):
        raise ValueError(f"plan is a {type(plan).__name__}; pass what skills.plan returns.")
    states = _sample(plan.skills.steps)
    places, values = project(states, dims), plan.value(states)
    ax = ax or subplots(width=4.6, height=3.8)[1]
    name_axes(ax, states.shape[1], dims, "predicted return")
    if states.shape[1] == 1:
        ax.scatter(states, values, color=COLOURS["UOM"], s=3, linewidths=0)
        return ax
    norm = CenteredNorm(halfrange=1.25 * abs(values).max() or 1)  # pale enough to draw on
    tiles = ax.hexbin(
        places[:, 0], places[:, 1], values, gridsize=24, cmap=DIVERGING, norm=norm, linewidths=0.2
    )
    if colorbar:
        plt.colorbar(tiles, ax=ax, label="predicted return", shrink=0.8)
    if rollouts is not None:
        tails, tips = project(rollouts.states, dims), project(rollouts.next_states, dims)
        lines: Any = np.stack([tails, tips], axis=1)
        ax.add_collection(LineCollection(lines, color=INK, linewidth=0.9, zorder=3))
        starts = tails[~np.roll(rollouts.continues, 1)]
        ax.scatter(starts[:, 0], starts[:, 1], s=22, facecolor="white", edgecolor=INK, zorder=4)
    return ax

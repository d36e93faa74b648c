"""Backdrops for figures of the continuous domains."""

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PatchCollection
from matplotlib.patches import Rectangle

from uom_lib.domains.multi_valley import GOAL_RADIUS, RIDGE, MultiValley
from uom_lib.domains.rooms import Rooms
from uom_lib.plot.style import COLOURS


def walls(env: Rooms, ax: Axes | None = None) -> Axes:
    """Draw the walls of continuous rooms, above any image or points, and frame the axes to them.

    Examples
    --------
    >>> ul.plot.walls(ul.domains.Rooms()).get_xlabel()
    'x'
    """
    ax = ax or plt.gca()
    blocks = [Rectangle((x, y), 1, 1) for x, y in np.argwhere(env.walls)]
    ax.add_collection(PatchCollection(blocks, color=COLOURS["wall"], linewidth=0.3, zorder=2.5))
    return _framed(ax, env)


def valleys(env: MultiValley, ax: Axes | None = None) -> Axes:
    """Draw the multi-valley from above: its ridges dashed, and a square round each goal.

    Examples
    --------
    >>> len(ul.plot.valleys(ul.domains.MultiValley(), ul.plot.subplots()[1]).patches)
    4
    """
    ax = ax or plt.gca()
    for line in (ax.axvline, ax.axhline):
        line(RIDGE, color=COLOURS["wall"], linestyle="--", linewidth=1, zorder=2.5)
    side = 2 * GOAL_RADIUS
    for x, y in env.centres - GOAL_RADIUS:
        ax.add_patch(Rectangle((x, y), side, side, fill=False, color=COLOURS["wall"], zorder=2.5))
    return _framed(ax, env)


def _framed(ax: Axes, env: Rooms | MultiValley) -> Axes:
    low, high = env.observation_space.low, env.observation_space.high
    ax.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]), xlabel="x", ylabel="y", aspect="equal")
    ax.spines[:].set_visible(True)
    return ax

"""States on the page: two of their axes, and the colours and numbers of their clusters."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array

from uom_lib.checks import Floats, Ints, as_count
from uom_lib.plot.style import CYCLE, GREY


def project(states: Floats, dims: Sequence[int]) -> Floats:
    """The two axes ``dims`` of each state. One-dimensional states lie along y = 0."""
    if (dim := states.shape[1]) == 1:
        return np.pad(states, [(0, 0), (0, 1)])
    if np.shape(dims) != (2,) or max(as_count("an entry of dims", k, 0) for k in dims) >= dim:
        raise ValueError(f"dims is {dims!r}; pass two axes from 0 to {dim - 1}.")
    return states[:, list(dims)]


def name_axes(ax: Axes, dim: int, dims: Sequence[int], upwards: str = "") -> Axes:
    """Label the axes that have no label. ``upwards`` is drawn against a one-dimensional state."""
    x, y = ("state[0]", upwards) if dim == 1 else (f"state[{k}]" for k in dims)
    ax.set(xlabel=ax.get_xlabel() or x, ylabel=ax.get_ylabel() or y)
    return ax


def cluster_colours(clusters: Ints) -> Floats:
    """The RGBA colour of each cluster; colours repeat after eight."""
    return to_rgba_array(CYCLE)[clusters % len(CYCLE)]


def number_clusters(ax: Axes, places: Floats, clusters: Ints) -> dict[int, Floats]:
    """Write each cluster's number at the median of its places, and return those centres."""
    centres = {k: np.median(places[clusters == k], axis=0) for k in np.unique(clusters)}
    disc = {"boxstyle": "circle,pad=0.15", "facecolor": "white", "edgecolor": GREY}
    for k, (x, y) in centres.items():
        ax.text(x, y, str(k), ha="center", va="center", bbox=disc, zorder=6)
    return centres

"""Pictures of a partition, its merge tree, and the runs of a skill."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import to_rgba_array

from uom_lib.checks import as_count, as_number, as_states
from uom_lib.graphs.partition import Partition, check_partition
from uom_lib.plot.projection import cluster_colours, name_axes, number_clusters, project
from uom_lib.plot.style import GREY, INK, subplots
from uom_lib.skills.learner import Episodes

MAX_NUMBERED = 40


def partition(
    parts: Partition,
    states: Any = None,
    *,
    dims: tuple[int, int] = (0, 1),
    nodes: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """Numbered clusters, in colours that repeat after eight.

    Parameters
    ----------
    parts : Partition
    states : array of shape (rows, dim), optional
        Drawn as faint dots, at most 20,000 of them. Without them a two-dimensional partition is
        drawn as filled regions.
    dims
        The two axes of the state to project on.
    nodes
        Whether to draw the nodes, and the edges that the partition cuts.

    Examples
    --------
    >>> steps = ul.collect(ul.domains.Rooms(), n_steps=5000, seed=0)
    >>> ax = ul.plot.partition(ul.partition(ul.fige(steps, 40), n_clusters=4))
    >>> [text.get_text() for text in ax.texts]
    ['0', '1', '2', '3']
    """
    check_partition(parts)
    ax = ax or subplots()[1]
    graph = parts.graph
    places = project(graph.nodes, dims)
    if states is not None:
        points = as_states("states", states, graph.nodes.shape[1])
        points = points[:: len(points) // 20_000 + 1]
        colours = cluster_colours(parts.assign(points))
        x, y = project(points, dims).T
        ax.scatter(x, y, s=2, c=colours, alpha=0.25, lw=0, rasterized=True)
    elif graph.nodes.shape[1] == 2:
        low, high = graph.nodes.min(axis=0), graph.nodes.max(axis=0)
        margin = np.where(high > low, high - low, graph.span) / np.sqrt(4 * len(places))
        grid = np.stack(np.meshgrid(*np.linspace(low - margin, high + margin, 300).T), axis=-1)
        regions = parts.assign(grid.reshape(-1, 2)).reshape(300, 300)
        x, y = grid[..., dims[0]], grid[..., dims[1]]
        ax.pcolormesh(x, y, 0.7 + 0.3 * cluster_colours(regions), rasterized=True, zorder=0)
    if nodes:
        ends = np.column_stack(graph.weights.nonzero())
        cut = ends[parts.labels[ends[:, 0]] != parts.labels[ends[:, 1]]]
        ax.add_collection(LineCollection(list(places[cut]), colors=INK, linewidths=0.7, zorder=3))
        x, y = places.T
        ax.scatter(x, y, s=12, c=cluster_colours(parts.labels), edgecolors=INK, lw=0.3, zorder=4)
    numbered = parts.labels < MAX_NUMBERED
    number_clusters(ax, places[numbered], parts.labels[numbered])
    return name_axes(ax, graph.nodes.shape[1], dims)


def merge_tree(parts: Partition, threshold: float | None = None, *, ax: Axes | None = None) -> Axes:
    """The merge tree, with each merge at its normalised cut and narrower bottlenecks higher up.

    Branches inside a cluster have its colour, and a dashed line marks ``threshold``.

    Examples
    --------
    >>> steps = ul.collect(ul.domains.Rooms(), n_steps=5000, seed=0)
    >>> ul.plot.merge_tree(ul.partition(ul.fige(steps, 40)), threshold=-0.03).get_ylabel()
    'normalised cut'
    """
    check_partition(parts)
    cut = 0 if threshold is None else -as_number("threshold", threshold, -2, 0)
    ax = ax or subplots()[1]
    n, children = len(parts.labels), parts.merges[:, :2].astype(int)
    size = np.concatenate([np.ones(n), parts.merges[:, 3]])
    height = np.concatenate([np.full(n, 2.0), -parts.merges[:, 2]])

    # From the roots down, find where each subtree's leaves begin; then centre each fork.
    x, roots = np.zeros(len(size)), np.setdiff1d(np.arange(len(size)), children)
    x[roots] = size[roots].cumsum() - size[roots]
    for union, (a, b) in reversed(list(enumerate(children, n))):
        x[a], x[b] = x[union], x[union] + size[a]
    cluster, forks = np.resize(parts.labels, len(size)), []
    for union, (a, b) in enumerate(children, n):
        x[union] = (x[a] + x[b]) / 2
        cluster[union] = cluster[a] if cluster[a] == cluster[b] else -1
        forks.append(np.column_stack([x[[a, a, b, b]], height[[a, union, union, b]]]))
    colours = np.where(cluster[n:, None] < 0, to_rgba_array(INK), cluster_colours(cluster[n:]))
    ax.add_collection(LineCollection(forks, colors=colours, linewidths=0.9))
    if cut:
        ax.axhline(cut, color=GREY, ls="--", lw=1)
    top = min(height.min(), cut or 2) / 1.5
    ax.set(yscale="log", ylim=(2, top), xlim=(-1, n), xticks=[])
    ax.set(xlabel="nodes", ylabel="normalised cut")
    return ax


def skill_runs(
    episodes: Episodes,
    option: int,
    n_runs: int = 10,
    *,
    min_steps: int = 1,
    dims: tuple[int, int] = (0, 1),
    ax: Axes | None = None,
) -> Axes:
    """The paths of the last ``n_runs`` finished runs of an option, each from a ring to a dot.

    ``episodes`` comes from ``QLearner.run(record=True)``. Runs under ``min_steps`` are passed over.

    Examples
    --------
    >>> learner = ul.QLearner(ul.domains.Rooms(), ul.Tiles([0, 0], [9, 9], 3))
    >>> ax = ul.plot.skill_runs(learner.run(n_steps=100, record=True), option=0, n_runs=3)
    >>> len(ax.lines)
    3
    """
    steps, stopped, cut = episodes.steps, episodes.stopped, episodes.cut
    if steps is None or stopped is None or cut is None or episodes.option is None:
        raise ValueError("episodes holds no steps; pass record=True to QLearner.run.")
    ax = ax or subplots()[1]
    stops = np.flatnonzero(stopped | cut) + 1
    starts = np.append(0, stops[:-1])
    wanted = (stopped & (episodes.option == option))[stops - 1] & (stops - starts >= min_steps)
    for start, stop in np.column_stack([starts, stops])[wanted][-as_count("n_runs", n_runs) :]:
        path = project(np.vstack([steps.states[start], steps.next_states[start:stop]]), dims)
        ax.plot(*path.T, color=INK, lw=0.6, alpha=0.8, zorder=4)
        x, y = path[[0, -1]].T
        ax.scatter(x, y, s=11, c=["white", INK], edgecolors=INK, lw=0.6, zorder=5)
    return ax

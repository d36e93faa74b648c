"""Transition graphs, still and iteration by iteration."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from numpy.typing import ArrayLike
from scipy import sparse

from uom_lib.checks import Floats, as_floats
from uom_lib.experience.transitions import Transitions, check_steps
from uom_lib.graphs.cells import Cells
from uom_lib.graphs.graph import Graph, check_graph, connect
from uom_lib.plot.frames import Frame
from uom_lib.plot.projection import cluster_colours, name_axes, project
from uom_lib.plot.style import COLOURS, INK, subplots

MAX_FRAME_NODES = 100_000


def _lines(graph: Graph) -> tuple[np.ndarray, Floats]:
    """Pairs of joined nodes, and for each its larger share of the weight that leaves a node."""
    moves = sparse.triu(graph.weights, 1) + sparse.tril(graph.weights, -1)
    shares = sparse.diags_array(1 / np.maximum(moves.sum(axis=1), 1e-300)) @ moves
    both = sparse.triu(shares.maximum(shares.T)).tocoo()
    return np.column_stack([both.row, both.col]), both.data.clip(0, 1)


def graph(
    graph: Graph,
    ax: Axes | None = None,
    *,
    dims: Sequence[int] = (0, 1),
    color: Any = COLOURS["FIGE"],
    labels: ArrayLike | None = None,
    node_size: float = 9,
) -> Axes:
    """Draw a graph's nodes, and its edges the darker the more often they are taken.

    Self-loops and directions are not drawn. A one-dimensional graph is drawn against its visits.

    Parameters
    ----------
    graph, ax
        What to draw, and where; by default in a new figure.
    dims
        The two axes of the state to project on.
    color
        A Matplotlib colour, or one colour or number for each node.
    labels : array, shape (n_nodes,), optional
        Colour the nodes by cluster instead, as with ``Partition.labels``.
    node_size
        The area of a node, in square points.

    Examples
    --------
    >>> steps = ul.collect(ul.domains.MountainCar(), 2000, seed=0)
    >>> ul.plot.graph(ul.fige(steps, n_nodes=30)).get_xlabel()
    'state[0]'
    """
    check_graph(graph)
    places = project(graph.nodes, dims)
    if len(graph.span) == 1:
        places[:, 1] = graph.visits
    if labels is not None:
        clusters = as_floats("labels", labels, 1).astype(int)
        if len(clusters) != len(places):
            raise ValueError(f"labels has {len(clusters)} entries; pass {len(places)}, one a node.")
        color = cluster_colours(clusters)
    ax = ax or subplots(height=4.5, width=5.5)[1]
    pairs, shares = _lines(graph)
    if len(pairs):
        style: dict[str, Any] = {"alpha": 0.1 + 0.8 * shares, "linewidths": 0.3 + 0.9 * shares}
        ax.add_collection(LineCollection(list(places[pairs]), colors=INK, **style))
    ax.scatter(places[:, 0], places[:, 1], s=node_size, c=color, linewidths=0, zorder=3)
    return name_axes(ax, len(graph.span), dims, "visits")


def iterations(
    graph: Graph, steps: Transitions, *, dims: Sequence[int] = (0, 1), names: Sequence[str] = ()
) -> Frame:
    """An interactive figure in which the reader scrubs through FIGE's iterations.

    Parameters
    ----------
    graph
        A result of ``fige`` with two or more dimensions. Nodes times iterations may be at most
        100,000.
    steps
        The transitions that it was fitted to, from which each iteration's edges are counted.
    dims, names
        The two axes of the state to project on, and what to call them.

    Examples
    --------
    >>> steps = ul.collect(ul.domains.MountainCar(), 2000, seed=0)
    >>> ul.plot.iterations(ul.fige(steps, n_nodes=30, n_iter=3), steps)
    [Interactive figure: FIGE, iteration by iteration. Run this cell to show it.]
    """
    check_graph(graph)
    history, sample, pull = graph.history, graph.sample_forces, graph.consistency_forces
    if history is None or sample is None or pull is None or len(graph.span) < 2:
        raise ValueError("graph must be a result of ul.fige, with two or more dimensions.")
    if (size := history[..., 0].size) > MAX_FRAME_NODES:
        raise ValueError(
            f"graph has {size:,} nodes over all iterations, but a page holds at most "
            f"{MAX_FRAME_NODES:,}; use fewer nodes or iterations."
        )
    if len(names) not in (0, 2):
        raise ValueError(f"names is {names!r}; pass one name for each of the two axes.")
    check_steps(steps, len(graph.span))
    cells = Cells(steps, like=(graph.low, graph.span))
    low, high = project(np.array(cells.bounds), dims)
    high = np.where(high > low, high, low + 1)

    def thousandths(vectors: Floats, origin: Floats | float = 0.0) -> np.ndarray:
        return np.rint(1000 * (project(vectors, dims) - origin) / (high - low)).astype(int).ravel()

    frames: list[dict[str, Any]] = []
    for i, nodes in enumerate(history):
        pairs, shares = _lines(connect(nodes, cells))
        frames.append(
            {
                "nodes": thousandths(nodes, low),
                "edges": np.column_stack([pairs, np.rint(4 * shares).astype(int)]).ravel(),
                "sample": thousandths(sample[i]) if i < len(sample) else [],
                "consistency": thousandths(pull[i]) if i < len(pull) else [],
            }
        )
    data: dict[str, Any] = {
        "frames": frames,
        "states": thousandths(steps.states[:: len(steps) // 2000 + 1], low),
        "names": [str(name) for name in names] or [f"state[{axis}]" for axis in dims],
        "low": low,
        "high": high,
    }
    still = partial(_last_iteration, graph, dims, data["names"])
    return Frame("iterations", data, title="FIGE, iteration by iteration", still=still)


def _last_iteration(fitted: Graph, dims: Sequence[int], names: Sequence[str]) -> Axes:
    ax = subplots(height=3.6, width=5)[1]
    ax.set_xlabel(names[0], parse_math=False)
    ax.set_ylabel(names[1], parse_math=False)
    return graph(fitted, ax, dims=dims)

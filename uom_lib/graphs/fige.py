"""Force-based iterative graph estimation: Algorithm 5.1 of Metzen (2014)."""

from functools import partial
from operator import call

import numpy as np
from numpy.typing import ArrayLike

from uom_lib.checks import Floats, Ints, Seed, as_count, as_floats, as_number, as_states
from uom_lib.compiling import compiled, on_threads, progress
from uom_lib.experience.transitions import Transitions, check_steps
from uom_lib.graphs.cells import Cells
from uom_lib.graphs.graph import Graph, connect


@compiled
def sample_force(nodes: Floats, s: Floats, cell: Ints, force: Floats) -> None:
    """Add F_S (lines 6-7), which pulls each node to the mean of the states in its cell."""
    share = 1 / np.maximum(np.bincount(cell), 1)
    for t in range(len(s)):
        v = cell[t]
        for axis in range(nodes.shape[1]):
            force[v, axis] += share[v] * (s[t, axis] - nodes[v, axis])


@compiled
def consistency_force(nodes: Floats, d: Floats, cell: Ints, next_cell: Ints, force: Floats) -> None:
    """Add F_G (lines 8-10), which moves both ends of an edge to match the steps along it.

    A step d = s' − s from v's cell to w's asks for v at w − d, and for w at v + d. A node is pulled
    half by the mean wish of the steps that leave its cell, and half by that of those that arrive.
    """
    leaving_share = 0.5 / np.maximum(np.bincount(cell), 1)
    arriving_share = 0.5 / np.maximum(np.bincount(next_cell), 1)
    for t in range(len(d)):
        v, w = cell[t], next_cell[t]
        for axis in range(nodes.shape[1]):
            force[v, axis] += leaving_share[v] * (nodes[w, axis] - d[t, axis] - nodes[v, axis])
        for axis in range(nodes.shape[1]):
            force[w, axis] += arriving_share[w] * (nodes[v, axis] + d[t, axis] - nodes[w, axis])


def fige(
    steps: Transitions,
    n_nodes: int | None = None,
    n_iter: int = 15,
    seed: Seed = 0,
    *,
    init: ArrayLike | None = None,
    scale: bool = True,
    consistency: float = 0.5,
    step_size: ArrayLike | None = None,
) -> Graph:
    """Fit a transition graph by FIGE (Metzen 2014, Algorithm 5.1).

    Nodes start far apart. Each iteration moves them by two forces: one pulls a node to the mean
    of the states in its cell, as k-means does, and the other to where the graph's edges match
    the observed displacements. Time and memory are linear in the number of transitions.

    Parameters
    ----------
    steps
        Transitions with states of any dimension. Discrete actions give off-policy weights;
        continuous or missing ones give on-policy weights.
    n_nodes
        At most the number of distinct states. By default 250, or as many as ``init`` has.
    n_iter
        How many times the nodes move; 0 leaves them at the start.
    seed
        Chooses the state from which the farthest-point traversal starts.
    init : array, shape (n_nodes, dim), optional
        Start from these nodes instead, given in the units of the states.
    scale
        Measure distances after scaling each axis to [0, 1] by its observed range. Turn it off
        when the axes share a unit.
    consistency
        The consistency force's share of each move, in [0, 1]. With 0 and ``step_size=1``, FIGE
        is Lloyd's k-means.
    step_size : float or array, shape (n_iter,), optional
        In (0, 1]. By default five iterations each of 1, 1/2, 1/3, and so on.

    Returns
    -------
    Graph
        With the nodes and forces of every iteration.

    Examples
    --------
    >>> angle = np.arange(201) / 10
    >>> circle = np.column_stack([np.cos(angle), np.sin(angle)])
    >>> graph = ul.fige(ul.Transitions(circle[:-1], None, circle[1:]), n_nodes=8)
    >>> graph
    Graph(8 nodes, 16 edges, dim=2, on-policy weights)
    >>> graph.history.shape
    (16, 8, 2)
    """
    dim, n_iter = check_steps(steps), as_count("n_iter", n_iter, 0)
    consistency = as_number("consistency", consistency, 0, 1)
    if step_size is None:
        step_size = 1 / (np.arange(n_iter) // 5 + 1)
    sizes = as_floats("step_size", step_size, (0, 1))
    if sizes.shape not in ((), (n_iter,)) or ((sizes <= 0) | (sizes > 1)).any():
        raise ValueError(f"step_size is {sizes}; pass one number in (0, 1], or {n_iter} of them.")
    start = None if init is None else as_states("init", init, dim, least=1)
    if start is not None and n_nodes not in (None, len(start)):
        raise ValueError(
            f"n_nodes is {n_nodes}, but init has {len(start)} rows; leave n_nodes out."
        )
    cells = Cells(steps, scale)
    if start is None:
        start = cells.spread(250 if n_nodes is None else n_nodes, seed)

    s, d = steps.states, steps.next_states - steps.states
    history = np.tile(start, (n_iter + 1, 1, 1))
    f_s, f_g = np.zeros((2, n_iter, *start.shape))
    for i, alpha in enumerate(progress("FIGE", iterable=np.broadcast_to(sizes, n_iter))):
        nodes = history[i]
        cell, next_cell = cells.assign(nodes)
        find_f_s = partial(sample_force, nodes, s, cell, f_s[i])
        find_f_g = partial(consistency_force, nodes, d, cell, next_cell, f_g[i])
        on_threads(call, [find_f_s, find_f_g])
        history[i + 1] = nodes + alpha * ((1 - consistency) * f_s[i] + consistency * f_g[i])
    return connect(history[-1], cells, history=history, sample_forces=f_s, consistency_forces=f_g)

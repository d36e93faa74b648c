"""Regions that meet only in narrow passages, whatever the frame rate and the size of the graph.

:func:`partition` compares the chance of leaving a cluster in one step with a threshold, so its
answer changes with the length of a step. Here a passage is compared with the space on either side
of it. The slowest modes of diffusion on the graph are nearly level within a room and change in its
doors, so a sweep from low values to high ones passes through each door (Shi and Malik 2000).
"""

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.csgraph import connected_components, dijkstra
from scipy.sparse.linalg import eigsh

from uom_lib.checks import Flags, Floats, Ints, Seed, as_count, as_generator
from uom_lib.experience.transitions import Transitions, check_steps
from uom_lib.graphs.cells import Cells
from uom_lib.graphs.graph import Graph, check_graph, connect
from uom_lib.graphs.merging import merge_tree
from uom_lib.graphs.partition import Partition, make_partition

NARROW = 0.4  # a passage is at most this wide, beside the space on either side
SMALLEST = 1 / 50  # a region's least share of the graph
N_MODES = 4  # the modes that are swept, with the constant one
FAINT = 0.1  # a node with under this share of the usual traffic counts for less


def find_regions(
    graph: Graph, steps: Transitions, n_clusters: int | None = None, seed: Seed = 0
) -> Partition:
    """Cut a graph at every passage that is under two fifths as wide as the space on both sides.

    A space without such a passage is one region. Separate pieces are separate regions, but a piece
    with under a fiftieth of the graph joins the nearest region, as does a node without edges.

    Parameters
    ----------
    graph, steps
        A graph, and the experience on it, in its coordinates. Only changes of cell count, in
        either direction.
    n_clusters
        Find this many regions instead, by spectral clustering. If the graph has more pieces than
        that, or fewer nodes, the nearest possible number is returned with a warning.
    seed
        For the eigensolver's start, on which the result barely depends.

    Returns
    -------
    Partition
        Its merge tree joins the nodes of each region first, and then the regions.

    Examples
    --------
    >>> from uom_lib.discovery.regions import find_regions
    >>> steps = ul.collect(ul.domains.Rooms(), n_steps=30_000, seed=0)
    >>> find_regions(ul.fige(steps, 200), steps).n_clusters
    4
    """
    check_graph(graph)
    check_steps(steps, len(graph.span))
    n_clusters = None if n_clusters is None else as_count("n_clusters", n_clusters)
    rng, crossings = as_generator(seed), _crossings(graph, steps)
    links = _evened(crossings)
    smallest = SMALLEST * links.sum()
    pieces = _pieces(links, np.arange(len(graph.nodes)), smallest)
    if n_clusters is None:
        regions = _cut_at_passages(links, crossings, pieces, smallest, rng)
    else:
        regions = _cluster(links, pieces, n_clusters, rng)

    labels = _labels(links, regions)
    edges = links.tocoo()
    start, end = labels[edges.row], labels[edges.col]
    within, reached = (
        sparse.csr_array((edges.data * kept, edges.coords), edges.shape)
        for kept in ((start >= 0) & (start == end), start >= 0)
    )
    merges = merge_tree(reached, earlier=merge_tree(within))
    return make_partition(graph, labels, labels >= 0, merges, n_clusters)


def _labels(links: sparse.csr_array, regions: list[Ints]) -> Ints:
    """For each node, the region that is fewest edges away, or −1 if no path leads to any."""
    members, labels = np.concatenate(regions), np.full(links.shape[0], -1)
    labels[members] = np.repeat(np.arange(len(regions)), [len(nodes) for nodes in regions])
    closest = dijkstra(
        links, indices=members, unweighted=True, min_only=True, return_predecessors=True
    )[2]
    return np.where(closest >= 0, labels[closest.clip(0)], -1)


def _crossings(graph: Graph, steps: Transitions) -> sparse.csr_array:
    """How often the steps cross between each two cells. Filming faster adds no crossings."""
    counted = connect(graph.nodes, Cells(steps, like=(graph.low, graph.span)))
    counts = sparse.diags_array(counted.visits, dtype=float) @ counted.weights
    crossings = sparse.triu(counts + counts.T, k=1, format="csr")
    return crossings + crossings.T


def _evened(crossings: sparse.csr_array) -> sparse.csr_array:
    """Links that tell the shape of the space rather than how busy it is (Coifman and Lafon 2006).

    Each node's links add up to about 1, but to less where the node was hardly visited.
    """
    traffic = crossings.sum(axis=1)
    usual = np.median(traffic[traffic > 0]) if traffic.any() else 1.0
    scale = sparse.diags_array((traffic + FAINT * usual) ** -0.5)
    return (scale @ crossings @ scale).tocsr()


def _pieces(links: sparse.csr_array, nodes: Ints, smallest: float) -> list[Ints]:
    """The connected parts of ``nodes`` that are large enough, or else the largest."""
    rows = links[nodes]
    _, part = connected_components(rows[:, nodes], directed=False)
    sizes = np.bincount(part, rows.sum(axis=1))
    large = np.flatnonzero(sizes > smallest)
    return [nodes[part == p] for p in (large if len(large) else [sizes.argmax()])]


def _slow_modes(links: sparse.csr_array, k: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """The ``k`` least rates of diffusion on a connected graph, and their modes as columns."""
    n = links.shape[0]
    scale = sparse.diags_array(links.sum(axis=1).clip(1e-300) ** -0.5)
    walk = scale @ links @ scale
    if n <= max(100, 2 * k):
        values, vectors = linalg.eigh(walk.toarray())
    elif np.bincount(dijkstra(links, indices=0, unweighted=True).astype(int)).max() < 250:
        # Few nodes are equally many edges away. So thin a graph mixes slowly, but factors quickly.
        values, vectors = eigsh(walk, k, sigma=1 + 1e-7, v0=rng.random(n), tol=1e-3)
    else:
        values, vectors = eigsh(walk, k, which="LA", v0=rng.random(n), tol=1e-4)
    slowest = np.argsort(-values)[:k]
    return 1 - values[slowest], scale @ vectors[:, slowest]


def _widths(links: sparse.coo_array, rank: Ints) -> Floats:
    """The weight between the nodes up to each rank and all the others."""
    start, end = rank[links.row], rank[links.col]
    return np.bincount(start, links.data * np.sign(end - start), len(rank)).cumsum()


def _narrowest(
    links: sparse.csr_array, crossings: sparse.csr_array, mode: Floats, smallest: float
) -> tuple[float, Flags]:
    """The narrowest passage on a sweep along ``mode``: its relative width, and one side of it."""
    order = mode.argsort()
    rank = order.argsort()
    width, behind = _widths(links.tocoo(), rank), links.sum(axis=1)[order].cumsum()
    beside = np.minimum(np.maximum.accumulate(width), np.maximum.accumulate(width[::-1])[::-1])
    # A count of n crossings may fall short by 2√n through chance alone.
    doubt = 1 + 2 / np.sqrt(_widths(crossings.tocoo(), rank).clip(1))
    allowed = np.minimum(behind, behind[-1] - behind) > smallest
    ratio = np.divide(width * doubt, beside, out=np.ones(len(rank)), where=allowed)
    return ratio.min(), rank <= ratio.argmin()


def _cut_at_passages(
    links: sparse.csr_array,
    crossings: sparse.csr_array,
    pieces: list[Ints],
    smallest: float,
    rng: np.random.Generator,
) -> list[Ints]:
    regions = []
    while pieces:
        nodes = pieces.pop()
        inside, counts = links[nodes][:, nodes], crossings[nodes][:, nodes]
        modes = _slow_modes(inside, N_MODES, rng)[1].T
        sweeps = [_narrowest(inside, counts, mode, smallest) for mode in modes[1:]]
        ratio, side = min(sweeps, key=lambda sweep: sweep[0], default=(1.0, nodes < 0))
        if ratio < NARROW:
            pieces += _pieces(links, nodes[side], smallest) + _pieces(links, nodes[~side], smallest)
        else:
            regions.append(nodes)
    return regions


def _cluster(
    links: sparse.csr_array, pieces: list[Ints], n_clusters: int, rng: np.random.Generator
) -> list[Ints]:
    """Spectral clustering. Each piece gets a cluster for each of the slowest modes that it has."""
    spectra = [_slow_modes(links[nodes][:, nodes], n_clusters, rng) for nodes in pieces]
    rates = sorted((rate, i) for i, (rates, _) in enumerate(spectra) for rate in rates[1:])
    owners = [i for _, i in rates[: max(n_clusters - len(pieces), 0)]]
    regions = []
    for i, (nodes, (_, modes)) in enumerate(zip(pieces, spectra, strict=True)):
        modes = modes[:, : 1 + owners.count(i)]
        # Pivoting picks one node deep inside each cluster (Damle, Minden and Ying 2019).
        weighted = modes.T * np.sqrt(links[nodes].sum(axis=1))
        centres = linalg.qr(weighted, mode="r", pivoting=True)[1][: modes.shape[1]]
        labels = (modes @ linalg.polar(modes[centres].T)[0]).argmax(axis=1)
        labels[centres] = np.arange(len(centres))
        regions += [nodes[labels == label] for label in range(len(centres))]
    return regions

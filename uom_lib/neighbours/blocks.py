"""Exact nearest-node search for many states at once.

States outnumber nodes and stay put while nodes move, so it is the states that are indexed. They
are cut into blocks of near neighbours, the leaves of a k-d tree (``graphs.index``). A block's
bounding box rules out all but a few nodes (the filter of Kanungo et al. 2002), and the rest are
compared with the whole block at once, by vector instructions.

``blocks`` has shape (blocks, dim, BLOCK), and ``boxes`` (blocks, 2, dim): the low and high corners.
"""

from typing import Any

import numpy as np

from uom_lib._checks import Floats, Ints
from uom_lib._compute import compiled
from uom_lib._lanes import WIDE, fence, largest, lesser, load, repeat, store, where

BLOCK = 64  # points that are searched together
GROUP = 8  # blocks that share a first, coarse filter
SPAN = 32  # blocks that the farthest-point traversal can skip at once
NEGLIGIBLE = 36.0  # a mixture component this many nats below the best is lost in rounding
TAYLOR = 1 / np.cumprod([1.0, *range(1, 13)])  # the series of exp


@compiled(fastmath={"contract"}, _nrt=False, forceinline=True)
def _compare(blocks: Floats, b: int, p: int, nodes: Floats, one: int, other: int) -> Any:
    """The squared distances to two nodes from the points of block ``b``, from ``p`` onwards.

    The sums for one node alone would wait for their own last results half of the time.
    """
    to_one, to_other = repeat(0.0, WIDE), repeat(0.0, WIDE)
    for axis in range(nodes.shape[1]):
        points = load(blocks, (b, axis, p), WIDE)
        gap = points - nodes[np.uint64(one), axis]
        to_one = to_one + gap * gap
        gap = points - nodes[np.uint64(other), axis]
        to_other = to_other + gap * gap
        fence()
    return to_one, to_other


@compiled(fastmath={"contract"}, inline="always")
def _filter(
    boxes: Floats, start: int, stop: int, slack: float, columns: Floats, work: Floats
) -> float:
    """Score the nodes in ``work[0]``, and return the most that a candidate for these boxes scores.

    The pivot is the node nearest to the centre of the boxes. Another node, a column of ``columns``,
    is no candidate if the pivot beats it by ``slack`` at every corner, and so everywhere between.
    """
    (dim, n), diagonal = columns.shape, 0.0
    for j in range(n):
        work[0, j] = 0.0
    for axis in range(dim):
        low, high = np.inf, -np.inf
        for b in range(start, stop):
            low, high = min(low, boxes[b, 0, axis]), max(high, boxes[b, 1, axis])
        centre = (low + high) / 2
        work[1, axis] = width = 2 * max(high - centre, centre - low)
        diagonal += width * width
        for j in range(n):
            gap = columns[axis, j] - centre
            work[0, j] += gap * gap
    key: Any = 2**63 - 1
    for j in range(n):  # an argmin that vectorises: a distance's leading bits, then its number
        key = min(key, np.float64(work[0, j]).view(np.int64) & -(2**32) | j)
    pivot = key % 2**32
    least = work[0, pivot]
    for axis in range(dim):
        width, at = work[1, axis], columns[axis, pivot]
        for j in range(n):
            work[0, j] -= width * abs(columns[axis, j] - at)
    return least + slack + 1e-12 * (least + diagonal)  # rounding must never drop the nearest


@compiled(fastmath={"contract"})
def _candidates(boxes: Floats, start: int, slack: float, columns: Floats) -> tuple[Ints, Ints]:
    """For each block of the group at ``start``, the nodes within ``slack`` of being nearest.

    Returns their numbers in order, a row for each block, and the length of each row.
    """
    (dim, n), stop = columns.shape, min(start + GROUP, len(boxes))
    work, shared, count = np.empty((2, max(n, dim))), np.empty(n, np.uint32), 0
    bound = _filter(boxes, start, stop, slack, columns, work)
    for j in range(n):
        shared[np.uint64(count)] = j
        count += not work[0, j] > bound
    near = np.empty((dim, count))
    for axis in range(dim):
        for j in range(count):
            near[axis, j] = columns[axis, shared[j]]
    kept, counts = np.empty((GROUP, count), np.int64), np.empty(GROUP, np.int64)
    for k in range(stop - start):
        bound, length = _filter(boxes, start + k, start + k + 1, slack, near, work), 0
        for j in range(count):
            kept[k, np.uint64(length)] = shared[j]
            length += not work[0, j] > bound
        counts[k] = length
    return kept, counts


@compiled
def nearest_in_blocks(
    blocks: Floats, boxes: Floats, rows: Ints, nodes: Floats, columns: Floats, labels: Ints
) -> None:
    """Write the number of each point's nearest node to its row of ``labels``."""
    found = np.empty(BLOCK, np.int64)
    for start in range(0, len(blocks), GROUP):
        kept, counts = _candidates(boxes, start, 0.0, columns)
        for b in range(start, min(start + GROUP, len(blocks))):
            count = counts[b - start]
            for p in range(0, BLOCK, WIDE):
                least, best = repeat(np.inf, WIDE), repeat(0.0, WIDE)
                for j in range(0, count, 2):
                    one, other = kept[b - start, j], kept[b - start, min(j + 1, count - 1)]
                    to_one, to_other = _compare(blocks, b, p, nodes, one, other)
                    least, best = lesser(to_one, least), where(to_one < least, one, best)
                    least, best = lesser(to_other, least), where(to_other < least, other, best)
                store(found, (p,), best)
            for p in range(min(BLOCK, len(rows) - b * BLOCK)):
                labels[np.uint64(rows[np.uint64(b * BLOCK + p)])] = found[p]


@compiled(fastmath={"contract"}, inline="always")
def _decay(x: float) -> float:
    """exp(-x) for x >= 0, to 1e-14. Unlike a call to the C library, it can be vectorised."""
    z, y = min(x, NEGLIGIBLE) / -64, TAYLOR[12]
    for k in range(11, -1, -1):
        y = y * z + TAYLOR[k]
    for _ in range(6):
        y *= y
    return y if x < NEGLIGIBLE else 0.0


@compiled(fastmath={"contract", "reassoc"}, error_model="numpy")
def mixture_in_blocks(
    blocks: Floats,
    boxes: Floats,
    nodes: Floats,
    columns: Floats,
    terms: Floats,
    logs: Floats,
    moments: Floats,
) -> None:
    """Fill ``logs`` with each point's log-sum-exp, and add to ``moments`` unless it is empty.

    ``terms`` is room for a block's distances to every node, (nodes, BLOCK).
    """
    dim, least, total = nodes.shape[1], np.empty(BLOCK), np.empty(BLOCK)
    for start in range(0, len(blocks), GROUP):
        kept, counts = _candidates(boxes, start, NEGLIGIBLE, columns)
        for b in range(start, min(start + GROUP, len(blocks))):
            count, n_real = counts[b - start], min(BLOCK, len(logs) - b * BLOCK)
            for p in range(0, BLOCK, WIDE):
                closest = repeat(np.inf, WIDE)
                for j in range(0, count, 2):
                    k = min(j + 1, count - 1)
                    pair = _compare(blocks, b, p, nodes, kept[b - start, j], kept[b - start, k])
                    store(terms, (j, p), pair[0])
                    store(terms, (k, p), pair[1])
                    closest = lesser(lesser(*pair), closest)
                store(least, (p,), closest)
            total[:] = 0.0
            for j in range(count):
                for p in range(BLOCK):
                    terms[j, p] = _decay(terms[j, p] - least[p])
                    total[p] += terms[j, p]
            for p in range(n_real):
                logs[b * BLOCK + p] = np.log(total[p]) - least[p]
            for j in range(count if len(moments) else 0):
                node, mass = kept[b - start, j], 0.0
                for p in range(n_real):
                    terms[j, p] /= total[p]
                    mass += terms[j, p]
                moments[node, dim] += mass
                for axis in range(dim):
                    moment = 0.0
                    for p in range(n_real):
                        moment += terms[j, p] * blocks[b, axis, p]
                    moments[node, axis] += moment


@compiled(inline="always")
def _reach(boxes: Floats, b: int, node: Floats) -> float:
    """The squared distance from a node to box ``b``."""
    total = 0.0
    for axis in range(node.shape[1]):
        gap = max(boxes[b, 0, axis] - node[0, axis], node[0, axis] - boxes[b, 1, axis], 0.0)
        total += gap * gap
    return total


@compiled(fastmath={"contract"})
def traverse(
    blocks: Floats, boxes: Floats, gaps: Floats, widest: Floats, picks: Ints, start: int, stop: int
) -> int:
    """Extend ``picks`` by the points farthest from those before; stop if none is left.

    ``gaps`` holds each point's squared distance to the picks. ``boxes`` has a row for each block
    and then for each span of blocks, and ``widest`` the largest gap in each.
    """
    n_blocks, dim = blocks.shape[:2]
    node = np.empty((1, dim))
    for i in range(start, stop):
        for axis in range(dim):
            node[0, axis] = blocks[picks[i - 1] // BLOCK, axis, picks[i - 1] % BLOCK]
        for span in range(n_blocks, len(boxes)):
            if _reach(boxes, span, node) >= widest[span]:
                continue
            first, widest[span] = (span - n_blocks) * SPAN, 0.0
            for b in range(first, min(first + SPAN, n_blocks)):
                if _reach(boxes, b, node) < widest[b]:
                    widest[b] = 0.0
                    for p in range(0, BLOCK, WIDE):
                        squares, _ = _compare(blocks, b, p, node, 0, 0)
                        least = lesser(squares, load(gaps, (b, p), WIDE))
                        store(gaps, (b, p), least)
                        widest[b] = max(widest[b], largest(least))
                widest[span] = max(widest[span], widest[b])
        first = np.argmax(widest[n_blocks:]) * SPAN
        farthest = first + np.argmax(widest[first : min(first + SPAN, n_blocks)])
        if widest[farthest] == 0:
            return i
        picks[i] = farthest * BLOCK + np.argmax(gaps[farthest])
    return stop

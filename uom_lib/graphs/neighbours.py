"""Exact nearest-node search.

One state is compared with every node. Many states are first cut into blocks of near neighbours,
since they outnumber the nodes and stay put while nodes move. A block's bounding box rules out all
but a few nodes (Kanungo et al. 2002), and only those are compared with its states. The box around
a group of blocks has ruled out most nodes before that.

Kernels take sets of points as *columns*, (dim, n), so that the compiler vectorises their loops.
"""

from itertools import chain
from typing import Any

import numpy as np

from uom_lib.checks import Floats, Ints
from uom_lib.compiling import compiled, inlined, on_threads

BLOCK_SIZE = 128  # at most; a multiple of SAMPLE
SAMPLE = 16  # the points of a block that tell which axis is its longest
BLOCKS_PER_GROUP = 32
BLOCKS_PER_PIECE = 256  # one thread's work between two chances for Ctrl-C


@inlined
def squared_distances(columns: Floats, point: Floats, out: Floats) -> None:
    """Write the squared distance from ``point`` to each column."""
    x = point[0]
    for j in range(len(out)):
        out[j] = (columns[0, j] - x) ** 2
    for axis in range(1, len(point)):
        x = point[axis]
        for j in range(len(out)):
            out[j] += (columns[axis, j] - x) ** 2


@inlined
def nearest_node(point: Floats, nodes: Floats, squares: Floats) -> int:
    """The first column of ``nodes`` that is nearest. ``squares`` gets all squared distances."""
    squared_distances(nodes, point, squares)
    # This is argmin, as two searches for a least integer, which the compiler vectorises.
    least, node = _bits(np.inf), len(squares)
    for j in range(len(squares)):
        least = min(least, _bits(squares[j]))
    for j in range(len(squares)):
        node = min(node, j if _bits(squares[j]) <= least else len(squares) - 1)
    return node


@inlined
def _bits(number: float) -> Any:
    """An integer that grows with a float that is not negative."""
    return np.float64(number).view(np.int64)


@compiled
def candidates(box: Floats, nodes: Floats, slack: float) -> Ints:
    """For other kernels: the nodes that may be nearest somewhere in a box (low, high).

    A node is ruled out if, even in the corner that favours it most, its squared distance exceeds
    that of the node nearest to the box's centre by more than ``slack``.
    """
    low, high = box[0], box[1]
    centre, squares = (low + high) / 2, np.empty(nodes.shape[1])
    rival = nearest_node(centre, nodes, squares)
    bound = (squares[rival] + slack) * (1 + 1e-9)  # with room for rounding
    for axis in range(len(centre)):
        width = 2 * max(high[axis] - centre[axis], centre[axis] - low[axis])
        bound += 1e-12 * width**2
        x = nodes[axis, rival]
        for j in range(len(squares)):
            squares[j] -= width * abs(nodes[axis, j] - x)
    return np.flatnonzero(~(squares > bound))  # a distance that overflows rules out nothing


@compiled
def _label_blocks(
    blocks: Floats, boxes: Floats, group_boxes: Floats, nodes: Floats, labels: Ints
) -> None:
    least, squares = np.empty(blocks.shape[2]), np.empty(blocks.shape[2])
    for b in range(len(blocks)):
        if b % BLOCKS_PER_GROUP == 0:
            near = candidates(group_boxes[b // BLOCKS_PER_GROUP], nodes, 0.0)
            near_nodes = np.ascontiguousarray(nodes[:, near])
        block, best = blocks[b], labels[b]
        least[:] = np.inf
        for k in candidates(boxes[b], near_nodes, 0.0):
            node = near[k]
            squared_distances(block, nodes[:, node], squares)
            for p in range(len(best)):
                best[p] = node if squares[p] < least[p] else best[p]
                least[p] = min(least[p], squares[p])


@compiled
def _close_gaps(blocks: Floats, sides: Floats, node: Floats, gaps: Floats, widest: Floats) -> None:
    """For a new node, lower each point's squared gap to the nodes, and each block's widest.

    ``sides`` holds the boxes as columns. A block whose box is beyond its widest gap is skipped.
    """
    squares, to_box = np.empty(blocks.shape[2]), np.zeros(len(blocks))
    for axis, x in enumerate(node):
        for b in range(len(blocks)):
            to_box[b] += max(sides[0, axis, b] - x, x - sides[1, axis, b], 0.0) ** 2
    for b in range(len(blocks)):
        if to_box[b] < widest[b]:
            squared_distances(blocks[b], node, squares)
            largest = _bits(0.0)  # as in nearest_node
            for p in range(len(squares)):
                gaps[b, p] = min(gaps[b, p], squares[p])
                largest = max(largest, _bits(gaps[b, p]))
            widest[b] = np.int64(largest).view(np.float64)


def _boxes(points: Floats, axis: int) -> Floats:
    return np.stack([points.min(axis), points.max(axis)], axis=1)


def _halve(points: Floats, runs: Ints) -> Ints:
    """Split each run of rows at the median of its longest axis, as a k-d tree does."""
    length = runs.shape[1]
    axes = np.ptp(points.take(runs.T[:: length // SAMPLE], axis=0), axis=0).argmax(axis=1)
    order = points.take(runs * points.shape[1] + axes[:, None]).argpartition(length // 2)
    order += length * np.arange(len(runs))[:, None]
    return runs.take(order).reshape(-1, length // 2)


class Blocks:
    """Points, (n, dim), arranged for repeated searches.

    Attributes
    ----------
    rows : (blocks, size)
        The points of each block. To fill the blocks, numbers from n on repeat the first points.
    columns, boxes : (blocks, dim, size) and (blocks, 2, dim)
        Their coordinates, and the least and greatest of each block.
    """

    def __init__(self, points: Floats) -> None:
        self.n = len(points)
        depth = ((self.n - 1) // BLOCK_SIZE).bit_length()
        padded = np.vstack([points, points[np.arange(-self.n % (SAMPLE << depth)) % self.n]])
        # The first halvings give a run for each piece, and a thread does the rest of each.
        piece_depth = min(depth, BLOCKS_PER_PIECE.bit_length() - 1)
        runs = [np.arange(len(padded))]
        for _ in range(depth - piece_depth):
            runs = list(chain(*on_threads(lambda run: _halve(padded, run[None]), runs)))

        def arrange(run: Ints) -> tuple[Ints, Floats, Floats]:
            rows = run[None]
            for _ in range(piece_depth):
                rows = _halve(padded, rows)
            columns = padded.take(rows, axis=0).swapaxes(1, 2).copy()
            return rows, columns, _boxes(columns, axis=2)

        parts = zip(*on_threads(arrange, runs), strict=True)
        self.rows, self.columns, self.boxes = map(np.concatenate, parts)
        corners = self.boxes.reshape(-1, 2 * min(2**depth, BLOCKS_PER_GROUP), points.shape[1])
        self._group_boxes = _boxes(corners, axis=1)
        self._places = np.empty(len(padded), np.int64)
        self._places[self.rows.ravel()] = np.arange(len(padded))

    def pieces(self) -> list[slice]:
        """The blocks, shared out for threads."""
        starts = range(0, len(self.rows), BLOCKS_PER_PIECE)
        return [slice(start, start + BLOCKS_PER_PIECE) for start in starts]

    def nearest(self, nodes: Floats, dtype: type = np.int64) -> Ints:
        """The nearest of ``nodes``, (k, dim), to each point; the first, if several tie."""
        columns, labels = nodes.T.copy(), np.zeros(self.rows.shape, np.uint32)

        def label(piece: slice) -> None:
            groups = self._group_boxes[piece.start // BLOCKS_PER_GROUP :]
            _label_blocks(self.columns[piece], self.boxes[piece], groups, columns, labels[piece])

        on_threads(label, self.pieces())
        return labels.take(self._places[: self.n]).astype(dtype, copy=False)

    def farthest_points(self, first: int, count: int) -> Ints:
        """Rows in farthest-point order: ``count`` of them, or all distinct points if fewer."""
        gaps, widest = np.full(self.rows.shape, np.inf), np.full(len(self.rows), np.inf)
        block, place = divmod(self._places[first], self.rows.shape[1])
        sides = self.boxes.transpose(1, 2, 0).copy()
        picks: list[int] = []
        while len(picks) < count and widest[block] > 0:
            picks.append(self.rows[block, place] % self.n)
            node = self.columns[block, :, place].copy()
            _close_gaps(self.columns, sides, node, gaps, widest)
            block = widest.argmax()
            place = gaps[block].argmax()
        return np.array(picks)

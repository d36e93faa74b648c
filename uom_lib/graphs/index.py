"""Points arranged in the blocks that the kernels of ``neighbours`` search."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from uom_lib._checks import Floats, Ints
from uom_lib._compute import compiled, on_threads, progress, read_only
from uom_lib._lanes import aligned, largest, load, padded, smallest, store
from uom_lib.neighbours.blocks import (
    BLOCK,
    GROUP,
    SPAN,
    mixture_in_blocks,
    nearest_in_blocks,
    traverse,
)

BINS = 64
MAX_RUN = 2**20  # longer runs of rows are sorted apart, which keeps the time linear


@compiled
def _entry(first: Floats, second: Floats, row: int, axis: int) -> float:
    """An entry of ``first`` stacked on ``second``. A branch here would cost reference counts."""
    upper = first[np.uint64(min(row, len(first) - 1)), axis]
    lower = second[np.uint64(max(row - len(first), 0)), axis]
    return upper if row < len(first) else lower


@compiled(error_model="numpy")
def _halve(
    rows: Ints, first: Floats, second: Floats, extent: Floats, spare: Ints, bins: Ints, ends: Ints
) -> None:
    """Order ``rows`` roughly along their longest axis, by a counting sort into bins."""
    longest, length, start, n = 0, 0.0, 0.0, len(rows)
    for axis in range(len(extent)):
        low, high = np.inf, -np.inf
        for i in range(0, n, n // 24):
            x = _entry(first, second, rows[i], axis)
            low, high = min(low, x), max(high, x)
        if (high - low) / extent[axis] > length:
            longest, length, start = axis, (high - low) / extent[axis], low
    factor, unit = BINS / length, extent[longest]
    for k in range(BINS + 1):
        ends[k] = 0
    for i in range(n):
        x = (_entry(first, second, rows[i], longest) - start) / unit * factor
        bins[i] = int(min(x, BINS - 1.0) if x > 0 else 0.0)
    for i in range(n):
        spare[i] = rows[i]
        ends[bins[i] + 1] += 1
    for k in range(BINS):
        ends[k + 1] += ends[k]
    for i in range(n):
        rows[np.uint64(ends[bins[i]])] = spare[i]
        ends[bins[i]] += 1


@compiled
def _order(rows: Ints, first: Floats, second: Floats, extent: Floats, width: int, to: int) -> None:
    """Split runs of ``width`` rows in two, and those again, until they are ``to`` long."""
    spare, bins = np.empty_like(rows), np.empty(len(rows), np.uint8)
    ends = np.empty(BINS + 1, np.int64)
    while width > to:
        for start in range(0, len(rows) - width // 2, width):
            _halve(rows[start : start + width], first, second, extent, spare, bins, ends)
        width //= 2


@compiled
def _fill_blocks(
    rows: Ints,
    first: Floats,
    second: Floats,
    origin: Floats,
    extent: Floats,
    blocks: Floats,
    boxes: Floats,
) -> None:
    """Copy the scaled points into their blocks, and note the corners of each block."""
    for b in range(len(blocks)):
        for p in range(BLOCK):
            row = rows[min(b * BLOCK + p, len(rows) - 1)]  # pad with copies of the last point
            if row < len(first):
                for axis in range(len(origin)):
                    blocks[b, axis, p] = first[np.uint64(row), axis]
            else:
                for axis in range(len(origin)):
                    blocks[b, axis, p] = second[np.uint64(row - len(first)), axis]
        for axis in range(len(origin)):
            scaled = (load(blocks, (b, axis, 0), BLOCK) - origin[axis]) / extent[axis]
            store(blocks, (b, axis, 0), scaled)
            boxes[b, 0, axis], boxes[b, 1, axis] = smallest(scaled), largest(scaled)


class PointIndex:
    """Points, scaled as ``(x - origin) / extent`` and arranged for repeated searches.

    The points are the given ``rows`` (by default all) of ``first`` stacked on ``second``. The
    stack is never formed, and ``rows`` is reordered, unless the caller expects too little searching
    to repay a ``sort``. The order affects only the speed. Nodes are passed unscaled.
    """

    def __init__(
        self,
        first: Floats,
        origin: Floats,
        extent: Floats,
        second: Floats | None = None,
        rows: Ints | None = None,
        sort: bool = True,
    ) -> None:
        self.origin, self.extent = read_only(origin), read_only(extent)
        sources = read_only(first), read_only(first if second is None else second)
        self.n_rows, dim = len(first) + (0 if second is None else len(second)), first.shape[1]
        self.rows = np.arange(self.n_rows) if rows is None else rows
        n_blocks = -(-len(self.rows) // BLOCK)
        self.blocks = aligned((n_blocks, dim, BLOCK))
        self.boxes = np.empty((n_blocks, 2, dim))
        self.step = GROUP << max(0, 10 - dim.bit_length())  # blocks in a millisecond's work

        def order(rows: Ints, width: int, to: int) -> None:
            _order(rows, *sources, self.extent, width, to)

        width = min(BLOCK << (n_blocks - 1).bit_length(), MAX_RUN) if sort else BLOCK
        while width > self.step * BLOCK:
            runs = np.split(self.rows, range(width, len(self.rows), width))
            on_threads(partial(order, width=width, to=width // 2), runs)
            width //= 2

        def fill(part: slice, points: slice) -> None:
            order(self.rows[points], width, BLOCK)
            out = self.blocks[part], self.boxes[part]
            _fill_blocks(self.rows[points], *sources, self.origin, self.extent, *out)

        self._in_chunks(fill, self.step)

    def _in_chunks(self, work: Callable[[slice, slice], Any], step: int) -> list[Any]:
        """``work`` on threads, given each slice of ``step`` blocks and the slice of their rows."""
        return on_threads(
            lambda b: work(slice(b, b + step), slice(b * BLOCK, (b + step) * BLOCK)),
            range(0, len(self.blocks), step),
        )

    def _scaled(self, nodes: Floats) -> tuple[Floats, Floats]:
        """The scaled nodes as rows, and again as columns."""
        scaled = (nodes - self.origin) / self.extent
        return np.ascontiguousarray(scaled), np.ascontiguousarray(scaled.T)

    def nearest(self, nodes: Floats) -> np.ndarray:
        """The nearest node to each row of the stack, the first if several tie; 0 if not indexed."""
        scaled, labels = self._scaled(nodes), np.zeros(self.n_rows, dtype=np.int32)

        def search(part: slice, points: slice) -> None:
            nearest_in_blocks(
                self.blocks[part], self.boxes[part], self.rows[points], *scaled, labels
            )

        half = padded(max(len(self.blocks) // 2 + 1, self.step // 8), GROUP)
        self._in_chunks(search, min(half, self.step))
        return labels

    def mixture(self, centres: Floats, moments: bool) -> tuple[float, Floats]:
        """The sum over points of ``log(sum(exp(-squared distance to each centre)))``.

        With ``moments``, also a row for each centre: the sum of the scaled points weighted by the
        centre's share of each, followed by the sum of those shares.
        """
        scaled, logs = self._scaled(centres), np.empty(len(self.rows))

        def search(part: slice, points: slice) -> Floats:
            sums = np.zeros((len(centres) if moments else 0, centres.shape[1] + 1))
            out = aligned((len(centres), BLOCK)), logs[points], sums
            mixture_in_blocks(self.blocks[part], self.boxes[part], *scaled, *out)
            return sums

        sums = np.sum(self._in_chunks(search, max(GROUP, self.step // 4)), axis=0)
        return float(logs.sum()), sums

    def farthest_points(self, first_row: int, count: int) -> Ints:
        """Rows in farthest-point order: ``count`` of them, or all distinct points if fewer."""
        starts = np.arange(0, len(self.boxes), SPAN)
        spans = np.maximum.reduceat(self.boxes, starts)
        spans[:, 0] = np.minimum.reduceat(self.boxes[:, 0], starts)
        boxes = np.concatenate([self.boxes, spans])
        gaps, widest = np.full((len(self.boxes), BLOCK), np.inf), np.full(len(boxes), np.inf)
        count = min(count, len(self.rows))
        picks = np.full(count, np.argmax(self.rows == first_row))
        step = max(1, 2**29 // self.blocks.size)
        with progress("Spreading nodes", count) as bar:
            for start in range(1, count, step):
                stop = min(start + step, count)
                found = traverse(self.blocks, boxes, gaps, widest, picks, start, stop)
                if found < stop:
                    return self.rows[picks[:found]]
                bar.update(stop - start)
        return self.rows[picks]

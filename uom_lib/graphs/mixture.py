"""Sums of Gaussian kernels, Σₖ wₖ exp(−‖x − μₖ‖²), without the terms that rounding would lose.

With √(−log wₖ) as one more coordinate of μₖ, and 0 as that of x, a term is the exponential of
minus a squared distance. The terms that matter are then those of the nearly nearest centres.
"""

from collections.abc import Iterator

import numpy as np

from uom_lib.checks import Floats, Ints
from uom_lib.compiling import compiled, on_threads
from uom_lib.graphs.neighbours import Blocks, candidates, squared_distances

NEGLIGIBLE = 36.0  # nats below the largest term: exp(−36) is the precision of a float


@compiled
def _log_terms(
    block: Floats, box: Floats, centres: Floats, found: Ints, out: Floats, largest: Floats
) -> int:
    """List in ``found``, and count, the centres that matter to a block.

    ``largest`` gets the log of each point's largest term, and ``out`` that of each term over it.
    """
    near = candidates(box, centres, NEGLIGIBLE)
    largest[:] = -np.inf
    for k, centre in enumerate(near):
        found[k] = centre
        squared_distances(block, centres[:, centre], out[k])
        for p in range(len(largest)):
            largest[p] = max(largest[p], -out[k, p])
    for k in range(len(near)):
        for p in range(len(largest)):
            out[k, p] = max(-out[k, p] - largest[p], -100.0)  # exp is slow where it underflows
    return len(near)


class KernelSums:
    """Points, (n, dim), at which mixtures with ``means`` (k, dim) and ``weights`` are summed."""

    def __init__(self, points: Floats) -> None:
        self.blocks = Blocks(np.column_stack([points, np.zeros(len(points))]))
        self._is_real = (self.blocks.rows < len(points)).astype(float)

    def total_log(self, means: Floats, weights: Floats) -> float:
        """The sum over the points of the log of the mixture."""

        def total(piece: slice) -> float:
            return sum(
                (np.log(terms.sum(axis=0)) + largest) @ self._is_real[b]
                for b, _, terms, largest in self._terms(piece, means, weights)
            )

        return sum(on_threads(total, self.blocks.pieces()))

    def moments(self, means: Floats, weights: Floats) -> Floats:
        """For each component, (k, dim + 1): Σ r x and Σ r, where r is its share of the point x."""

        def total(piece: slice) -> Floats:
            sums = np.zeros((len(means), means.shape[1] + 1))
            for b, near, terms, _ in self._terms(piece, means, weights):
                points = self.blocks.columns[b].copy()
                points[-1] = 1
                sums[near] += terms @ (points * (self._is_real[b] / terms.sum(axis=0))).T
            return sums

        return np.sum(on_threads(total, self.blocks.pieces()), axis=0)

    def _terms(
        self, piece: slice, means: Floats, weights: Floats
    ) -> Iterator[tuple[int, Ints, Floats, Floats]]:
        """Each block, the components that matter, their terms over the largest, and its log."""
        centres = np.vstack([means.T, np.sqrt(-np.log(weights.clip(1e-300, 1)))]).copy()
        blocks, (n_blocks, size) = self.blocks, self.blocks.rows.shape
        found, logs = np.empty(len(means), np.int64), np.empty((len(means), size))
        largest = np.empty(size)
        for b in range(n_blocks)[piece]:
            k = _log_terms(blocks.columns[b], blocks.boxes[b], centres, found, logs, largest)
            yield b, found[:k], np.exp(logs[:k], out=logs[:k]), largest

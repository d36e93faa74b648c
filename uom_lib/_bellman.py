"""A compiled solver for ``V(s) = max over the choices i at s of r[i] + K[i] @ V``.

Each round is a Gauss-Seidel sweep of value iteration, in alternate directions, and then a rough
evaluation of the greedy policy by a Krylov method (GCR; Eisenstat, Elman and Schultz 1983).
The sweep is a contraction, so the size of its last change bounds the error. It skips the choices
that were too far behind to have caught up since it last tried them.
"""

from collections.abc import Iterator
from itertools import compress, count
from typing import Any

import numpy as np
from scipy import sparse

from uom_lib._checks import Floats, Ints
from uom_lib._compute import compiled, on_threads, progress
from uom_lib._lanes import padded
from uom_lib._linear import solve_discounted

DIRECTIONS = 16
FEW_CHOICES = 8  # with no more than this in a state, a second sweep costs less than an evaluation
OFFSETS = tuple(np.arange(1, 5, dtype=np.uint64))
ROUNDING = 1e-14  # a relative change that rounding alone can cause
fast = compiled(fastmath={"reassoc", "contract"}, error_model="numpy")


@fast
def _dot(a: Floats, b: Floats, offset: int = 0) -> float:
    total = 0.0
    for i in range(len(b)):
        total += a[np.uint64(offset) + np.uint64(i)] * b[i]
    return total


@fast
def _add(a: Floats, factor: float, b: Floats) -> None:
    for i in range(len(a)):
        a[i] += factor * b[i]


@compiled(fastmath={"contract"}, _nrt=False, forceinline=True)
def _row(bounds: Any, columns: Any, weights: Floats, i: int, x: Floats) -> float:
    """Row ``i`` times ``x``. Unsigned indices and no slices make this ten times faster."""
    k, last, (one, two, three, four) = bounds[i], bounds[i + np.uint64(1)], OFFSETS
    if columns is None:  # full rows; Numba compiles each case separately
        return _dot(weights, x, k)
    a = b = c = d = 0.0
    while k < last:  # four sums, so that none waits for another
        a, b = a + weights[k] * x[columns[k]], b + weights[k + one] * x[columns[k + one]]
        c += weights[k + two] * x[columns[k + two]]
        d += weights[k + three] * x[columns[k + three]]
        k += four
    return (a + b) + (c + d)


@compiled(fastmath={"contract"}, _nrt=False)
def _improve(rows: Any, firsts: Any, r: Floats, guess: Any, backwards: bool) -> float:
    """One sweep of value iteration, in place. Returns its largest change.

    No choice is worth more than its ceiling, so one whose ceiling is too low need not be tried.
    """
    (bounds, columns, weights), (V, chosen, ceilings) = rows, guess
    change = 0.0
    for step in range(len(V)):
        s = np.uint64(len(V) - 1 - step if backwards else step)
        held = choice = chosen[s]
        best = ceilings[held] = r[held] + _row(bounds, columns, weights, held, V)
        for i in range(firsts[s], firsts[s + np.uint64(1)]):
            if ceilings[i] + change >= best and i != held:
                value = ceilings[i] = r[i] + _row(bounds, columns, weights, i, V)
                if value > best or (value == best and i < choice):
                    best, choice = value, i
        change = max(change, abs(best - V[s]))
        V[s], chosen[s] = best, choice
    return change


@compiled(fastmath={"contract"})
def _residual(rows: Any, chosen: Any, r: Floats, x: Floats, out: Floats) -> None:
    """What a sweep each way, with the choices held fixed and rewards ``r``, would add to ``x``."""
    bounds, columns, weights = rows
    for s in range(len(x)):
        out[s] = x[s]
    for s in range(len(x)):
        out[s] = r[s] + _row(bounds, columns, weights, chosen[s], out)
    for s in range(len(x) - 2, -1, -1):
        out[s] = r[s] + _row(bounds, columns, weights, chosen[s], out)
    _add(out, -1.0, x)


@compiled
def _evaluate(rows: Any, chosen: Any, r: Floats, V: Floats, work: Floats) -> None:
    """Move ``V`` most of the way to the value of the choices in ``chosen``."""
    residual, paid, nothing = work[-1], work[-2], work[-3]
    for s in range(len(V)):
        paid[s] = r[chosen[s]]
    _residual(rows, chosen, paid, V, residual)
    enough = 1e-3 * _dot(residual, residual)
    squares = np.empty(DIRECTIONS)
    for j in range(DIRECTIONS):
        direction, effect = work[2 * j], work[2 * j + 1]
        for s in range(len(V)):
            direction[s] = residual[s]
        _residual(rows, chosen, nothing, direction, effect)
        whole = _dot(effect, effect)
        for i in range(j):
            overlap = _dot(effect, work[2 * i + 1]) / squares[i]
            _add(direction, -overlap, work[2 * i])
            _add(effect, -overlap, work[2 * i + 1])
        squares[j] = _dot(effect, effect)
        if not squares[j] > 1e-16 * whole:
            break
        length = -_dot(effect, residual) / squares[j]
        _add(V, length, direction)
        _add(residual, length, effect)
        if _dot(residual, residual) <= enough:
            break


@compiled
def _rounds(rows: Any, firsts: Any, r: Floats, guess: Any, limits: Any) -> bool:
    """Run some rounds, and say whether the last sweep changed little enough."""
    (V, chosen, ceilings), (first, last, small, krylov) = guess, limits
    work = np.zeros((2 * DIRECTIONS + 3, len(V)))
    for number in range(first, last):
        change, size, swept = _improve(rows, firsts, r, guess, number % 2 == 1), 0.0, V.copy()
        for value in V:
            size = max(size, abs(value))
        if change <= small * size:
            return True
        if krylov and (number % 2 or len(r) > FEW_CHOICES * len(V)):
            _evaluate(rows, chosen, r, V, work)
        moved = 0.0
        for s in range(len(V)):
            moved = max(moved, abs(V[s] - swept[s]))
        for i in range(len(r)):  # no choice can have gained more than the values have
            ceilings[i] += change + moved
    return False


class Choices:
    """The rows ``K`` (choices, states), each open in one of ``states``, made ready for any reward.

    ``states`` is sorted and holds every state. The rows of ``abs(K)`` sum to less than one.
    """

    def __init__(self, K: sparse.csr_array, states: Ints) -> None:
        n_rows, n = K.shape
        K.sum_duplicates()
        row = np.arange(n_rows).repeat(np.diff(K.indptr))
        # A choice that is best in s is best again on returning to s, so loops are summed at once.
        loops = np.flatnonzero(K.indices == states[row])
        self.repeats = np.ones(n_rows)
        self.repeats[row[loops]] = 1 / (1 - K.data[loops])
        weights = K.data * self.repeats[row]
        weights[loops] = 0
        self.K = sparse.csr_array((weights, K.indices, K.indptr), K.shape)
        self.rate = np.bincount(row, np.abs(weights), 1).max()
        lengths = np.diff(K.indptr)
        spare = K.indptr[1:].repeat(padded(lengths, 4) - lengths)  # where zeros fill rows to fours
        self.rows: Any = (
            np.r_[0, padded(lengths, 4).cumsum()].astype(np.uint64),
            np.insert(K.indices.astype(np.uint32), spare, 0),
            np.insert(weights, spare, 0),
        )
        if n > 200 and 3 * K.nnz > n_rows * n:
            full = self.K.toarray()
            self.rows = (np.arange(0, full.size + 1, n, dtype=np.uint64), None, full.ravel())
        self.firsts = np.searchsorted(states, np.arange(n + 1)).astype(np.uint64)

    def _settle(self, r: Floats, V: Floats, chosen: Any, small: float) -> Iterator[bool]:
        """Bring ``V`` and ``chosen`` to the solution, yielding every fraction of a second."""
        n_rounds = min(50, 1 + 10**7 // (len(self.rows[2]) + 30 * len(V)))
        far_sighted, total = self.rate > 0.999, -np.inf
        # Rough evaluations can stall. Sweeps cannot, but need exact ones if the discount is near 1.
        patience = 200 if far_sighted else 1000 + 2 * len(V)
        ceilings = np.full(len(r), np.inf)
        for done in count(0, n_rounds):
            limits = done, done + n_rounds, small, done < patience
            if _rounds(self.rows, self.firsts, r, (V, chosen, ceilings), limits):
                return
            if far_sighted and done >= patience:
                V[:], ceilings[:] = solve_discounted(self.K[chosen], r[chosen]), np.inf
                if V.sum() <= total:
                    return
                total = V.sum()
            yield True

    def solve(self, rewards: Floats, tolerance: float) -> tuple[Floats, Ints]:
        """The values and the best choices for ``rewards``, (choices,) or (choices, k)."""
        n, columns = len(self.firsts) - 1, rewards.reshape(len(rewards), -1).T
        V, chosen = np.zeros((len(columns), n)), np.tile(self.firsts[:-1], (len(columns), 1))
        small = max(tolerance * (1 - self.rate), ROUNDING)

        def job(k: int) -> Iterator[bool]:
            size = np.abs(columns[k]).max() or 1.0  # keeps squares within floating-point range
            yield from self._settle(columns[k] / size * self.repeats, V[k], chosen[k], small)
            V[k] *= size
            bar.update()

        jobs = [job(k) for k in range(len(columns))]
        with progress("Planning", len(jobs), miniters=0) as bar:
            while jobs:  # threads cannot be interrupted, so they are given short turns
                jobs = list(compress(jobs, on_threads(lambda job: next(job, False), jobs)))
                bar.update(0)
        shape = (n, *rewards.shape[1:])
        return V.T.reshape(shape), chosen.T.reshape(shape).astype(np.int64)

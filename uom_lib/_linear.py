"""The two linear systems behind option models: Bellman's equation, and TD's fixed point."""

import warnings
from itertools import takewhile
from typing import Any

import numpy as np
from scipy import linalg, sparse
from scipy.sparse import csgraph
from scipy.sparse.linalg import LinearOperator, bicgstab, splu

from uom_lib._checks import Flags, Floats, Matrix, as_floats, as_matrix, is_sealed
from uom_lib._compute import LONG, patiently, progress

MAX_DENSE = 10_000
SLACK = 1e-6  # probabilities that were held in float32 miss their sum by about 1e-7
NO_FIXED_POINT = (
    "TD has no unique fixed point here, as when gamma is 1 and a run never ends; "
    "pass a smaller gamma, or include runs that end."
)


def dense(matrix: Any) -> Floats:
    """``matrix`` as a NumPy array."""
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def frozen(array: Any) -> Any:
    """A read-only copy of a dense or CSR array; or the array itself, if it is sealed."""
    if is_sealed(array):
        return array
    copy: Any = array.copy() if sparse.issparse(array) else np.array(array)
    for part in (copy.data, copy.indices, copy.indptr) if sparse.issparse(copy) else (copy,):
        part.flags.writeable = False
    return copy


def narrowed(matrix: sparse.csr_array) -> sparse.csr_array:
    """The same matrix with 32-bit indices if they suffice, so that a product reads less memory."""
    kind = sparse.get_index_dtype(maxval=max(matrix.nnz, *matrix.shape))
    parts = matrix.data, matrix.indices.astype(kind), matrix.indptr.astype(kind)
    return sparse.csr_array(parts, matrix.shape)


def least_entry(matrix: Matrix) -> float:
    """The most negative entry, or zero."""
    return float((matrix if isinstance(matrix, np.ndarray) else matrix.data).min(initial=0))


def is_diagonal(matrix: Floats) -> bool:
    """Whether a dense matrix is zero off its diagonal."""
    return bool(np.count_nonzero(matrix != 0) == np.count_nonzero(matrix.diagonal()))


def require_small(name: str, size: int, remedy: str) -> None:
    """Refuse to form a dense ``size`` by ``size`` matrix above the limit."""
    if size > MAX_DENSE:
        raise ValueError(
            f"{name} needs dense {size:,} by {size:,} matrices, above the limit of "
            f"{MAX_DENSE:,}; {remedy}."
        )


def as_stochastic(name: str, value: Any) -> Matrix:
    """A matrix of probabilities whose rows sum to at most one."""
    matrix = as_matrix(name, value)
    if 0 in matrix.shape:
        raise ValueError(f"{name} has shape {matrix.shape}; pass at least one row and column.")
    if (least := least_entry(matrix)) < 0:
        raise ValueError(f"{name} holds {least:g}; probabilities cannot be negative.")
    # A dense product would wake NumPy's BLAS threads, which then compete with SciPy's solver.
    totals = matrix @ np.ones(matrix.shape[1]) if sparse.issparse(matrix) else matrix.sum(axis=1)
    if (most := totals.max()) > 1 + SLACK:
        raise ValueError(f"row {totals.argmax()} of {name} sums to {most:.7g}; make it at most 1.")
    return sparse.diags_array(1 / totals.clip(1)) @ matrix if most > 1 + 1e-12 else matrix


def as_chances(name: str, value: Any, n_states: int) -> Floats:
    """One probability for each state; a single number stands for all."""
    chances = as_floats(name, value, (0, 1))
    if chances.shape not in ((), (n_states,)):
        raise ValueError(f"{name} has shape {chances.shape}; pass one per state, ({n_states},).")
    if (outside := (chances < 0) | (chances > 1)).any():
        raise ValueError(f"{name} holds {chances[outside][0]:g}; pass probabilities in [0, 1].")
    return np.broadcast_to(chances, n_states)


def as_distribution(name: str, value: Any, n_states: int) -> Floats:
    """A distribution over states, from one state's number or from a weight for each state."""
    if isinstance(value, int | np.integer):
        if not 0 <= value < n_states:
            raise ValueError(f"{name} is {value}; pass a state from 0 to {n_states - 1}.")
        return np.eye(1, n_states, int(value))[0]
    weights = as_floats(name, value, 1)
    if len(weights) != n_states or weights.min() < 0 or not weights.any():
        raise ValueError(
            f"{name} has shape {weights.shape} and least entry {weights.min(initial=0):g}; pass "
            f"a state, or {n_states} non-negative weights that are not all zero."
        )
    return weights / weights.sum()


def as_policy(value: Any, n_states: int, n_options: int | None = None) -> Floats:
    """A policy over options as (states, options), whose rows sum to one, or to zero for none."""
    h = as_floats("policy", value, (1, 2))
    if h.ndim == 1:
        width = n_options or int(h.clip(0, MAX_DENSE).max(initial=0)) + 1
        if (unknown := ~np.isin(h, np.arange(-1, width))).any():
            raise ValueError(f"policy holds {h[unknown][0]:g}; pass an option's number, or -1.")
        h = 1.0 * (h[:, None] == np.arange(width))
    if h.shape != (wanted := (n_states, n_options or h.shape[1])):
        raise ValueError(f"policy has shape {np.shape(value)}; pass {wanted} or ({n_states},).")
    totals = as_stochastic("policy", h).sum(axis=1)
    if (short := (totals > 0) & (totals < 1 - SLACK)).any():
        row = short.argmax()
        raise ValueError(f"row {row} of policy sums to {totals[row]:.7g}; make it sum to 1 or 0.")
    return h / h.sum(axis=1, keepdims=True).clip(SLACK)


def as_columns(name: str, value: Any, n_rows: int) -> Floats:
    """One vector of length ``n_rows``, or several as the columns of a matrix."""
    array = as_floats(name, value, (1, 2))
    if len(array) != n_rows or not array.size:
        raise ValueError(f"{name} has shape {array.shape}; pass ({n_rows},) or ({n_rows}, k).")
    return array


def reachable(K: Matrix, sources: Flags) -> Flags:
    """The states that the chain ``K`` can reach from those marked in ``sources``."""
    links = sparse.csr_array(K != 0)
    return np.isfinite(csgraph.dijkstra(links, indices=np.flatnonzero(sources), min_only=True))


def require_an_end(subject: str, K: Matrix, ends: Flags) -> None:
    """Without discounting, the chain ``K`` must lead from every state to one marked in ``ends``."""
    if not (ending := reachable(K.T, ends)).all():
        raise ValueError(
            f"gamma is 1, but {subject} never ends from state {ending.argmin()}; "
            "pass a gamma below 1, or let it end."
        )


def damped(P: Matrix, factors: Floats) -> Matrix:
    """``P @ diag(factors)``."""
    if isinstance(P, np.ndarray):
        return P * factors
    P = P.tocsr()
    return sparse.csr_array((P.data * factors[P.indices], P.indices, P.indptr), P.shape)


def _factors_are_cheaper(K: sparse.csr_array, n_columns: int, rate: float) -> bool:
    """Sparse factors stay thin on chains and grids, but fill in on well-mixed graphs.

    Costs are in nanoseconds a state, roughly. That of factors grows with the mean distance of an
    entry from the diagonal, in the given order of the states or in a better one.
    """
    n = K.shape[0]
    if n < 1000:
        return True
    iterating = n_columns * (K.nnz / n + 5) * 12 / np.sqrt(max(1 - rate, 1e-4))
    if iterating < 600:
        return False
    some = K[:: n // 500].tocoo()
    rows, columns = some.row * (n // 500), some.col

    def thin(place: Any) -> bool:
        band = np.abs(place[rows] - place[columns]).sum() / max(some.nnz, 1)
        return bool(300 + 0.2 * band**2 + 0.5 * band * n_columns < iterating)

    return thin(np.arange(n)) or (
        iterating > 1500 and thin(np.argsort(csgraph.reverse_cuthill_mckee(K)))
    )


def _iterate(K: sparse.csr_array, rate: float, r: Floats, tick: Any) -> Floats | None:
    """BiCGSTAB is fast but can break down. Plain iteration checks it, and finishes if it can."""
    size, n_steps = np.abs(r).max() or 1.0, int(30 / max(1 - rate, 0.01))
    r, system = r / size, LinearOperator(K.shape, lambda x: x - K @ x, dtype=float)
    with np.errstate(all="ignore"):
        x = bicgstab(system, r, rtol=1e-13, maxiter=n_steps, callback=tick)[0]
        if not np.abs(r - system @ x).max() < 1:
            x = r
        for _ in range(n_steps):
            x, previous = r + K @ x, x
            if np.abs(x - previous).max() <= 1e-12 * np.abs(x).max() < np.inf:
                return x * size
            tick(x)
    return None


def _factors(K: sparse.csr_array) -> Any:
    """The LU factors of ``I − K``, which is diagonally dominant and so needs no pivoting."""
    system = sparse.csc_array(sparse.eye_array(K.shape[0], format="csr") - K)
    has_hubs = max(np.diff(K.indptr).max(), np.diff(system.indptr).max()) > 50
    if has_hubs or K.nnz < 3 * K.shape[0]:  # the thinner ordering below would not repay its cost
        return splu(system, diag_pivot_thresh=0)
    return splu(system, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})


def _solve_sparse(K: sparse.csr_array, columns: Floats) -> Floats:
    """Works through a few columns at a time, to show progress and heed Ctrl-C."""
    (n, k), x, done = columns.shape, np.empty(columns.shape, order="F"), 0
    rate = ((K if least_entry(K) >= 0 else abs(K)) @ np.ones(n)).max()
    with progress("Solving", k, miniters=0) as bar:
        for r in () if _factors_are_cheaper(K, k, rate) else columns.T:
            if (found := _iterate(K, rate, r, lambda _: bar.update(0))) is None:
                break
            x[:, done], done = found, done + 1
            bar.update()

        def by_factors() -> None:  # SuperLU's memory belongs to the thread that made the factors
            factors, width = _factors(K), max(16, 2**18 // n)
            for first in takewhile(lambda _: wanted, range(done, k, width)):
                x[:, first : first + width] = factors.solve(columns[:, first : first + width])
                bar.update(min(width, k - first))

        wanted = True
        try:
            if done < k:
                patiently("Factoring", 1e4 * K.nnz * (5 + k / 50), by_factors)
        finally:
            wanted = False
    return x


def product(a: Matrix, b: Matrix) -> Any:
    """``a @ b``, with a clock and a way out if it is long."""
    return patiently("Multiplying", 2 * a.size * b.size / max(b.shape[0], 1), lambda: a @ b)


def solve_discounted(K: Matrix, rewards: Floats) -> Floats:
    """The ``x`` with ``x = rewards + K x``, where ``K`` includes the discount."""
    n = K.shape[0]
    if not isinstance(K, np.ndarray) and (K.nnz <= n * n / 10 or n > MAX_DENSE):
        return _solve_sparse(sparse.csr_array(K), rewards.reshape(n, -1)).reshape(rewards.shape)
    operations = n * n * n + 2 * n * rewards.size
    return patiently("Solving", operations, lambda: _solve_dense(np.eye(n) - dense(K), rewards))


def inverse(matrix: Floats) -> Any:
    """The inverse of a dense ``I − K``. Unlike SciPy's routine, NumPy's releases the GIL."""
    result = patiently("Inverting", 3 * len(matrix) ** 3, lambda: np.linalg.inv(matrix))
    if (horizon := abs(result.sum(axis=1)).max()) > 1e15:
        message = f"The option lasts {horizon:.0e} discounted steps, so rounding swamps the result."
        warnings.warn(message, linalg.LinAlgWarning, stacklevel=3)
    return result


def _solve_dense(system: Floats, rewards: Floats) -> Floats:
    if rewards.size > system.size:  # a matrix product runs faster than triangular solves
        return product(inverse(system), rewards)
    factors = linalg.lu_factor(system.T, overwrite_a=True, check_finite=False)
    return linalg.lu_solve(factors, rewards, trans=1, check_finite=False)


def require_fixed_point(A: Floats, C: Floats) -> None:
    """Without discounting, ``A`` may be singular but for rounding, which gives huge answers."""
    if abs(solve_in_span(A, C, C).trace()) > 1e12:
        raise ValueError(NO_FIXED_POINT)


def submatrix(matrix: Matrix, rows: Any, columns: Any = None) -> Floats:
    """The given rows and columns, as a dense array. It may be ``matrix`` itself."""
    for axis, kept in enumerate((rows, columns)):
        if kept is None or np.array_equal(kept, np.arange(matrix.shape[axis])):
            continue
        if isinstance(matrix, np.ndarray):
            matrix = matrix.take(kept, axis)  # indexing would walk down each column in turn
        else:
            matrix = matrix[:, kept] if axis else matrix[kept]
    return dense(matrix)


def solve_in_span(A: Floats, C: Floats, right: Floats) -> Floats:
    """``(AQ)⁺ right`` with ``Q = CC⁺``: the solution of ``Ax = right`` that TD reaches from zero.

    TD only ever adds multiples of features that it has left, so ``x`` lies in the range of ``C``.
    The rank is judged with each feature scaled to unit size, so that rare ones are kept.
    """
    return patiently("Solving", 4 * len(A) ** 3, lambda: _solve_in_span(A, C, right))


def _times(a: Floats, b: Floats) -> Floats:
    """SciPy's BLAS spares waking the threads of NumPy's, but it holds the GIL."""
    return linalg.blas.dgemm(1, a, b) if a.size * b.shape[1] < LONG else a @ b


def _solve_in_span(A: Floats, C: Floats, right: Floats) -> Floats:
    used = np.flatnonzero(C.diagonal() > 0)
    if not used.size:
        return np.zeros(right.shape)
    rank, size = len(used), np.sqrt(C.diagonal()[used])[:, None]
    if not is_diagonal(C):
        scaled = submatrix(C, used, used) / size / size.T
        factor, pivots, rank, _ = linalg.lapack.dpstrf(scaled, tol=1e-11, lower=True)
        if rank < len(used):
            used, size = used[pivots - 1], size[pivots - 1]
    system, span = submatrix(A, used[:rank], used) / size[:rank], None
    if rank < len(used):
        span = linalg.qr(size * np.tril(factor)[:, :rank], mode="economic")[0]
    system = system / size.T if span is None else _times(system, span)
    *factors, singular = linalg.lapack.dgetrf(system, overwrite_a=True)
    scaled_right = submatrix(right.reshape(len(right), -1), used[:rank]) / size[:rank]
    answer = linalg.lapack.dgetrs(*factors, scaled_right, overwrite_b=True)[0]
    if singular or not np.isfinite(answer).all():
        raise ValueError(NO_FIXED_POINT)
    solution = np.zeros((len(right), answer.shape[1]), order="F")
    solution[used] = answer / size if span is None else _times(span, answer)
    return solution.reshape(right.shape)

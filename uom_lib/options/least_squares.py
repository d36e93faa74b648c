"""The point that TD converges to, from sums over the steps (Yao et al. 2014, section 4)."""

from typing import Any

import numpy as np
from scipy import linalg, sparse

from uom_lib.checks import Flags, Floats, Matrix
from uom_lib.compiling import compiled
from uom_lib.solvers import csr_parts, dense, scale_columns

REDUNDANT = 1e-11  # the share of its square that a feature must hold apart from the others
NO_FIXED_POINT = (
    "TD has no unique fixed point here, as when gamma is 1 and a run never ends; "
    "pass a smaller gamma, or include runs that end."
)


def least_squares_sums(
    phi: Matrix, next_phi: Matrix, stopped: Flags, goes_on: Flags, gamma: float
) -> tuple[Matrix, Matrix, Matrix]:
    """The sums A, C and B over an option's steps, for which ``A Uᵀ = C`` and ``A Mᵀ = B``."""
    C = sum_of_outer_products(phi, phi)
    A = C - sum_of_outer_products(phi, next_phi, gamma * goes_on)
    B = sum_of_outer_products(phi, next_phi, gamma * stopped)
    return A, C, B


def sum_of_outer_products(x: Matrix, y: Matrix, weights: Any = None) -> Matrix:
    """``Σ weights[t] x[t] y[t]ᵀ`` over the rows."""
    n_rows, shape = x.shape[0], (x.shape[1], y.shape[1])
    weights = np.ones(n_rows) if weights is None else weights
    if sparse.issparse(x) and sparse.issparse(y) and x.size * y.size > n_rows * shape[0] * shape[1]:
        total = np.zeros(shape)  # more products than entries, so the sum is best held dense
        _add_outer_products(total, csr_parts(x), csr_parts(y), weights)
        return total
    return scale_columns(x.T, weights) @ y


@compiled
def _add_outer_products(total: Floats, x: Any, y: Any, weights: Floats) -> None:
    (x_values, x_places, x_bounds), (y_values, y_places, y_bounds) = x, y
    for t in np.flatnonzero(weights):
        for i in range(x_bounds[t], x_bounds[t + 1]):
            factor, place = weights[t] * x_values[i], x_places[i]
            for j in range(y_bounds[t], y_bounds[t + 1]):
                total[place, y_places[j]] += factor * y_values[j]


def is_diagonal(matrix: Matrix) -> bool:
    """Whether a matrix is zero off its diagonal."""
    return bool((matrix != 0).sum() == np.count_nonzero(matrix.diagonal()))


def solve_in_span(A: Floats, C: Floats, right: Floats) -> Floats:
    """``(AQ)⁺ right`` with ``Q = CC⁺``: the solution of ``Ax = right`` that TD reaches from zero.

    TD only ever adds multiples of features that it has left, so ``x`` lies in the range of ``C``.
    The rank is judged with each feature scaled to unit size, so that rare ones are kept.
    """
    used, x = np.flatnonzero(C.diagonal() > 0), np.zeros(right.shape)
    rank, size = len(used), np.sqrt(C.diagonal()[used])[:, None]
    if not is_diagonal(C):
        scaled = C[np.ix_(used, used)] / size / size.T
        root, pivots, rank, _ = linalg.lapack.dpstrf(scaled, tol=REDUNDANT, lower=True)
        used, size = used[pivots - 1], size[pivots - 1]
    system, right = A[np.ix_(used[:rank], used)] / size[:rank], right[used[:rank]] / size[:rank]
    if rank == len(used):
        x[used] = _solve(system / size.T, right) / size
    else:
        span = linalg.qr(size * np.tril(root)[:, :rank], mode="economic")[0]
        x[used] = span @ _solve(system @ span, right)
    return x


def _solve(system: Floats, right: Floats) -> Any:
    try:
        x = np.linalg.solve(system, right)
    except np.linalg.LinAlgError:
        raise ValueError(NO_FIXED_POINT) from None
    if not np.isfinite(x).all():
        raise ValueError(NO_FIXED_POINT)
    return x


def require_fixed_point(U: Matrix) -> None:
    """Without discounting, a huge ``U`` shows that A was singular but for rounding."""
    if abs(U.trace()) > 1e12:
        raise ValueError(NO_FIXED_POINT)


class Origin:
    """The point that features are measured from while they are summed.

    Squaring a timestamp or a map coordinate rounds away how it varies. If ``phi`` has such
    features, sums are taken over ``x = (φ − point, 1)``, and otherwise over ``x = φ``.
    """

    def __init__(self, phi: Matrix) -> None:
        first = dense(phi[:1])[0]
        active = np.flatnonzero(first)
        spread = abs(dense(phi[:, active]) - first[active]).max(axis=0)
        is_far = (spread < 0.1 * abs(first[active])) & ((spread > 0) | (abs(first[active]) > 1))
        self.far = active[is_far] if len(active) > 1 else active[:0]
        self.point = np.zeros(len(first))
        self.point[self.far] = first[self.far]

    def centred(self, phi: Matrix) -> Matrix:
        """The rows ``x``."""
        if not self.far.size:
            return phi
        ones = np.ones((phi.shape[0], 1))
        if sparse.issparse(phi):
            points = sparse.csr_array(ones) @ sparse.csr_array(self.point[None])
            return sparse.hstack([phi - points, sparse.csr_array(ones)], format="csr")
        return np.hstack([phi - self.point, ones])

    def restored(self, sums: Any) -> Any:
        """``Σ y φᵀ``, from ``Σ y xᵀ``."""
        if not self.far.size:
            return sums
        return dense(sums)[:, :-1] + dense(sums)[:, -1:] * self.point

    def solve(self, A: Floats, C: Floats, right: Floats) -> Floats:
        """:func:`solve_in_span` for φ, from ``A = Σ x(φ − γφ′)ᵀ``, ``C = Σ xxᵀ``, ``Σ xyᵀ``."""
        if not self.far.size:
            return solve_in_span(A, C, right)
        # An orthonormal basis for the span of x, in which φ can be written without squaring it.
        size = np.sqrt(np.where(C.diagonal() > 0, C.diagonal(), 1))[:, None]
        squares, axes = linalg.eigh(C / size / size.T)
        kept = squares > 1e-14 * squares.sum()
        axes, lengths = axes[:, kept], np.sqrt(squares[kept])
        phi = self.restored((size * axes * lengths).T)
        phi[:, C.diagonal()[:-1] + abs(self.point) == 0] = 0
        # Within it, a basis for the span of φ, and the least weights that give each vector.
        norms = np.where(phi.any(axis=0), linalg.norm(phi, axis=0), 1)
        basis, singular, directions = linalg.svd(phi / norms)
        rank, directions = (singular > 1e-13).sum(), (directions / norms).T
        idle = linalg.qr(directions[:, rank:], mode="economic")[0]
        weights = directions[:, :rank] / singular[:rank]
        weights -= idle @ (idle.T @ weights)
        tests = (axes / lengths / size @ basis[:, :rank]).T
        return weights @ _solve(tests @ A @ weights, tests @ right)

    def require_near(self, C: Matrix) -> None:
        """U and M map φ to φ, so their rounding error grows as the square of its offset."""
        spread = np.sqrt(C.diagonal()[self.far] / C.diagonal()[-1:])
        if (lost := self.far[(spread > 0) & (spread < 1e-7 * abs(self.point[self.far]))]).size:
            raise ValueError(
                f"feature {lost[0]} stays so close to {self.point[lost[0]]:.10g} that rounding "
                "would swamp an option model; subtract that number from it."
            )

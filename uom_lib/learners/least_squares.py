"""Learners that add up sums over the rows, and solve for TD's fixed point when asked."""

from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from uom_lib._checks import Floats, Matrix
from uom_lib._compute import read_only
from uom_lib._linear import dense, frozen, require_small, solve_in_span, submatrix
from uom_lib.learners.base import (
    Learner,
    LOEMLearner,
    Model,
    RewardLearner,
    UOMLearner,
    mean_entries,
    share,
)
from uom_lib.learners.kernels import add_outer_products, choose, dense_products, marked, pack
from uom_lib.learners.rows import Prediction, Rows, Term
from uom_lib.models import OptionModel, model_from_sums

#: Sums with more entries than this are kept sparse for as long as they are mostly empty.
SMALL = 256 * 256
#: Up to this many dense columns, one compiled pass is quicker than copying rows for BLAS.
NARROW = 256
#: Rows of one feature that a thread sums at a time; of wider ones, down to an eighth as many.
PIECE = 2**18


class Sums(NamedTuple):
    """A prediction's fixed point solves ``(C − N) W = Z``: Σ φ times φ, onward and signal."""

    C: Any
    N: Any
    Z: Any


def _is_narrow(matrix: Any) -> bool:
    is_floats = type(matrix) is np.ndarray and matrix.dtype in (np.float32, np.float64)
    return is_floats and matrix.ndim == 2 and matrix.shape[1] <= NARROW


def _narrow_sums(job: Prediction) -> Sums:
    phi, signal, onward, n = read_only(job.phi), job.signal, job.onward, job.phi.shape[1]
    size = PIECE // min(n, 8)

    def piece(start: int) -> Floats:
        rows = choose(job.rows[start : start + size])
        C_and_N = dense_products(rows, phi, read_only(onward.values), onward.where)
        Z = dense_products(marked(rows, signal.where), phi, read_only(signal.values), signal.where)
        return np.concatenate([C_and_N, Z[:, n:]], axis=1)

    starts = list(range(0, max(len(job.rows), 1), size))
    total = reduce(np.add, share(piece, starts, len(job.rows) * (16 + n * n)))
    C, N, Z = total[:, :n], total[:, n : 2 * n], total[:, 2 * n :]
    return Sums(C, onward.factor * N, signal.factor * Z)


def _product(rows: Rows, phi: Matrix, term: Term) -> Matrix:
    """``Σ φ termᵀ`` over the rows."""
    values, where, factor = term
    shape = phi.shape[1], values.shape[1]
    if sparse.issparse(phi) and sparse.issparse(values):
        products = len(rows) * mean_entries(phi) * mean_entries(values)
        if shape[0] * shape[1] <= SMALL + 16 * products:
            total = np.zeros(shape)
            add_outer_products(total, choose(rows), pack(phi), pack(values), where)
            return total if factor == 1 else np.multiply(total, factor, out=total)
    rows = marked(choose(rows), where)[0]
    in_one_stretch = len(rows) and rows[-1] - rows[0] < len(rows)
    chosen = slice(rows[0], rows[-1] + 1) if in_one_stretch else rows
    left = phi[chosen]
    summed = factor * (left.T @ (left if values is phi else values[chosen]))
    return sparse.csr_array(summed) if sparse.issparse(summed) else summed


def _sums(job: Prediction) -> Sums:
    rows, phi, signal, onward = job
    if all(map(_is_narrow, (phi, signal.values, onward.values))):
        return _narrow_sums(job)
    # BLAS has threads of its own for dense rows, and stalls if called from several at once.
    cost = len(rows) * (16 + 4 * mean_entries(phi) ** 2) if sparse.issparse(phi) else 0
    terms = [Term.always(phi), onward, signal]
    return Sums(*share(lambda term: _product(rows, phi, term), terms, cost))


class BySums(Learner[Model]):
    """Fits each prediction from sums, so the order and grouping of rows do not matter."""

    def _cost(self, job: Prediction) -> float:
        active = mean_entries(job.phi)
        products = active * (active + mean_entries(job.signal.values))
        return 16 + products * (4 if sparse.issparse(job.phi) else 1 / 16)

    def _advance(self, work: list[tuple[Sums | None, Prediction]]) -> list[Sums]:
        return [old if old and not len(job.rows) else self._add(old, job) for old, job in work]

    def _add(self, old: Sums | None, job: Prediction) -> Sums:
        require_small("phi", job.phi.shape[1], "use fewer features")
        with np.errstate(over="ignore", invalid="ignore"):
            sums = _sums(job)
            if old:
                sums = Sums(*(before + new for before, new in zip(old, sums, strict=True)))
        if not all(np.isfinite(x.data if sparse.issparse(x) else x).all() for x in sums):
            super()._features(phi=job.phi, next_phi=job.onward.values)  # names any NaN
            raise ValueError("Products of the rows overflow; scale phi and any rewards down.")
        return sums

    def _solve(self, sums: Sums) -> Floats:
        left = np.flatnonzero(sums.C.diagonal() > 0)
        C, N = (submatrix(total, left, left) for total in (sums.C, sums.N))
        weights = np.zeros(sums.Z.shape)
        weights[left] = solve_in_span(C - N, C, submatrix(sums.Z, left))
        return frozen(weights.reshape(self._shape))


class LeastSquaresUOM(BySums[OptionModel], UOMLearner):
    """Learn universal option models by solving for the point that :class:`TDUOM` converges to.

    It has no step size and uses every row fully, so prefer it unless the dynamics drift. Features
    may be redundant or unvisited; those that the option never left get value zero, and are marked
    in the model's ``never_left``. Reading a model costs O(m³), where m counts the features
    that the option has left. The model is sparse if n is above 256 and m is at most n / 2.

    Parameters
    ----------
    gamma, transient
        As for :class:`TDUOM`.

    Attributes
    ----------
    model_ : OptionModel
    models_ : dict of OptionModel, if rows were labelled with ``option=``

    Examples
    --------
    >>> phi, next_phi = ul.one_hot([0, 1], 3), ul.one_hot([1, 2], 3)
    >>> model = ul.LeastSquaresUOM(gamma=0.9).fit(phi, next_phi, stopped=[False, True]).model_
    >>> model.U[:, 0], model.M[:, 0], model.never_left
    (array([1. , 0.9, 0. ]), array([0.  , 0.  , 0.81]), array([False, False,  True]))
    """

    _gives_U = "step"  # U needs only C and N, which are among the step rule's sums

    def _features(self, **matrices: Any) -> list[Matrix]:
        """Narrow rows are read just once, as they are: a NaN shows in their sums."""
        if all(map(_is_narrow, matrices.values())):
            return list(matrices.values())
        return super()._features(**matrices)

    def _model(self, parts: dict[str, Sums]) -> OptionModel:
        (C, N, _), n = parts["step"], self._shape[0]
        mostly_empty = n * n > SMALL and 2 * np.count_nonzero(C.diagonal()) <= n
        gram = sparse.csr_array(C) if mostly_empty else dense(C)
        starts = parts["run"].C if self.transient == "run" else None
        return model_from_sums(C - N, gram, parts[self.transient].Z, self.gamma, starts)


class LeastSquaresLOEM(BySums[Floats], LOEMLearner):
    """Solve for the return weights b that :class:`TDLOEM` converges to.

    All k rewards share one factorisation, which makes this the strong baseline for a UOM. Unlike
    a UOM, it needs the rows again for each reward that comes later.

    Attributes
    ----------
    model_ : (n,) or (n, k) array
    models_ : dict of such arrays, if rows were labelled with ``option=``

    Examples
    --------
    >>> phi, next_phi = ul.one_hot([0, 1], 3), ul.one_hot([1, 2], 3)
    >>> ul.LeastSquaresLOEM(gamma=0.9).fit(phi, next_phi, rewards=[0, 10], stopped=[0, 1]).model_
    array([ 9., 10.,  0.])
    """

    def _model(self, parts: dict[str, Sums]) -> Floats:
        return self._solve(parts["b"])


class _LeastSquaresReward(BySums[Floats], RewardLearner):
    def _model(self, parts: dict[str, Sums]) -> Floats:
        return self._solve(parts["f"])


def fit_reward(phi: ArrayLike, rewards: ArrayLike) -> Floats:
    """The weights f for which ``phi @ f`` is nearest to the rewards in least squares.

    Theorem 2 needs f to be fitted on the option's own steps, unless the features can express the
    reward exactly. If you know such an f already, pass it straight to ``return_weights``.

    Parameters
    ----------
    phi : (rows, n) dense or sparse
        Redundant features get the smallest f that fits, and unvisited ones get zero.
    rewards : (rows,) or (rows, k)

    Returns
    -------
    (n,) or (n, k) array

    Examples
    --------
    >>> ul.fit_reward(ul.one_hot([0, 1, 1], 3), rewards=[4, 6, 8]).round(3)
    array([4., 7., 0.])
    """
    return _LeastSquaresReward().fit(phi, rewards).model_.copy()

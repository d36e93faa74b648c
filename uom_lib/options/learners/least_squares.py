"""Learners that keep sums over their rows, so that order and grouping do not matter."""

from typing import Any

import numpy as np

from uom_lib.checks import Floats, Matrix, frozen
from uom_lib.options.learners.base import Fit, LOEMLearner, RewardLearner, UOMLearner
from uom_lib.options.least_squares import Origin, least_squares_sums, sum_of_outer_products
from uom_lib.options.models import OptionModel, model_from_sums
from uom_lib.solvers import dense


def _centred(fit: Fit, *features: Matrix) -> list[Matrix]:
    """The features as they are summed. An option's first rows fix their origin."""
    if "origin" not in fit:
        fit["origin"] = Origin(features[0])
    return [fit["origin"].centred(rows) for rows in features]


def _accumulate(fit: Fit, name: str, *sums: Matrix) -> None:
    if name in fit:
        sums = tuple(old + new for old, new in zip(fit[name], sums, strict=True))
    if not all(np.isfinite(total.sum()) for total in sums):
        raise ValueError("Products of the rows overflow; scale phi and any rewards down.")
    fit[name] = sums


def _weights(fit: Fit, shape: tuple[int, ...]) -> Floats:
    """The solution of ``A w = z``."""
    A, C, z = map(dense, fit["steps"])
    return frozen(fit["origin"].solve(fit["origin"].restored(A), C, z).reshape(shape))


class LeastSquaresUOM(UOMLearner):
    """Learn universal option models by solving for the point that :class:`TDUOM` converges to.

    It has no step size and uses every row fully, so prefer it unless the dynamics drift. Features
    may be redundant, unvisited or far from zero; those that the option never left get value zero,
    and are marked in the model's ``never_left``. Reading a model costs O(m³), where m counts the
    features that the option has left. The model is sparse if n is above 256 and m is at most n / 2.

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

    def _update(self, fit: Fit, phi: Matrix, next_phi: Matrix, stopped: Any, goes_on: Any) -> None:
        phi, next_phi = _centred(fit, phi, next_phi)
        _accumulate(fit, "steps", *least_squares_sums(phi, next_phi, stopped, goes_on, self.gamma))
        if self.transient == "run":
            first, last, discounts = self._finished_runs(fit, phi, next_phi, stopped, goes_on)
            starts = sum_of_outer_products(first, first)
            _accumulate(fit, "runs", starts, sum_of_outer_products(first, last, discounts))

    def _model(self, fit: Fit) -> OptionModel:
        return model_from_sums(fit["steps"], fit.get("runs"), fit["origin"], self.gamma)


class LeastSquaresLOEM(LOEMLearner):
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

    def _update(self, fit: Fit, phi: Matrix, next_phi: Matrix, discounts: Any, r: Floats) -> None:
        phi, next_phi = _centred(fit, phi, next_phi)
        C = sum_of_outer_products(phi, phi)
        A = C - sum_of_outer_products(phi, next_phi, discounts)
        _accumulate(fit, "steps", A, C, phi.T @ r)

    def _model(self, fit: Fit) -> Floats:
        return _weights(fit, self._shape)


class _LeastSquaresReward(RewardLearner):
    def _update(self, fit: Fit, phi: Matrix, r: Floats) -> None:
        (phi,) = _centred(fit, phi)
        C = sum_of_outer_products(phi, phi)
        _accumulate(fit, "steps", C, C, phi.T @ r)

    def _model(self, fit: Fit) -> Floats:
        return _weights(fit, self._shape).copy()


def fit_reward(phi: Any, rewards: Any, option: Any = None) -> Any:
    """The weights f for which ``phi @ f`` is nearest to the rewards in least squares.

    Theorem 2 needs f to be fitted on the option's own steps, unless the features can express the
    reward exactly. If you know such an f already, pass it straight to ``return_weights``.

    Parameters
    ----------
    phi : (rows, n) dense or sparse
        Redundant features get the smallest f that fits, and unvisited ones get zero.
    rewards : (rows,) or (rows, k)
        The reward of each step. To pay weights ``w`` on arrival, pass ``next_phi @ w``.
    option : (rows,) integers or strings, optional
        Which option took each step.

    Returns
    -------
    (n,) or (n, k) array
        With ``option``, a dict of them by label, which the planners take as ``f``.

    Examples
    --------
    >>> ul.fit_reward(ul.one_hot([0, 1, 1], 3), rewards=[4, 6, 8]).round(3)
    array([4., 7., 0.])
    """
    learner = _LeastSquaresReward().fit(phi, rewards, option)
    return learner.model_ if option is None else learner.models_

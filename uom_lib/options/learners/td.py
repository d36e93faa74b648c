"""Learners that apply the rules of ``rules.py`` step by step."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

from uom_lib.checks import Floats, Ints, Matrix, as_floats, as_number, frozen
from uom_lib.options.learners.base import Fit, LOEMLearner, RewardLearner, UOMLearner
from uom_lib.options.models import OptionModel
from uom_lib.options.rules import learn_b, learn_f, learn_M_by_runs, learn_M_by_steps, learn_U
from uom_lib.solvers import csr_parts

StepSize: TypeAlias = float | Callable[[Ints], Any] | None
DIVERGED = 1000.0  # an error this many times the largest return that the signals allow


class Weights:
    """One matrix that a rule learns, with what its step sizes and its divergence are judged by."""

    def __init__(self, n_features: int, n_outputs: int, gamma: float) -> None:
        self.values, self.updated = np.zeros((n_features, n_outputs)), np.zeros(n_features, bool)
        self.horizon = 1 / (1 - gamma) if gamma < 1 else np.inf
        self.n_updates, self.total_square, self.largest_signal = 0, 0.0, 0.0
        self.tabular = True

    def learn(
        self, rule: Any, step_size: StepSize, signal: Matrix, phi: Matrix, *more: Any
    ) -> None:
        """Apply ``rule`` to the rows of ``phi`` and ``more``. It sums up ``signal``."""
        if not phi.shape[0]:
            return
        phi = sparse.csr_array(phi)
        squares = phi.power(2) @ np.ones(phi.shape[1])
        sizes, errors = self._step_sizes(step_size, squares), np.empty(len(squares))
        rule(self.values, csr_parts(phi), *more, sizes, errors)
        self.largest_signal = max(self.largest_signal, signal.max(), -signal.min())
        horizon = min(self.horizon, self.n_updates + len(sizes))
        limit = DIVERGED * self.largest_signal * horizon * self.values.shape[1] ** 0.5
        changes = np.sqrt(errors) * np.maximum(1, sizes * squares)
        if (diverged := ~(np.isfinite(changes) & (changes <= limit))).any():
            t = diverged.argmax()
            raise ValueError(
                f"Learning diverged at update {self.n_updates + t:,} with step_size {sizes[t]:g}, "
                "so nothing was changed. Keep step_size below 1 / |phi|², or use least squares."
            )
        self.n_updates += len(sizes)
        self.updated[phi.indices[phi.data != 0]] = True
        self.tabular = self.tabular and (phi != 0).sum(axis=1).max() <= 1

    def _step_sizes(self, step_size: StepSize, squares: Floats) -> Floats:
        """The size of the next steps, whose ``|phi|²`` are ``squares``."""
        counts = self.n_updates + np.arange(len(squares))
        if step_size is None:
            totals = self.total_square + squares.cumsum()
            self.total_square = totals[-1]
            return 1 / np.maximum(10 * totals / (counts + 1), squares).clip(1e-300)
        try:
            given = step_size(counts) if callable(step_size) else step_size
        except (TypeError, ValueError) as error:
            message = f"step_size(k) failed on an array ({error}); use np.vectorize."
            raise ValueError(message) from error
        sizes = as_floats("step_size(k)", given, (0, 1))
        if sizes.shape not in ((), counts.shape) or (sizes < 0).any():
            raise ValueError("step_size(k) must return one non-negative number for each k.")
        return np.full(len(counts), sizes)


def _as_step_size(step_size: StepSize) -> StepSize:
    if step_size is None or callable(step_size):
        return step_size
    return as_number("step_size", step_size, 0)


class TDUOM(UOMLearner):
    """Learn universal option models step by step (Yao et al. 2014, section 5.1).

    A step costs O(n × active features), and each call copies the n × n matrices of the options
    that it updates, so pass many rows at once. How rows are split over calls makes no difference.
    Each option holds two dense matrices, and n is at most 10,000.

    Parameters
    ----------
    gamma
        The discount, in [0, 1].
    step_size : float or function, optional
        By default 0.1 over the mean of ``|phi|²`` so far, and at most ``1 / |phi|²``, which suits
        features of any size. Or a constant, safely below ``1 / |phi|²``; or a schedule, which maps
        an array of update counts ``k = 0, 1, ...`` to step sizes. Each matrix of each option has
        its own count. ``lambda k: 100 / (200 + k)`` meets the conditions of Theorem 4.
    transient
        ``"step"`` learns M by TD at every step, and is right under time limits. ``"run"`` is the
        paper's rule, with one update per run; it learns only where runs start, and refuses
        truncated rows.

    Attributes
    ----------
    model_ : OptionModel
    models_ : dict of OptionModel, if rows were labelled with ``option=``

    Examples
    --------
    >>> phi, next_phi = ul.one_hot([0, 1] * 50, 3), ul.one_hot([1, 2] * 50, 3)
    >>> learner = ul.TDUOM(gamma=0.9, step_size=0.5).fit(phi, next_phi, stopped=[0, 1] * 50)
    >>> learner.model_.U[:, 0].round(3), learner.model_.M[:, 0].round(3)
    (array([1. , 0.9, 0. ]), array([0.  , 0.  , 0.81]))
    """

    def __init__(self, gamma: float, step_size: StepSize = None, transient: str = "step") -> None:
        super().__init__(gamma, transient)
        self.step_size = _as_step_size(step_size)

    def _update(self, fit: Fit, phi: Matrix, next_phi: Matrix, stopped: Any, goes_on: Any) -> None:
        if not fit:
            n = phi.shape[1]
            fit.update(U=Weights(n, n, self.gamma), M=Weights(n, n, self.gamma))
        size, following = self.step_size, csr_parts(next_phi)
        fit["U"].learn(learn_U, size, phi, phi, following, self.gamma * goes_on)
        if self.transient == "step":
            discounts = self.gamma * (stopped | goes_on)
            fit["M"].learn(learn_M_by_steps, size, next_phi, phi, following, discounts, stopped)
        else:
            first, last, discounts = self._finished_runs(fit, phi, next_phi, stopped, goes_on)
            fit["M"].learn(learn_M_by_runs, size, last, first, csr_parts(last), discounts)

    def _model(self, fit: Fit) -> OptionModel:
        U, M = fit["U"], fit["M"]
        return OptionModel(U.values.T, M.values.T, self.gamma, ~U.updated, ~M.updated, U.tabular)


class TDLOEM(LOEMLearner):
    """Learn an option's return weights b for given rewards, by TD (Sorg and Singh 2010).

    This is the half of a linear option expectation model that depends on the reward. The other
    half, M, is the same as a UOM's. ``gamma`` and ``step_size`` are as for :class:`TDUOM`.

    Attributes
    ----------
    model_ : (n,) or (n, k) array
    models_ : dict of such arrays, if rows were labelled with ``option=``

    Examples
    --------
    >>> phi, next_phi = ul.one_hot([0, 1] * 50, 3), ul.one_hot([1, 2] * 50, 3)
    >>> learner = ul.TDLOEM(gamma=0.9, step_size=0.5)
    >>> learner.fit(phi, next_phi, rewards=[0, 10] * 50, stopped=[0, 1] * 50).model_.round(3)
    array([ 9., 10.,  0.])
    """

    def __init__(self, gamma: float, step_size: StepSize = None) -> None:
        super().__init__(gamma)
        self.step_size = _as_step_size(step_size)

    def _update(self, fit: Fit, phi: Matrix, next_phi: Matrix, discounts: Any, r: Floats) -> None:
        b = fit.setdefault("b", Weights(phi.shape[1], r.shape[1], self.gamma))
        b.learn(learn_b, self.step_size, r, phi, csr_parts(next_phi), discounts, r.copy())

    def _model(self, fit: Fit) -> Floats:
        return frozen(fit["b"].values.reshape(self._shape))


class LMSReward(RewardLearner):
    """Learn reward weights f step by step, by least mean squares (Yao et al. 2014, section 5.2).

    Every step counts, an option's last one included. ``step_size`` is as for :class:`TDUOM`; a
    constant one follows rewards that change.

    Attributes
    ----------
    model_ : (n,) or (n, k) array
    models_ : dict of such arrays, if rows were labelled with ``option=``

    Examples
    --------
    >>> ul.LMSReward(step_size=0.5).fit(ul.one_hot([0, 1, 1], 2), rewards=[4, 8, 8]).model_
    array([2., 6.])
    """

    def __init__(self, step_size: StepSize = None) -> None:
        super().__init__()
        self.step_size = _as_step_size(step_size)

    def _update(self, fit: Fit, phi: Matrix, r: Floats) -> None:
        f = fit.setdefault("f", Weights(phi.shape[1], r.shape[1], gamma=0))
        f.learn(learn_f, self.step_size, r, phi, r.copy())

    def _model(self, fit: Fit) -> Floats:
        return frozen(fit["f"].values.reshape(self._shape))

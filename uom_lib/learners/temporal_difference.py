"""Learners that make one small update per step (Yao et al. 2014, section 5)."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np

from uom_lib._checks import Flags, Floats, Ints, Matrix, as_floats, as_matrix, as_number
from uom_lib._linear import dense
from uom_lib.learners.base import (
    Learner,
    LOEMLearner,
    Model,
    RewardLearner,
    Transient,
    UOMLearner,
    mean_entries,
    share,
)
from uom_lib.learners.kernels import choose, pack, td_updates
from uom_lib.learners.rows import Prediction, Steps
from uom_lib.models import OptionModel

StepSize: TypeAlias = float | Callable[[Ints], Any]


class Estimate(NamedTuple):
    """Weights, the features updated so far, the number of updates, and the largest signal."""

    W: Floats
    left: Flags
    updates: int
    peak: float


def as_step_size(step_size: StepSize) -> StepSize:
    return step_size if callable(step_size) else as_number("step_size", step_size, 0)


class ByTD(Learner[Model]):
    """Fits each prediction by TD(0), which is the least-mean-squares rule if nothing follows."""

    step_size: StepSize

    def _cost(self, job: Prediction) -> float:
        return 3 * (mean_entries(job.phi) + 1) * (job.signal.values.shape[1] + 16)

    def _begin(self, old: Estimate | None, job: Prediction) -> Estimate:
        if old is not None:
            return old._replace(W=old.W.copy(), left=old.left.copy())
        n, width = job.phi.shape[1], job.signal.values.shape[1]
        return Estimate(np.zeros((n, width)), np.zeros(n, bool), 0, 0.0)

    def _step_sizes(self, first: int, count: int) -> Floats:
        """The step size of each update, or one for them all."""
        if not callable(self.step_size):
            return np.array([as_step_size(self.step_size)])
        counts = np.arange(first, first + count)
        try:
            returned = self.step_size(counts)
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"step_size(k) failed on an array of update counts ({error}); "
                "write it with NumPy, or wrap it in np.vectorize."
            ) from error
        sizes = as_floats("step_size(k)", returned, (0, 1))
        if sizes.shape not in ((), counts.shape) or (sizes < 0).any():
            raise ValueError(
                f"step_size(k) has shape {sizes.shape} and least value {sizes.min(initial=0):g} "
                f"for k of shape {counts.shape}; return one non-negative number for each k."
            )
        return np.array(sizes, ndmin=1)

    def _advance(self, work: list[tuple[Estimate, Prediction]]) -> list[Estimate]:
        cost = sum(self._cost(job) * len(job.rows) for _, job in work)
        return share(lambda item: self._update(*item), work, cost)

    def _update(self, part: Estimate, job: Prediction) -> Estimate:
        sizes = self._step_sizes(part.updates, len(job.rows))
        terms = [
            (pack(values), where, factor) for values, where, factor in (job.signal, job.onward)
        ]
        done, peak = td_updates(tuple(part), (choose(job.rows), pack(job.phi), *terms), sizes)
        if done < len(job.rows):
            length = math.hypot(*dense(as_matrix("phi", job.phi)[[job.rows[done]]])[0])
            raise ValueError(
                f"Learning diverged at update {part.updates + done:,} with step_size "
                f"{sizes.take(done, mode='clip'):g}, so nothing was changed. Keep step_size below "
                f"1 / |phi|²; |phi| is {length:.3g} there. Off-policy rows can diverge at any step "
                "size: use least squares for them."
            )
        return part._replace(updates=part.updates + done, peak=peak)

    def _weights(self, part: Estimate) -> Floats:
        weights = part.W.reshape(self._shape)
        weights.flags.writeable = False
        return weights


class TDUOM(ByTD[OptionModel], UOMLearner):
    """Learn universal option models step by step (Yao et al. 2014, section 5.1).

    A step costs O(n × active features), and each call copies the n × n matrices of the options
    that it updates, so pass many rows at once. How rows are split over calls makes no difference.
    Each option holds two dense matrices, and n is at most 10,000.

    Parameters
    ----------
    gamma
        The discount, in [0, 1].
    step_size : float or function
        A constant, safely below ``1 / |phi|²``; or a schedule, which maps an array of update
        counts ``k = 0, 1, ...`` to step sizes. Each matrix of each option has its own count.
        ``lambda k: 100 / (200 + k)`` meets the Robbins-Monro conditions of Theorem 4.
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

    _tabular = True

    def __init__(self, gamma: float, step_size: StepSize = 0.1, transient: Transient = "step"):
        super().__init__(gamma, transient)
        self.step_size = as_step_size(step_size)

    def _fit(self, steps: Steps, fresh: bool) -> Self:
        phi = steps.phi
        active = (phi != 0).sum(axis=1) if isinstance(phi, np.ndarray) else phi.count_nonzero(1)
        tabular = (fresh or self._tabular) and active.max(initial=0) <= 1
        super()._fit(steps, fresh)
        self._tabular = tabular
        return self

    def _model(self, parts: dict[str, Estimate]) -> OptionModel:
        U, M = parts["U"], parts[self.transient]
        return OptionModel(U.W.T, M.W.T, self.gamma, ~U.left, ~M.left, self._tabular)


class TDLOEM(ByTD[Floats], LOEMLearner):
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

    def __init__(self, gamma: float, step_size: StepSize = 0.1):
        super().__init__(gamma)
        self.step_size = as_step_size(step_size)

    def _model(self, parts: dict[str, Estimate]) -> Floats:
        return self._weights(parts["b"])


class LMSReward(ByTD[Floats], RewardLearner):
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

    def __init__(self, step_size: StepSize = 0.1):
        self.step_size = as_step_size(step_size)

    def _features(self, **matrices: Any) -> list[Matrix]:
        """Sparse rows are read just once: repeated entries add up, and a NaN stops the updates."""
        return [as_matrix(name, value, scan=False) for name, value in matrices.items()]

    def _model(self, parts: dict[str, Estimate]) -> Floats:
        return self._weights(parts["f"])

"""What all learners share: the rows that they take, and one fit for each option."""

from collections.abc import Callable
from copy import copy, deepcopy
from functools import wraps
from typing import Any, Self, TypeAlias, TypeVar, cast

import numpy as np
from scipy import sparse

from uom_lib.checks import (
    Flags,
    Floats,
    Matrix,
    as_flags,
    as_floats,
    as_matrix,
    as_number,
    require_small,
)
from uom_lib.compiling import progress

Fit: TypeAlias = dict[str, Any]  # all that is known of one option
Method = TypeVar("Method", bound=Callable[..., Any])
WORK_PER_PIECE = 1e9  # weights touched between two looks at Ctrl-C


def _as_steps(phi: Any, next_phi: Any, stopped: Any, terminated: Any) -> tuple[Any, ...]:
    """The features, where the option stopped, and where it goes on; neither if the episode ends."""
    phi, next_phi = as_matrix("phi", phi), as_matrix("next_phi", next_phi)
    if phi.shape != next_phi.shape:
        raise ValueError(f"phi has shape {phi.shape} and next_phi {next_phi.shape}; match them.")
    if stopped is None:
        raise ValueError("stopped is None; pass a flag per row, all false if it never stops.")
    stopped = as_flags("stopped", stopped, phi.shape[0])
    alive = ~as_flags("terminated", terminated, phi.shape[0])
    return phi, next_phi, alive & stopped, alive & ~stopped


def _as_labels(option: Any, n_rows: int) -> Any:
    if option is None:
        return None
    labels = np.asarray(option)
    if labels.shape not in ((), (n_rows,)):
        raise ValueError(f"option has shape {labels.shape}; pass one label per row, ({n_rows},).")
    if labels.dtype.kind not in "biuU" and not all(isinstance(x, int | str) for x in labels.flat):
        raise ValueError("option holds missing or mixed labels; pass integers or strings.")
    return np.broadcast_to(labels, n_rows)


def _as_rewards(rewards: Any, phi: Matrix) -> tuple[Floats, tuple[int, ...]]:
    """The rewards as columns, and the shape of their weights."""
    array = as_floats("rewards", rewards, (1, 2))
    if len(array) != (n_rows := phi.shape[0]):
        raise ValueError(f"rewards has {len(array)} rows and phi has {n_rows}; pass one each.")
    if 0 in array.shape[1:]:
        raise ValueError(f"rewards has shape {array.shape}; pass at least one column.")
    return array[:, None] if array.ndim == 1 else array, (phi.shape[1], *array.shape[1:])


class NotFittedError(ValueError, AttributeError):
    """A model was asked for that the learner does not hold."""


class Learner:
    """Hands each option's rows to ``_update`` in pieces, and keeps nothing unless all succeed."""

    _update: Callable[..., None]  # adds some columns of rows to an option's fit
    _model: Callable[..., Any]  # reads the model from a fit
    _shape: tuple[int, ...] = ()

    def __init__(self) -> None:
        self._fits: dict[Any, Fit] = {}

    def _learn(self, columns: Any, labels: Any, shape: tuple[int, ...]) -> Self:
        fits, phi = dict(self._fits), columns[0]
        require_small("phi", shape[0], "use fewer features")
        if not shape[0]:
            raise ValueError("phi has no columns; pass at least one feature.")
        if fits and shape != self._shape:
            raise ValueError(
                f"phi has {shape[0]} features, but earlier rows had {self._shape[0]}; keep the "
                "same rewards and features, or call fit to start afresh."
            )
        if not (n_rows := phi.shape[0]):
            return self
        if fits and (None in fits) != (labels is None):
            raise ValueError("option was given in some calls only; pass it always, or never.")
        piece = int(np.clip(WORK_PER_PIECE * n_rows / (max(shape) * phi.size + 1), 256, 2**17))
        with progress("Learning", n_rows) as bar:
            for label in [None] if labels is None else np.unique(labels).tolist():
                fit = fits[label] = deepcopy(fits.get(label, {}))
                own = columns if labels is None else [x[labels == label] for x in columns]
                for first in range(0, n_own := own[0].shape[0], piece):
                    rows = own if n_own <= piece else [x[first : first + piece] for x in own]
                    with np.errstate(over="ignore", invalid="ignore"):  # each update checks
                        self._update(fit, *rows)
                    bar.update(rows[0].shape[0])
        self._fits, self._shape = fits, shape
        return self

    @property
    def model_(self) -> Any:
        """The model of rows given without ``option``. Later fits leave it as it is."""
        if None not in self._fits:
            raise NotFittedError("No rows came without option=; call fit first, or use models_.")
        return self._model(self._fits[None])

    @property
    def models_(self) -> dict[Any, Any]:
        """The model of each ``option`` label seen, in sorted order."""
        if not self._fits or None in self._fits:
            raise NotFittedError("No rows have named an option; call fit first, or use model_.")
        return {label: self._model(self._fits[label]) for label in sorted(self._fits)}

    def __repr__(self) -> str:
        settings = (f"{name}={value!r}" for name, value in vars(self).items() if name[0] != "_")
        return f"{type(self).__name__}({', '.join(settings)})"


def _afresh(partial_fit: Method) -> Method:
    """The ``fit`` that goes with a ``partial_fit``: it first forgets all earlier rows."""

    @wraps(partial_fit, assigned=["__doc__"])
    def fit(self: Learner, *rows: Any, **named: Any) -> Learner:
        fresh = copy(self)
        fresh._fits = {}
        if not partial_fit(fresh, *rows, **named)._fits:
            raise ValueError("phi has no rows; pass at least one step.")
        self._fits, self._shape = fresh._fits, fresh._shape
        return self

    return cast(Method, fit)


class UOMLearner(Learner):
    """Predicts the discounted sum of the features, and the discounted features at the stop."""

    def __init__(self, gamma: float, transient: str = "step") -> None:
        super().__init__()
        if transient not in ("step", "run"):
            raise ValueError(f"transient is {transient!r}; pass 'step' or 'run'.")
        self.gamma, self.transient = as_number("gamma", gamma, 0, 1), transient

    def partial_fit(
        self,
        phi: Any,
        next_phi: Any,
        stopped: Any,
        terminated: Any = None,
        truncated: Any = None,
        option: Any = None,
    ) -> Self:
        """Learn from one row per step, in time order. An error leaves the learner as it was.

        ``fit`` starts afresh. ``partial_fit`` carries on from the rows so far, even in the middle
        of a run. Where a row has several flags, ``terminated`` wins, then ``stopped``.

        Parameters
        ----------
        phi, next_phi : (rows, n) dense or sparse
            The features before and after each step; n is at most 10,000.
        stopped : (rows,) bool
            The option ended on arrival.
        terminated : (rows,) bool, optional
            The episode ended on arrival, so nothing follows.
        truncated : (rows,) bool, optional
            A time limit cut the run short, so its value is bootstrapped.
        option : (rows,) integers or strings, or one label for all rows, optional
            Which option took each step. The models are then in ``models_``, not ``model_``.
        """
        phi, next_phi, stopped, goes_on = _as_steps(phi, next_phi, stopped, terminated)
        labels = _as_labels(option, n_rows := len(stopped))
        truncated = as_flags("truncated", truncated, n_rows)
        if self.transient == "run" and n_rows:
            self._require_whole_runs(goes_on, truncated, labels)
        return self._learn((phi, next_phi, stopped, goes_on), labels, phi.shape[1:])

    fit = _afresh(partial_fit)

    def _require_whole_runs(self, goes_on: Flags, truncated: Flags, labels: Any) -> None:
        faults = {"is truncated": truncated & goes_on}
        if labels is not None:
            running = [label for label, fit in self._fits.items() if "open_run" in fit]
            switched = running not in ([], [labels[0]], [None])
            faults["changes option"] = np.r_[switched, (labels[1:] != labels[:-1]) & goes_on[:-1]]
        for fault, rows in faults.items():
            if rows.any():
                raise ValueError(
                    f"Row {rows.argmax()} {fault} in the middle of a run, but transient='run' "
                    "needs whole runs; mark their ends, or use transient='step'."
                )

    def _finished_runs(
        self, fit: Fit, phi: Matrix, next_phi: Matrix, stopped: Flags, goes_on: Flags
    ) -> tuple[Matrix, Matrix, Floats]:
        """The first features, last features and discount γ^T of each run that ends in these steps.

        The discount is zero if the episode ended. A run that is still open waits in ``fit``.
        """
        lasts = np.flatnonzero(np.r_[~goes_on[:-1], True])
        durations = np.diff(lasts, prepend=-1)
        first_phi = sparse.csr_array(phi[lasts - durations + 1])
        if open_run := fit.pop("open_run", None):
            first_phi = sparse.vstack([open_run[0], first_phi[1:]], format="csr")
            durations[0] += open_run[1]
        if goes_on[-1]:
            fit["open_run"] = first_phi[-1:], durations[-1]
            first_phi, durations, lasts = first_phi[:-1], durations[:-1], lasts[:-1]
        return first_phi, next_phi[lasts], self.gamma**durations * stopped[lasts]


class LOEMLearner(Learner):
    """Predicts the discounted sum of given rewards."""

    def __init__(self, gamma: float) -> None:
        super().__init__()
        self.gamma = as_number("gamma", gamma, 0, 1)

    def partial_fit(
        self,
        phi: Any,
        next_phi: Any,
        rewards: Any,
        stopped: Any,
        terminated: Any = None,
        truncated: Any = None,
        option: Any = None,
    ) -> Self:
        """Learn from a UOM learner's rows, and ``rewards`` of shape (rows,) or (rows, k).

        ``fit`` starts afresh, and ``partial_fit`` carries on from the rows so far.
        """
        phi, next_phi, _, goes_on = _as_steps(phi, next_phi, stopped, terminated)
        rewards, shape = _as_rewards(rewards, phi)
        as_flags("truncated", truncated, len(rewards))  # such a row bootstraps like any other
        columns = phi, next_phi, self.gamma * goes_on, rewards
        return self._learn(columns, _as_labels(option, len(rewards)), shape)

    fit = _afresh(partial_fit)


class RewardLearner(Learner):
    """Predicts the reward of one step."""

    def partial_fit(self, phi: Any, rewards: Any, option: Any = None) -> Self:
        """Learn from ``phi`` (rows, n) and ``rewards`` of shape (rows,) or (rows, k).

        ``fit`` starts afresh, and ``partial_fit`` carries on from the rows so far.
        """
        phi = as_matrix("phi", phi)
        rewards, shape = _as_rewards(rewards, phi)
        return self._learn((phi, rewards), _as_labels(option, len(rewards)), shape)

    fit = _afresh(partial_fit)

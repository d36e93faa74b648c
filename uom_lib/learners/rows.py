"""Rows of experience, checked once, and the predictions that the models make about them."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from scipy import sparse

from uom_lib._checks import Flags, Ints, Matrix, as_flags, as_floats, as_matrix

#: Row numbers in time order. A range spares listing them where all rows are meant.
Rows: TypeAlias = Ints | range


class Term(NamedTuple):
    """``factor * values[row]`` in the rows that ``where`` marks, and zero in the others."""

    values: Matrix
    where: Flags
    factor: float

    @classmethod
    def always(cls, values: Matrix) -> "Term":
        return cls(values, np.ones(values.shape[0], bool), 1.0)


class Prediction(NamedTuple):
    """Find W with ``phi @ W = signal + onward @ W`` on the chosen rows."""

    rows: Rows
    phi: Matrix
    signal: Term
    onward: Term


def regression(rows: Rows, phi: Matrix, signal: Term) -> Prediction:
    """A prediction that does not bootstrap."""
    return Prediction(rows, phi, signal, Term(phi, np.zeros(phi.shape[0], bool), 0.0))


def as_rewards(rewards: Any, n_rows: int) -> tuple[Term, tuple[int, ...]]:
    """One column for each reward function, and the trailing shape that the caller used."""
    many = sparse.issparse(rewards) and rewards.ndim == 2
    array = as_matrix("rewards", rewards) if many else as_floats("rewards", rewards, (1, 2))
    if array.shape[0] != n_rows:
        raise ValueError(f"rewards has {array.shape[0]} rows and phi has {n_rows}; pass one each.")
    if 0 in array.shape[1:]:
        raise ValueError(f"rewards has shape {array.shape}; pass at least one column.")
    return Term.always(array[:, None] if array.ndim == 1 else array), array.shape[1:]


def group_rows(option: Any, n_rows: int) -> dict[Hashable, Rows]:
    """The rows of each option, in time order. Unlabelled rows have the label ``None``."""
    if option is None:
        return {None: range(n_rows)} if n_rows else {}
    labels = np.asarray(option)
    if labels.shape not in ((), (n_rows,)):
        raise ValueError(f"option has shape {labels.shape}; pass one label per row, ({n_rows},).")
    labels = np.broadcast_to(labels, n_rows)
    if not n_rows:
        return {}
    try:
        firsts = np.flatnonzero(np.r_[True, labels[1:] != labels[:-1]])
        names, codes = np.unique(labels[firsts], return_inverse=True)
        usable = all(name is not None and name == name for name in names)
    except TypeError:
        usable = False
    if not usable:
        raise ValueError("option holds missing or mixed labels; pass integers or strings.")
    codes = codes.astype(np.min_scalar_type(len(names)))  # narrow integers sort in linear time
    codes = np.repeat(codes, np.diff(firsts, append=n_rows))
    groups = np.split(np.argsort(codes, kind="stable"), np.bincount(codes).cumsum()[:-1])
    return dict(zip(names.tolist(), groups, strict=True))


@dataclass(frozen=True)
class OpenRun:
    """A run that had not ended when the last rows did."""

    option: Hashable
    start: Matrix
    duration: int


@dataclass(frozen=True)
class Steps:
    """Checked rows. At most one flag of a row is set: terminated, else stopped, else truncated."""

    phi: Matrix
    next_phi: Matrix
    stopped: Flags
    terminated: Flags
    truncated: Flags
    groups: dict[Hashable, Rows]

    @classmethod
    def check(
        cls, now: Matrix, then: Matrix, stopped: Any, terminated: Any, truncated: Any, option: Any
    ) -> "Steps":
        if now.shape != then.shape:
            raise ValueError(
                f"phi has shape {now.shape} and next_phi {then.shape}; pass one row each per step."
            )
        n_rows = now.shape[0]
        ends = as_flags("terminated", terminated, n_rows)
        if stopped is None:
            raise ValueError("stopped is None; pass a flag per row, all false if it never stops.")
        stops, cuts = as_flags("stopped", stopped, n_rows), as_flags("truncated", truncated, n_rows)
        stops = stops if terminated is None else stops & ~ends
        cuts = cuts if truncated is None else cuts & ~ends & ~stops
        return cls(now, then, stops, ends, cuts, group_rows(option, n_rows))

    def discounted_sums(self, signal: Term, gamma: float) -> dict[Hashable, Prediction]:
        """For each option, the sum of ``signal`` until it ends. A time limit does not end it."""
        onward = Term(self.next_phi, ~(self.stopped | self.terminated), gamma)
        return {o: Prediction(rows, self.phi, signal, onward) for o, rows in self.groups.items()}

    def whole_runs(
        self, gamma: float, carried: OpenRun | None
    ) -> tuple[dict[Hashable, Prediction], OpenRun | None]:
        """M by the run rule (Yao et al. 2014, eq. 4) for each option, and the run left open."""
        n_rows = len(self.stopped)
        if not n_rows:
            return {}, carried
        labels, ended = list(self.groups), self.stopped | self.terminated
        codes = np.zeros(n_rows, np.int64)
        for code, rows in enumerate(list(self.groups.values())[1:], 1):
            codes[rows] = code
        changed = np.r_[
            carried is not None and carried.option != labels[codes[0]],
            (codes[1:] != codes[:-1]) & ~ended[:-1],
        ]
        for fault, rows_at_fault in (("is truncated", self.truncated), ("changes option", changed)):
            if rows_at_fault.any():
                raise ValueError(
                    f"Row {rows_at_fault.argmax()} {fault} in the middle of a run, but "
                    "transient='run' needs whole runs; mark their ends, or use transient='step'."
                )
        lasts = np.flatnonzero(np.r_[ended[:-1], True])
        durations = np.diff(lasts, prepend=-1)
        starts = self.phi[lasts - durations + 1].astype(np.float64, copy=False)
        if carried is not None:
            durations[0] += carried.duration
            starts = sparse.vstack(
                [sparse.csr_array(carried.start), sparse.csr_array(starts[1:])], format="csr"
            )
        discounts = sparse.diags_array(gamma**durations)
        arrivals = Term(discounts @ self.next_phi[lasts], self.stopped[lasts], 1.0)
        predictions = {}
        for code, label in enumerate(labels):
            runs = np.flatnonzero((codes[lasts] == code) & ended[lasts])
            predictions[label] = regression(runs, starts, arrivals)
        if ended[-1]:
            return predictions, None
        return predictions, OpenRun(labels[codes[-1]], starts[-1:].copy(), int(durations[-1]))

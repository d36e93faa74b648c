"""Read transitions from a log."""

import os
import warnings
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from uom_lib.checks import Flags, Floats
from uom_lib.experience.transitions import Transitions
from uom_lib.readers import cells, episodes
from uom_lib.readers.columns import Columns, read_columns
from uom_lib.readers.episodes import following, preceding
from uom_lib.readers.files import naming, origin_of
from uom_lib.readers.tables import caseless, name_key

FORMATS = "The formats read are CSV, TSV, Parquet and .npz."


def read_transitions(
    source: Any,
    state: Any,
    *,
    action: Any = None,
    reward: Any = None,
    episode: Any = None,
    time: Any = None,
    next_state: Any = None,
    terminated: Any = None,
    truncated: Any = None,
    decimal: str | None = None,
) -> Transitions:
    """Read a table with one row per observation, in time order within each episode.

    A row's action and reward are those of the step taken *from* it, so they may be empty in an
    episode's last row. Any other empty or non-finite cell splits the track, and a warning counts
    the rows concerned. Columns are named in any letter case, and may hold arrays.

    If ``episode``, ``next_state``, ``terminated`` or ``truncated`` is left out, a column with a
    customary name such as ``next_observations``, ``terminals`` or ``timeouts`` stands in; pass
    ``[]`` for none. OGBench's ``terminals`` are read as the cuts that they are.

    Parameters
    ----------
    source
        A DataFrame, a dict of arrays, or the path of a CSV, TSV, Parquet or .npz file, gzipped or
        not.
    state
        The column or columns of the state.
    action
        One column of labels or numbers, or several columns of continuous actions.
    reward
        The column of rewards.
    episode
        The column or columns that tell episodes apart. Their rows may be interleaved.
    time
        The column of frames, seconds or timestamps. The track is split wherever time fails to
        advance, or advances by more than 1.5 times its usual interval.
    next_state
        For a table with one row per transition: the columns of the next state.
    terminated, truncated
        Columns of flags, set in the row of an episode's last step or in a closing row without an
        action. A terminal step whose arrival is not in the log ends just beside its own state.
        An episode that is not flagged as terminated counts as cut.
    decimal
        ``"."`` or ``","``. Needed only where numbers have thousands separators or could be read
        either way, as "1,234" can.

    Examples
    --------
    >>> log = {"run": [1, 2, 1, 2], "x": [0, 8, 1, 9]}
    >>> steps = ul.read_transitions(log, state="x", episode="run")
    >>> steps.states.ravel(), steps.next_states.ravel()
    (array([0., 8.]), array([1., 9.]))
    """
    if not isinstance(source, pd.DataFrame | Mapping | str | os.PathLike):
        raise ValueError(
            f"source is of type {type(source).__name__}; pass a file's path, a pandas DataFrame "
            "or a dict of arrays."
        )
    if decimal not in (None, ".", ","):
        raise ValueError(f"decimal is {decimal!r}; pass '.' or ','.")
    step = {"state": state, "action": action, "reward": reward, "next_state": next_state}
    ends = {"episode": episode, "time": time, "terminated": terminated, "truncated": truncated}
    with naming(source, FORMATS):
        columns = read_columns(source, step | ends)
        log = _Log(columns, decimal, limit_declared=truncated is not None)
        steps, faulty = log.transitions() if columns["next_state"] else log.observations()
    dropped = columns["state"][0].index[log.order[faulty]]
    if not steps.any():
        raise ValueError(
            f"{origin_of(source)} gives no transitions: it has {len(steps):,} rows, "
            f"{len(dropped):,} with missing values, and no two usable ones in succession in one "
            "episode; check the columns passed as state, action, episode and time."
        )
    if len(dropped):
        warnings.warn(
            f"{origin_of(source)}: dropped {len(dropped):,} of {len(steps):,} rows for missing "
            f"values (the first is row {dropped.min()}), and split the track at each.",
            stacklevel=2,
        )
    result = Transitions(
        log.states[steps],
        None if log.actions is None else log.actions[steps],
        log.arrivals[steps],
        rewards=log.rewards[steps, 0] if columns["reward"] else None,
        terminated=log.ended[steps],
        truncated=(log.cut | (log.last | ~following(steps)) & ~log.ended)[steps],
    )
    _warn_of_alike_actions(origin_of(source), result.action_labels or ())
    return result


def _finite(values: Floats) -> Flags:
    return np.asarray(np.isfinite(values).all(axis=1))


class _Log:
    """A log's columns as arrays, with the rows of each episode brought together.

    ``seen`` rows have a state, ``acted`` rows an action, and no step leads on from a ``last`` row.
    """

    def __init__(self, columns: Columns, decimal: str | None, limit_declared: bool) -> None:
        self.columns, self.decimal = columns, decimal
        numeric = columns["state"] + columns["next_state"] + columns["reward"]
        self.mark = decimal or cells.decimal_mark(numeric + columns["action"])
        states = self._numbers("state")
        seen = _finite(states)
        codes = episodes.episode_codes(columns["episode"], seen)
        self.order = order = np.argsort(codes, kind="stable")
        self.states, self.seen = states[order], seen[order]
        self.arrivals, self.rewards = (self._numbers(p)[order] for p in ("next_state", "reward"))
        for part, values, width in [
            ("next_state", self.arrivals, states.shape[1]),
            ("reward", self.rewards, 1),
        ]:
            if columns[part] and values.shape[1] != width:
                raise ValueError(f"{part} is {values.shape[1]} numbers a row; name {width}.")
        self.last = np.append(np.diff(codes[order]) != 0, True)
        self.labelled_last = self.last & bool(columns["episode"])
        self._read_flags(limit_declared)
        self.actions, self.acted = self._worded_actions() or self._numeric_actions()
        for column in columns["time"]:
            within = ~self.last & self.seen & following(self.seen)
            time = cells.times(column, decimal)[order]
            self.last |= episodes.time_gaps(column.iloc[order], time, codes[order], within)

    def _numbers(self, part: str) -> Floats:
        read = [cells.numbers(c, self.mark, bool(self.decimal)) for c in self.columns[part]]
        return np.hstack([np.empty((len(self.columns["state"][0]), 0)), *read])

    def _read_flags(self, limit_declared: bool) -> None:
        self.ended, self.cut = (
            cells.flags(named[0])[self.order] if named else np.zeros(len(self.order), dtype=bool)
            for named in (self.columns["terminated"], self.columns["truncated"])
        )
        for column in self.columns["terminated"]:
            is_done = "done" in name_key(column.name)
            if is_done and not (limit_declared or self.columns["truncated"]):
                episodes.refuse_hidden_time_limit(column, self.ended, self.last)
            # A buffer's "done" is set at every time limit; a true termination meets one by chance.
            if is_done or (self.cut.sum() > 1 and self.ended[self.cut].all()):
                self.ended = self.ended & ~self.cut

    def _numeric_actions(self) -> tuple[NDArray[Any] | None, Flags]:
        values = self._numbers("action")[self.order]
        actions = values[:, 0] if values.shape[1] == 1 else values
        return actions if self.columns["action"] else None, _finite(values)

    def _worded_actions(self) -> tuple[NDArray[Any], Flags] | None:
        """The actions and the rows that have one, if the actions are words."""
        column, *others = self.columns["action"] or [None]
        if column is None or others or column.dtype.kind not in "OUS" or cells.holds_arrays(column):
            return None
        codes, words = cells.labels(column.iloc[self.order])
        is_number, missing = cells.matches(words, cells.NUMBER), cells.is_missing(words)
        # Among many numbers, or fractions, a word is a fault or a gap and no action.
        fractions = (is_number | missing).all() and cells.matches(words, r".*[.,]0*[1-9].*").any()
        if fractions or is_number.sum() > max(20, len(words) / 2):
            return None
        for code in np.flatnonzero(missing):
            missing[code] = self._marks_no_action(words[code], codes == code, bool(is_number.any()))
        if (is_number | missing).all():
            return None
        return np.array(words.tolist())[codes], ~missing[codes]

    def _marks_no_action(self, word: str, rows: Flags, among_numbers: bool) -> bool:
        """Whether a word such as NA stands only where no step is taken. If not, it is a label."""
        if word.lower() in ("none", "-") and not among_numbers:
            return False
        flagged = self.ended | self.cut
        inside = rows & self.seen & ~(self.last | flagged | preceding(flagged))
        closes = rows[-1] and not rows[0] and not (inside & following(rows & self.seen)).any()
        return not word or not inside.any() or bool(closes and not self.columns["episode"])

    def transitions(self) -> tuple[Flags, Flags]:
        """With one row per transition: the rows that are steps, and those that are faulty."""
        no_arrival = self.ended & self.seen & ~_finite(self.arrivals)
        self.arrivals[no_arrival] = episodes.unrecorded_arrivals(self.states, no_arrival)
        steps = self.seen & self.acted & _finite(self.rewards) & _finite(self.arrivals)
        return steps, ~steps

    def observations(self) -> tuple[Flags, Flags]:
        """The same with one row per observation. Flags move to the steps that they are about."""
        columns, complete = self.columns, self.acted & _finite(self.rewards)
        flagged = self.ended | self.cut
        recorded = columns["action"] or columns["reward"]
        has_step = complete & bool(recorded or "actions" in columns["state"][0].attrs["columns"])
        closing = self.seen & (~complete | self.labelled_last & ~(flagged & has_step))
        (self.ended, no_arrival, ends), (self.cut, _, cuts) = (
            episodes.final_steps(flags, has_step, closing & preceding(complete), self.last)
            for flags in (self.ended, self.cut)
        )
        self.last |= ends | cuts
        no_arrival &= self.seen
        self.arrivals = np.roll(self.states, -1, axis=0)
        self.arrivals[no_arrival] = episodes.unrecorded_arrivals(self.states, no_arrival)
        leads_on = ~self.last & following(self.seen)
        steps = self.seen & complete & (leads_on | no_arrival)
        if columns["episode"] and not columns["time"]:
            episodes.refuse_reused_labels(columns["episode"][-1], self.order, steps & leads_on)
        # Without an episode column, an empty action is the only sign of a closing observation.
        return steps, ~self.seen | ~complete & leads_on & (self.acted | bool(columns["episode"]))


def _warn_of_alike_actions(origin: str, labels: tuple[Any, ...]) -> None:
    keys = {label: caseless(label).rstrip(".") for label in labels if isinstance(label, str)}
    spellings = Counter(keys.values())
    if alike := [word for word, key in keys.items() if spellings[key] > 1]:
        warnings.warn(
            f"{origin}: the actions {alike[:6]} look alike but count as different; spell them "
            "the same way if they are one.",
            stacklevel=3,
        )

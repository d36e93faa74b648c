"""Where a log's episodes end: by their labels, by gaps in time, and by flags."""

import numpy as np
import pandas as pd

from uom_lib.checks import Flags, Floats, Ints
from uom_lib.readers import cells
from uom_lib.readers.tables import caseless

GAP = 1.5  # usual intervals; one lost frame makes two
OWN_RATE_INTERVALS = 10  # an episode with fewer is judged by the whole log's usual interval
TIME_LIMIT_STEPS, TIME_LIMIT_EPISODES = 20, 3  # less than this may well be chance


def following(flags: Flags) -> Flags:
    """For each row, the flag of the next one."""
    return np.append(flags[1:], False)


def preceding(flags: Flags) -> Flags:
    """For each row, the flag of the one before."""
    return np.append(False, flags[:-1])


def episode_codes(columns: list[pd.Series], seen: Flags) -> Ints:
    """Each row's episode, numbered in order of appearance. Only ``seen`` rows have a state."""
    episodes, lost = np.zeros(len(seen), dtype=np.int64), np.zeros(len(seen), dtype=bool)
    for column in columns:
        codes, words = cells.labels(column)
        cells.refuse(column, cells.matches(words, "")[codes] & seen, "; give every row its episode")
        keys = words.map(caseless).astype(object)
        lost |= cells.is_missing(keys)[codes] & ~seen
        codes = pd.factorize(keys.str.replace(r"(?<=\d)\.0$|\.$", "", regex=True))[0][codes]
        episodes = pd.factorize(episodes * len(keys) + codes)[0]
    # A row that is lost altogether splits the episode of the row above it.
    return episodes[np.maximum.accumulate(np.where(lost, 0, np.arange(len(seen))))]


def refuse_reused_labels(column: pd.Series, order: Ints, steps: Flags) -> None:
    """Refuse a step from one block of rows to a later block that has the same label.

    Interleaved episodes take turns row by row. Blocks may as well be trials whose numbers start
    again. ``order`` sorts the table's rows by episode, and ``steps`` are in that order.
    """
    leaps = np.append(np.diff(order) != 1, False)
    blocks = np.cumsum(preceding(leaps))
    joined = np.flatnonzero(leaps & steps)
    sizes = np.bincount(blocks)[np.union1d(blocks[joined], blocks[joined + 1])]
    if len(sizes) and np.mean(sizes == 1) < 0.25:
        cells.refuse(
            column,
            np.isin(np.arange(len(order)), order[joined + 1]),
            " again after other episodes, and may go on or start anew; add the column that tells "
            "them apart to episode=, pass time=, or sort the rows by episode if it goes on",
        )


def _usual(intervals: pd.Series, groups: Ints) -> pd.Series:
    """The median interval of each one's group, leaving out gaps even where they are the most."""
    short = intervals.groupby(groups).transform("quantile", 0.25, interpolation="lower")
    return intervals.where(intervals < 1.9 * short).groupby(groups).transform("median")


def time_gaps(column: pd.Series, time: Floats, episodes: Ints, within: Flags) -> Flags:
    """The rows after which time jumps or starts again, of those ``within`` an episode."""
    intervals = np.append(np.diff(time), np.nan)
    restarts = (intervals < 0) & following(time == np.fmin.reduce(time))
    disordered = within & (intervals <= 0) & ~restarts
    if disordered.sum() > max(1, within.sum() / 4):
        cells.refuse(
            column,
            preceding(disordered),
            f", and time fails to advance in {disordered.sum():,} rows; sort by time, name the "
            "episode= that tells tracks apart, or use a finer clock",
        )
    forwards = pd.Series(intervals)[within & (intervals > 0)]
    own = episodes[forwards.index]
    has_own_rate = np.bincount(own)[own] >= OWN_RATE_INTERVALS
    usual = _usual(forwards, own).where(has_own_rate, _usual(forwards, np.zeros_like(own)))
    regular = (forwards <= GAP * usual).reindex(range(len(time)), fill_value=False)
    return within & ~regular.to_numpy(dtype=bool)


def refuse_hidden_time_limit(column: pd.Series, done: Flags, last: Flags) -> None:
    """Refuse flags that mean "ended or cut" if several episodes have just the greatest length."""
    ends = np.flatnonzero(done | last)
    lengths = np.diff(ends, prepend=-1)
    longest = ends[(lengths == lengths.max()) & done[ends]]
    if lengths.max() >= TIME_LIMIT_STEPS and len(longest) >= TIME_LIMIT_EPISODES:
        raise ValueError(
            f"{column.name!r} ends {len(longest):,} episodes after {lengths.max():,} rows and none "
            "later, as a time limit would, which is no termination. Pass truncated= a column that "
            f"flags time limits, or {column.name!r} if nothing terminates, or [] if there is no "
            "limit."
        )


def final_steps(
    flagged: Flags, has_step: Flags, closing: Flags, last: Flags
) -> tuple[Flags, Flags, Flags]:
    """Place the flags of a log that has one row per observation.

    A flag is about the step from its row if a ``closing`` observation follows, or if the row
    ``has_step``, whose arrival then went unrecorded. Otherwise it is about the step that led to
    its row. Returns the final steps, those of them without an arrival, and episodes' last rows.
    """
    before_closing = flagged & ~last & following(closing)
    no_arrival = flagged & has_step & ~before_closing & ~preceding(before_closing)
    on_arrival = flagged & ~before_closing & ~no_arrival
    final = before_closing | no_arrival | following(on_arrival) & ~last & ~flagged
    return final, no_arrival, no_arrival | on_arrival | preceding(before_closing)


def unrecorded_arrivals(states: Floats, rows: Flags) -> Floats:
    """Terminal states for the steps from ``rows``, whose arrivals are not in the log.

    Each lies a billionth of the widest axis beside the step's own state. Any further would invent
    a movement, and the very same state would be terminal though the episode went on from it.
    """
    if not len(arrivals := states[rows]):
        return arrivals
    extents = np.ptp(states[np.isfinite(states).all(axis=1)], axis=0)
    axis = extents.argmax()
    arrivals[:, axis] = np.nextafter(arrivals[:, axis] + 1e-9 * extents[axis], np.inf)
    return arrivals

"""Which of a log's columns play which part: those named, and those with a customary name."""

from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from uom_lib.readers import cells
from uom_lib.readers.tables import name_key, read_table

Columns = dict[str, list[pd.Series]]  # by the argument of read_transitions that names them

# Left unread, these would let steps run from one episode into the next.
CUSTOMARY = {
    "episode": ("episode", "episodeid", "episodeindex"),
    "terminated": ("terminated", "terminations", "terminals", "terminal", "dones", "done"),
    "truncated": ("truncated", "truncations", "timeouts", "timeout", "timelimit.truncated"),
}
MAX_UNITS_ROWS = 3


def _listed(value: Any) -> list[Any]:
    if value is None:
        return []
    return list(value) if pd.api.types.is_list_like(value) else [value]


def _find(frame: pd.DataFrame, name: Any) -> pd.Series | None:
    """The column of this very name or, failing that, of this name spelt otherwise."""
    places = [i for i, column in enumerate(frame) if column == name] or [
        i for i, column in enumerate(frame) if name_key(column) == name_key(name)
    ]
    if len(places) > 1:
        raise ValueError(
            f"there are {len(places)} columns named {name!r}; rename them. If there are several "
            "header rows, pass pandas.read_csv(path, header=[0, 1, 2]) and name each column by "
            "its tuple, as in state=[('scorer', 'nose', 'x')]."
        )
    return frame.iloc[:, places[0]] if places else None


def _body(frame: pd.DataFrame, state: list[Any]) -> pd.DataFrame:
    """A text file's rows, less those of units below the header and empty ones at the end."""
    start, stop = 0, len(frame)
    while stop and not "".join(frame.iloc[stop - 1].dropna()).strip():
        stop -= 1
    for _, row in frame.iloc[: min(MAX_UNITS_ROWS, stop - 1)].iterrows():
        words = cells.strings(row)
        is_state = [name_key(name) in map(name_key, state) for name in frame]
        if cells.matches(words, rf"\[?\s*{cells.NUMBER}([^^/\d.,].*)?").any():
            break
        if cells.is_missing(words[is_state].replace("-", "unitless")).all() and not start:
            break
        start += 1
    return frame.iloc[start:stop]


def _is_ogbench(frame: pd.DataFrame, columns: Columns) -> bool:
    """Whether ``terminals`` marks where trajectories were merely cut, as in OGBench."""
    names = set(frame.attrs["columns"])
    if not {"observations", "actions", "terminals"} <= names or "timeouts" in names:
        return False
    return bool({"masks", "valids"} & names or not ("rewards" in names or columns["reward"]))


def _customary(frame: pd.DataFrame, columns: Columns, arguments: dict[str, Any]) -> Columns:
    """Columns for the arguments that were left out."""
    found: Columns = {}
    taken = {name_key(column.name) for listed in columns.values() for column in listed}
    nexts = [_find(frame, f"next_{column.name}") for column in columns["state"]]
    if arguments["next_state"] is None and all(column is not None for column in nexts):
        found["next_state"] = nexts
    for argument, names in CUSTOMARY.items():
        for name in names if arguments[argument] is None else ():
            with suppress(ValueError):  # then the column means something else
                if name not in taken and (column := _find(frame, name)) is not None:
                    if argument != "episode":
                        cells.flags(column)
                    found.setdefault(argument, [column])
    if _is_ogbench(frame, columns):
        ends = np.flatnonzero(cells.flags(frame["terminals"]))
        one_length = "valids" in frame or len(set(np.diff(ends, prepend=-1))) == 1
        named = [column.name for column in columns["terminated"]]
        if not named or (named == ["terminals"] and one_length):
            found["terminated"] = []
        if "terminals" not in named or one_length:
            cuts = frame["valids"] == 0 if "valids" in frame else frame["terminals"]
            own = [column for column in columns["truncated"] if column.name != "terminals"]
            found["truncated"] = own or [cuts]
    return found


def read_columns(source: Any, arguments: dict[str, Any]) -> Columns:
    """The columns for each argument of ``read_transitions``. All have the same rows."""
    names = {argument: _listed(value) for argument, value in arguments.items()}
    for argument in "state", "reward", "time", "terminated", "truncated":
        if (not names[argument]) if argument == "state" else len(names[argument]) > 1:
            raise ValueError(f"{argument} is {arguments[argument]!r}; name one column.")
    keys = {name_key(name) for listed in [*names.values(), *CUSTOMARY.values()] for name in listed}
    keys |= {"valids", *(name_key(f"next_{name}") for name in names["state"])}
    frame = read_table(source, lambda name: name_key(name) in keys)
    for argument, listed in names.items():
        if absent := [name for name in listed if _find(frame, name) is None]:
            raise ValueError(
                f"{argument} names {absent}, which is not there; choose from the columns "
                f"{str(frame.attrs['columns'])[:400]}."
            )
    frame = _body(frame, names["state"]) if "separator" in frame.attrs else frame
    if frame.empty:
        raise ValueError("there are no rows; pass a table with some.")
    columns: Columns = {
        part: [_find(frame, name) for name in listed] for part, listed in names.items()
    }
    lengths = frame.attrs.get("lengths", {})
    if any(lengths.get(column.name, len(frame)) < len(frame) for column in columns["state"]):
        raise ValueError(f"the arrays have the lengths {lengths}; a state is missing.")
    return columns | _customary(frame, columns, arguments)

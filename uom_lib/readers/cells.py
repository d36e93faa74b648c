"""The cells of a table's columns as numbers, flags, times and labels. A fault names its row."""

import re
import unicodedata
import warnings
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from uom_lib.checks import Flags, Floats, Ints

MISSING = ["", "na", "n/a", "#n/a", "nan", "nat", "null", "none", "<na>", "-"]  # for a number
NUMBER = r"[-+−]?[\d.,]*\d[.,]?([eE][-+−]?\d+)?"  # with either decimal mark
_TRUE, _FALSE = "(?i:1|1[.,]0|t|true|y|yes)", "(?i:0|0[.,]0|f|false|n|no)"
_GROUPING = "[ .,'’\xa0\u202f]"  # what may stand between thousands


def refuse(column: pd.Series, faulty: Any, advice: str) -> None:
    """Raise an error about the first ``faulty`` cell of a column, if there is one."""
    if (faulty := np.asarray(faulty, dtype=bool)).any():
        row = faulty.argmax()
        cell = str(column.iloc[row])[:60]
        raise ValueError(f"row {column.index[row]}: column {column.name!r} holds {cell!r}{advice}.")


def strings(column: pd.Series) -> pd.Series:
    """The cells as trimmed text; a null is empty."""
    return column.astype("string[pyarrow]").fillna("").str.strip()


def is_missing(cells: pd.Series) -> Flags:
    """Which of these ``strings`` are empty, or a usual word for a missing number."""
    return np.array(cells.str.lower().isin(MISSING), dtype=bool)


def _filled(column: pd.Series) -> pd.Series:
    """The cells as trimmed text, or null where they are missing."""
    cells = strings(column)
    return cells.mask(is_missing(cells))


def matches(cells: pd.Series, pattern: str) -> Flags:
    """Which of these ``strings`` match a regular expression as a whole."""
    return np.asarray(cells.str.fullmatch(f"(?:{pattern})"), dtype=bool)


def labels(column: pd.Series) -> tuple[Ints, pd.Series]:
    """Each row's code, and the distinct cells as ``strings`` in one Unicode form."""
    try:
        codes, distinct = pd.factorize(column)  # the code of a null is -1
    except (TypeError, NotImplementedError):
        refuse(column, column.notna(), ", an array; name a column with one value a row")
        raise
    texts = (cell.decode() if isinstance(cell, bytes) else str(cell) for cell in distinct)
    spelt = [unicodedata.normalize("NFC", text).strip() for text in texts]
    merged, words = pd.factorize(pd.Series([*spelt, ""], dtype="string[pyarrow]"))
    codes, words = merged[codes], pd.Series(words)
    if "separator" in column.attrs:
        refuse(column, matches(words, '"[^"]*')[codes], "; remove its stray quotation mark")
    return codes, words


def holds_arrays(column: pd.Series) -> bool:
    """Whether the cells are lists or arrays, or such of numbers written as text."""
    first = next((cell for cell in column.iloc[:1000].dropna() if str(cell)), None)
    written = isinstance(first, str) and re.fullmatch(r"\[[-+\d\s.,einfa]*\d[\s.]*\]", first)
    return bool(written) or pd.api.types.is_list_like(first)


def _entries(column: pd.Series) -> Floats:
    """A column of arrays as (rows, axes)."""
    try:
        lists = pa.chunked_array(pa.array(column, from_pandas=True)).combine_chunks()
        if not pa.types.is_nested(lists.type):
            text = pa.array(_filled(column).str.strip("[] \n"))
            lists = pa.chunked_array(pc.split_pattern_regex(text, r"[\s,]+")).combine_chunks()
        entries = lists.flatten().cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    except (pa.ArrowException, AttributeError) as error:
        raise ValueError(
            f"column {column.name!r} holds arrays that are not flat lists of numbers "
            f"({str(error)[:100]}); flatten or correct them."
        ) from None
    lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
    width = int(np.bincount(lengths, lengths > 0).argmax())
    refuse(column, (lengths > 0) & (lengths != width), f"; the other arrays have {width} entries")
    values = np.full((len(column), max(width, 1)), np.nan)
    values[lengths > 0] = entries.reshape(-1, values.shape[1])
    return values


def decimal_mark(columns: list[pd.Series]) -> str:
    """A comma if the numbers can be read in no other way, or stand between semicolons."""
    texts = [c for c in columns if c.dtype.kind in "OU" and not holds_arrays(c)]
    if any(strings(column).str.contains(".", regex=False).any() for column in texts):
        return "."
    commas = [cells[cells.str.contains(",", regex=False)] for cells in map(strings, texts)]
    not_thousands = r"[-+−]?0?,.*|.*\d{4},.*|.*,(\d{0,2}|\d{4,})(\D.*)?"
    certain = any(matches(cells, not_thousands).any() for cells in commas)
    between_semicolons = columns[0].attrs.get("separator") == ";" and any(map(len, commas))
    return "," if certain or between_semicolons else "."


def _parsed(cells: pd.Series) -> Floats:
    return np.asarray(pc.cast(pa.array(cells.astype("string[pyarrow]")), pa.float64()))[:, None]


def numbers(column: pd.Series, mark: str, grouped: bool) -> Floats:
    """A column as (rows, axes), with NaN for missing cells.

    Text has the decimal ``mark``, and may have thousands separators if ``grouped``.
    """
    if column.dtype.kind in "biuf":
        return column.to_numpy(dtype=np.float64, na_value=np.nan)[:, None]
    if holds_arrays(column):
        return _entries(column)
    if mark == ".":
        with suppress(pa.ArrowInvalid):  # then the text needs tidying first
            return _parsed(column)
    cells = strings(column).str.replace("−", "-")
    if grouped:
        thousands = matches(cells, rf"[-+]?[1-9]\d?\d?({_GROUPING}\d{{3}})+(\{mark}\d*)?")
        cells = cells.mask(thousands, cells.str.replace(rf"[^-+\d{mark}]", "", regex=True))
    cells = cells.mask(is_missing(cells), "nan").str.replace(mark, ".")
    try:
        return _parsed(cells)
    except pa.ArrowInvalid:
        faulty = ~matches(cells, r"(?i:[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan|inf|infinity))")
        advice = ", which is not a number; correct it"
        if re.search(_GROUPING, cells.iloc[faulty.argmax()]):
            advice += (
                ", or pass decimal='.' or decimal=',' if the table has thousands separators or "
                "could be read either way"
            )
        refuse(column, faulty, advice)
        raise


def flags(column: pd.Series) -> Flags:
    """A column of truth values; a missing cell is false."""
    codes, words = labels(column)
    true = matches(words, _TRUE)
    known = true | matches(words, _FALSE) | is_missing(words)
    refuse(column, ~known[codes], "; use true/false or 1/0")
    return true[codes]


def times(column: pd.Series, decimal: str | None) -> Floats:
    """Frames or seconds as they are, and timestamps or clock times in seconds."""
    cells = strings(column.dropna().iloc[:1000])  # the first cells tell how time is written
    cells = cells[~is_missing(cells)]
    if column.dtype.kind == "m":
        moments = pd.Series(column.to_numpy())
    elif column.dtype.kind == "M":
        moments = pd.to_datetime(column, utc=True)
    elif matches(cells, r"\d+:\d\d:.*|\d+ days? .*").any():
        moments = pd.to_timedelta(_filled(column).str.replace(",", "."), errors="coerce")
    elif matches(cells, r".*\d[-/:]\d.*").any():
        layout = "ISO8601" if matches(cells, r"\d{4}.*").all() else None
        with warnings.catch_warnings(action="ignore"):  # that the day comes first
            moments = pd.to_datetime(_filled(column), format=layout, utc=True, errors="coerce")
    else:
        return numbers(column, decimal or decimal_mark([column]), grouped=bool(decimal))[:, 0]
    if column.dtype.kind not in "Mm":
        unread = moments.isna() & _filled(column).notna()
        refuse(column, unread, ", which is no time; write ISO 8601 or seconds")
    return np.asarray((moments - moments.min()).dt.total_seconds(), dtype=np.float64)

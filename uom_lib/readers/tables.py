"""The one reader of tables: delimited text, Parquet, a DataFrame, or a dict or .npz of arrays."""

import csv
import re
import unicodedata
from collections.abc import Callable, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from uom_lib.readers.files import decoded, unzipped

Wanted = Callable[[Any], Any]  # true of the names of the columns to read

PARQUET, ZIP = b"PAR1", b"PK\x03\x04"  # how such files start; an .npz is a zip
SEPARATORS = ",;\t|"
HEADER_SEARCH_LINES, HEADER_SEARCH_CHARACTERS = 100, 2**17


def caseless(text: Any) -> str:
    """Text in one letter case and one Unicode form."""
    return unicodedata.normalize("NFKC", str(text)).casefold()


def name_key(name: Any) -> str:
    """A column's name without what people vary: letter case, spaces and underscores."""
    return re.sub(r"^#|[\s_]", "", caseless(name))


def read_table(source: Any, wanted: Wanted) -> pd.DataFrame:
    """The ``wanted`` columns of a table. A file's format is told from its content.

    Cells of text files are strings, or null if empty. The index counts the rows below the header
    from 1, empty lines aside. ``attrs`` holds the names of all ``columns``, a text file's
    ``separator``, and the ``lengths`` of arrays.
    """
    if isinstance(source, pd.DataFrame):
        frame = _from_frame(source, wanted)
    elif isinstance(source, Mapping):
        frame = _from_arrays(source, wanted)
    else:
        frame = _from_file(Path(source).expanduser(), wanted)
    frame.index = pd.RangeIndex(1, len(frame) + 1)
    return frame


def _from_file(path: Path, wanted: Wanted) -> pd.DataFrame:
    with path.open("rb") as file:
        stream = unzipped(file)
        if stream.peek(4).startswith(ZIP):
            with np.load(stream) as arrays:
                if "[Content_Types].xml" in arrays or "mimetype" in arrays:
                    raise ValueError("there is a workbook; save its sheet as CSV.")
                return _from_arrays(arrays, wanted)
        if stream.peek(4).startswith(PARQUET):
            parquet = pyarrow.parquet.ParquetFile(stream)
            names = parquet.schema_arrow.names
            table = parquet.read(list(filter(wanted, names)))
            return _from_arrow(table.columns, table.column_names, columns=names)
        # Bytes that are not text pass through, and matter only in the columns that are read.
        with decoded(stream, "surrogateescape") as text:
            return _from_text(text.read(), wanted)


def _from_arrow(arrays: list[pa.Array], names: list[Any], **attrs: Any) -> pd.DataFrame:
    """Arrays as columns, whose names may repeat. A short one ends in nulls."""
    columns = (pd.Series(pd.arrays.ArrowExtensionArray(array)) for array in arrays)
    frame = pd.DataFrame(dict(enumerate(columns)))
    frame.columns, frame.attrs = pd.Index(names, object, tupleize_cols=False), attrs
    return frame


def _from_frame(source: pd.DataFrame, wanted: Wanted) -> pd.DataFrame:
    frame = source.set_axis(source.columns.to_flat_index(), axis=1)
    levels = [name for name in frame.index.names if name is not None and name not in frame]
    frame = frame.reset_index(levels) if levels else frame
    chosen = frame.loc[:, [bool(wanted(name)) for name in frame]]
    chosen.attrs = {"columns": list(frame)}
    return chosen


def _from_arrays(source: Mapping[Any, Any], wanted: Wanted) -> pd.DataFrame:
    """An array of two axes becomes a column of lists. An array may be one row short."""
    columns = {}
    for name in filter(wanted, source):
        given = source[name]
        array = np.asanyarray(given, object if isinstance(given, list) else None)
        if not array.ndim or sum(size > 1 for size in array.shape[1:]) > 1:
            raise ValueError(
                f"{name!r} has shape {array.shape}; reshape it to (rows,) or (rows, axes), with "
                "a column of episodes if it holds several."
            )
        native = array.astype(array.dtype.newbyteorder("="), subok=np.ma.isMA(array))
        columns[name] = pa.array(native.ravel(), from_pandas=True)
        if array.size > len(array):
            columns[name] = pa.FixedSizeListArray.from_arrays(columns[name], array[0].size)
    lengths = {name: len(column) for name, column in columns.items()}
    if lengths and np.ptp(list(lengths.values())) > 1:
        raise ValueError(f"the arrays have the lengths {lengths}; give each one row per step.")
    return _from_arrow(list(columns.values()), list(columns), columns=list(source), lengths=lengths)


def _header(text: str, wanted: Wanted) -> tuple[re.Match[str], list[str], str]:
    """The first line that names the most ``wanted`` columns, its cells, and its separator."""
    head = text[:HEADER_SEARCH_CHARACTERS]
    if "\0" in head.partition("\n")[0] or not head.strip():
        raise csv.Error("it is empty, or not text")
    readings = []
    for line in islice(re.finditer(r".*\S.*", head), HEADER_SEARCH_LINES):
        splits = [
            (line, next(csv.reader([line[0]], delimiter=mark, skipinitialspace=True)), mark)
            for mark in SEPARATORS
        ]
        # Left unsplit, the line x,y would pass for one name, and the row 1,2 for one number.
        splits = [split for split in splits if len(split[1]) > 1] or splits
        readings += sorted(splits, key=lambda split: -len(split[1]))
    return max(readings, key=lambda reading: len(set(filter(wanted, reading[1]))))


def _with_stray_quotes_escaped(body: str, header: str, mark: str) -> str:
    """The text with each quotation mark that opens no cell made literal, lest it swallow rows."""
    body, edge = body.rstrip(" \n") + "\n", re.escape(mark) + "\n"
    cell = rf'(?<![^{edge}]) *+(?:(?P<quoted>"(?:[^"]++|"")*+") *(?![^{edge}])|"[^{edge}]*)'

    def is_row(line: str) -> bool:  # in prose a space follows each comma
        return all(line.count(part) == header.count(part) for part in (mark, mark + " "))

    def repaired(match: re.Match[str]) -> str:
        if not (quoted := match["quoted"]):
            if match[0].count('"') % 2 and match.end() == len(body) - 1:
                raise csv.Error("its last row ends inside a quoted cell")
            return '"' + match[0].replace('"', '""') + '"'
        if "\n" not in quoted or mark not in quoted:
            return quoted
        spanned = body[match.start() : body.index("\n", match.end())]
        lines = [line for line in spanned.split("\n")[1:] if line.strip()]
        if sum(map(is_row, lines)) <= len(lines) / 2:
            return quoted
        if quoted[1] in (mark, "\n") and quoted[-2] in (mark, "\n"):  # two ditto marks
            return f'"""{quoted}"""'
        number = body.count("\n", 0, match.start())
        raise ValueError(
            f"the quotation mark on line {number:,} below the header opens a cell that takes in "
            f"{len(lines):,} more row(s); remove it, or pass a DataFrame if the cell is meant so."
        )

    return re.sub(cell, repaired, body)


def _from_text(text: str, wanted: Wanted) -> pd.DataFrame:
    line, header, mark = _header(text, wanted)
    header = [name.strip() for name in header]
    chosen = {str(place): name for place, name in enumerate(header) if wanted(name)}
    if not chosen:
        return _from_arrow([], [], columns=header)
    body = text[line.end() :]  # from the header's line break on
    if '"' in body:
        body = _with_stray_quotes_escaped(body, line[0], mark)
    # A row of separators is a row of empty cells, and so is a header where two files were joined.
    gap = rf"(?m)\n(?: *[{mark}][ {mark}]*|\ufeff?{re.escape(line[0].rstrip(' '))} *)$"
    body = re.sub(gap, "\n" + mark * (len(header) - 1), body)
    # pandas.read_csv would fill a short row up, and so pass a cut-off file.
    table = pyarrow.csv.read_csv(
        pa.BufferReader(memoryview(body.encode(errors="surrogateescape"))[1:] or b"\n"),
        # Only on one thread can an error name its row. A row must fit in a block.
        pyarrow.csv.ReadOptions(
            column_names=list(map(str, range(len(header)))), use_threads=False, block_size=2**26
        ),
        pyarrow.csv.ParseOptions(
            delimiter=mark,
            newlines_in_values=True,
            ignore_empty_lines=len(header) > 1,  # in one column, an empty line is an empty cell
            invalid_row_handler=lambda row: "error" if row.text.strip() else "skip",
        ),
        pyarrow.csv.ConvertOptions(
            include_columns=list(chosen),
            column_types=dict.fromkeys(chosen, pa.string()),
            null_values=[""],
            strings_can_be_null=True,
        ),
    )
    return _from_arrow(table.columns, list(chosen.values()), columns=header, separator=mark)

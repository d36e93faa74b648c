"""The layouts of citation files. Each is told from its first bytes, and read in batches."""

import io
import json
import re
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TextIO

import ijson
import pandas as pd
import pyarrow as pa

from uom_lib.articles.fields import FORMATS, as_table, field_of
from uom_lib.readers.files import DAMAGED, decoded
from uom_lib.readers.tables import PARQUET, ZIP, name_key, read_table

BATCH = 1000  # records; more would only feed the garbage collector
MAX_RECORD = 2**24  # characters; a paper with 5,000 authors takes a third of that in OpenAlex
TOO_LONG = f"is longer than the limit of {MAX_RECORD:,} characters; remove or shorten it."
_PROSE = {"eid", "sourcetitle", "ut"}  # columns of exports whose references are prose, not ids
# How a JSON document starts, and where its records are: an API page, an array, indented objects.
_JSON = (
    (r'\s*{\s*"(meta|results|group_by)"', "results.item"),
    (r"\s*\[\s*([^\sA-Za-z]|$)", "item"),
    (r"\s*{\s*\n", ""),
)
# AMiner text may start with a count of its records. Each other line starts with a tag.
_COUNT = re.compile(r"\s*\d{1,12}\s*")
_TAG = re.compile(
    r"#(?:(?P<title>\*)|(?P<authors>@)|(?P<year>t|year)|(?P<n_citations>citation)|(?P<venue>conf|c)"
    r"|(?P<id>index)|(?P<arnetid>arnetid)|(?P<references>%)|(?P<abstract>!))"
)


def read_stream(path: Path, stream: Any, promised: list[int]) -> Iterator[pa.Table]:
    """The records of an open file. A count of records at its head is appended to ``promised``."""
    if stream.peek(4).startswith((PARQUET, ZIP)):
        yield whole_table(path)
        return
    head = decoded(io.BufferedReader(io.BytesIO(stream.peek(4096))), "replace").read()
    aminer = re.match(r"\s*(\d+\s+)?#(\*|index)", head)
    prefix = next((prefix for start, prefix in _JSON if re.match(start, head)), None)
    # AMiner's own files hold stray bytes and carriage returns.
    with decoded(stream, "replace", "\n") if aminer else decoded(stream, "strict") as text:
        if aminer:
            yield from _batches(_aminer(text, promised))
        elif prefix is not None:
            yield from _batches(_json_items(text, prefix))
        elif head.lstrip().startswith("{"):
            yield from _batches(_json_lines(text))
        # A table is loaded whole, so a quick pass first refuses any overlong line.
        elif sum(not line.isspace() for _, line in _lines(text)):
            yield whole_table(path)


def whole_table(source: Path | pd.DataFrame) -> pa.Table:
    """The records of a table of articles, or of an edge list, which has no titles."""
    frame = read_table(source, lambda name: field_of(name) or name_key(name) == "sourceid")
    fields = {match[0] for match in map(field_of, frame) if match}
    keys = set(map(name_key, frame.attrs["columns"]))
    has_id = (
        "id" in fields or keys & {"source", "sourceid"} or ("doi" in fields and not keys & _PROSE)
    )
    if not has_id or not fields & {"title", "references"}:
        names = f"{frame.attrs['columns']!r:.120}"
        raise ValueError(f"there is no id or no title among {names}. {FORMATS}")
    return as_table(frame, len(frame))


def _batches(records: Iterator[Any]) -> Iterator[pa.Table]:
    first, known = 1, _known_keys(records)
    while batch := list(islice(known, BATCH)):
        keys = set().union(*batch)
        if "id" in keys:  # these are articles and no edges, even if none has a title
            keys.add("title")
        columns = {key: [record.get(key) for record in batch] for key in sorted(keys)}
        yield as_table(columns, len(batch), first)
        first += len(batch)


def _known_keys(records: Iterator[Any]) -> Iterator[dict[str, Any]]:
    """Records without their abstracts and the like, which would fill the memory."""
    number = 0
    try:
        for number, record in enumerate(records, 1):
            if not isinstance(record, dict):
                raise ValueError(f"record {number:,} is {record!r:.40}, not an object. {FORMATS}")
            if not (known := {key: value for key, value in record.items() if field_of(key)}):
                raise ValueError(f"record {number:,} has no id; add one or remove it. {FORMATS}")
            yield known
    except (ijson.JSONError, *DAMAGED) as error:
        reason = str(error).partition("\n")[0].rstrip(".")
        raise ValueError(
            f"record {number + 1:,} is cut off or malformed ({reason}). {FORMATS}"
        ) from None


def _lines(file: TextIO) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(iter(partial(file.readline, MAX_RECORD + 1), ""), 1):
        if len(line) > MAX_RECORD:
            raise ValueError(f"line {number:,} {TOO_LONG}")
        yield number, line


def _json_lines(file: TextIO) -> Iterator[Any]:
    """One JSON value from each line that is not blank. Unlike ijson, ``json`` reads a NaN."""
    for number, line in _lines(file):
        try:
            if not line.isspace():
                yield json.loads(line)
        except (ValueError, RecursionError) as error:
            reason = getattr(error, "msg", error)
            raise ValueError(
                f"line {number:,} is cut off or is not JSON ({reason}). {FORMATS}"
            ) from None


def _json_items(file: TextIO, prefix: str) -> Iterator[Any]:
    """The values at an ijson ``prefix``, in one JSON document or several."""
    n_items = taken = 0  # the characters taken since the last item

    def read(size: int) -> bytes:
        nonlocal taken
        if taken > MAX_RECORD:
            raise ValueError(f"record {n_items + 1:,} {TOO_LONG}")
        taken += size
        return file.read(size).encode()

    for item in ijson.items(SimpleNamespace(read=read), prefix, multiple_values=True):
        n_items, taken = n_items + 1, 0
        yield item


def _aminer(file: TextIO, promised: list[int]) -> Iterator[dict[str, Any]]:
    record: dict[str, Any] = {}
    opening = line = ""  # the field that starts a record in this dialect
    size = missing = 0  # the record's length; how many records are still promised
    for number, line in _lines(file):
        tag = _TAG.match(line)
        field, value = (tag.lastgroup or "", line[tag.end() :]) if tag else ("", "")
        if record and (field == opening or line.isspace()):
            yield _finished(record, opening)
            record, size = {}, 0
        if (size := size + len(line)) > MAX_RECORD:
            raise ValueError(f"the record that reaches line {number:,} {TOO_LONG}")
        if not record and field not in ("", "references"):
            record = {"line": number, "references": []}
            opening, missing = opening or field, missing - 1
        if record and field == "references":
            record[field].append(value)
        elif field in record:
            raise ValueError(f"line {number:,} gives a second {field} in one record.")
        elif record and field:
            record[field] = value
        elif not record and _COUNT.fullmatch(line):
            promised.append(missing := int(line))
        elif not (line.isspace() or (record and (line[0] == "#" or "abstract" in record))):
            raise ValueError(f"line {number:,} belongs to no record: {line.strip()!r:.60}.")
    if missing > 0 and record and not line.endswith("\n"):
        raise ValueError(f"the text is cut off at line {number:,}, {missing:,} records early.")
    if record:
        yield _finished(record, opening)


def _finished(record: dict[str, Any], opening: str) -> dict[str, Any]:
    """An AMiner record with its id settled and its authors apart."""
    if not (key := record.get("id", "").strip() or record.get("arnetid", "").strip()):
        raise ValueError(f"the record at line {record['line']:,} has no #index; it is incomplete.")
    names = record.get("authors", "")
    separator = ";" if opening == "id" or ";" in names else ","
    return record | {"id": key, "authors": names.split(separator)}

"""Which keys or columns hold an article's fields, and how their cells become plain text."""

import ast
import re
from collections.abc import Iterable
from contextlib import nullcontext, suppress
from difflib import get_close_matches
from functools import lru_cache
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from uom_lib.articles.corpus import COLUMNS, TEXT, TEXTS
from uom_lib.readers.tables import name_key

FORMATS = (
    "The formats read are AMiner text, AMiner JSON (V10 to V12 and V14, not V13), OpenAlex JSON "
    "and CSV, and JSON Lines or a table with id, title, authors, venue, year, keywords and "
    "references. An edge list with the columns citing and cited may come beside them. For a "
    "Scopus or Web of Science export, look its DOIs up in OpenAlex."
)
_WORK = "(citing|paper|article|work|document|publication)*"
_NO_COUNT = "(?!(n|num|number|numberof|total|count)(of)?(auth|key))"
# Patterns for the keys or columns that may hold each field, matched without case, spaces or
# punctuation. The first that is filled wins. Lists that match one pattern are put together.
FIELDS = {
    "id": ("id", f"{_WORK}(id|identifier)|openalex(id)?|citing{_WORK}(doi)?|src|from(node)?(id)?"),
    "doi": ("doi",),
    "title": ("title", f"displayname|{_WORK}titles?"),
    "authors": (
        "authors",
        "authorships(authordisplayname)?",
        rf"{_WORK}(author|creator)s?((full|display)?names?|list)?\d*",
        rf"{_NO_COUNT}.*authors?(names?)?(deduped)?",
    ),
    "venue": (
        "venue",
        "(primarylocation|hostvenue)(source)?(displayname)?",
        "(publication)?(venue|journal|conference|source|booktitle)(name|title)?",
    ),
    "year": ("year", "(publication|pub)?year(published)?", "(publication|pub)?date"),
    "keywords": (
        "keywords",
        rf"{_NO_COUNT}.*key(word|term|phrase)s?((display)?names?|list|plus)?\d*",
        "fos|fieldsofstudy|tags|indexterms",
    ),
    "references": (
        "references",
        rf"(?!cited$)(ref|reference|referenced|cited)s?{_WORK}s?(references)?(ids?|dois?|list)?\d*",
        "cite[sd]|out(bound|going)?citations|target(id)?|dst|to(node)?(id)?",
    ),
}
LISTS = ("authors", "keywords", "references")
# The keys that lead from a nested object to its name.
NAMED_BY = ("author", "source", "display_name", "raw", "name", "keyword", "raw_author_name")
JOINS = re.compile(r"[;；|\n]")
_WRITTEN_LIST = re.compile(
    r"""c?[\[{(](\s*['"{].*)[]})]|\[([^][]*)\]|\{([^{}]*)\}|c?\(([^()]*)\)""", re.DOTALL
)
_YEAR = re.compile(r"(?<![-\d])[12]\d{3}(?!\d)")
_SEQUENCES = list, tuple, set, np.ndarray
_TYPES = COLUMNS | {"doi": TEXT, "references": TEXTS}


@lru_cache(maxsize=2**12)
def field_of(name: Any) -> tuple[str, int] | None:
    """The field that a key or column holds, and the rank of the pattern that says so."""
    key = re.sub(r"\W", "", name_key(name))[:100]
    alike = [name for name in LISTS if name[0] == key[:1] and abs(len(name) - len(key)) < 2]
    for spelling in key, *get_close_matches(key, alike, 1, 0.85):  # as written, or misspelt
        for field, patterns in FIELDS.items():
            for rank, pattern in enumerate(patterns):
                if re.fullmatch(pattern, spelling):
                    return field, rank if spelling == key else len(patterns)
    return None


def _text(value: Any) -> str:
    """A cell as trimmed text. An object gives its name."""
    if isinstance(value, str):  # JSON can hold half a surrogate pair, and Arrow cannot
        return (value if value.isascii() else value.encode(errors="replace").decode()).strip()
    if isinstance(value, dict):
        keys = [key for key in NAMED_BY if value.get(key)][:1] or ["given", "family"]
        return " ".join(_text(value.get(key)) for key in keys).strip()
    if isinstance(value, _SEQUENCES):
        raise ValueError(f"has the list {value!r:.40} where one value belongs.")
    if isinstance(value, bytes):
        return _text(value.decode())
    return "" if value is None or pd.isna(value) else str(value).removesuffix(".0")


def _reference(value: Any) -> str:
    """The id of a reference that may be an object. One without an id still counts."""
    if not isinstance(value, dict):
        return _text(value)
    ids = (cell for key, cell in value.items() if (field_of(key) or "?")[0] in ("id", "doi"))
    return _text(next(filter(None, ids), "?"))


def _authors(text: str) -> list[str]:
    """Names joined by "and" or commas. A comma may also follow a surname."""
    names = []
    for group in re.split(r",? (?:and|&) ", text):
        parts = re.split(r",(?!\s*(?:(?:[A-Z]\.[ -]?)+|Jr\.?|Sr\.?|II+)\s*(?:,|$))", group)
        inverted = len(parts) == 2 and min(len(part.split()) for part in parts) == 1
        names += [group] if inverted else parts
    return names


def _items(cell: Any, field: str, by_commas: bool) -> Iterable[Any]:
    """A cell as a list. References stay joined until the ids are known, which may hold any mark."""
    if isinstance(cell, str) and (inner := _WRITTEN_LIST.fullmatch(cell)):
        # A list as Python, NumPy, R or SQL writes it. NumPy leaves out the commas.
        cell, by_commas = inner[inner.lastindex or 0], True
        with suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            if re.match(r"""\s*['"{]""", cell):
                cell = ast.literal_eval("[" + re.sub(r"""(?<=['"])\s+(?=['"])""", ",", cell) + "]")
    if isinstance(cell, _SEQUENCES):
        return cell
    if not (text := _text(cell)) or field == "references":
        return [text]
    if by_commas and not JOINS.search(text):
        return _authors(text) if field == "authors" else text.split(",")
    return JOINS.split(text)


def _column(cells: list[Any] | pd.Series, field: str, first: int) -> list[Any]:
    """The cells as text, or as lists of text without empty items."""
    if isinstance(cells, pd.Series):
        in_arrow = isinstance(cells.dtype, pd.ArrowDtype)
        cells = pa.array(cells).to_pylist() if in_arrow else cells.tolist()
    is_list, read = field in LISTS, _reference if field == "references" else _text
    by_commas = is_list and not any(isinstance(c, str) and (";" in c or "|" in c) for c in cells)
    values: list[Any] = []
    try:
        for cell in cells:
            if is_list:
                values.append([*filter(None, map(read, _items(cell, field, by_commas)))])
            else:
                values.append(read(cell))
    except ValueError as error:
        raise ValueError(f"record {first + len(values):,} {error}") from None
    return values


def _field(name: str, ranked: dict[int, list[Any]], n_rows: int, first: int) -> list[Any]:
    """One field from the columns that may hold it, by rank."""
    best: list[Any] = [[] if name in LISTS else ""] * n_rows
    for rank in sorted(ranked):
        # Patterns from the third on are loose. Beside a surer column, "cites" is only a count.
        if name == "references" and rank > max(1, min(ranked)):
            break
        with suppress(ValueError) if rank >= 2 else nullcontext():
            columns = [_column(cells, name, first) for cells in ranked[rank]]
            if name in LISTS and len(columns) > 1:
                columns = [[list(chain(*lists)) for lists in zip(*columns, strict=True)]]
            for column in columns:
                best = [old or new for old, new in zip(best, column, strict=True)]
    return best


def as_table(columns: dict[Any, Any] | pd.DataFrame, n_rows: int, first: int = 1) -> pa.Table:
    """The fields of some records, numbered from ``first``. Blank records are dropped.

    Two more columns say whether the records had a field for references (``listed``), and one for a
    title (``titled``).
    """
    is_edge_list = any(name_key(name) in ("target", "targetid") for name in columns)
    found: dict[str, dict[int, list[Any]]] = {name: {} for name in FIELDS}
    for name, cells in columns.items():
        is_citing = is_edge_list and name_key(name) in ("source", "sourceid")
        if match := field_of("citing" if is_citing else name):
            found[match[0]].setdefault(match[1], []).append(cells)
    found["id"] = found["id"] or found["doi"]
    table = {}
    for name in FIELDS:  # the id comes first
        values = _field(name, found[name], n_rows, first)
        if name == "id":
            has_id = np.array(list(map(bool, values)), dtype=bool)
        if rows := [row for row in np.flatnonzero(~has_id) if values[row]]:
            raise ValueError(
                f"record {first + rows[0]:,} has no id beside its {name}; give it one or remove "
                f"it. {FORMATS}"
            )
        if name == "year":
            values = [int(year[0]) if year else None for year in map(_YEAR.search, values)]
        table[name] = pa.array(values, _TYPES[name])
    table["listed"] = np.full(n_rows, bool(found["references"]))
    table["titled"] = np.full(n_rows, bool(found["title"]))
    return pa.table(table).filter(has_id)

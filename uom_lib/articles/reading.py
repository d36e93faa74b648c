"""From citation files to a corpus: find them, open them, and resolve their references."""

import glob
import os
import re
import warnings
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from uom_lib.articles.corpus import Corpus
from uom_lib.articles.fields import FORMATS
from uom_lib.articles.formats import read_stream, whole_table
from uom_lib.articles.references import lists_ids, resolve
from uom_lib.compiling import progress
from uom_lib.readers.files import naming, origin_of, unzipped
from uom_lib.readers.tables import read_table

# What lies beside the data in a folder. Hidden files are passed over too.
_NOT_DATA = re.compile(
    r"(readme|licen[cs]e|manifest|release_notes|_success)(\.\w+)?|thumbs\.db|desktop\.ini|~\$.*"
    r"|.*\.(md|pdf|pyc?|html)",
    re.IGNORECASE,
)
# The folders of an OpenAlex snapshot that hold no works: its authors, its sources and so on.
_NOT_WORKS = re.compile(r"(?<!works)/updated_date=|/merged_ids/")


def _parts(source: Any) -> list[Path | pd.DataFrame]:
    if isinstance(source, pd.DataFrame):
        return [source]
    if isinstance(source, list | tuple) and source:
        return [part for entry in source for part in _parts(entry)]
    if not isinstance(source, str | os.PathLike) or source == "":
        raise ValueError(f"source is {source!r:.60}; pass a path, a DataFrame or a list of them.")
    path = Path(source).expanduser()
    if path.is_file():
        return [path]
    pattern = os.path.join(glob.escape(str(path)), "**") if path.is_dir() else str(path)
    paths = map(Path, glob.glob(pattern, recursive=True))
    found = sorted(path for path in paths if path.is_file() and not _NOT_DATA.fullmatch(path.name))
    if any("works/updated_date=" in path.as_posix() for path in found):
        found = [path for path in found if not _NOT_WORKS.search(path.as_posix())]
    if not found:
        raise ValueError(f"source is {str(source)!r}, where there is no data file; check the path.")
    return [*found]


def _read(source: Any) -> tuple[list[pa.Table], list[pd.DataFrame], int]:
    """The records, the tables of ids that OpenAlex has deleted, and how many were promised."""
    parts, tables, deleted = _parts(source), [], []
    promised: list[int] = []
    size = sum(part.stat().st_size for part in parts if isinstance(part, Path))
    with progress("Reading", size, unit="B", unit_scale=True) as bar:
        for part in parts:
            with naming(part, FORMATS):
                if isinstance(part, pd.DataFrame):
                    tables.append(whole_table(part))
                elif part.name.startswith("deleted_ids.csv"):
                    deleted.append(read_table(part, lambda name: name in ("work_id", "id")))
                else:
                    with part.open("rb", 2**16) as file:
                        done = bar.n
                        for table in read_stream(part, unzipped(file), promised):
                            tables.append(table)
                            bar.update(done + file.tell() - bar.n)
    return tables, deleted, sum(promised)


def read_corpus(source: Any) -> Corpus:
    """Read articles and their references. The corpus's repr says how many references resolved.

    The formats are AMiner text and JSON, OpenAlex JSON, CSV and snapshots, and JSON Lines or a
    table with ``id, title, authors, venue, year, keywords, references``. References may also come
    one to a row, or in a separate edge list with the columns ``citing`` and ``cited``. A file's
    format is told from its content, and it may be gzipped. JSON and AMiner text are streamed. A
    record may hold at most 16,777,216 characters.

    Parameters
    ----------
    source : path, folder, glob pattern, DataFrame, or a list of them
        References resolve across all of them. Records with one id and title are merged.
        In a folder, hidden files and notes such as a README or a manifest are passed over.

    Examples
    --------
    >>> from pathlib import Path
    >>> _ = Path("papers.csv").write_text("id,title,references\\na,Options,\\nb,Models,a;z\\n")
    >>> ul.read_corpus("papers.csv")
    Corpus(2 articles; 1 of 2 references resolved; dropped: 1 outside)
    """
    tables, deleted, promised = _read(source)
    entries = source if isinstance(source, list | tuple) else [source]
    whole = ", ".join(map(origin_of, entries))[:300]
    if not any(pc.any(table["titled"]).as_py() for table in tables):
        raise ValueError(f"There are no articles with an id and a title in {whole}. {FORMATS}")
    table = pa.concat_tables(tables)
    if not lists_ids(table):
        raise ValueError(
            f"There is no references field that lists ids in {whole}, so there are no citations "
            "to follow. Name such a column references, or pass an edge list with the columns "
            "citing and cited too. OpenAlex's web export only counts references: save pages of "
            "its API instead, with referenced_works among the fields."
        )
    if promised > len(table):
        warnings.warn(
            f"The first line of {whole} counts {promised:,} records, but {len(table):,} "
            "were read; unless it is an extract, it is cut off.",
            stacklevel=2,
        )
    corpus = resolve(table, deleted)
    if not corpus.citations.nnz:
        warnings.warn(
            f"No reference in {whole} is the id of another article there, so searches can only "
            f"match terms: {corpus}.",
            stacklevel=2,
        )
    return corpus

"""From records to a corpus: merge those of one article, and look their references up."""

import re
import warnings
from array import array
from collections.abc import Iterator

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from uom_lib.articles.corpus import COLUMNS, TEXT, Corpus, article_frame
from uom_lib.articles.fields import JOINS
from uom_lib.articles.formats import BATCH
from uom_lib.checks import Ints

_COMMA, _SPACE = re.compile(","), re.compile(r"\s")
SEPARATORS = JOINS, _COMMA, _SPACE  # between references, the surest first
_ANY_SEPARATOR = re.compile(r"([;；|,\s]+)")
_LETTER = re.compile(r"[^\W\d_]")
_PREFIX = re.compile(r"(https?://)?(dx\.|www\.)?(doi|openalex)\.org/(works/)?|doi:\s*", re.I)


def _key(text: str) -> str:
    """An id as it is compared: without a resolver's address, and a DOI in lower case."""
    key = text.strip(" \t\"'")
    if prefix := _PREFIX.match(key):
        key = key[prefix.end() :]
    if key.endswith(".0") and key[:-2].isdigit():  # as a column with gaps is saved
        return key[:-2]
    return key.lower() if key.startswith("10.") else key


def lists_ids(table: pa.Table) -> bool:
    """Whether the records have a field of references that is not just a count."""
    whole, ids = r"^\d+(\.0)?$", table["id"]
    references = np.asarray(pc.match_substring_regex(pc.list_flatten(table["references"]), whole))
    numbered = np.asarray(pc.match_substring_regex(ids, whole)).any()
    counts = len(references) and references.all() and not numbered
    return bool(pc.any(table["listed"]).as_py() and not counts)


class _Catalogue:
    """Finds the articles that references name. ``rows`` gives each key's article."""

    def __init__(self, rows: dict[str, int]) -> None:
        self.rows = rows
        divided = list(filter(_ANY_SEPARATOR.search, rows))
        self.separators_in_ids = [mark for mark in SEPARATORS if any(map(mark.search, divided))]
        self.most_parts = max((len(_ANY_SEPARATOR.split(key)) for key in divided), default=1)
        self.ids_are_numbers = not any(map(_LETTER.search, rows))

    def look_up(self, references: list[str]) -> list[int]:
        """The row of each of a record's references, or -1. A lone one may be several, joined."""
        if len(references) == 1:
            references = self._split(references[0], *SEPARATORS)
        return [self.rows.get(_key(text), -1) for text in references]

    def _split(self, text: str, *separators: re.Pattern[str]) -> list[str]:
        """The references in ``text``, split at each of the ``separators`` in turn."""
        if not separators or not _ANY_SEPARATOR.search(text) or _key(text) in self.rows:
            return [text]
        pieces = list(filter(None, self._pieces(text, separators[0])))
        if separators[0] is not JOINS and self._is_prose(text, pieces, separators[0]):
            pieces = [text]
        return [found for piece in pieces for found in self._split(piece, *separators[1:])]

    def _pieces(self, text: str, separator: re.Pattern[str]) -> Iterator[str]:
        """Split ``text``, but not within an id."""
        parts = _ANY_SEPARATOR.split(text)  # the odd parts are the separators
        start = here = 0
        while here < len(parts):
            stops = range(min(len(parts), here + self.most_parts), here + 1, -2)
            stop = next((i for i in stops if _key("".join(parts[here:i])) in self.rows), here + 1)
            here = stop + 1
            if stop == len(parts) or separator.search(parts[stop]):
                yield "".join(parts[start:stop])
                start = here

    def _is_prose(self, text: str, pieces: list[str], separator: re.Pattern[str]) -> bool:
        """Whether commas or spaces divide the words of one outside reference, and not ids."""
        if self.ids_are_numbers and _LETTER.search(text):
            return True
        known = (_key(piece) in self.rows for piece in pieces)
        enough = all if separator is _SPACE else any
        return separator in self.separators_in_ids and not enough(known)


def _merged(table: pa.Table, articles: Ints, firsts: Ints) -> pa.Table:
    """The ``firsts`` of the records, with the authors and keywords of all of each article's."""
    merged = table.select(list(COLUMNS)).take(firsts)
    for name in ("authors", "keywords") if len(firsts) < len(table) else ():
        lists = table[name].combine_chunks()
        items, owners = lists.flatten(), articles[pc.list_parent_indices(lists)]
        pairs = pd.DataFrame({"article": owners, "item": items.dictionary_encode().indices})
        pairs = pairs[owners >= 0].drop_duplicates().sort_values("article", kind="stable")
        starts = pairs.article.searchsorted(np.arange(len(firsts) + 1))
        lists = pa.ListArray.from_arrays(starts, items.take(pairs.index.to_numpy()))
        merged = merged.drop_columns(name).append_column(name, lists)
    return merged


def _citations(
    lists: pa.ChunkedArray, articles: Ints, catalogue: _Catalogue, n_articles: int
) -> tuple[sparse.csr_array, dict[str, int]]:
    """The citations in the ``articles``' lists of references, and counts of those dropped."""
    citing, cited = array("i"), array("i")
    for start in range(0, len(lists), BATCH):
        batch = slice(start, start + BATCH)
        for article, references in zip(articles[batch], lists[batch].to_pylist(), strict=True):
            if references:
                cited.extend(rows := catalogue.look_up(references))
                citing.extend([article] * len(rows))
    pairs = np.array([citing, cited], dtype=np.int32)
    inside = pairs[:, (pairs >= 0).all(axis=0)]
    others = inside[:, inside[0] != inside[1]]
    citations = sparse.csr_array((np.ones(others.shape[1]), tuple(others)), (n_articles,) * 2)
    counts = pairs.shape[1], inside.shape[1], others.shape[1], citations.nnz
    causes = "outside", "self_citations", "repeated"
    return citations, dict(zip(causes, (-np.diff(counts)).tolist(), strict=True))


def resolve(table: pa.Table, deleted: list[pd.DataFrame]) -> Corpus:
    """The corpus of some records, less those whose ids were ``deleted``."""
    keys = pd.Index(map(_key, table["id"].to_numpy()), dtype=object)
    gone = keys.isin({_key(text) for log in deleted for text in log.stack().dropna()})
    keys, table = keys[~gone], table.filter(~gone)
    titled = np.asarray(table["titled"])
    ids = keys[titled].unique()
    articles = ids.get_indexer(keys)  # -1 for an edge from an article that is not there

    # Records with one id and one title describe one article, as do the rows of a merged table.
    titles = pc.utf8_lower(table["title"]).combine_chunks()
    has_title = np.asarray(pc.not_equal(titles, ""))
    firsts = pd.Series(has_title)[titled].groupby(articles[titled]).idxmax().to_numpy(np.int64)
    clash = has_title & np.asarray(pc.not_equal(titles, titles.take(firsts[articles])))
    references = pc.binary_join(table["references"], pa.scalar(";", TEXT)).combine_chunks()
    if (lost := clash & np.asarray(pc.not_equal(references, ""))).any():
        warnings.warn(
            f"{lost.sum():,} record(s), the first with the id {keys[lost.argmax()]}, repeat an id "
            "under another title, and were left out with their references; give each article "
            "its own id.",
            stacklevel=3,
        )
    # Files that overlap hold the same record twice.
    contents = {"key": keys, "clash": clash, "references": references.dictionary_encode().indices}
    skipped = clash | pd.DataFrame(contents).duplicated().to_numpy()

    rows = {key: row for row, key in enumerate(ids)}
    for row, doi in enumerate(table["doi"].take(firsts).to_numpy()):
        if doi:
            rows.setdefault(_key(doi), row)
    lists = table["references"].filter(~skipped)
    citations, dropped = _citations(lists, articles[~skipped], _Catalogue(rows), len(ids))
    dropped["repeated_ids"] = int((skipped & titled).sum())
    if deleted:
        dropped["deleted_ids"] = int(gone.sum())
    merged = _merged(table, np.where(clash, -1, articles), firsts)
    return Corpus(article_frame(merged), citations, dropped)

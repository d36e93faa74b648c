"""Articles, the citations between them, and their bibliographic features."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from uom_lib.articles.terms import Names, Term, Words, as_list, parse
from uom_lib.checks import Ints, as_count, as_matrix, frozen
from uom_lib.readers.spreadsheets import safe_csv, spreadsheet_safe

TEXT = pa.large_string()
TEXTS = pa.list_(TEXT)
COLUMNS = {
    "id": TEXT,
    "title": TEXT,
    "authors": TEXTS,
    "venue": TEXT,
    "year": pa.int16(),
    "keywords": TEXTS,
}


class _SavedAsText:
    """Saves a table or a column with an apostrophe before text that would start a formula."""

    def to_csv(self, *args: Any, **options: Any) -> str | None:
        return safe_csv(ArticleFrame(self).joined(), *args, **options)

    def to_excel(self, *args: Any, **options: Any) -> None:
        spreadsheet_safe(ArticleFrame(self).joined()).to_excel(*args, **options)


class ArticleFrame(_SavedAsText, pd.DataFrame):
    """A DataFrame whose text is never typeset as maths or run as a spreadsheet formula."""

    @property
    def _constructor(self) -> type["ArticleFrame"]:
        return ArticleFrame

    @property
    def _constructor_sliced(self) -> type["ArticleSeries"]:
        return ArticleSeries

    def _repr_html_(self) -> str | None:
        html = super()._repr_html_()
        return html and f'<div class="tex2jax_ignore mathjax_ignore">{html}</div>'

    def joined(self) -> "ArticleFrame":
        """A copy with each list of names as one string."""
        lists = [name for name, dtype in self.dtypes.items() if dtype == pd.ArrowDtype(TEXTS)]
        frame, glue = self.copy(deep=False), pa.scalar("; ", TEXT)
        for name in lists:
            frame[name] = pc.binary_join(pa.array(self[name]), glue).to_pandas().array
        return frame


class ArticleSeries(_SavedAsText, pd.Series):
    """A column or row of an ``ArticleFrame``, which is saved as one."""

    @property
    def _constructor(self) -> type["ArticleSeries"]:
        return ArticleSeries

    @property
    def _constructor_expanddim(self) -> type[ArticleFrame]:
        return ArticleFrame


def article_frame(table: pa.Table) -> ArticleFrame:
    """The ``articles`` of a corpus. Lists stay in Arrow's memory, a tenth the size of Python's."""
    types = {TEXTS: pd.ArrowDtype(TEXTS), pa.int16(): pd.Int16Dtype()}
    table = table.select(list(COLUMNS)).cast(pa.schema(COLUMNS)).combine_chunks()
    return ArticleFrame(table.to_pandas(types_mapper=types.get))


@dataclass(frozen=True, eq=False, repr=False)
class Corpus:
    """Articles and the citations between them, from ``read_corpus`` or ``synthetic_corpus``.

    Attributes
    ----------
    articles : DataFrame
        One row per article: ``id``, ``title``, ``authors`` (a list), ``venue``, ``year`` and
        ``keywords`` (a list). It is indexed once, so read an edited table again.
    citations : sparse array (articles, articles)
        One where the row cites the column.
    dropped : dict
        How many references were left out as ``outside`` the corpus, as ``self_citations`` or as
        ``repeated``, and how many records as ``repeated_ids`` or, in an OpenAlex snapshot, as
        ``deleted_ids``.

    Examples
    --------
    >>> corpus = ul.synthetic_corpus(600, seed=0)
    >>> corpus.features(corpus.common_terms(58)).shape
    (600, 58)
    """

    articles: pd.DataFrame
    citations: sparse.csr_array
    dropped: Mapping[str, int] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not isinstance(self.articles, ArticleFrame) or set(COLUMNS) - set(self.articles):
            raise ValueError(
                f"articles is a {type(self.articles).__name__} and not a corpus's, with the "
                f"columns {list(COLUMNS)}; pass a table of your own to read_corpus."
            )
        cites = sparse.csr_array(as_matrix("citations", self.citations) != 0, dtype=np.float64)
        if cites.shape != (len(self),) * 2:
            raise ValueError(f"citations has shape {cites.shape}; pass {(len(self),) * 2}.")
        object.__setattr__(self, "citations", frozen(cites, copy=False))

    def __len__(self) -> int:
        return len(self.articles)

    def __repr__(self) -> str:
        unused = sum(n for why, n in self.dropped.items() if not why.endswith("_ids"))
        listed = self.citations.nnz + unused
        lost = ", ".join(f"{n:,} {why.replace('_', ' ')}" for why, n in self.dropped.items() if n)
        return (
            f"Corpus({len(self):,} articles; {self.citations.nnz:,} of {listed:,} references "
            f"resolved{'; dropped: ' if lost else ''}{lost})"
        )

    @cached_property
    def _vocabulary(self) -> dict[str, Words | Names]:
        def column(name: str) -> pa.Array:
            return pa.chunked_array(pa.array(self.articles[name], COLUMNS[name])).combine_chunks()

        words, keywords = Words(column("title")), Names(column("keywords"))
        return {
            "title": words,
            "author": Names(column("authors"), surnames=True),
            "venue": Names(pa.ListArray.from_arrays(np.arange(len(self) + 1), column("venue"))),
            "keyword": keywords if len(keywords.names) else words,
        }

    @cached_property
    def _listing(self) -> ArticleFrame:
        return ArticleFrame(self.articles[["id", "title", "authors", "venue", "year"]]).joined()

    def _match(self, term: Term) -> Ints:
        return self._vocabulary[term.field].match(term.text)

    def common_terms(self, n_terms: int) -> list[str]:
        """The commonest terms, as queries: a fifth each of authors and venues, then title words.

        Stop words are left out. A small corpus may have fewer than ``n_terms``.
        """
        n_terms = as_count("n_terms", n_terms)
        terms: list[str] = []
        for kind in "author", "venue", "title":
            holders, names = self._vocabulary[kind].informative()
            share = n_terms - len(terms) if kind == "title" else n_terms // 5
            commonest = np.argsort(-np.diff(holders.indptr), kind="stable")[:share]
            terms += [str(Term(kind, name)) for name in names.take(commonest).to_pylist()]
        return terms

    def features(self, queries: str | Sequence[str]) -> sparse.csr_array:
        """Sparse (articles, queries): how many terms of each query each article matches.

        A column is that query's reward. Queries of one term give binary features.
        """
        queries = as_list(queries)
        if not queries:
            raise ValueError("queries is empty; pass at least one.")
        hits = [np.concatenate(list(map(self._match, parse(query)))) for query in queries]
        ends = np.cumsum([0, *map(len, hits)])
        entries = np.ones(ends[-1]), np.concatenate(hits), ends
        matrix = sparse.csc_array(entries, shape=(len(self), len(hits))).tocsr()
        matrix.sum_duplicates()
        return matrix

"""The vocabulary of a corpus, and the articles that each term of a query matches."""

import difflib
import re
import unicodedata
from collections.abc import Iterable
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from uom_lib.checks import Ints

MAX_QUERY = 10_000
_ASCII_WORD = re.compile(r"[a-z0-9]+")
_TERM = re.compile(
    r"""(?:(title|author|venue|keyword):\s*|([a-z]+):(?=[\w"]))?"""
    r"""("[^"]*"|'[^']*'(?!\w)|[^\s"]*)""",
    re.IGNORECASE,
)
# Marks that writers may leave out: accents, Hebrew and Arabic vowels, joiners and soft hyphens.
_OPTIONAL = re.compile(
    r"[\u0300-\u036f\u0591-\u05bd\u05bf\u05c1\u05c2\u05c7\u0640\u064b-\u065f\u0670"
    r"\xad\u200c\u200d\u2060\ufe00-\ufe0f]"
)
# Letters that Unicode does not decompose.
_PLAIN = dict(zip("øłđðıæœþ", ("o", "l", "d", "d", "i", "ae", "oe", "th"), strict=True))


def fold(text: str) -> str:
    """``text`` as lower-case words without accents or punctuation."""
    if text.isascii():
        return " ".join(_ASCII_WORD.findall(text.lower()))
    text = _OPTIONAL.sub("", unicodedata.normalize("NFKD", text).casefold())
    # Words are letters, numbers and marks, such as the vowel signs of Indian scripts.
    kept = (_PLAIN.get(c, c) if unicodedata.category(c)[0] in "LNM" else " " for c in text)
    return unicodedata.normalize("NFC", " ".join("".join(kept).split()))


class Term(NamedTuple):
    """One term of a query: a field and folded text."""

    field: str
    text: str

    def __str__(self) -> str:
        quoted = f'"{self.text}"' if " " in self.text else self.text
        return quoted if self.field == "title" else f"{self.field}:{quoted}"


def is_single(value: Any) -> bool:
    """Whether ``value`` is one query or name, and not a collection of them."""
    return isinstance(value, str | bytes) or not isinstance(value, Iterable)


def as_list(value: Any) -> list[Any]:
    """One query or name, or a collection of them, as a list."""
    return [value] if is_single(value) else list(value)


def parse(query: str) -> list[Term]:
    """The distinct terms of a query, in order."""
    if not isinstance(query, str) or len(query) > MAX_QUERY:
        raise ValueError(f"query is {query!r:.60}; pass text of at most {MAX_QUERY:,} characters.")
    straight = re.sub("[“”„]", '"', query)
    if straight.count('"') % 2:
        raise ValueError(f"query {query!r} leaves a quotation mark open; close it.")
    terms = []
    for field, unknown, text in _TERM.findall(straight):
        if unknown or (field and not fold(text)):
            raise ValueError(
                f"query {query!r} has the term {field or unknown}:{text}; write a plain word, or "
                'author:, venue: or keyword: and a name, as in author:"Ada Lovelace".'
            )
        if words := fold(text):
            terms.append(Term(field.lower() or "title", words))
    if not terms:
        raise ValueError(f"query is {query!r}; pass at least one word.")
    return list(dict.fromkeys(terms))


def _incidence(lists: pa.Array) -> tuple[sparse.csr_array, pa.Array]:
    """Which list holds which distinct string, and those strings."""
    coded = lists.flatten().dictionary_encode()
    offsets = lists.offsets.to_numpy()
    entries = np.ones(len(coded), dtype=bool), coded.indices.to_numpy(), offsets - offsets[0]
    return sparse.csr_array(entries, shape=(len(lists), len(coded.dictionary))), coded.dictionary


def _invert(lists: pa.Array, separator: str) -> tuple[sparse.csr_array, pa.Array]:
    """For each folded string, split at ``separator``, the lists that hold it; and the strings.

    Each distinct spelling is folded once, however often it occurs.
    """
    spelt, spellings = _incidence(lists)
    folded = pa.array([fold(text) or None for text in spellings.to_pylist()], pa.string())
    merged, names = _incidence(pc.split_pattern(folded, separator))
    return (spelt @ merged).T.tocsr(), names


def _row(matrix: sparse.csr_array, i: int) -> Ints:
    return matrix.indices[matrix.indptr[i] : matrix.indptr[i + 1]]


class Words:
    """The words of some texts. ``holders`` is (words, texts)."""

    def __init__(self, texts: pa.Array) -> None:
        self.holders, self.names = _invert(pc.utf8_split_whitespace(texts), " ")
        self._rows = {word: i for i, word in enumerate(self.names.to_pylist())}

    def match(self, text: str) -> Ints:
        """The texts that hold every word of ``text``."""
        if any(word not in self._rows for word in text.split()):
            return np.empty(0, dtype=np.int64)
        found = sorted((_row(self.holders, self._rows[word]) for word in text.split()), key=len)
        return reduce(lambda few, many: few[np.isin(few, many)], found)

    def informative(self) -> tuple[sparse.csr_array, pa.Array]:
        """``holders`` and ``names``, less English stop words and single characters."""
        from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

        keep = np.array([len(w) > 1 and w not in ENGLISH_STOP_WORDS for w in self._rows], bool)
        return self.holders[keep], self.names.filter(keep)

    def near(self, text: str) -> list[str]:
        """Up to three known words like an unknown word of ``text``, or else its own."""
        if not (word := next((word for word in text.split() if word not in self._rows), "")):
            return text.split()[:3]
        alike = pc.or_(pc.starts_with(self.names, word[:2]), pc.ends_with(self.names, word[-2:]))
        return difflib.get_close_matches(word[:50], self.names.filter(alike).to_pylist(), 3, 0.7)


class Names:
    """The authors, venues or keywords of some articles. ``holders`` is (names, articles)."""

    def __init__(self, lists: pa.Array, surnames: bool = False) -> None:
        self.holders, self.names = _invert(lists, "\n")
        self._words = Words(self.names)
        self._surnames = surnames
        self.near = self._words.near

    def informative(self) -> tuple[sparse.csr_array, pa.Array]:
        """``holders`` and ``names``, since every name says something."""
        return self.holders, self.names

    def match(self, text: str) -> Ints:
        """The articles with this very name or, failing that, a name that holds all its words."""
        found = self._words.match(text)
        if len(found) > 1 and (" " in text or not self._surnames):
            exact = self.names.take(found).index(text).as_py()
            found = found if exact < 0 else found[exact : exact + 1]
        if len(found) == 1:
            return _row(self.holders, found[0])
        return np.flatnonzero(np.bincount(self.holders[found].indices))

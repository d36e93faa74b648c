"""Open a file that may be gzipped, decode it, and name it in errors."""

import csv
import gzip
import io
import json
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TextIO
from zipfile import BadZipFile

import pyarrow as pa

DAMAGED = EOFError, zlib.error, gzip.BadGzipFile  # what a broken gzip file raises


def origin_of(source: Any) -> str:
    """What to call a source in a message."""
    return str(source) if isinstance(source, str | os.PathLike) else f"the {type(source).__name__}"


@contextmanager
def naming(source: Any, formats: str) -> Iterator[None]:
    """Turn any fault in reading ``source`` into a ``ValueError`` that names it."""
    try:
        yield
    except (pa.ArrowException, csv.Error, BadZipFile, UnicodeError, *DAMAGED) as error:
        is_encoding = isinstance(error, UnicodeError) or "invalid UTF8" in str(error)
        fault = "not text in UTF-8 or UTF-16" if is_encoding else "cut off or malformed"
        raise ValueError(
            f"{origin_of(source)} is {fault} ({str(error)[:200]}); repair it or export it again. "
            f"{formats}"
        ) from None
    except ValueError as error:
        raise ValueError(f"In {origin_of(source)}, {error}") from None


def unzipped(file: Any) -> Any:
    """The bytes of an open file, gzipped or not, as a stream that can ``peek``."""
    zipped = file.peek(2).startswith(b"\x1f\x8b")
    return io.BufferedReader(gzip.GzipFile(fileobj=file)) if zipped else file


def decoded(stream: Any, errors: str, newline: str | None = None) -> TextIO:
    """The text of a stream in UTF-8, UTF-16 or UTF-32."""
    return io.TextIOWrapper(stream, json.detect_encoding(stream.peek(4)), errors, newline)

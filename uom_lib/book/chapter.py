"""How a notebook shows its figures, tables, numbers and claims, and hands them to ``uom run``."""

import html
import inspect
import io
import os
import textwrap
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from IPython.core.getipython import get_ipython
from IPython.display import publish_display_data
from PIL import Image

from uom_lib.book import cards, claims
from uom_lib.book.paths import data_path
from uom_lib.plot.style import as_png, png_metadata, use_style
from uom_lib.readers.spreadsheets import safe_csv, unguarded

NUMBERS = "application/vnd.uom-lib.numbers+json"
UNANSWERED = "Not answered yet."


def _publish(data: dict[str, Any], metadata: dict[str, Any] | None = None) -> None:
    publish_display_data(data, metadata)  # type: ignore[no-untyped-call, unused-ignore]


def _csv(frame: Any, **options: Any) -> str:
    frame = pd.DataFrame(frame)
    labelled = any(frame.index.names) or not pd.api.types.is_integer_dtype(frame.index)
    return str(safe_csv(frame, index=labelled, lineterminator="\n", **options))


def _moments(frame: Any) -> list[list[float]]:
    """Each numeric column's size, and its means with weights that favour the top and the bottom."""
    x = pd.DataFrame(frame).select_dtypes(["number", "bool"]).to_numpy(float, na_value=0)
    x, ramp = np.nan_to_num(x, posinf=0, neginf=0), np.linspace(0, 2, len(x))
    sums = np.column_stack([abs(x).sum(axis=0), ramp @ x, ramp[::-1] @ x])
    return [[float(f"{total / max(len(x), 1):.4g}") for total in column] for column in sums]


def _fault(test: Callable[[Any], None], answer: Any) -> str:
    """What an exercise's test finds wrong with an answer, or nothing."""
    if answer is ...:
        return UNANSWERED
    try:
        test(answer)
    except NotImplementedError:
        return UNANSWERED
    except AssertionError as error:
        return f"Not right yet. {str(error).strip()}"
    return ""


class Chapter:
    """A notebook's link to the book. Making one also sets the plot style.

    nbval compares the plain text of an output and skips the rest, so whatever may differ between
    machines is kept out of the plain text. Files are written only under ``uom run``.

    Examples
    --------
    >>> chapter = ul.book.Chapter("02-every-reward")
    >>> chapter.name
    '02-every-reward'
    """

    def __init__(self, name: str) -> None:
        self.name = name
        self._measured: dict[str, pd.DataFrame] = {}
        self._settings = dict(getattr(get_ipython(), "user_ns", {}))  # with the parameters
        self._quoted: dict[str, str] = {}
        self._tests: dict[str, Callable[[Any], None]] = {}
        self._recording = "UOM_RECORDING" in os.environ
        use_style()

    def _keep(self, relative: str, content: str | bytes) -> None:
        if "UOM_OUT" in os.environ:
            path = Path(os.environ["UOM_OUT"], relative)
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(content.encode() if isinstance(content, str) else content)

    def glue(self, **texts: Any) -> None:
        """Name pieces of text, usually formatted numbers, for the prose to quote."""
        texts = {name: str(text) for name, text in texts.items()}
        self._quoted |= texts
        _publish({}, {"glue": texts})

    def quote(self, name: str) -> str:
        """A glued text. JupyterLab calls this for the prose, whose numbers so follow the run."""
        return self._quoted[name]

    def source(self, *functions: Any) -> None:
        """Show the very source of some of the library's functions."""
        for function in map(inspect.unwrap, functions):
            code = textwrap.dedent(inspect.getsource(function))
            listing = f"```python\n# {function.__module__.replace('.', '/')}.py\n{code}```"
            _publish({"text/markdown": listing, "text/plain": f"[Source of {function.__name__}]"})

    def exercise(self, label: str, *, wrong: Any) -> Callable[[Callable[[Any], None]], None]:
        """Decorate an exercise's test, whose asserts say what is wrong with an answer.

        The test must refuse ``wrong``, a plausible mistake, and say why.
        """

        def register(test: Callable[[Any], None]) -> None:
            if _fault(test, wrong) in ("", UNANSWERED, "Not right yet. "):
                raise ValueError(f"the test of {label} must refuse the wrong answer, and say why.")
            self._tests[label] = test

        return register

    def check(self, label: str, answer: Any) -> None:
        """Say whether an answer to an exercise is right, and if not, what is wrong."""
        print(_fault(self._tests[label], answer) or "Right.")

    def solution(self, label: str, answer: Any) -> None:
        """Put the book's own answer to the exercise's test."""
        if fault := _fault(self._tests[label], answer):
            raise ValueError(f"the solution of {label} fails its test: {fault}")

    def show(
        self, fig: Any, name: str, *, data: Any, caption: str, alt: str, stable: bool = True
    ) -> None:
        """Show a figure. ``data`` is the table behind it, or a mapping of named tables.

        Validation compares those numbers, with a tolerance, unless ``stable`` is false.
        """
        drawn, small = as_png(fig), io.BytesIO()
        self._keep(f"figures/{name}.png", drawn)
        several = isinstance(data, Mapping) and all(
            isinstance(part, pd.DataFrame | pd.Series) for part in data.values()
        )
        tables = data if several else {"": data}
        for suffix, frame in tables.items():
            self._keep(f"figures/{name}{suffix and '-'}{suffix}.csv", _csv(frame))
        image = Image.open(io.BytesIO(drawn)).convert("RGB")
        image.quantize(method=Image.Quantize.MAXCOVERAGE, kmeans=1).save(small, format="png")
        numbers = {str(key): _moments(frame) for key, frame in tables.items() if stable}
        _publish(
            {"image/png": small.getvalue(), "text/plain": f"[Figure {name}]", NUMBERS: numbers},
            {"image/png": png_metadata(drawn, alt), "anchor": f"figure-{name}"},
        )
        _publish({"text/markdown": caption})

    def table(
        self, frame: Any, name: str, *, digits: int = 3, caption: str = "", stable: bool = True
    ) -> None:
        """Show a small table. nbval compares its rounded numbers unless ``stable`` is false."""
        frame = pd.DataFrame(frame)
        self._keep(f"tables/{name}.csv", _csv(frame))
        kind = "numbers" if all(map(pd.api.types.is_numeric_dtype, frame.dtypes)) else "words"
        if all(frame.index.names) and not set(frame.index.names) & set(frame.columns):
            labels = frame.index.to_frame().map(lambda x: f"{x:g}" if isinstance(x, float) else x)
            frame = frame.set_axis(pd.MultiIndex.from_frame(labels)).reset_index()  # one header row
            frame = frame.rename_axis(columns=[None] * frame.columns.nlevels)
        options = {
            "float_format": lambda x: f"{x:z,.{digits}f}",
            "index": any(frame.index.names) or not isinstance(frame.index, pd.RangeIndex),
            "na_rep": "–",
        }
        with pd.option_context("display.max_colwidth", None):
            text = frame.to_string(**options) if stable else f"[Table {name}]"
            cells = frame.to_html(border=0, classes=kind, **options)
        box = f'<div class="results {cards.NOT_MATHS}" id="table-{html.escape(name)}">'
        _publish({"text/html": f"{box}{cells}</div>", "text/plain": text})
        if caption:
            _publish({"text/markdown": caption})

    def recorded(self, name: str, frame: pd.DataFrame) -> pd.DataFrame:
        """Store this run's table, and return the same table from the recorded full-size run."""
        text = _csv(frame.reset_index(drop=True), float_format="%.6g")
        self._keep(f"results/{name}.csv", text)
        path = data_path("results", self.name, f"{name}.csv")
        source = path if self._has_record(path.is_file()) else io.StringIO(text)
        return unguarded(pd.read_csv(source, keep_default_na=False, na_values=[""]))

    def _has_record(self, found: bool) -> bool:
        if not (found or self._recording):
            warnings.warn(
                "Nothing is recorded for this result, so the live run stands in for it. "
                f"Record it with `uom run {self.name} --profile paper`.",
                stacklevel=3,
            )
        return found and not self._recording

    def claim(self, claim_id: str, ours: Any, *, live: bool = True) -> None:
        """Judge a finding by its rule in ``data/claims.csv``. A finding that fails never raises.

        ``ours`` is a number, one number per run, or a mapping from labels to either. With
        ``live=False`` only the recorded run is judged, as suits timings and noisy small runs.
        """
        self._measured[claim_id] = claims.measure(ours)
        self._keep("results/claims.csv", _csv(pd.concat(self._measured, names=["id", "label"])))
        now = claims.Run(self._measured[claim_id], self._settings)
        record = claims.recorded(self.name)
        runs = {"This run": now} if live else {}
        runs["Recorded run"] = record[claim_id] if self._has_record(claim_id in record) else now
        _publish(cards.card(claim_id, runs))

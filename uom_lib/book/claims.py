"""The table of claims, and the rules that turn measurements into verdicts.

``data/README.md`` describes the columns.
"""

import ast
import json
import operator
import re
from collections.abc import Mapping
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import mannwhitneyu

from uom_lib.book.paths import data_path
from uom_lib.book.runs import interval
from uom_lib.readers.spreadsheets import unguarded

KINDS = ("result", "theorem", "identity", "code", "remark", "own")
OPTIONAL_COLUMNS = ("kind", "short", "figure", "needs", "changed")
UNMEASURED = {"untestable": "not testable", "not_run": "not tested"}
COMPARISONS = {"=": operator.eq, ">=": operator.ge, "<=": operator.le}


class Run(NamedTuple):
    """One claim's measurements, and the parameters of the run that made them."""

    measured: pd.DataFrame
    settings: Mapping[str, Any]


def table() -> pd.DataFrame:
    """The sources' claims in ``data/claims.csv`` and each chapter's in ``data/findings``, by id."""
    files = [data_path("claims.csv"), *sorted(data_path("findings").glob("*.csv"))]
    claims = pd.concat(
        pd.read_csv(file, dtype=str, keep_default_na=False, index_col="id") for file in files
    )
    if claims.index.has_duplicates:
        repeated = list(claims.index[claims.index.duplicated()])
        raise ValueError(f"data/claims.csv repeats the ids {repeated}; keep one row for each.")
    columns = claims.columns.union(OPTIONAL_COLUMNS, sort=False)
    claims = claims.reindex(columns=columns, fill_value="").fillna("")
    usual_kind = np.where(claims.source == "book", "own", "remark")
    claims["kind"] = claims.kind.where(claims.kind != "", usual_kind)
    if unknown := set(claims.kind) - set(KINDS):
        raise ValueError(f"a claim's kind must be one of {KINDS}, not {sorted(unknown)}.")
    return claims


def row(claim_id: str) -> pd.Series:
    """One claim."""
    claims = table()
    if claim_id not in claims.index:
        raise ValueError(f"claim {claim_id!r} is not in data/claims.csv; add a row for it.")
    return claims.loc[claim_id]


def published_numbers(claim: pd.Series) -> pd.Series:
    """The numbers of ``a=1; b=2`` by label; none if the claim publishes an order."""
    parts = [] if "<" in claim.published else filter(None, claim.published.split(";"))
    pairs = [part.rpartition("=") for part in parts]
    return pd.Series({label.strip(): float(value) for label, _, value in pairs}, dtype=float)


def published_pairs(claim: pd.Series) -> list[tuple[str, str]]:
    """Each (lower, higher) pair of neighbours in ``a < b < c; d < e``."""
    chains = [map(str.strip, chain.split("<")) for chain in claim.published.split(";")]
    return [pair for chain in chains for pair in pairwise(chain)]


def published(claim_id: str) -> pd.Series:
    """The published numbers of a claim in ``data/claims.csv``, by label.

    Examples
    --------
    >>> float(ul.book.published("figure-1c")["LOEM@100"])
    0.146
    """
    return published_numbers(row(claim_id))


def measure(ours: Any) -> pd.DataFrame:
    """Mean, interval and runs by label, from a number, one per run, or a mapping of either."""
    items = ours.items() if hasattr(ours, "items") else [("", ours)]
    rows = {
        str(label): (*interval(runs), np.size(runs), " ".join(f"{x:.6g}" for x in np.ravel(runs)))
        for label, runs in items
    }
    return pd.DataFrame.from_dict(rows, "index", columns=["mean", "low", "high", "runs", "samples"])


def p_value(measured: pd.DataFrame, a: str, b: str) -> tuple[float, bool]:
    """The two-sided Mann-Whitney p of two labels' runs, and whether ``a`` ranks below ``b``."""
    x, y = (np.array(str(measured.samples[label]).split(), dtype=float) for label in (a, b))
    test = mannwhitneyu(x, y)
    return float(test.pvalue), bool(test.statistic < len(x) * len(y) / 2)


def untested(claim: pd.Series, measured: pd.DataFrame, settings: Mapping[str, Any]) -> list[str]:
    """What the claim needs and the run lacks: parameter values, or else labelled measurements."""
    lacking = []
    for condition in filter(None, map(str.strip, claim.get("needs", "").split(";"))):
        name, sign, value = map(str.strip, re.split("([<>]?=)", condition, maxsplit=1))
        if name not in settings or not COMPARISONS[sign](settings[name], ast.literal_eval(value)):
            lacking.append(condition)
    labels = [label for pair in published_pairs(claim) for label in pair]
    labels += list(published_numbers(claim).index) if claim.rule == "close" else []
    return lacking or [label for label in dict.fromkeys(labels) if label not in measured.index]


def _evidence(claim: pd.Series, measured: pd.DataFrame) -> tuple[Any, Any]:
    """For each comparison that the rule makes: whether it is met, and whether it is refuted."""
    if claim.rule == "at_most":
        return measured.high <= float(claim.bound), measured.low > float(claim.bound)
    if claim.rule == "at_least":
        return measured.low >= float(claim.bound), measured.high < float(claim.bound)
    if claim.rule == "close":
        theirs = published_numbers(claim)
        ours, margin = measured.loc[theirs.index], float(claim.bound) * theirs.abs()
        inside = (ours.low >= theirs - margin) & (ours.high <= theirs + margin)
        return inside, (ours.high < theirs - margin) | (ours.low > theirs + margin)
    pairs = published_pairs(claim)
    if claim.rule == "mann_whitney":
        p, as_claimed = map(np.array, zip(*(p_value(measured, *ab) for ab in pairs), strict=True))
        return as_claimed & (p < float(claim.bound)), ~as_claimed & (p < 0.05)
    lower, upper = (measured.loc[[pair[end] for pair in pairs]].reset_index() for end in (0, 1))
    if claim.rule == "order":
        return lower.high < upper.low, lower.low >= upper.high
    if claim.rule == "means":
        return lower["mean"] < upper["mean"], lower.low >= upper.high
    raise ValueError(f"claim {claim.name!r} has the rule {claim.rule!r}, which tests nothing.")


def verdict(
    claim: pd.Series, measured: pd.DataFrame, settings: Mapping[str, Any] | None = None
) -> str:
    """What the claim's rule makes of a run's measurements and parameters. NaN never passes."""
    if claim.rule in UNMEASURED:
        return UNMEASURED[claim.rule]
    if measured.empty or untested(claim, measured, settings or {}):
        return "not tested"
    met, refuted = _evidence(claim, measured)
    is_own = claim.source == "book"
    if measured["mean"].isna().any() or np.any(refuted):
        return "does not hold" if is_own else "not reproduced"
    if np.all(met):
        return "holds" if is_own else "reproduced"
    return "inconclusive"


def _settings(record: Path) -> dict[str, Any]:
    return dict(json.loads(record.read_bytes())["parameters"]) if record.is_file() else {}


def stored_runs(results: Path, record: Path) -> dict[str, Run]:
    """Each claim's run, from the claims.csv and record.json that ``uom run`` wrote, if it did."""
    if not results.is_file():
        return {}
    rows = pd.read_csv(results, dtype={"label": str}, keep_default_na=False, na_values=[""])
    rows, settings = unguarded(rows.fillna({"label": ""})).set_index("label"), _settings(record)
    by_claim = rows.groupby("id", sort=False)
    return {str(key): Run(part.drop(columns="id"), settings) for key, part in by_claim}


def recorded(chapter: str) -> dict[str, Run]:
    """The recorded run of each claim that a chapter measures."""
    folder = data_path("results", chapter)
    return stored_runs(folder / "claims.csv", folder / "record.json")


def recorded_runs() -> dict[str, Run]:
    """Every claim's recorded run; one with nothing to measure has an empty table."""
    claims, folders = table(), sorted(data_path("results").iterdir())
    runs = {key: run for folder in folders for key, run in recorded(folder.name).items()}
    if unmatched := set(claims.index[~claims.rule.isin(UNMEASURED)]) ^ set(runs):
        raise ValueError(
            f"data/claims.csv and the recorded results disagree on {sorted(unmatched)}; "
            "add the missing rows, or record with `uom run --profile paper`."
        )
    for key, chapter in claims.chapter[claims.rule.isin(UNMEASURED)].items():
        runs[str(key)] = Run(measure({}), _settings(data_path("results", chapter, "record.json")))
    return runs

"""Claims as readers see them: a line that unfolds to its rule and numbers, or a row of a table."""

import re
from collections.abc import Mapping
from html import escape
from typing import Any

import pandas as pd

from uom_lib.book import claims
from uom_lib.book.claims import Run

SHADES = {
    **dict.fromkeys(["reproduced", "holds"], "#b5dcf4"),
    **dict.fromkeys(["not reproduced", "does not hold"], "#f6c3a0"),
    "inconclusive": "#f7eda0",
}
NOT_MATHS = "tex2jax_ignore mathjax_ignore"

# Styles are inline because JupyterLab lacks the book's style sheet, and hides a summary's marker.
SUMMARY = '<summary style="display: block; cursor: pointer"><span class="marker">►</span> '
BADGE = "color: #111; padding: 0.05em 0.45em; border-radius: 0.3em; white-space: nowrap"


def badge(verdict: str) -> str:
    """A verdict in its colour."""
    return f'<b style="background-color: {SHADES.get(verdict, "#ddd")}; {BADGE}">{verdict}</b>'


def _rule_in_words(claim: pd.Series) -> str:
    """The claim's rule, for readers."""
    if claim.rule == "close":
        return f"every 95% interval within {float(claim.bound):.0%} of the published value"
    return {
        "at_most": f"at most {claim.bound}",
        "at_least": f"at least {claim.bound}",
        "order": "each pair in the stated order, with 95% intervals apart",
        "means": "each pair of means in the stated order",
        "mann_whitney": f"each pair in the stated order, by Mann-Whitney's U at p < {claim.bound}",
    }.get(claim.rule, "")


def _short_number(x: float) -> str:
    """Three significant digits, or all those before the point."""
    return f"{x:,.0f}" if 1000 <= abs(x) < 1e9 else f"{x:.3g}"


def _with_interval(measured: pd.DataFrame) -> pd.Series:
    """Each mean for readers, and its interval if the runs vary."""
    rows = measured[["mean", "low", "high"]].map(_short_number).itertuples()
    texts = {k: mean if low == high else f"{mean} [{low}, {high}]" for k, mean, low, high in rows}
    return pd.Series(texts, dtype=str)


def _in_one_line(measured: pd.DataFrame) -> str:
    return "; ".join(f"{k}{k and ' = '}{text}" for k, text in _with_interval(measured).items())


def _filled(text: str, settings: Mapping[str, Any]) -> str:
    """``text`` with each ``{parameter}`` replaced by the run's value."""

    def value(match: re.Match[str]) -> str:
        found = settings.get(match[1], match[0])
        return f"{found:,}" if type(found) is int else str(found)

    return re.sub(r"\{(\w+)\}", value, text)


def _side_by_side(claim: pd.Series, runs: Mapping[str, Run]) -> pd.DataFrame:
    """A row for each label, or for each pair of an order; a column for the source and each run."""
    theirs = claims.published_numbers(claim)
    columns = {"Published": theirs.map(_short_number).to_dict()}
    pairs = claims.published_pairs(claim)
    for name, (measured, _) in runs.items():
        texts = _with_interval(measured)
        compared = texts.filter(theirs.index) if len(theirs) else texts
        columns[name] = {} if pairs else compared.to_dict()
        for a, b in pairs:
            if a in texts and b in texts:
                text = f"{texts[a]} against {texts[b]}"
                if claim.rule == "mann_whitney":
                    text += f"; p = {claims.p_value(measured, a, b)[0]:.2g}"
                columns[name][f"{a} < {b}"] = text
    return pd.DataFrame({name: column for name, column in columns.items() if column})


def _facts(claim: pd.Series, runs: Mapping[str, Run]) -> dict[str, str]:
    settings = next(iter(runs.values())).settings
    facts = {
        "Why" if claim.rule in claims.UNMEASURED else "Measured": claim.note,
        "Rule": _rule_in_words(claim),
        "Changed after seeing results": claim.changed,
    }
    for name, run in runs.items():
        if claim.rule not in claims.UNMEASURED and (lacking := claims.untested(claim, *run)):
            facts[f"{name} would need"] = ", ".join(lacking)
    return {name: _filled(text, settings) for name, text in facts.items() if text}


def card(claim_id: str, runs: Mapping[str, Run], where: str = "Claim.") -> dict[str, str]:
    """The display bundle of a claim judged on named runs. ``where`` is HTML that leads the line.

    The wording takes its parameters from the first run.
    """
    claim = claims.row(claim_id)
    verdicts = {name: claims.verdict(claim, *run) for name, run in runs.items()}
    words = list(dict.fromkeys(verdicts.values()))
    named = " ".join(f"{name}: {badge(word)}" for name, word in verdicts.items())
    wording = _filled(claim.claim, next(iter(runs.values())).settings)
    line = f"<b>{where}</b> {escape(wording)} {badge(words[0]) if len(words) == 1 else named}"
    line += " <i>(test changed)</i>" if claim.changed else ""
    body = "".join(f"<p><i>{k}:</i> {escape(v)}</p>" for k, v in _facts(claim, runs).items())
    if not (numbers := _side_by_side(claim, runs)).empty:
        cells = numbers.to_html(border=0, na_rep="–", index=any(numbers.index), classes="numbers")
        body += f'<div class="results">{cells}</div>'
    return {
        "text/html": f'<details class="claim {NOT_MATHS}" id="claim-{claim_id}">'
        f"{SUMMARY}{line}</summary>{body}</details>",
        "text/plain": f"Claim {claim_id}. " + " ".join(f"{k}: {v}." for k, v in verdicts.items()),
    }


def report() -> pd.DataFrame:
    """Every claim, with the recorded measurements and the verdict that its rule gives.

    Raises ``ValueError`` if a testable claim has no recorded result, or a result has no claim.

    Examples
    --------
    >>> ul.book.report().loc["theorem-1", ["criterion", "verdict"]].tolist()
    ['at most 1e-9', 'reproduced']
    """
    table, runs = claims.table(), claims.recorded_runs()
    rows = [(claim, runs[str(key)]) for key, claim in table.iterrows()]
    return table.assign(
        claim=[_filled(claim.claim, run.settings) for claim, run in rows],
        note=[_filled(claim.note, run.settings) for claim, run in rows],
        ours=[_in_one_line(run.measured) for _, run in rows],
        criterion=[_rule_in_words(claim) for claim, _ in rows],
        verdict=[claims.verdict(claim, *run) for claim, run in rows],
    )

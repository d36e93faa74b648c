"""Writes the text that the site's search reads; ``book/_static/searchtools.js`` ranks it.

Sphinx's own index knows only whether a page holds a word, so it cannot rank a phrase.
"""

import json
import re
from collections.abc import Iterator
from html.entities import html5
from pathlib import Path

from bs4 import BeautifulSoup
from sphinx.application import Sphinx

UNREAD = "div.math, .headerlink, .marker, .tag_hide-input .above-input, script"


def plain_maths(latex: str) -> str:
    """A short formula roughly as it is read: ``\\(\\gamma U^\\top\\)`` gives γ U⊤."""
    named = re.sub(r"\\([a-zA-Z]+)", lambda command: html5.get(f"{command[1]};", ""), latex)
    return re.sub(r"\\\W|[{}^_]", "", named)


def sections(html: str) -> Iterator[tuple[str, str, str, str]]:
    """The anchor, heading, prose and code of each section and API entry, inner ones first."""
    article = BeautifulSoup(html, "html.parser").select("article.bd-article")[0]
    for unread in article.select(UNREAD):
        unread.extract()
    for formula in article.select(".math"):
        formula.replace_with(plain_maths(formula.text))
    for box in article.select("p, dt, td, th, summary"):
        box.append(" ")
    for part in reversed(article.select("section, dl.py")):
        heading = part.select("h1, h2, h3, h4, h5, dt")[0].extract()
        code = " ".join(block.extract().text for block in part.select("pre"))
        anchor = str(part.get("id") or heading.get("id", ""))
        title = anchor.removeprefix("uom_lib.") if part.name == "dl" else heading.text
        yield anchor, title, " ".join(part.extract().text.split()), f"{heading.text} {code}"


def write_text(app: Sphinx, error: Exception | None) -> None:
    """Write a script and not JSON, which a page opened from a folder may not fetch."""
    if not error and app.builder.format == "html":
        files = {name: Path(app.outdir, f"{name}.html") for name in sorted(app.env.found_docs)}
        pages = {name: [*sections(f.read_text("utf-8"))][::-1] for name, f in files.items()}
        Path(app.outdir, "searchtext.js").write_text(f"Search.show({json.dumps(pages)})")

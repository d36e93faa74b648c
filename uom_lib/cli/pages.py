"""The Sphinx extension that turns executed notebooks into pages which need no network."""

import base64
import hashlib
import os
import re
import shutil
from pathlib import Path
from typing import Any

import nbformat
from docutils import nodes
from nbformat import NotebookNode
from sphinx.application import Sphinx
from sphinx.config import Config

from uom_lib.book.chapter import NUMBERS
from uom_lib.cli import api, building, notebooks, prose, search

ANCHORED = re.compile(
    rf"\[([^][]*)\]\(([\w./-]*#(?:{prose.PREFIXES}|figure|table|claim)-[\w.-]+)\)"
)
UNFOLDING = {"code_prompt_show": "Show the code that solves it", "code_prompt_hide": "Hide it"}


def link_repository(app: Sphinx, config: Config) -> None:
    """Offer repository and launch buttons only when there is an address for them."""
    options = config.html_theme_options
    if not options.get("repository_url") and "GITHUB_REPOSITORY" in os.environ:
        options["repository_url"] = "{GITHUB_SERVER_URL}/{GITHUB_REPOSITORY}".format(**os.environ)
    known = bool(options.get("repository_url"))
    options["use_repository_button"] = known
    binder = {"binderhub_url": "https://mybinder.org", "notebook_interface": "jupyterlab"}
    options["launch_buttons"] = binder if known else {}


def _with_html_links(text: str) -> str:
    """Sphinx knows no anchor inside an output, so links to anchors are written as HTML."""
    text = ANCHORED.sub(lambda m: f'<a href="{m[2]}">{m[1]}</a>' if m[1] else m[0], text)
    return re.sub(r'(href="[\w./-]+)\.(?:ipynb|md)(?=["#])', r"\1.html", text)


def _for_sphinx(text: str, glued: dict[str, str]) -> str:
    """Markdown that ``prose.prepare`` wrote for JupyterLab, as Sphinx needs it."""

    def quote(match: re.Match[str]) -> str:
        escaped = re.sub(r"[^\w .,%-]|_", lambda mark: f"&#{ord(mark[0])};", glued[match[3]])
        return f'<span data-glue="{match[3]}">{escaped}</span>'

    def box(match: re.Match[str]) -> str:
        title = f"{match['kind'].title()} {match['number']}"
        title += f" ({match['title']})" if match["title"] else ""
        return f"{match['fence']}{{admonition}} {title}\n:name: {match['label']}\n"

    text = text.removeprefix(prose.FRONT_MATTER).replace(":enumerated: false\n", "")
    text = prose.CITATION.sub(lambda m: f"{{cite:{m[3]}}}`{m[4]}`" if m[3] else m[0], text)
    text = re.sub(r":\{solution\}.*", ":{admonition} Solution", prose.BOX.sub(box, text))
    return prose.QUOTE.sub(quote, _with_html_links(text))


def for_the_page(notebook: NotebookNode) -> NotebookNode:
    """A copy with solutions folded, and without what serves only a running notebook."""
    page = nbformat.from_dict(notebook)
    glued: dict[str, str] = {}
    for cell in page.cells:
        tags = cell.metadata.get("tags", [])
        if cell.cell_type != "code":
            cell.source = _for_sphinx(cell.source, glued)
            cell.metadata.pop("user_expressions", None)
            continue
        for output in cell.outputs:
            glued |= output.get("metadata", {}).get("glue", {})
            output.get("data", {}).pop(NUMBERS, None)
            for kind in {"text/html", "text/markdown"}.intersection(output.get("data", {})):
                output.data[kind] = _with_html_links(output.data[kind])
        cell.outputs = [o for o in cell.outputs if o.get("data", True) and "exercise" not in tags]
        if "check" in tags:
            tags.append("remove-cell")
        if "solution" in tags:
            tags.append("hide-cell")
            cell.metadata["mystnb"] = UNFOLDING
    return page


class Pages:
    """Hands Sphinx each notebook with fresh outputs, in place of the stored ones."""

    def __init__(self) -> None:
        self.executed: dict[str, NotebookNode] = {}
        self.labels: prose.Labels = {}
        self.figures: dict[str, NotebookNode] = {}

    def execute(self, app: Sphinx, env: Any, *changes: Any) -> list[str]:
        """Execute stale notebooks, and mark all pages as outdated: reading them is quick."""
        root = Path(app.srcdir)
        done = building.executed(root, list(notebooks.chapters(root).values()))
        self.executed = {f"notebooks/{name}": notebook for name, notebook in done.items()}
        self.labels = prose.book_labels(root)
        return list(env.found_docs)

    def read(self, app: Sphinx, docname: str, source: list[str]) -> None:
        """Replace a page's source."""
        if docname not in self.executed:
            folder = "../" * docname.count("/") + "notebooks/"
            source[0] = _with_html_links(prose.linked(source[0], self.labels, folder))
            return
        page = for_the_page(self.executed[docname])
        for output in notebooks.outputs(page):
            if "anchor" in output.get("metadata", {}):
                png = base64.b64decode(output.data["image/png"])
                self.figures[hashlib.sha256(png).hexdigest()] = output.metadata  # MyST-NB's name
        source[0] = nbformat.writes(page)

    def decorate(self, app: Sphinx, doctree: nodes.document) -> None:
        """Give figures their alt text, anchor and box, and equations the notebook's numbers."""
        for image in list(doctree.findall(nodes.image)):
            if about := self.figures.get(Path(image["uri"]).stem):
                image["alt"], width = about["image/png"]["alt"], about["image/png"]["width"]
                classes = ["figure-box", "wide" if width > 540 else "narrow"]  # see book.css
                box = nodes.container(ids=[about["anchor"]], classes=classes)
                image.replace_self(box)
                box += image
        for maths in doctree.findall(nodes.math_block):
            if maths.get("label") in self.labels:
                maths["number"] = self.labels[maths["label"]][2]
                maths["ids"].insert(0, maths["label"])
                maths[0] = nodes.Text(re.sub(r"\\tag\{.*?\}", "", maths.astext()))

    def finish(self, app: Sphinx, error: Exception | None) -> None:
        """Offer the executed notebooks for download, and drop the unused builds of MathJax."""
        if error or app.builder.format != "html":
            return
        for docname, notebook in self.executed.items():
            if (download := Path(app.outdir, "_sources", f"{docname}.ipynb")).exists():
                notebooks.write(notebook, download)
        mathjax = Path(app.outdir, "_static", "mathjax")
        for bundle in set(mathjax.glob("*.js")) - {mathjax / "tex-chtml.js"}:
            bundle.unlink()
        shutil.rmtree(mathjax / "output" / "svg", ignore_errors=True)


def drop_thebe(app: Sphinx, page: str, template: str, context: dict[str, Any], tree: Any) -> None:
    """Remove the scripts of the unused Thebe, which name another host and log an error."""
    context["script_files"][:] = [
        script
        for script in context["script_files"]
        if "thebe" not in f"{script.filename}{script.attributes.get('body', '')}".lower()
    ]


def setup(app: Sphinx) -> dict[str, Any]:
    """Register the extension."""
    pages = Pages()
    app.config.math_numfig = False  # equations take the numbers that prose.py gives them
    app.setup_extension("sphinx.ext.autodoc")
    app.connect("config-inited", link_repository, priority=100)
    app.connect("env-get-outdated", pages.execute)
    app.connect("source-read", pages.read)
    app.connect("source-read", api.fill_page)
    app.connect("autodoc-process-docstring", api.add_imports, priority=900)
    app.connect("autodoc-process-signature", api.add_return_type)
    app.connect("doctree-read", pages.decorate, priority=100)
    app.connect("html-page-context", drop_thebe, priority=900)
    app.connect("build-finished", pages.finish, priority=900)
    app.connect("build-finished", search.write_text)
    return {"parallel_read_safe": True}

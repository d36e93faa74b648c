"""Rewrites a notebook's Markdown so that it reads well in JupyterLab, which sees no other file.

Numbers, links and citations are spelt out. Every rewrite also accepts its own result, so the
stored notebook stays the source. ``pages.py`` takes it from there to the site.
"""

import base64
import io
import re
from collections import Counter
from pathlib import Path
from typing import Any

import nbformat
import pybtex.database
from nbformat import NotebookNode
from PIL import Image
from pybtex.richtext import Text

from uom_lib.cli import notebooks

QUOTE = re.compile(
    r'\{glue:text\}`([\w-]+)`|<span data-glue="([\w-]+)">.*?</span>'
    r'|\{eval\}`chapter\.quote\("([\w-]+)"\)`'
)
CITATION = re.compile(r'\{cite:([tp])\}`([^`]+)`|\[[^][]*\]\(#references "cite:([tp]) ([^"]+)"\)')
BOX = re.compile(
    r"^(?P<fence>:{3,}|`{3,})\{(?:prf:)?(?P<kind>theorem|proposition|lemma|corollary|definition"
    r"|algorithm|exercise)\} *(?P<title>.*)\n:label: (?P<label>\S+)\n"
    r"(?::enumerator: (?P<number>.*)\n)?",
    re.MULTILINE,
)
EQUATION = re.compile(r"(?:\\tag\{[^}]*\}\s*)?\$\$ *\((?P<label>eq-[\w-]+)\)")
PREFIXES = "thm|prop|lem|cor|def|alg|ex|eq"
LINK = re.compile(rf"\[([^][]*)\]\([\w./-]*#((?:{PREFIXES})-[\w-]+)\)")
NUMBERED = re.compile(r"|\([\d.]+\)|(theorem|prop\w+|lemma|cor\w+|def\w+|alg\w+|exercise) [\d.]+")
FOLDED = {"hide-input", "remove-input", "check", "solution"}

Labels = dict[str, tuple[str, str, str]]

# Without this at the top, JupyterLab numbers every equation, and from 1.
FRONT_MATTER = "---\nnumbering: {equation: false}\n---\n\n"
RUNNING = """\
:::{admonition} Running this notebook
It needs `uom_lib` and JupyterLab's MyST extension. In the book's source folder,
`pip install ".[lab]"` installs both. Start `jupyter lab` there too, so that links open.

Change a parameter, then choose *Run All Cells*. Figures, tables, verdicts and quoted numbers follow
your run, unless they are called *recorded*. A number marked † is still that of the stored run, and
the sentences around the numbers describe the default run.
:::"""


def markdown_cells(notebook: NotebookNode) -> list[NotebookNode]:
    """The cells of prose."""
    return [cell for cell in notebook.cells if cell.cell_type == "markdown"]


def labels(name: str, notebook: NotebookNode) -> Labels:
    """Each label's notebook, kind and number. ``thm-2`` is Theorem 2; the rest count by chapter."""
    text = "\n".join(cell.source for cell in markdown_cells(notebook))
    found = [(box["kind"], box["label"]) for box in BOX.finditer(text)]
    found += [("equation", label) for label in EQUATION.findall(text)]
    prefix = f"{int(name[:2])}." if name[:2].isdigit() and int(name[:2]) else ""
    counts: Counter[str] = Counter()
    numbered = {}
    for kind, label in found:
        counts[kind] += 1
        fixed = re.fullmatch(r"thm-(\d+)", label)
        numbered[label] = name, kind, fixed[1] if fixed else f"{prefix}{counts[kind]}"
    return numbered


def book_labels(root: Path) -> Labels:
    """The labels of all the book's notebooks."""
    each = [labels(name, notebooks.read(path)) for name, path in notebooks.chapters(root).items()]
    return {label: place for found in each for label, place in found.items()}


def linked(text: str, known: Labels, folder: str = "") -> str:
    """Markdown in which each link to a label has its file and, unless it has words, its number."""

    def link(match: re.Match[str]) -> str:
        words, label = match.groups()
        if label not in known:
            return match[0]
        name, kind, number = known[label]
        if NUMBERED.fullmatch(words.lower()):
            words = f"({number})" if kind == "equation" else f"{kind.title()} {number}"
        return f"[{words}]({name and f'{folder}{name}.ipynb'}#{label})"

    return LINK.sub(link, text)


def _plain(latex: Any) -> str:
    return str(Text.from_latex(str(latex)).render_as("text"))


def _authors(entry: Any) -> list[str]:
    return [_plain(" ".join(p.prelast_names + p.last_names)) for p in entry.persons["author"]]


def _cite(notebook: NotebookNode, root: Path) -> str:
    """Spell out the citations, and return the list of the works cited."""
    works = dict(pybtex.database.parse_file(root / "book" / "references.bib").entries)
    cited = set()

    def spell(match: re.Match[str]) -> str:
        style, keys = match[1] or match[3], re.findall(r"[^\s,]+", match[2] or match[4])
        if not works.keys() >= set(keys):
            return f"{{cite:{style}}}`{','.join(keys)}`"  # the site's build names the unknown key
        parts = []
        for work in (works[key] for key in keys):
            names, year = _authors(work), work.fields["year"]
            who = f"{names[0]} et al." if len(names) > 2 else " and ".join(names)
            parts.append(f"{who} ({year})" if style == "t" else f"{who}, {year}")
            venues = ("journal", "booktitle", "school", "publisher", "howpublished", "doi", "url")
            facts = [work.fields[key] for key in ("title", *venues) if key in work.fields]
            cited.add(f"- {', '.join(names)} ({year}). {_plain('. '.join(facts))}")
        words = "; ".join(parts) if style == "t" else f"({'; '.join(parts)})"
        return f'[{words}](#references "cite:{style} {",".join(keys)}")'

    for cell in markdown_cells(notebook):
        cell.source = CITATION.sub(spell, cell.source)
    return "\n".join(sorted(cited))


def _quote(notebook: NotebookNode) -> None:
    """Turn quoted numbers into expressions that JupyterLab evaluates, and store their values.

    A stored value is marked, since it outlives a run that fails, or that skips its cell.
    """
    glued: dict[str, str] = {}
    for cell in notebook.cells:
        for output in cell.get("outputs", []):
            glued |= output.get("metadata", {}).get("glue", {})
        if cell.cell_type != "markdown":
            continue
        cell.metadata.pop("user_expressions", None)
        for name in dict.fromkeys(map("".join, QUOTE.findall(cell.source))):
            if name not in glued:
                raise ValueError(f"the prose quotes {name!r}, which no cell above it glues.")
            stored = {"text/plain": repr(f"{glued[name]}†")}
            result = {"status": "ok", "data": stored, "metadata": {}}
            value = {"expression": f'chapter.quote("{name}")', "result": result}
            cell.metadata.setdefault("user_expressions", []).append(nbformat.from_dict(value))
        cell.source = QUOTE.sub(r'{eval}`chapter.quote("\1\2\3")`', cell.source)


def _number(text: str, known: Labels) -> str:
    """Markdown whose boxes and labelled equations carry their numbers, with hints folded."""

    def box(match: re.Match[str]) -> str:
        opening = re.sub(":enumerator: .*\n", "", match[0])
        return f"{opening}:enumerator: {known[match['label']][2]}\n"

    text = EQUATION.sub(lambda eq: f"\\tag{{{known[eq[1]][2]}}}\n$$ ({eq[1]})", BOX.sub(box, text))
    text = re.sub(r"(\{prf:proof\}.*\n)(?!:enumerated:)", r"\1:enumerated: false\n", text)
    return re.sub(r"(:\{(?:hint|solution)\}.*\n)(?!:class:)", r"\1:class: dropdown\n", text)


def prepare(notebook: NotebookNode, root: Path) -> None:
    """Bring an executed notebook's prose and folds up to date, in place."""
    cells = [cell for cell in notebook.cells if "generated" not in cell.metadata.get("tags", [])]
    notebook.cells, known = cells, book_labels(root)
    known |= {label: ("", *known[label][1:]) for label in labels("", notebook)}
    for cell in markdown_cells(notebook):
        cell.source = _number(linked(cell.source, known), known)
    if cells[0].cell_type == "markdown" and not cells[0].source.startswith("---"):
        cells[0].source = FRONT_MATTER + cells[0].source
    for cell in notebooks.code_cells(notebook):
        cell.metadata.pop("jupyter", None)
        if FOLDED.intersection(cell.metadata.get("tags", [])):
            cell.metadata["jupyter"] = {"source_hidden": True}
    _quote(notebook)
    only_here = {"tags": ["generated", "remove-cell"]}
    if works := _cite(notebook, root):
        references = f"## References\n\n{works}"
        cells.append(nbformat.v4.new_markdown_cell(references, id="references", metadata=only_here))
    cells.insert(1, nbformat.v4.new_markdown_cell(RUNNING, id="running", metadata=only_here))


def slim(notebook: NotebookNode) -> NotebookNode:
    """Shrink the figures, so that the repository stays small.

    Interactive ones keep only their stills: JupyterLab shows a blank for scripts it has not run.
    """
    for output in notebooks.outputs(notebook):
        data = output.get("data", {})
        if data.get("text/html", "").startswith("<iframe"):
            del data["text/html"]
        if width := output.get("metadata", {}).get("image/png", {}).get("width"):
            image = Image.open(io.BytesIO(base64.b64decode(data["image/png"]))).convert("RGB")
            image.thumbnail((width, image.height))
            small = image.quantize(64, Image.Quantize.MAXCOVERAGE, kmeans=1)
            small.save(png := io.BytesIO(), "png", optimize=True)
            data["image/png"] = base64.b64encode(png.getvalue()).decode()
    return notebook

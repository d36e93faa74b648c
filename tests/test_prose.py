"""How a notebook's Markdown is rewritten for JupyterLab and the site, and how it is validated."""

import base64
import io
import shutil
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook, new_output
from PIL import Image

from uom_lib.cli import notebooks, pages, prose, search

ROOT = Path(__file__).parents[1]
BOXES = """\
:::{prf:theorem} A title
:label: thm-4
$$
x = 1
$$ (eq-one)
:::

:::{exercise} First
:label: ex-a
:::

:::{exercise} Second
:label: ex-b
:::"""


@pytest.fixture
def prepared(tmp_path):
    """Prepares some prose in chapter 7, after a cell that glues; chapter 3 has the boxes."""
    (tmp_path / "notebooks").mkdir()
    (tmp_path / "book").mkdir()
    shutil.copy(ROOT / "book/references.bib", tmp_path / "book")
    notebooks.write(
        new_notebook(cells=[new_markdown_cell(BOXES)]), tmp_path / "notebooks/03-a.ipynb"
    )

    def prepared(text, value="0.5"):
        glue = new_output("display_data", {}, metadata={"glue": {"x": value}})
        cells = [new_markdown_cell("# B"), new_code_cell(outputs=[glue]), new_markdown_cell(text)]
        notebook = new_notebook(cells=cells)
        notebooks.write(notebook, tmp_path / "notebooks/07-b.ipynb")
        prose.prepare(notebook, tmp_path)
        once = nbformat.writes(notebook)
        prose.prepare(notebook, tmp_path)
        assert nbformat.writes(notebook) == once
        return notebook

    return prepared


@pytest.mark.parametrize(
    ("written", "stored", "on_the_site"),
    [
        ("[](#eq-one)", "[(3.1)](03-a.ipynb#eq-one)", '<a href="03-a.html#eq-one">(3.1)</a>'),
        ("[exercise 14](#ex-b)", "[Exercise 3.2](03-a.ipynb#ex-b)", ">Exercise 3.2</a>"),
        ("[this one](#ex-a)", "[this one](03-a.ipynb#ex-a)", ">this one</a>"),
        ("[](#thm-4)", "[Theorem 4](03-a.ipynb#thm-4)", ">Theorem 4</a>"),
        ("{cite:t}`yao2014`", "[Yao et al. (2014)](#references", "{cite:t}`yao2014`"),
        ("{cite:p}`dayan1993, sorg2010`", "(Dayan, 1993; Sorg and Singh, 2010)", "{cite:p}`dayan"),
        ("{glue:text}`x`", '{eval}`chapter.quote("x")`', '<span data-glue="x">0.5</span>'),
        ('<span data-glue="x">9</span>', '{eval}`chapter.quote("x")`', '"x">0.5</span>'),
        (":::{prf:lemma} L\n:label: lem-a\n:::", ":enumerator: 7.1\n", "} Lemma 7.1 (L)\n"),
        ("$$\ny\n$$ (eq-y)", "y\n\\tag{7.1}\n$$ (eq-y)", "(eq-y)"),
        (":::{solution} ex-a\nWhy.\n:::", ":class: dropdown\nWhy.", "Solution\n:class: dropdown"),
    ],
)
def test_what_is_written_becomes(prepared, written, stored, on_the_site):
    notebook = prepared(written)
    assert stored in notebook.cells[3].source
    assert on_the_site in pages.for_the_page(notebook).cells[3].source


def test_a_stored_number_is_marked_and_glued_text_stays_text(prepared):
    notebook = prepared("{glue:text}`x`", value="<b>*$")
    (stored,) = notebook.cells[3].metadata.user_expressions
    assert stored.result.data["text/plain"] == "'<b>*$†'"
    assert "&#60;b&#62;&#42;&#36;<" in pages.for_the_page(notebook).cells[3].source


def test_a_quote_needs_its_glue(prepared):
    with pytest.raises(ValueError, match="'y', which no cell above it glues"):
        prepared("{glue:text}`y`")


def test_maths_in_an_excerpt_is_plain():
    assert search.plain_maths(r"\(\gamma\, U^\top \mathbf{f}_t\)") == "γ U⊤ ft"


FIGURE = """\
from uom_lib import book, plot
fig, ax = plot.subplots()
ax.bar([0, 1], [1, 2])
book.Chapter("a").show(fig, "bars", data={"y": [1, 2]}, caption="Bars.", alt="Two bars")"""


def test_validation_sees_a_figures_numbers_and_its_picture(tmp_path):
    path = tmp_path / "notebooks/a.ipynb"
    path.parent.mkdir()
    notebooks.write(new_notebook(cells=[new_code_cell(FIGURE) for _ in range(5)]), path)
    notebook = prose.slim(notebooks.execute(path, tmp_path / "ran.ipynb", {}))
    _, rounded, changed, reversed_, junk = notebook.cells
    for cell, numbers in [(rounded, "[1.001, 2]"), (changed, "[1, 2.2]"), (reversed_, "[2, 1]")]:
        cell.source = cell.source.replace('"y": [1, 2]', f'"y": {numbers}')
    Image.new("RGB", (700, 300), "white").save(png := io.BytesIO(), "png")
    junk.outputs[0].data["image/png"] = base64.b64encode(png.getvalue()).decode()
    notebooks.write(notebook, path)
    shutil.copy(ROOT / "conftest.py", tmp_path)
    command = [sys.executable, "-m", "pytest", "-q", "--nbval", "--nbval-current-env", path]
    report = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    assert report.startswith("..FFF"), report
    assert "this run gives" in report and "not the picture" in report

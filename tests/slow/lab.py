"""The stored notebooks in JupyterLab, driven by Chromium. Run by `make site-test`."""

import os
import re
import secrets
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect

from uom_lib.cli import notebooks, prose

ROOT = Path(__file__).parents[2]
NOTEBOOKS = notebooks.chapters(ROOT)
LONG = 180_000  # milliseconds


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """A server on a copy of the book, with settings of its own."""
    root, home = tmp_path_factory.mktemp("book"), tmp_path_factory.mktemp("jupyter")
    for folder in ("book", "notebooks"):
        shutil.copytree(ROOT / folder, root / folder)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port, token = free.getsockname()[1], secrets.token_hex()
    options = f"""--no-browser --allow-root --ip=127.0.0.1 --port={port} --expose-app-in-browser
        --LabApp.extension_manager=readonly --LabApp.news_url=
        --LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate""".split()
    env = {"JUPYTER_CONFIG_DIR": home, "JUPYTER_DATA_DIR": home, "JUPYTER_TOKEN": token}
    command = [sys.executable, "-m", "jupyterlab", *options]
    with (
        open(home / "log", "w") as log,
        subprocess.Popen(
            command, cwd=root, env=os.environ | env, stdout=log, stderr=log
        ) as process,
    ):
        yield f"http://127.0.0.1:{port}/lab/tree/notebooks/{{}}.ipynb?reset&token={token}"
        process.terminate()


@pytest.fixture
def lab(browser, server):
    """Opens a notebook, and waits until all its prose is drawn and its kernel is idle."""
    page = browser.new_page(viewport={"width": 1280, "height": 900})
    page.set_default_timeout(LONG)

    def lab(name):
        for _ in range(60):  # until the server listens
            try:
                page.goto(server.format(name))
                break
            except Exception:
                page.wait_for_timeout(1000)
        n_cells = len(prose.markdown_cells(notebooks.read(NOTEBOOKS[name])))
        expect(page.locator(".jp-MarkdownCell .myst")).to_have_count(n_cells, timeout=LONG)
        page.get_by_text("| Idle").wait_for()
        return page

    yield lab
    page.evaluate("jupyterapp.serviceManager.sessions.shutdownAll()")
    page.close()


def rewrite(page, tag, pattern, new):
    """Edit the first cell with this tag."""
    page.evaluate(
        """([tag, pattern, text]) => {
            const cells = [...jupyterapp.shell.currentWidget.model.cells].map(c => c.sharedModel);
            const cell = cells.find(c => c.getMetadata('tags')?.includes(tag));
            cell.setSource(cell.getSource().replace(new RegExp(pattern, 's'), () => text));
        }""",
        [tag, pattern, new],
    )


def run_all(page):
    assert page.evaluate("jupyterapp.commands.execute('notebook:run-all-cells')")


def prose_of(page):
    return " ".join(page.locator(".jp-MarkdownCell .myst").all_text_contents())


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_a_notebook_reads_whole_before_it_is_run(lab, name):
    page, notebook = lab(name), notebooks.read(NOTEBOOKS[name])
    text = prose_of(page)
    assert "pip install" in text
    assert not re.findall(r"chapter\.quote\(|:::|\{cite|Unknown Directive|numbering:", text)
    assert page.locator(".myst :is(.text-yellow-600, .katex-error, .text-red-500)").count() == 0
    for label, (_, kind, number) in prose.labels(name, notebook).items():
        wanted = f"({number})" if kind == "equation" else f"{kind.title()} {number}"
        expect(page.locator(f".myst [id='{label}']").first).to_contain_text(wanted)
    figures = [out for out in notebooks.outputs(notebook) if "image/png" in out.get("data", {})]
    expect(page.locator(".jp-RenderedImage img")).to_have_count(len(figures))
    folded = [c for c in notebook.cells if prose.FOLDED & set(c.metadata.get("tags", []))]
    expect(page.locator(".jp-CodeCell .jp-InputPlaceholder")).to_have_count(len(folded))
    assert page.locator(".myst details[open]").count() == 0
    lines = page.locator(".jp-OutputArea summary").all_text_contents()
    assert all(line.startswith("►") for line in lines), "nothing shows that a line unfolds"


def test_quoted_numbers_follow_the_run(lab):
    page = lab("06-starcraft")
    stored = prose_of(page)
    rewrite(page, "parameters", r"model_step = [\d.]+", "model_step = 0.01")
    rewrite(page, "parameters", r"n_runs = \d+", "n_runs = 3")
    run_all(page)
    marked = page.locator(".myst span", has_text=re.compile("†$"))
    expect(marked).to_have_count(0, timeout=LONG)
    cells = page.evaluate("jupyterapp.shell.currentWidget.model.toJSON().cells")
    outputs = [output for cell in cells for output in cell.get("outputs", [])]
    glued = {k: v for out in outputs for k, v in out.get("metadata", {}).get("glue", {}).items()}
    assert glued["uom_last"] in prose_of(page) and glued["uom_last"] not in stored


def test_an_exercise_checks_the_student_and_hides_its_solution(lab):
    page, cells = lab("02-every-reward"), notebooks.read(NOTEBOOKS["02-every-reward"]).cells
    solution = next(cell.source for cell in cells if "solution" in cell.metadata.get("tags", []))
    expect(page.locator(".jp-Notebook")).not_to_contain_text("chapter.solution(")
    rewrite(page, "exercise", ".*", solution.replace("chapter.solution(", "chapter.check("))
    run_all(page)
    said = page.locator(".jp-OutputArea-output pre")
    expect(said.filter(has_text="Right.")).to_have_count(1)
    expect(said.filter(has_text="Not answered yet.").first).to_be_attached()
    expect(page.locator(".jp-CodeCell iframe")).to_have_count(1)


@pytest.mark.parametrize(
    ("name", "link", "opened"),
    [
        ("report", ".jp-OutputArea a[href*='06-starcraft']", "notebooks/06-starcraft.ipynb"),
        ("welcome", ".myst a[href*='rerunning.md']", "book/rerunning.md"),
        ("06-starcraft", ".myst a[href*='#thm-3']", "notebooks/04-policies.ipynb"),
    ],
)
def test_links_open(lab, name, link, opened):
    page = lab(name)
    page.locator(link).first.click()
    page.wait_for_function(
        f"jupyterapp.shell.currentWidget.context?.path === '{opened}'", timeout=30_000
    )
    assert page.locator(".jp-Dialog").count() == 0

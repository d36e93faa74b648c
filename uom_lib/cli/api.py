"""Writes the API pages from the public names.

A page in ``book/api`` names modules in a line such as ``% modules: options.models``. Each public
name goes to the page that names its module most closely.
"""

import inspect
import re
from pathlib import Path
from typing import Any

from sphinx.application import Sphinx
from sphinx.util.typing import stringify_annotation

import uom_lib

MODULES = re.compile(r"^% modules: (.*)", re.MULTILINE)
IMPORTS = {"np.": "import numpy as np", "ul.": "import uom_lib as ul"}


def public(package: Any = uom_lib) -> dict[str, Any]:
    """The public functions and classes, by their full names."""
    found: dict[str, Any] = {}
    for name in package.__all__:
        if inspect.ismodule(thing := getattr(package, name)):
            found |= public(thing)
        elif callable(thing):
            found[f"{package.__name__}.{name}"] = thing
    return found


def topics(root: Path) -> dict[str, dict[str, Any]]:
    """The public names of each page, in the order of its modules and then of their source."""
    page_of = {
        f"uom_lib.{module}": path.stem
        for path in root.glob("book/api/*.md")
        for module in " ".join(MODULES.findall(path.read_text(encoding="utf-8"))).split()
    }
    placed = []
    for name, thing in public().items():
        if module := max(filter(thing.__module__.startswith, page_of), key=len, default=None):
            place = list(page_of).index(module), thing.__module__, inspect.getsourcelines(thing)[1]
            placed.append((place, page_of[module], name, thing))
    pages: dict[str, dict[str, Any]] = {}
    for _, page, name, thing in sorted(placed):
        pages.setdefault(page, {})[name] = thing
    return pages


def fill_page(app: Sphinx, docname: str, source: list[str]) -> None:
    """Put a page's entries in place of its ``% modules:`` line, or their names for ``% names:``."""
    if not docname.startswith("book/api"):
        return
    pages = topics(Path(app.srcdir))
    options = "\n   :members:\n   :inherited-members: Env, Wrapper, tuple"
    options += "\n   :special-members: __call__"
    entries = "\n".join(
        f".. autoclass:: {name}{options}" if inspect.isclass(thing) else f".. autofunction:: {name}"
        for name, thing in pages.get(Path(docname).name, {}).items()
    )
    source[0] = re.sub(
        r"% names: (\S+)",
        lambda line: ", ".join(f"{{py:obj}}`~{name}`" for name in pages[line[1]]),
        MODULES.sub(f"```{{eval-rst}}\n{entries}\n```", source[0]),
    )


def add_imports(app: Sphinx, what: str, name: str, thing: Any, _: Any, lines: list[str]) -> None:
    """Start each example with the imports that it needs, so that it can be pasted."""
    if example := [line for line in lines if line.startswith((">>>", "..."))]:
        first, code = lines.index(example[0]), "\n".join(example)
        lines[first:first] = [f">>> {line}" for alias, line in IMPORTS.items() if alias in code]


def add_return_type(
    app: Sphinx, what: str, name: str, thing: Any, _: Any, signature: str, returns: str
) -> tuple[str, str]:
    """Show the return type alone, since the docstrings describe the parameters in words."""
    if what in ("function", "method") and "return" in (
        hints := inspect.unwrap(thing).__annotations__
    ):
        returns = stringify_annotation(hints["return"], "smart")
        returns = re.sub(r"ndarray\[.*?dtype\[.*?\]\]", "ndarray", returns)
    return signature, returns

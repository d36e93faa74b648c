"""Imports point only downwards, and importing the package loads nothing heavy."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "uom_lib"

# From the bottom up. Within a layer, only modules of the same group may import each other.
LAYERS = [
    ["_checks _compute _lanes _archive _linear _bellman _tables _text"],
    ["experience features neighbours"],
    ["mdp models learners planning", "graphs likelihood clustering"],
    ["skills", "domains"],
    ["discovery", "articles"],
    ["cli plot book storage"],
]
PLACE = {
    name: (height, group)
    for height, layer in enumerate(LAYERS)
    for group in layer
    for name in group.split()
}
FILES = [path for path in sorted(PACKAGE.rglob("*.py")) if path != PACKAGE / "__init__.py"]


def imported(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, "imports are absolute"
            yield from (f"{node.module}.{alias.name}".split(".") for alias in node.names)


@pytest.mark.parametrize("path", FILES, ids=lambda path: str(path.relative_to(PACKAGE)))
def test_imports_point_downwards(path):
    name = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
    height, group = PLACE[name]
    for top, *rest in imported(path):
        if top == "uom_lib" and rest:
            assert PLACE[rest[0]][0] < height or PLACE[rest[0]][1] == group, rest
        assert top != "matplotlib" or name == "plot"


def test_importing_is_lazy():
    code = "import sys, uom_lib; print(*{'numba', 'scipy', 'pandas', 'numpy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code]).strip() == b""

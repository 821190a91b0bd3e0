"""Rules of the source that import-linter's layers do not hold."""

import ast
import graphlib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
FILES = [
    path for package in ("costmodel", "schedules", "validation") for path in (ROOT / package).rglob("*.py")
]


@pytest.fixture(scope="module")
def sources():
    names = (
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__") for path in FILES
    )
    return {name: ast.parse(path.read_bytes()) for name, path in zip(names, FILES, strict=True)}


def circle_in(sources):
    """Imports inside functions and under TYPE_CHECKING count too."""
    graph = {module: set() for module in sources}
    for module, tree in sources.items():
        for node in ast.walk(tree):
            if isinstance(node, ast.Import):
                graph[module] |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                assert not node.level, f"{module} has a relative import"
                inner = (f"{node.module}.{alias.name}" for alias in node.names)
                graph[module] |= {name if name in sources else node.module for name in inner}
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return error.args[1]
    return []


def test_no_files_import_each_other(sources):
    assert circle_in(sources) == []


def test_a_circle_is_found():
    texts = {"p.a": "from p.b import x", "p.b": "def f():\n from p import a"}
    sources = {name: ast.parse(text) for name, text in texts.items()}
    assert set(circle_in(sources)) == {"p.a", "p.b"}

"""The package's own modules import one another at the top, and without a cycle."""

import ast
import graphlib
from pathlib import Path

import bayesaudit

PACKAGE = Path(bayesaudit.__file__).parent
ROOMS = {PACKAGE: "bayesaudit"} | {
    Path(__file__).parents[1] / room: f"bayesaudit.{room}"
    for room in ("models", "inference", "workflows", "reports")
}
MODULES = {
    ".".join((name, *path.relative_to(room).with_suffix("").parts)).removesuffix(".__init__"): path
    for room, name in ROOMS.items()
    for path in room.rglob("*.py")
    if path != PACKAGE / "__init__.py"
}
TREES = {name: ast.parse(path.read_text()) for name, path in MODULES.items()}


def own_imports(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("bayesaudit"):
            for alias in node.names:
                yield whole if (whole := f"{node.module}.{alias.name}") in MODULES else node.module


def test_no_function_imports_one_of_them():
    late = [
        (name, node.name)
        for name, tree in TREES.items()
        for node in ast.walk(tree)
        if isinstance(node, ast.FunctionDef) and any(own_imports(node))
    ]

    assert late == []


def test_they_have_an_order_even_with_the_imports_for_typing():
    graph = {name: set(own_imports(tree)) for name, tree in TREES.items()}

    assert set(graphlib.TopologicalSorter(graph).static_order()) >= set(MODULES) > set()

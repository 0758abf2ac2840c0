"""The package's imports have no cycles, and detection imports only the libraries that it needs."""

import ast
import subprocess
import sys
from collections import defaultdict
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import cascado

PACKAGE = Path(cascado.__file__).parent
IMAGE_PATH = Path(__file__).with_name("fixtures") / "scene.png"


def find_imported_modules(path):
    """Yield the name parts of each cascado module that `path` imports, in any scope."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("cascado"):
            for alias in node.names:
                parts = (*node.module.split(".")[1:], alias.name)
                is_module = PACKAGE.joinpath(*parts).with_suffix(".py").exists()
                yield parts if is_module else parts[:-1]


@pytest.mark.parametrize("depth", [None, 1], ids=["modules", "subpackages"])
def test_import_graph_has_no_cycle(depth):
    graph = defaultdict(set)
    for path in PACKAGE.rglob("*.py"):
        parts = path.relative_to(PACKAGE).with_suffix("").parts
        importer = (parts[:-1] if parts[-1] == "__init__" else parts)[:depth]
        graph[importer] |= {name[:depth] for name in find_imported_modules(path)} - {importer, ()}
    order = list(TopologicalSorter(graph).static_order())
    assert order.index(("detector",)) < order.index(("training",))


@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        ("pass", set()),
        ("import numpy; cascado.load('face').detect(numpy.zeros((99, 99)))", {"numpy"}),
        ("cascado.load('face').detect(sys.argv[1])", {"numpy", "PIL"}),
        ("list(cascado.detect_batch('face', sys.argv[1]))", {"numpy", "PIL"}),
    ],
    ids=["import", "array", "file", "batch"],
)
def test_detection_imports_only_required_libraries(statement, expected):
    script = (
        "import sys; preloaded = set(sys.modules); import cascado; "
        f"{statement}; print(*sys.modules.keys() - preloaded)"
    )
    output = subprocess.check_output([sys.executable, "-c", script, IMAGE_PATH], text=True)
    packages = {name.partition(".")[0] for name in output.split() if not name.startswith("_")}
    # Pillow imports defusedxml if it is installed.
    assert packages - sys.stdlib_module_names - {"cascado", "defusedxml"} == expected

"""Imports point down only, wherever in a file they stand."""

import ast
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
LAYERS = ["ops", "vm", "frontend", "api", "tools"]  # lowest first
ENTRY_POINT = ROOT / "api" / "__main__.py"  # `python -m embervm` has to reach the command line


def imported_names(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = "." * node.level + (node.module or "")
            yield from (f"{module}.{alias.name}" for alias in node.names)


def is_allowed(name, layer):
    package, folder, *_ = *name.split("."), ""
    if package != "embervm":
        # A relative import would hide its layer, and PyTorch is only an oracle for tests.
        return package not in ("", "torch", *LAYERS)
    return LAYERS.index(folder if folder in LAYERS else "api") <= LAYERS.index(layer)


def forbidden_imports(source, layer):
    return [name for name in imported_names(source) if not is_allowed(name, layer)]


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_point_down(layer):
    files = set((ROOT / layer).rglob("*.py")) - {ENTRY_POINT}
    assert files
    assert not [
        f"{file.relative_to(ROOT)} imports {name}"
        for file in sorted(files)
        for name in forbidden_imports(file.read_bytes(), layer)
    ]


@pytest.mark.parametrize(
    "source",
    [
        "import embervm",
        "import embervm.tools.cli.main as cli",
        "from embervm import frontend",
        "from embervm import Tensor",
        "from embervm.nn import Linear",
        "def late():\n    from embervm.frontend.syntax import parse_module",
        "if TYPE_CHECKING:\n    from embervm.frontend import compiler",
        "from . import ir",
        "from vm import ir",
        "import torch",
    ],
)
def test_the_check_finds(source):
    assert len(forbidden_imports(source, "vm")) == 1

"""Imports point down only, wherever in a file they stand."""

import ast
import re
from collections import defaultdict
from graphlib import TopologicalSorter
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


def folders_of(name):
    """Those that an imported name lies in, outermost first."""
    parts = name.split(".")[1:]
    return [part for depth, part in enumerate(parts, 1) if ROOT.joinpath(*parts[:depth]).is_dir()]


def test_no_cycle_goes_through_folders():
    needs = defaultdict(set)
    for file in (file for layer in LAYERS for file in (ROOT / layer).rglob("*.py")):
        own = file.relative_to(ROOT).parts[:-1]
        at_run_time = re.sub(
            r"(?m)(^if TYPE_CHECKING:\n)(( .*)?\n)+", r"\1 pass\n", file.read_text("utf-8")
        )
        for name in imported_names(at_run_time):
            for depth, (mine, other) in enumerate(zip(own, folders_of(name))):
                if mine != other:
                    needs[*own[:depth], mine] |= {(*own[:depth], other)} if depth else set()
                    break
    assert needs["vm", "passes"] >= {("vm", "ir")}
    TopologicalSorter(needs).prepare()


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

import ast
from pathlib import Path

import pytest

from embervm.tools.generate.stubs import stubs

ROOT = Path(__file__).parents[2]


def names(stub):
    nodes = list(ast.walk(ast.parse(stub)))
    functions = {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    return functions | {node.target.id for node in nodes if isinstance(node, ast.AnnAssign)}


@pytest.fixture(scope="module")
def generated():
    return stubs()


def test_the_shipped_stubs_have_the_tables_names(generated):
    for path, text in generated.items():
        shipped = (ROOT / path).read_text(encoding="utf-8")
        assert names(shipped) == names(text), "run `python -m embervm.tools.generate.stubs`"


def test_the_stubs_hold_functions_methods_and_dtypes(generated):
    assert {"add", "einsum", "float32"} <= names(generated["api/_operators.pyi"])
    assert {"add", "add_", "view"} <= names(generated["ops/core/tensor_methods.pyi"])
    assert "solve" in names(generated["api/_linalg_operators.pyi"])
    for path, text in generated.items():
        compile(text, path, "exec")  # refuses a parameter that is named twice

"""Writes `ops/kernels/index.py`, which says what each family declares. Run it in a checkout."""

from __future__ import annotations

import importlib
import pkgutil
import re
import runpy
import sys
from collections import Counter
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

from embervm.ops import kernels
from embervm.ops.dispatch.functions import FUNCTION_WRAPPERS, METHOD_WRAPPERS
from embervm.ops.registry import table
from embervm.ops.registry.operator import Operator
from embervm.ops.registry.schema import OPAQUE_TYPES

PATH = "ops/kernels/index.py"
_HEADER = '"""What each family declares. Written by `python -m embervm.tools.generate.index`."""'
_TAKES_SELF = re.compile(r"[^(]*\(Tensor(\([^)]*\))? self\b").match
_IS_PUBLIC = re.compile("aten::(?!_|linalg_|fft_|special_)").match


class _Family(NamedTuple):
    operators: list[Operator]
    synonyms: dict[str, str]
    others: list[str]


def _declared_by(module: str) -> _Family:
    """Runs it once more. What it imports has run already, so all that is declared is its own."""
    operators: list[Operator] = []
    with (
        patch.object(table, "add", operators.append),
        patch.dict(table.SYNONYMS, clear=True),
        patch.dict(FUNCTION_WRAPPERS, clear=True),
        patch.dict(METHOD_WRAPPERS, clear=True),
        patch.dict(OPAQUE_TYPES),
    ):
        classes = dict(OPAQUE_TYPES)
        runpy.run_path(str(sys.modules[module].__file__), run_name=module)
        others = [f"embervm.{name}" for name in FUNCTION_WRAPPERS]
        others += [f"Tensor.{name}" for name in METHOD_WRAPPERS]
        others += [name for name, type_ in OPAQUE_TYPES.items() if type_ is not classes[name]]
        return _Family(operators, dict(table.SYNONYMS), others)


def index() -> str:
    prefix = f"{kernels.__name__}."
    found = pkgutil.walk_packages(kernels.__path__, prefix)
    imported = {importlib.import_module(each.name).__name__ for each in found if not each.ispkg}
    # Overloads are tried in this order, in which a family follows those that it imports.
    modules = [module for module in sys.modules if module in imported]
    families = {module.removeprefix(prefix): _declared_by(module) for module in modules}
    operators = [operator for family in families.values() for operator in family.operators]
    counts = Counter(operator.full_name for operator in operators)
    if twice := next((each for each in operators if counts[each.full_name] > 1), None):
        raise twice.refuse("it is declared twice")
    declared = {operator.name for operator in operators}
    methods = {operator.name for operator in operators if _TAKES_SELF(operator.text)}
    lines = [_HEADER, "", "FAMILIES = {"]
    for name, family in families.items():
        synonyms = {
            other: target for other, target in family.synonyms.items() if target in declared
        }
        methods |= {other for other, target in synonyms.items() if target in methods}
        names = [*(operator.full_name for operator in family.operators), *synonyms, *family.others]
        lines += [f'    "{name}": "{" ".join(names)}",'] * bool(names)
    public = {name.removeprefix("aten::") for name in methods if _IS_PUBLIC(name)}
    lines += ["}", f'METHODS = "{" ".join(sorted({*public, *METHOD_WRAPPERS}))}"', ""]
    return "\n".join(lines)


if __name__ == "__main__":
    Path(PATH).write_text(index(), encoding="utf-8")

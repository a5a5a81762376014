"""Writes the stubs through which editors see the names that the operator table makes.

Run `python -m embervm.tools.generate.stubs` at the root of a checkout. A name's overloads are
merged into one signature that takes every valid call; the table has the last word at run time.
"""

from __future__ import annotations

import inspect
import keyword
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import embervm
from embervm.ops.core import dtypes, types
from embervm.ops.core.tensor import Tensor
from embervm.ops.core.types import Type
from embervm.ops.dispatch.functions import METHOD_WRAPPERS, OpFunction
from embervm.ops.registry.operator import PLACEMENT
from embervm.ops.registry.schema import REQUIRED, Argument, Schema

# Some operators are called `int`, `float` or `bool`, so the built-ins go by other names here.
_HEADER = """\
# Written by `python -m embervm.tools.generate.stubs` from the operator table. Do not edit.
from builtins import bool as _bool, complex as _complex, float as _float, int as _int, str as _str
from collections.abc import Sequence
from typing import Any

from embervm.ops.core import dtypes as _dtypes
from embervm.ops.core.tensor import AnyTensor, Operand as _Operand
"""
_PLAIN = {
    types.BOOL: "_bool",
    types.INT: "_int",
    types.FLOAT: "_float",
    types.COMPLEX: "_complex",
    types.STR: "_str",
    types.NONE: "None",
}
_TAKEN = _PLAIN | {types.TENSOR: "_Operand", types.NUMBER: "_Operand", types.DTYPE: "_int"}
_SIZES = types.list_of(types.INT)


def _taken(type_: Type) -> list[str]:
    if type_.name == "Union":
        return [text for option in type_.args for text in _taken(option)]
    if type_.name == "List":
        return [f"Sequence[{_union(_taken(type_.args[0]))}]", *["_int"] * (type_ is _SIZES)]
    return [_TAKEN.get(type_, "Any")]


def _union(texts: Sequence[str]) -> str:
    return (
        "Any" if "Any" in texts else " | ".join(sorted(set(texts), key=lambda t: (t == "None", t)))
    )


def _parameter(choices: Sequence[Argument], is_optional: bool) -> str:
    """One parameter for what the overloads have in its place."""
    first = choices[0]
    name = "input" if first.name == "self" else first.name + "_" * keyword.iskeyword(first.name)
    annotation = _union([text for choice in choices for text in _taken(choice.type)])
    return f"{name}: {annotation}" + " = ..." * is_optional


def _result(schemas: Sequence[Schema]) -> str:
    results = {tuple(result.type for result in schema.results) for schema in schemas}
    if any(types.TENSOR in type_.parts for result in results for type_ in result):
        return "AnyTensor"
    only = results.pop() if len(results) == 1 else (types.ANY,)
    return _PLAIN.get(only[0], "Any") if len(only) == 1 else "Any" if only else "None"


def _operator_signature(function: OpFunction, is_method: bool) -> str:
    schemas = [operator.schema for operator in function._eager_overloads()]
    if is_method:
        schemas = [s for s in schemas if s.parameters and s.parameters[0].type is types.TENSOR]
    rows = [[p for p in s.parameters[is_method:] if not p.keyword_only] for s in schemas]
    rows.sort(key=len, reverse=True)
    listed, is_optional = ["self"] * is_method, False
    for at, first in enumerate(rows[0]):
        choices = [row[at] for row in rows if at < len(row)]
        is_optional = is_optional or len(choices) < len(rows)
        is_optional |= any(c.default is not REQUIRED or c.name != first.name for c in choices)
        listed.append(_parameter(choices, is_optional))
    is_spread = any(row and row[-1].type is _SIZES for row in rows)
    is_open = is_spread or any(schema.variadic for schema in schemas)
    named: dict[str, list[Argument]] = {}
    for parameter in (p for schema in schemas for p in schema.parameters if p.keyword_only):
        if parameter.name not in (*PLACEMENT, *(p.name for p in rows[0])):
            named.setdefault(parameter.name, []).append(parameter)
    listed += ["*args: Any"] if is_open else ["*"] * bool(named)
    listed += [_parameter(choices, True) for choices in named.values()]
    return f"({', '.join([*listed, '**keywords: Any'])}) -> {_result(schemas)}"


def _wrapper_signature(function: Callable[..., object], is_method: bool) -> str:
    """A wrapper's annotations serve its body, so only its parameters' names are taken."""
    parameters = [
        p.replace(annotation=Any, default=p.empty if p.default is p.empty else ...)
        for p in inspect.signature(function).parameters.values()
    ]
    if is_method:
        parameters[0] = inspect.Parameter("self", parameters[0].kind)
    return f"{inspect.Signature(parameters)} -> AnyTensor".replace("Ellipsis", "...")


def _function(name: str, function: Callable[..., object], is_method: bool = False) -> str:
    if isinstance(function, OpFunction):
        return f"def {name}{_operator_signature(function, is_method)}: ..."
    return f"def {name}{_wrapper_signature(function, is_method)}: ..."


def _module_stub(module: ModuleType) -> Iterator[str]:
    """The names that the module's `__getattr__` supplies."""
    for name in dir(module):
        thing = getattr(module, name)
        is_ordinary = name in vars(module) and not isinstance(thing, ModuleType)
        if is_ordinary or name.startswith("_") or keyword.iskeyword(name):
            continue
        if isinstance(thing, dtypes.Code):
            yield f"{name}: _dtypes.{type(thing).__name__}"
        elif isinstance(thing, OpFunction) or getattr(thing, "__module__", "").startswith(
            "embervm.ops."
        ):
            yield _function(name, thing)


def _tensor_stub() -> Iterator[str]:
    yield "class TensorMethods:"
    for name in sorted(vars(Tensor)):
        member = getattr(Tensor, name)
        is_made = isinstance(member, OpFunction) or member is METHOD_WRAPPERS.get(name, ...)
        if is_made and not name.startswith("_"):
            yield f"    {_function(name, member, is_method=True)}"


def stubs() -> dict[str, str]:
    """The text of each stub, by its path in a checkout."""
    bodies = {
        "ops/core/tensor_methods.pyi": _tensor_stub(),
        "api/_operators.pyi": _module_stub(embervm),
    }
    for name in ("fft", "linalg", "special"):
        bodies[f"api/_{name}_operators.pyi"] = _module_stub(getattr(embervm, name))
    return {path: "\n".join([_HEADER, *lines, ""]) for path, lines in bodies.items()}


if __name__ == "__main__":
    for path, text in stubs().items():
        Path(path).write_text(text, encoding="utf-8")

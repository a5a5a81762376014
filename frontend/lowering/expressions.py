"""Names, literals, displays and formatted strings."""

from __future__ import annotations

import ast
import enum
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from embervm.frontend.lowering.context import Lowering, lowers
from embervm.frontend.lowering.iteration import as_list, static_items
from embervm.frontend.lowering.operands import Given, Operand, Static
from embervm.frontend.lowering.variables import Undefined
from embervm.frontend.python.boundary import import_value, infer_type, is_int64
from embervm.frontend.python.foreign import native
from embervm.ops import dtypes, types
from embervm.ops.generator import Generator
from embervm.ops.opaque import Opaque
from embervm.ops.tensor import Size, Tensor
from embervm.vm.ir import Value

_DATA = (
    type(None),
    int,
    float,
    complex,
    str,
    enum.Enum,
    np.generic,
    np.ndarray,
    Tensor,
    dtypes.device,
    Generator,
    Opaque,
)
_CONVERSIONS = {ord("s"): "aten::str", ord("r"): "aten::repr", ord("a"): "aten::ascii"}


def from_python(lowering: Lowering, thing: Any) -> Operand:
    """A Python object that the code names: data becomes a constant, anything else stays static."""
    thing = native(thing)
    if isinstance(thing, Value | Static):
        return thing
    if hasattr(thing, "_fields") and type(thing).__module__.startswith("embervm.frontend"):
        return Static(thing)
    if type(thing) is int and not is_int64(thing):
        raise lowering.error(f"the integer {thing} does not fit in 64 bits")
    if isinstance(thing, _DATA) or hasattr(thing, "_script_type"):
        type_ = infer_type(thing)
        return lowering.constant(import_value(thing, type_), type_) if type_ else Static(thing)
    if isinstance(thing, tuple | list | set | frozenset | dict):
        flat = (
            [part for pair in thing.items() for part in pair] if isinstance(thing, dict) else thing
        )
        parts = [from_python(lowering, part) for part in flat]
        values = [part for part in parts if isinstance(part, Value)]
        if len(values) < len(parts):
            return Static(thing)
        if isinstance(thing, tuple) and not isinstance(thing, Size):
            return lowering.tuple(values, infer_type(thing) if hasattr(thing, "_fields") else None)
        kind = (
            "Dict" if isinstance(thing, dict) else "List" if isinstance(thing, Sequence) else "Set"
        )
        return lowering.container(kind, values)
    return Static(thing)


@lowers(Given)
def _given(lowering: Lowering, node: Given) -> Operand:
    return node.operand


@lowers(ast.Constant)
def _constant(lowering: Lowering, node: ast.Constant) -> Operand:
    if isinstance(node.value, bytes):
        raise lowering.error("bytes are not supported; use a str or a list of ints")
    return from_python(lowering, node.value)


@lowers(ast.Name)
def _name(lowering: Lowering, node: ast.Name) -> Operand:
    variable = lowering.variables.find(node.id)
    if isinstance(variable, Undefined):
        raise lowering.error(variable.reason)
    if variable:
        return lowering.variables.read(node.id, variable)
    try:
        thing = lowering.definition.scope.lookup(node.id)
    except KeyError:
        raise lowering.error(f"'{node.id}' is not defined") from None
    return from_python(lowering, thing)


@lowers(ast.NamedExpr)
def _named(lowering: Lowering, node: ast.NamedExpr) -> Operand:
    lowering.variables.assign(node.target.id, lowering.operand(node.value))
    return lowering.operand(ast.Name(node.target.id, ast.Load()))


def joined(lowering: Lowering, parts: Sequence[Value | list[Value]]) -> Value:
    """One new list from lists, and from runs of single items."""
    lists = [lowering.container("List", p) if isinstance(p, list) else p for p in parts]
    known = [part for part in lists if types.NEVER not in part.type.args]
    item = lowering.common_type([Value(part.type.args[0]) for part in known])
    wanted = types.list_of(item)
    fitted = [lowering.coerce(part, wanted, "the items", copies=True) for part in known]
    if len(fitted) < 2:
        return lowering.op("aten::list", *fitted) if fitted else lists[0]
    return reduce(lambda a, b: lowering.op("aten::add", a, b), fitted)


def _display(
    lowering: Lowering, node: Any, item: types.Type | None = None
) -> Value | list[Operand]:
    """The items of a display; or a list, if a starred item has no static length."""
    parts: list[Any] = [[]]
    for element in node.elts:
        if not isinstance(element, ast.Starred):
            parts[-1].append(
                lowering.value(element, item, "an item") if item else lowering.operand(element)
            )
        elif (
            items := static_items(lowering, source := lowering.operand(element.value))
        ) is not None:
            parts[-1] += items
        else:
            parts += [as_list(lowering, source), []]
    if len(parts) == 1:
        return list(parts[0])
    return joined(
        lowering, [list(map(lowering.fit, p)) if isinstance(p, list) else p for p in parts]
    )


def _expected(lowering: Lowering, node: ast.expr, kind: str) -> types.Type | None:
    options = lowering.expected.get(node, types.ANY).options
    alike = [option for option in options if option.name == kind]
    return alike[0] if len(alike) == 1 else None


@lowers(ast.Tuple)
def _tuple(lowering: Lowering, node: ast.Tuple) -> Operand:
    if (wanted := _expected(lowering, node, "Tuple")) and len(wanted.args) == len(node.elts):
        lowering.expected.update(zip(node.elts, wanted.args))
    items = _display(lowering, node)
    if isinstance(items, Value):
        return items
    values = [item for item in items if isinstance(item, Value)]
    return lowering.tuple(values) if len(values) == len(items) else Static(tuple(items))


@lowers(ast.List, ast.Set)
def _list(lowering: Lowering, node: ast.List | ast.Set) -> Operand:
    kind = type(node).__name__
    wanted = _expected(lowering, node, kind)
    items = _display(lowering, node, wanted and wanted.args[0])
    if isinstance(items, Value):
        return (
            items
            if kind == "List"
            else lowering.op("aten::set", lowering.op("prim::iterate", items))
        )
    if kind == "List" and not wanted and any(isinstance(item, Static) for item in items):
        return Static(tuple(items))
    return lowering.container(kind, [lowering.fit(item) for item in items], wanted)


@lowers(ast.Dict)
def _dict(lowering: Lowering, node: ast.Dict) -> Operand:
    wanted = _expected(lowering, node, "Dict")
    key_type, value_type = wanted.args if wanted else (None, None)
    parts: list[Any] = [[]]
    for key, value in zip(node.keys, node.values):
        if key is None:
            parts += [lowering.value(value), []]
        else:
            parts[-1] += [lowering.value(key, key_type, "a key"), lowering.value(value, value_type)]
    if len(parts) == 1:
        return lowering.container("Dict", parts[0], wanted)
    dicts = [
        lowering.container("Dict", p, wanted) if isinstance(p, list) else p for p in parts if p
    ]
    merged = lowering.op("aten::copy", dicts[0])
    for other in dicts[1:]:
        lowering.op(
            "aten::update", merged, lowering.coerce(other, merged.type, "the entries", True)
        )
    return merged


@lowers(ast.JoinedStr)
def _formatted_string(lowering: Lowering, node: ast.JoinedStr) -> Operand:
    pattern, fields = "", []
    for part in node.values:
        if isinstance(part, ast.Constant):
            pattern += str(part.value).replace("{", "{{").replace("}", "}}")
        elif isinstance(part, ast.FormattedValue):
            value = lowering.value(part.value)
            if part.conversion in _CONVERSIONS:
                value = lowering.op(_CONVERSIONS[part.conversion], value)
            if part.format_spec:
                value = lowering.op("aten::format_value", value, lowering.value(part.format_spec))
            pattern += "{}"
            fields.append(value)
    return lowering.op("aten::format", lowering.constant(pattern), *fields)

"""Names, literals, displays and formatted strings."""

from __future__ import annotations

import ast
import enum
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np

from embervm.frontend.lowering.core.context import Lowering, lowers
from embervm.frontend.lowering.core.operands import Given, Operand, Static
from embervm.frontend.lowering.core.variables import Undefined
from embervm.frontend.lowering.expressions.iteration import as_list, static_items, static_tuple
from embervm.frontend.semantics.foreign import native
from embervm.frontend.semantics.values import CODE_CLASSES, import_value, infer_type, is_int64
from embervm.ops.core import dtypes, types
from embervm.ops.core.generator import Generator
from embervm.ops.core.tensor import Size, Tensor
from embervm.ops.core.types import Type
from embervm.ops.registry.opaque import Opaque
from embervm.vm.ir.graph import Value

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


def from_python(lowering: Lowering, thing: object) -> Operand:
    """A Python object that the code names: data becomes a constant, anything else stays static."""
    thing = native(thing)
    if isinstance(thing, Value | Static):
        return thing
    if type(thing) is int and not is_int64(thing):
        raise lowering.error(f"the integer {thing} does not fit in 64 bits")
    if isinstance(thing, _DATA) or hasattr(thing, "_script_type"):
        type_ = infer_type(thing, lowering.scope)
        return (
            lowering.constant(import_value(thing, type_, lowering.scope), type_)
            if type_
            else Static(thing)
        )
    if isinstance(thing, tuple | list | set | frozenset | dict):
        return _from_container(lowering, thing)
    return Static(thing)


def _from_container(lowering: Lowering, thing: Any) -> Operand:
    flat = [part for pair in thing.items() for part in pair] if isinstance(thing, dict) else thing
    parts = [from_python(lowering, part) for part in flat]
    values = [part for part in parts if isinstance(part, Value)]
    if len(values) < len(parts):
        return Static(thing)
    if isinstance(thing, tuple) and not isinstance(thing, Size):
        return lowering.pack(
            values, infer_type(thing, lowering.scope) if hasattr(thing, "_fields") else None
        )
    kind = "Dict" if isinstance(thing, dict) else "List" if isinstance(thing, Sequence) else "Set"
    return lowering.container(kind, values)


def tabulated(lowering: Lowering, key: Value, table: Mapping[object, object]) -> Value:
    """What Python says about each value that a key, such as a dtype, can have."""
    if key.is_constant and key.constant in table:
        return lowering.fit(from_python(lowering, table[key.constant]))
    return lowering.op("aten::__getitem__", lowering.fit(from_python(lowering, table)), key)


def printable(lowering: Lowering, value: Value) -> Value:
    """A dtype is an int at run time, but is shown by its name."""
    if lowering.is_archive or value.type not in CODE_CLASSES:
        return value
    codes = CODE_CLASSES[value.type].by_code.values()
    return tabulated(lowering, value, {code: repr(code) for code in codes})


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
        return lowering.variables.read(lowering.variables.aliases.get(node.id, node.id), variable)
    if not lowering.is_archive and node.id in lowering.definition.local_names:
        raise lowering.error(f"'{node.id}' is used before it is assigned")
    try:
        operand = from_python(lowering, lowering.scope.lookup(node.id))
    except KeyError:
        raise lowering.error(f"'{node.id}' is not defined") from None
    if isinstance(operand, Value):
        lowering.copied_globals.add(operand)
    return operand


@lowers(ast.NamedExpr)
def _named(lowering: Lowering, node: ast.NamedExpr) -> Operand:
    lowering.variables.assign(node.target.id, lowering.operand(node.value))
    return lowering.operand(ast.Name(node.target.id, ast.Load()))


def joined(lowering: Lowering, parts: Sequence[Value | list[Value]]) -> Value:
    """One new list from lists, and from runs of single items."""
    lists = [lowering.container("List", p) if isinstance(p, list) else p for p in parts]
    known = [part for part in lists if types.NEVER not in part.type.args]
    item = lowering.common_type([part.type.args[0] for part in known])
    wanted = types.list_of(item)
    fitted = [lowering.coerce(part, wanted, "the items", copies=True) for part in known]
    if len(fitted) < 2:
        return lowering.op("aten::list", *fitted) if fitted else lists[0]
    return reduce(lambda a, b: lowering.op("aten::add", a, b), fitted)


def _display(
    lowering: Lowering, node: ast.Tuple | ast.List | ast.Set, item: Type | None = None
) -> Value | list[Operand]:
    """The items of a display; or a list, if a starred item has no static length."""
    parts: list[Any] = [[]]
    for element in node.elts:
        if isinstance(element, ast.Starred):
            items = static_items(lowering, source := lowering.operand(element.value))
            parts[-1] += items or ()
            parts += [as_list(lowering, source), []] if items is None else []
        elif item:
            parts[-1].append(lowering.value(element, item, "an item"))
        else:
            parts[-1].append(lowering.operand(element))
    if len(parts) == 1:
        return list(parts[0])
    return joined(lowering, [[*map(lowering.fit, p)] if isinstance(p, list) else p for p in parts])


def _expected(lowering: Lowering, node: ast.expr, kind: str) -> Type | None:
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
    if wanted and len(wanted.args) == len(items):
        items = [
            i if isinstance(i, Value) else lowering.fit(i, t) for i, t in zip(items, wanted.args)
        ]
    return static_tuple(lowering, items)


@lowers(ast.List, ast.Set)
def _list(lowering: Lowering, node: ast.List | ast.Set) -> Operand:
    kind = type(node).__name__
    wanted = _expected(lowering, node, kind)
    items = _display(lowering, node, wanted and wanted.args[0])
    if isinstance(items, Value):
        return items if kind == "List" else lowering.call_static(set, items)
    if kind == "List" and not wanted and any(isinstance(item, Static) for item in items):
        return Static(items)
    values = [lowering.fit(item) for item in items]
    if lowering.is_archive and not wanted:  # to PyTorch, `x.grad` is no optional
        values = [lowering.present(v) if v.made_by("prim::grad") else v for v in values]
    return lowering.container(kind, values, wanted)


@lowers(ast.Dict)
def _dict(lowering: Lowering, node: ast.Dict) -> Operand:
    wanted = _expected(lowering, node, "Dict")
    key_type, value_type = wanted.args if wanted else (None, None)
    parts: list[Any] = [[]]
    for key, value in zip(node.keys, node.values):
        if key is None:
            parts += [lowering.value(value), []]
        else:
            parts[-1].append(lowering.value(key, key_type, "a key"))
            parts[-1].append(
                lowering.value(value, value_type) if wanted else lowering.operand(value)
            )
    if len(parts) == 1 and any(isinstance(part, Static) for part in parts[0]):
        keys, values = parts[0][::2], parts[0][1::2]
        if all(key.is_constant for key in keys):  # a table of functions
            return Static({key.constant: value for key, value in zip(keys, values)})
    dicts = [
        lowering.container("Dict", [*map(lowering.fit, p)], wanted) if isinstance(p, list) else p
        for p in parts
    ]
    if len(dicts) == 1:
        return dicts[0]
    if strange := [part.type for part in dicts if part.type.name != "Dict"]:
        raise lowering.error(f"** needs a dict, not {strange[0]}")
    columns = zip(*(part.type.args for part in dicts))
    merged = lowering.container(
        "Dict", [], wanted or types.dict_of(*map(lowering.common_type, columns))
    )
    for part in dicts:
        if types.NEVER not in part.type.args:
            lowering.op(
                "aten::update", merged, lowering.coerce(part, merged.type, "the entries", True)
            )
    return merged


@lowers(ast.JoinedStr)
def _formatted_string(lowering: Lowering, node: ast.JoinedStr) -> Operand:
    pattern, fields = "", []
    for part in node.values:
        if isinstance(part, ast.Constant):
            pattern += str(part.value).replace("{", "{{").replace("}", "}}")
        elif isinstance(part, ast.FormattedValue):
            value = printable(lowering, lowering.value(part.value))
            if part.conversion in _CONVERSIONS:
                value = lowering.op(_CONVERSIONS[part.conversion], value)
            if part.format_spec:
                value = lowering.op("aten::format_value", value, lowering.value(part.format_spec))
            pattern += "{}"
            fields.append(value)
    return lowering.op("aten::format", lowering.constant(pattern), *fields)

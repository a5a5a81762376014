"""Subscripts: reading, assigning and deleting items and slices."""

from __future__ import annotations

import ast
import enum
from typing import Any

from embervm.frontend.lowering.core.context import Lowering, lowers
from embervm.frontend.lowering.core.operands import Choice, Method, Operand, Static, described
from embervm.frontend.lowering.expressions import tensor_indexing
from embervm.frontend.lowering.expressions.atoms import from_python
from embervm.frontend.lowering.expressions.iteration import (
    as_list,
    container_items,
    is_keyed,
    member_names,
    members,
    static_items,
    static_tuple,
)
from embervm.frontend.lowering.expressions.operators import narrowing_advice, special_method
from embervm.frontend.lowering.expressions.tensor_indexing import Index
from embervm.ops.core import types
from embervm.vm.ir.graph import Value
from embervm.vm.ir.objects import ClassType


def index_of(lowering: Lowering, node: ast.expr) -> Index:
    if isinstance(node, ast.Slice):
        return slice(
            *(part and lowering.value(part) for part in (node.lower, node.upper, node.step))
        )
    if isinstance(node, ast.Tuple) and not any(isinstance(e, ast.Starred) for e in node.elts):
        # A tuple among the parts is a value, as in `x[(0, 1), 2]`.
        return [
            (Lowering.operand if isinstance(e, ast.Tuple) else index_of)(lowering, e)
            for e in node.elts
        ]
    index = lowering.operand(node)
    return index.thing if isinstance(index, Static) and isinstance(index.thing, slice) else index


def _key(lowering: Lowering, index: Index) -> Value:
    if isinstance(index, slice):
        raise lowering.error("only tensors, lists, tuples and strings can be sliced")
    if isinstance(index, list):
        return lowering.pack([_key(lowering, part) for part in index])
    return lowering.fit(index)


def _constant_index(index: Index) -> Any:
    """The index as a Python value, or NotImplemented if it is known at run time only."""
    if isinstance(index, slice):
        parts = [part and _constant_index(part) for part in (index.start, index.stop, index.step)]
        return NotImplemented if NotImplemented in parts else slice(*parts)
    return index.constant if isinstance(index, Value) and index.is_constant else NotImplemented


def get_item(lowering: Lowering, owner: Operand, index: Index) -> Operand:
    if isinstance(owner, Static):
        return _of_static(lowering, owner.thing, index, _constant_index(index))
    owner = lowering.present(owner)
    if owner.type is types.TENSOR:
        return tensor_indexing.get(lowering, owner, index)
    if isinstance(owner.type, ClassType) and owner.type.method("__getitem__"):
        key = (
            Static(index)
            if isinstance(index, slice) and owner.type.container
            else _key(lowering, index)
        )
        return lowering.call_static(Method(owner, "__getitem__"), key)
    return builtin_item(lowering, owner, index)


def builtin_item(lowering: Lowering, owner: Value, index: Index) -> Operand:
    """An item of one of Python's containers, or of a module container's own."""
    known, is_tuple = _constant_index(index), owner.type.name == "Tuple"
    if is_keyed(owner.type):
        names = member_names(owner.type) or []
        if known is not NotImplemented:
            return members(lowering, owner, [_pick(lowering, dict(zip(names, names)), known)])[0]
        entries = zip(map(lowering.constant, names), members(lowering, owner, names))
        owner = lowering.container("Dict", [part for entry in entries for part in entry])
    elif is_tuple and type(known) is int and not owner.made_by("prim::TupleConstruct"):
        position = _pick(lowering, range(len(owner.type.args)), known)
        return lowering.primitive("TupleIndex", [owner], position)
    elif (items := (static_items if is_tuple else container_items)(lowering, owner)) is not None:
        if known is not NotImplemented:
            picked = _pick(lowering, items, known)
            return (
                static_tuple(lowering, picked) if isinstance(picked, list) else lowering.fit(picked)
            )
        owner = lowering.container("List", [lowering.fit(item) for item in items])
    elif owner.made_by("prim::range"):
        owner = as_list(lowering, owner)
    if owner.type.name not in ("List", "Dict", "str"):
        is_guess = owner.type is types.NUMBER
        advice = "; if it comes from tolist(), annotate that" * is_guess or narrowing_advice(
            owner.type
        )
        raise lowering.error(f"{owner.type} cannot be indexed{advice}")
    if isinstance(index, slice):
        return lowering.op("aten::slice", owner, *tensor_indexing.bounds(lowering, index))
    return lowering.op("aten::__getitem__", owner, _key(lowering, index))


def _of_static(lowering: Lowering, items: object, index: Index, known: object) -> Operand:
    """An item of a table of functions, or an enum's member by its name."""
    items = dict(items.__members__) if isinstance(items, enum.EnumMeta) else items
    if not isinstance(items, tuple | list | dict):
        raise lowering.error(f"{described(items)} cannot be indexed")
    if known is not NotImplemented:
        return from_python(lowering, _pick(lowering, items, known))
    if isinstance(whole := from_python(lowering, items), Value):
        return get_item(lowering, whole, index)
    numbers = list(range(len(items)))
    places = from_python(
        lowering, dict(zip(items, numbers)) if isinstance(items, dict) else numbers
    )
    options = items.values() if isinstance(items, dict) else items
    selector = lowering.op("aten::__getitem__", lowering.fit(places), _key(lowering, index))
    return Static(Choice(selector, [from_python(lowering, option) for option in options]))


def _pick(lowering: Lowering, items: Any, index: Any) -> Any:
    try:
        return items[index]
    except (LookupError, TypeError, ValueError):
        raise lowering.error(f"there is no item {index!r} among these {len(items)}") from None


def set_item(lowering: Lowering, owner: Value, index: Index, operand: Operand) -> None:
    owner = lowering.present(owner)
    if owner.type is types.TENSOR:
        tensor_indexing.put(lowering, owner, index, lowering.fit(operand))
    elif isinstance(owner.type, ClassType) and owner.type.method("__setitem__"):
        lowering.call_static(Method(owner, "__setitem__"), _key(lowering, index), operand)
    elif owner.type.name not in ("List", "Dict"):
        raise lowering.error(f"the items of {owner.type} cannot be assigned")
    elif isinstance(index, slice):
        bounds = tensor_indexing.bounds(lowering, index)
        lowering.op("aten::_set_slice", owner, *bounds, as_list(lowering, operand))
    else:
        item = lowering.as_item(operand, owner.type.args[-1])
        lowering.op("aten::_set_item", owner, _key(lowering, index), item)


def delete_item(lowering: Lowering, owner: Value, index: Index) -> None:
    if isinstance(index, slice):
        lowering.op("aten::_delete_slice", owner, *tensor_indexing.bounds(lowering, index))
    elif not special_method(lowering, "delitem", owner, key := _key(lowering, index)):
        lowering.op("aten::Delete", owner, key)


@lowers(ast.Subscript)
def _subscript(lowering: Lowering, node: ast.Subscript) -> Operand:
    return get_item(lowering, lowering.operand(node.value), index_of(lowering, node.slice))

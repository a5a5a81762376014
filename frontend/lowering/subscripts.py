"""Subscripts: reading, assigning and deleting items and slices."""

from __future__ import annotations

import ast
from typing import Any

from embervm.frontend.lowering import tensor_indexing
from embervm.frontend.lowering.context import Lowering, lowers
from embervm.frontend.lowering.expressions import from_python
from embervm.frontend.lowering.iteration import (
    as_list,
    member_names,
    members,
    static_items,
    static_tuple,
)
from embervm.frontend.lowering.operands import Operand, Static
from embervm.frontend.lowering.operators import special_method
from embervm.ops import types
from embervm.vm.ir import Value

Index = Any  # an operand, a `slice` of values or None, or a Python list of these


def index_of(lowering: Lowering, node: ast.expr) -> Index:
    if isinstance(node, ast.Slice):
        return slice(
            *(part and lowering.value(part) for part in (node.lower, node.upper, node.step))
        )
    if isinstance(node, ast.Tuple) and not any(isinstance(e, ast.Starred) for e in node.elts):
        return [index_of(lowering, element) for element in node.elts]
    index = lowering.operand(node)
    return index.thing if isinstance(index, Static) and isinstance(index.thing, slice) else index


def _key(lowering: Lowering, index: Index) -> Value:
    if isinstance(index, slice):
        raise lowering.error("only tensors, lists, tuples and strings can be sliced")
    if isinstance(index, list):
        return lowering.tuple([_key(lowering, part) for part in index])
    return lowering.fit(index)


def _constant_index(index: Index) -> Any:
    """The index as a Python value, or NotImplemented if it is known at run time only."""
    if isinstance(index, slice):
        parts = [part and _constant_index(part) for part in (index.start, index.stop, index.step)]
        return NotImplemented if NotImplemented in parts else slice(*parts)
    return index.constant if isinstance(index, Value) and index.is_constant else NotImplemented


def get_item(lowering: Lowering, owner: Operand, index: Index) -> Operand:
    known = _constant_index(index)
    if isinstance(owner, Static):
        if known is NotImplemented or not isinstance(owner.thing, tuple | list | dict):
            raise lowering.error("this can be indexed with a constant only")
        return from_python(lowering, _pick(lowering, owner.thing, known))
    owner = lowering.present(owner)
    if owner.type is types.TENSOR:
        return tensor_indexing.get(lowering, owner, index)
    if (names := member_names(owner.type)) is not None and getattr(
        owner.type, "container", ""
    ) == "Dict":
        if known is not NotImplemented:
            return members(lowering, owner, [_pick(lowering, dict(zip(names, names)), known)])[0]
        entries = zip(map(lowering.constant, names), members(lowering, owner, names))
        owner = lowering.container("Dict", [part for entry in entries for part in entry])
    elif (
        owner.type.name == "Tuple"
        and type(known) is int
        and not owner.made_by("prim::TupleConstruct")
    ):
        position = _pick(lowering, range(len(owner.type.args)), known)
        return lowering.primitive("TupleIndex", [owner], position)
    elif (items := static_items(lowering, owner)) is not None:
        if known is not NotImplemented:
            picked = _pick(lowering, items, known)
            return (
                static_tuple(lowering, picked) if isinstance(picked, list) else lowering.fit(picked)
            )
        owner = as_list(lowering, owner)
    if isinstance(index, slice):
        return lowering.op("aten::slice", owner, *tensor_indexing.bounds(lowering, index))
    key = _key(lowering, index)
    return special_method(lowering, "getitem", owner, key) or lowering.op(
        "aten::__getitem__", owner, key
    )


def _pick(lowering: Lowering, items: Any, index: Any) -> Any:
    try:
        return items[index]
    except (LookupError, TypeError, ValueError):
        raise lowering.error(f"there is no item {index!r} among these {len(items)}") from None


def set_item(lowering: Lowering, owner: Value, index: Index, value: Value) -> None:
    owner = lowering.present(owner)
    if owner.type is types.TENSOR:
        tensor_indexing.put(lowering, owner, index, value)
    elif isinstance(index, slice):
        bounds = tensor_indexing.bounds(lowering, index)
        lowering.op("aten::_set_slice", owner, *bounds, as_list(lowering, value))
    elif not special_method(lowering, "setitem", owner, key := _key(lowering, index), value):
        if value in lowering.fresh and owner not in lowering.guessed and owner.type.args:
            value = lowering.coerce(value, owner.type.args[-1], "the item")
        lowering.op("aten::_set_item", owner, key, value)


def delete_item(lowering: Lowering, owner: Value, index: Index) -> None:
    if isinstance(index, slice):
        lowering.op("aten::_delete_slice", owner, *tensor_indexing.bounds(lowering, index))
    elif not special_method(lowering, "delitem", owner, key := _key(lowering, index)):
        lowering.op("aten::Delete", owner, key)


@lowers(ast.Subscript)
def _subscript(lowering: Lowering, node: ast.Subscript) -> Operand:
    return get_item(lowering, lowering.operand(node.value), index_of(lowering, node.slice))

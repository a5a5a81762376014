"""What can be iterated over: at compile time, item by item, or at run time."""

from __future__ import annotations

import ast
from collections.abc import Collection
from typing import TypeGuard

from embervm.frontend.lowering.core.context import Lowering
from embervm.frontend.lowering.core.operands import Given, Method, Operand, Static, described
from embervm.ops.core import types
from embervm.ops.core.types import Type
from embervm.vm.ir.graph import Value
from embervm.vm.ir.objects import ClassType, EnumType


def member_names(type_: Type) -> list[str] | None:
    """The attributes that are the items of a container such as `ModuleList`."""
    if not (isinstance(type_, ClassType) and type_.container):
        return None
    return type_.submodules or type_.parameters


def is_keyed(type_: Type) -> bool:
    """Whether it is a container such as `ModuleDict`."""
    return isinstance(type_, ClassType) and type_.container == "Dict"


def members(lowering: Lowering, container: Value, names: list[str]) -> list[Value]:
    return [lowering.primitive("GetAttr", [container], name) for name in names]


def static_items(lowering: Lowering, source: Operand) -> list[Operand] | None:
    """The items, if their number is known at compile time. They may differ in type."""
    if isinstance(source, Static):
        thing = source.thing.python_class if isinstance(source.thing, EnumType) else source.thing
        if not isinstance(thing, Collection):
            raise lowering.error(f"{described(thing)} cannot be iterated over")
        return [lowering.operand(ast.Constant(item)) for item in thing]
    if source.type.name == "Tuple":
        return list(lowering.unpack(source))
    has_own_order = isinstance(source.type, ClassType) and source.type.method("__iter__")
    return None if has_own_order else container_items(lowering, source)


def container_items(lowering: Lowering, container: Value) -> list[Operand] | None:
    """What a module container goes through, unless its class overrides that."""
    if (names := member_names(container.type)) is None:
        return None
    if is_keyed(container.type):
        return [lowering.constant(name) for name in names]
    return list(members(lowering, container, names))


def as_iterable(lowering: Lowering, source: Operand) -> Value:
    if (items := static_items(lowering, source)) is not None:
        source = lowering.container("List", [lowering.fit(item) for item in items])
    value = lowering.present(lowering.fit(source))
    if isinstance(cls := value.type, ClassType):
        if cls.method("__iter__"):
            return as_iterable(lowering, lowering.call_method(value, "__iter__"))
        if cls.method("__len__") and cls.method("__getitem__"):
            numbers = lowering.call_static(range, lowering.call_static(len, value))
            value = lowering.fit(
                lowering.call_static(map, Static(Method(value, "__getitem__")), numbers)
            )
    if value.type is types.TENSOR:
        value = lowering.op("aten::unbind", value)
    if value.type.name == "Iterable":
        return lowering.resumed(value)
    if value.type.name not in (*types.MUTABLE_CONTAINERS, "str"):
        raise lowering.error(f"{value.type} cannot be iterated over")
    return lowering.op("prim::iterate", value)


def as_list(lowering: Lowering, source: Operand) -> Value:
    """A list with the items, which may be `source` itself."""
    source = lowering.present(source) if isinstance(source, Value) else source
    if isinstance(source, Value) and source.type.name == "List":
        return source
    if (items := static_items(lowering, source)) is not None:
        return lowering.container("List", [lowering.fit(item) for item in items])
    return lowering.op("aten::list", as_iterable(lowering, source))


def static_tuple(lowering: Lowering, items: list[Operand]) -> Operand:
    values = [item for item in items if isinstance(item, Value)]
    return lowering.pack(values) if len(values) == len(items) else Static(tuple(items))


def mapped(lowering: Lowering, function: Operand, items: Operand, keeps: bool = False) -> Value:
    """`[function(item) for item in items]`, or with `keeps` the items for which it is true."""
    item = ast.Name("item@", ast.Load())
    applied: ast.expr = ast.Call(Given(function), [item], [])
    clause = ast.comprehension(ast.Name("item@", ast.Store()), Given(items), [applied] * keeps, 0)
    return lowering.value(ast.ListComp(item if keeps else applied, [clause]))


def is_given(operand: Operand | None) -> TypeGuard[Operand]:
    return operand is not None and getattr(operand, "type", None) is not types.NONE


def sort(
    lowering: Lowering, items: Value, key: Operand | None = None, reverse: Operand | None = None
) -> Value:
    descending = lowering.fit(reverse or lowering.constant(False))
    if not is_given(key):
        return lowering.op("aten::sort", items, descending)
    return lowering.op("aten::_sort_by", items, mapped(lowering, key, items), descending)

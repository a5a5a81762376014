"""Python's operators, on numbers, containers, tensors and objects."""

from __future__ import annotations

import ast
import operator

from embervm.frontend.lowering.context import Lowering, lowers
from embervm.frontend.lowering.iteration import as_list, member_names, static_items
from embervm.frontend.lowering.operands import Operand, Static
from embervm.ops import types
from embervm.ops.functions import BINARY_OPERATORS, UNARY_OPERATORS, in_place_name
from embervm.ops.types import NUMBER, STR, TENSOR, Type
from embervm.vm.ir import Value
from embervm.vm.objects import ClassType

# The name in each operator's special method.
_SPECIAL = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "truediv",
    ast.FloorDiv: "floordiv",
    ast.Mod: "mod",
    ast.Pow: "pow",
    ast.MatMult: "matmul",
    ast.BitAnd: "and",
    ast.BitOr: "or",
    ast.BitXor: "xor",
    ast.LShift: "lshift",
    ast.RShift: "rshift",
    ast.USub: "neg",
    ast.UAdd: "pos",
    ast.Invert: "invert",
    ast.Eq: "eq",
    ast.NotEq: "ne",
    ast.Lt: "lt",
    ast.LtE: "le",
    ast.Gt: "gt",
    ast.GtE: "ge",
}
_MIRRORED = {"eq": "eq", "ne": "ne", "lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}


def special_method(lowering: Lowering, name: str, receiver: Value, *args: Value) -> Value | None:
    """Call `__name__` if the receiver is an object that has it."""
    if isinstance(receiver.type, ClassType) and receiver.type.method(f"__{name}__"):
        return lowering.call_method(receiver, f"__{name}__", *args)
    return None


def unary(lowering: Lowering, syntax: ast.unaryop, value: Value) -> Value:
    name = _SPECIAL[type(syntax)]
    return special_method(lowering, name, value) or lowering.op(
        f"aten::{UNARY_OPERATORS[name]}", value
    )


def binary(lowering: Lowering, syntax: ast.operator, a: Value, b: Value) -> Value:
    name, a, b = _SPECIAL[type(syntax)], lowering.present(a), lowering.present(b)
    if found := special_method(lowering, name, a, b) or special_method(lowering, f"r{name}", b, a):
        return found
    if a.type is STR and name == "mod":
        fields = lowering.items(b) if b.type.name == "Tuple" else [b]
        return lowering.op("aten::percentFormat", a, *fields)
    if a.type.name == b.type.name == "Tuple" and name == "add":
        return lowering.tuple([*lowering.items(a), *lowering.items(b)])
    if a.type.name == "Tuple" and name == "mul" and b.is_constant and b.type is types.INT:
        return lowering.tuple(lowering.items(a) * b.constant)
    if a.type.name == "List" == b.type.name or "Tuple" in (a.type.name, b.type.name):
        a, b = _alike_lists(lowering, a, b)
    on_numbers = name == "floordiv" and TENSOR not in (a.type, b.type)
    return lowering.op("aten::floordiv" if on_numbers else f"aten::{BINARY_OPERATORS[name]}", a, b)


def _alike_lists(lowering: Lowering, a: Value, b: Value) -> tuple[Value, Value]:
    """A shape is a list here but a tuple in Python, so lists and tuples mix."""
    if not {a.type.name, b.type.name} <= {"List", "Tuple"}:
        return a, b
    if b not in lowering.guessed and types.NEVER not in b.type.args:
        lowering.reconsider(a, b.type)
    a, b = as_list(lowering, a), as_list(lowering, b)
    items = [Value(part.type.args[0]) for part in (a, b)]
    wanted = types.list_of(lowering.common_type(items))
    return lowering.coerce(a, wanted, "a list", True), lowering.coerce(b, wanted, "a list", True)


def augmented(lowering: Lowering, syntax: ast.operator, a: Value, b: Value) -> Value:
    name, a = _SPECIAL[type(syntax)], lowering.present(a)
    if found := special_method(lowering, f"i{name}", a, b):
        return found
    if (a.type is TENSOR and name != "matmul") or a.type.name in types.MUTABLE_CONTAINERS:
        b = as_list(lowering, b) if a.type.name == "List" and name == "add" else b
        return lowering.op(f"aten::{in_place_name(BINARY_OPERATORS[name])}", a, b)
    return binary(lowering, syntax, a, b)


def _is_ordered(a: Type, b: Type) -> bool:
    numeric = all(side is TENSOR or types.is_subtype(side, NUMBER) for side in (a, b))
    return numeric or (a.name == b.name and a.name in ("str", "List", "Tuple", "Set"))


def compare(lowering: Lowering, syntax: ast.cmpop, left: Operand, right: Operand) -> Value:
    if isinstance(syntax, ast.In | ast.NotIn):
        found = _contains(lowering, right, lowering.fit(left))
        return found if isinstance(syntax, ast.In) else lowering.op("aten::__not__", found)
    name = _SPECIAL[type(syntax)]
    if isinstance(left, Static) and isinstance(right, Static) and name in ("eq", "ne"):
        return lowering.constant(bool(getattr(operator, name)(left.thing, right.thing)))
    a, b = lowering.fit(left), lowering.fit(right)
    method = special_method(lowering, name, a, b) or special_method(lowering, _MIRRORED[name], b, a)
    if method:
        return method
    if name not in ("eq", "ne"):
        a, b = lowering.present(a), lowering.present(b)
        if not _is_ordered(a.type, b.type):
            raise lowering.error(f"{a.type} and {b.type} cannot be compared for order")
    elif {a.type.name, b.type.name} == {"List", "Tuple"}:
        a, b = _alike_lists(lowering, a, b)
    return lowering.op(f"aten::{name}", a, b)


def _contains(lowering: Lowering, container: Operand, item: Value) -> Value:
    if isinstance(container, Value) and member_names(container.type) is None:
        if found := special_method(lowering, "contains", container, item):
            return found
        if container.type is TENSOR:
            return lowering.op(
                "aten::Bool", lowering.op("aten::any", lowering.op("aten::eq", container, item))
            )
        if container.type.name not in ("Tuple", "Iterable"):
            return lowering.op("aten::__contains__", container, item)
    items = [lowering.fit(part) for part in static_items(lowering, container) or ()]
    if items and all(value.is_constant and value.type is not TENSOR for value in [item, *items]):
        return lowering.constant(item.constant in [value.constant for value in items])
    return lowering.op("aten::__contains__", as_list(lowering, container), item)


@lowers(ast.BinOp)
def _binary(lowering: Lowering, node: ast.BinOp) -> Operand:
    chain: list[ast.BinOp] = []  # a long sum leans left, and would otherwise recurse as deeply
    left: ast.expr = node
    while isinstance(left, ast.BinOp):
        chain.append(left)
        left = left.left
    value = lowering.value(left)
    for link in reversed(chain):
        right = lowering.value(link.right)
        lowering.here = link if hasattr(link, "col_offset") else lowering.here
        value = binary(lowering, link.op, value, right)
    return value

"""Python's operators, on numbers, containers, tensors and objects."""

from __future__ import annotations

import ast
from functools import partial, reduce

from embervm.frontend.lowering.core.context import Lowering, lowers
from embervm.frontend.lowering.core.conversions import is_tensor_or_number
from embervm.frontend.lowering.core.operands import (
    Choice,
    ClassOf,
    Given,
    Operand,
    Static,
    thing_of,
)
from embervm.frontend.lowering.expressions.atoms import printable
from embervm.frontend.lowering.expressions.iteration import as_list, member_names, static_items
from embervm.ops.core import types
from embervm.ops.core.nesting import LARGEST_TYPE
from embervm.ops.core.types import NUMBER, STR, TENSOR, Type
from embervm.ops.dispatch.functions import BINARY_OPERATORS, UNARY_OPERATORS, in_place_name
from embervm.vm.ir.graph import Value
from embervm.vm.ir.objects import ClassType
from embervm.vm.ir.source import CompileError

# The name in each operator's special method.
SPECIAL_NAMES: dict[type, str] = {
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
    name = SPECIAL_NAMES[type(syntax)]
    return special_method(lowering, name, value) or lowering.op(
        f"aten::{UNARY_OPERATORS[name]}", value
    )


def _operand(lowering: Lowering, value: Value) -> Value:
    return value if is_tensor_or_number(value.type) else lowering.present(value)


def binary(lowering: Lowering, syntax: ast.operator, a: Value, b: Value) -> Value:
    name, a, b = SPECIAL_NAMES[type(syntax)], _operand(lowering, a), _operand(lowering, b)
    if found := special_method(lowering, name, a, b) or special_method(lowering, f"r{name}", b, a):
        return found
    if a.type is STR and name == "mod":
        fields = lowering.unpack(b) if b.type.name == "Tuple" else [b]
        return lowering.op("aten::percentFormat", a, *(printable(lowering, f) for f in fields))
    if a.type.name == b.type.name == "Tuple" and name == "add":
        return lowering.pack([*lowering.unpack(a), *lowering.unpack(b)])
    if a.type.name == "Tuple" and name == "mul" and b.is_constant and b.type is types.INT:
        if len(a.type.args) * b.constant > LARGEST_TYPE:
            raise lowering.error(f"the tuple would have over {LARGEST_TYPE:,} items; use a list")
        return lowering.pack(lowering.unpack(a) * b.constant)
    if name == "mul" and a.type.name == "Tuple":
        a = as_list(lowering, a)
    if name in ("and", "or", "xor", "sub"):  # the keys of a dict are a list here, but act as a set
        a, b = (
            lowering.fit(lowering.call_static(set, v)) if v.made_by("aten::keys") else v
            for v in (a, b)
        )
    a, b = _alike_lists(lowering, a, b)
    on_numbers = name == "floordiv" and TENSOR not in (*a.type.options, *b.type.options)
    try:
        return lowering.op(
            "aten::floordiv" if on_numbers else f"aten::{BINARY_OPERATORS[name]}", a, b
        )
    except CompileError:
        symbol = ast.unparse(ast.BinOp(ast.Name(""), syntax, ast.Name(""))).strip()
        advice = narrowing_advice(a.type) or narrowing_advice(b.type)
        raise lowering.error(f"{symbol} cannot combine {a.type} and {b.type}{advice}") from None


def narrowing_advice(type_: Type) -> str:
    is_open = type_.name in ("Union", "Any")
    return "; narrow it first, with `is not None` or isinstance()" if is_open else ""


def _alike_lists(lowering: Lowering, a: Value, b: Value) -> tuple[Value, Value]:
    """A shape is a list here but a tuple in Python, so lists and tuples mix."""
    if not {a.type.name, b.type.name} <= {"List", "Tuple"}:
        return a, b
    a, b = as_list(lowering, a), as_list(lowering, b)
    wanted = types.list_of(lowering.common_type([part.type.args[0] for part in (a, b)]))
    return lowering.coerce(a, wanted, "a list", True), lowering.coerce(b, wanted, "a list", True)


def augmented(lowering: Lowering, syntax: ast.operator, a: Value, b: Value) -> Value:
    name, a = SPECIAL_NAMES[type(syntax)], _operand(lowering, a)
    if is_tensor_or_number(a.type):
        result = lowering.by_case(a, lambda case: augmented(lowering, syntax, case, b))
        return lowering.presume_tensor(result) if a in lowering.presumed else result
    if found := special_method(lowering, f"i{name}", a, b):
        return found
    if (a.type is TENSOR and name != "matmul") or a.type.name in types.MUTABLE_CONTAINERS:
        b = as_list(lowering, b) if a.type.name == "List" and name == "add" else b
        return lowering.op(f"aten::{in_place_name(BINARY_OPERATORS[name])}", a, b)
    return binary(lowering, syntax, a, b)


def _is_ordered(a: Type, b: Type) -> bool:
    numeric = all(types.is_subtype(side, types.union_of(TENSOR, NUMBER)) for side in (a, b))
    return numeric or (a.name == b.name and a.name in ("str", "List", "Tuple", "Set"))


def same_static(lowering: Lowering, a: Operand, b: Operand) -> Value:
    for one, other in ((a, b), (b, a)):
        if isinstance(choice := thing_of(one), Choice):
            return lowering.among(choice, partial(same_static, lowering, other))
    if isinstance(a, Value) or isinstance(b, Value):
        return lowering.constant(False)
    if isinstance(a.thing, ClassOf) or isinstance(b.thing, ClassOf):
        names = (lowering.value(ast.Attribute(Given(side), "__name__")) for side in (a, b))
        return lowering.op("aten::eq", *names)
    return lowering.constant(bool(a.thing == b.thing))


def compare(lowering: Lowering, syntax: ast.cmpop, left: Operand, right: Operand) -> Value:
    if isinstance(syntax, ast.In | ast.NotIn):
        found = _contains(lowering, right, left)
        return found if isinstance(syntax, ast.In) else lowering.op("aten::__not__", found)
    name = SPECIAL_NAMES[type(syntax)]
    if isinstance(left, Static) and isinstance(right, Static) and name in ("eq", "ne"):
        same = same_static(lowering, left, right)
        return same if name == "eq" else lowering.op("aten::__not__", same)
    a, b = lowering.fit(left), lowering.fit(right)
    method = special_method(lowering, name, a, b) or special_method(lowering, _MIRRORED[name], b, a)
    if method:
        return method
    if name == "ne" and (equal := special_method(lowering, "eq", a, b)):
        return lowering.op("aten::__not__", equal)
    if name not in ("eq", "ne"):
        a, b = _operand(lowering, a), _operand(lowering, b)
        if not _is_ordered(a.type, b.type):
            advice = narrowing_advice(a.type) or narrowing_advice(b.type)
            raise lowering.error(f"{a.type} and {b.type} cannot be compared for order{advice}")
    elif {a.type.name, b.type.name} == {"List", "Tuple"}:
        a, b = _alike_lists(lowering, a, b)
    elif a.type is not b.type and not {"Union", "Any"} & {a.type.name, b.type.name}:
        a, b = lowering.as_value(a), lowering.as_value(b)
    return lowering.op(f"aten::{name}", a, b)


def _contains(lowering: Lowering, container: Operand, item: Operand) -> Value:
    if isinstance(item, Static):
        tests = [
            same_static(lowering, item, part) for part in static_items(lowering, container) or ()
        ]
        return reduce(partial(lowering.op, "aten::__or__"), tests, lowering.constant(False))
    if isinstance(container, Value):
        container = lowering.present(container)
        if found := special_method(lowering, "contains", container, item):
            return found
    if isinstance(container, Value) and member_names(container.type) is None:
        if container.type is TENSOR:
            matches = lowering.op("aten::eq", container, item)
            return lowering.op("aten::Bool", lowering.op("aten::any", matches))
        if container.type.name in (*types.MUTABLE_CONTAINERS, "str"):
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

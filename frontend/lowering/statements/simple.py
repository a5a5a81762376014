"""Simple statements."""

from __future__ import annotations

import ast
from collections.abc import Sequence

from embervm.frontend.lowering.core.context import Lowering, lowers
from embervm.frontend.lowering.core.operands import Operand, Static
from embervm.frontend.lowering.core.variables import Undefined
from embervm.frontend.lowering.expressions.attributes import attribute, narrowed, set_attribute
from embervm.frontend.lowering.expressions.conditions import condition_of, path_of
from embervm.frontend.lowering.expressions.iteration import as_list, static_items, static_tuple
from embervm.frontend.lowering.expressions.operators import augmented
from embervm.frontend.lowering.expressions.subscripts import (
    delete_item,
    get_item,
    index_of,
    set_item,
)
from embervm.frontend.semantics.annotations import Vague
from embervm.frontend.semantics.definition import spelled
from embervm.frontend.semantics.inference import InferredClass
from embervm.frontend.semantics.signatures import resolve_at
from embervm.ops.core import types
from embervm.ops.core.types import Type
from embervm.vm.ir.graph import NodeKind, Value
from embervm.vm.ir.objects import ClassType
from embervm.vm.ir.source import CompileError


def assign(
    lowering: Lowering, target: ast.expr, operand: Operand, declared: Type | None = None
) -> None:
    if isinstance(target, ast.Tuple | ast.List):
        for part, item in zip(target.elts, _unpacked(lowering, target.elts, operand)):
            assign(lowering, part.value if isinstance(part, ast.Starred) else part, item)
        return
    with lowering.at(target):
        match target:
            case ast.Name(name):
                if isinstance(operand, Static) and name in lowering.variables.declared:
                    operand = lowering.fit(operand, lowering.variables.declared[name])
                lowering.variables.assign(name, operand)
            case ast.Attribute(owner, name):
                name = lowering.definition.mangled(name)
                known = set_attribute(lowering, lowering.value(owner), name, operand, declared)
                if path := path_of(target):
                    lowering.variables.refine({path: known})
            case ast.Subscript(owner, index):
                set_item(lowering, lowering.value(owner), index_of(lowering, index), operand)
            case _:
                raise lowering.error("this cannot be assigned to")


def _unpacked(
    lowering: Lowering, targets: Sequence[ast.expr], source: Operand
) -> Sequence[Operand]:
    star = next((i for i, target in enumerate(targets) if isinstance(target, ast.Starred)), None)
    behind = 0 if star is None else len(targets) - star - 1
    source = lowering.present(source) if isinstance(source, Value) else source
    if (items := static_items(lowering, source)) is not None:
        if len(items) != len(targets) if star is None else len(items) < len(targets) - 1:
            raise lowering.error(f"{len(items)} values cannot be unpacked into {len(targets)}")
        if star is None:
            return items
        middle = items[star : len(items) - behind]
        is_list = len({getattr(item, "type", item) for item in middle}) < 2
        rest = static_tuple(lowering, middle)
        if is_list:
            lowering.rests[rest := as_list(lowering, rest)] = len(middle)
        return [*items[:star], rest, *items[len(items) - behind :]]
    listed = as_list(lowering, source)
    if star is None:
        return lowering.primitives("ListUnpack", [listed], len(targets))

    def part(start: int | None, stop: int | None, of: Value = listed) -> Value:
        return lowering.op("aten::slice", of, lowering.constant(start), lowering.constant(stop))

    front = lowering.primitives("ListUnpack", [part(None, star)], star) if star else []
    tail = part(-behind, None, part(star, None))
    back = lowering.primitives("ListUnpack", [tail], behind) if behind else []
    return [*front, part(star, -behind or None), *back]


def _declared_type(lowering: Lowering, target: ast.expr) -> Type | None:
    """Of a variable, or of an attribute of one, for values such as `[]` that take their type."""
    match target:
        case ast.Name(name):
            return lowering.variables.declared.get(name)
        case ast.Attribute(ast.Name(name), field):
            cls = getattr(lowering.variables.find(name), "type", None)
            is_inferred = isinstance(cls, InferredClass) and field in cls.inferred
            if isinstance(cls, ClassType) and not is_inferred:
                return cls.attributes.get(field)
    return None


def _may_retype(lowering: Lowering, name: str, value: ast.expr) -> bool:
    """As in `parts = torch.cat(parts)`: the annotation was only there to type a container."""
    variables = lowering.variables
    is_own = len(variables.layers) == 1 and name not in variables.cells
    reads_it = any(isinstance(n, ast.Name) and n.id == name for n in ast.walk(value))
    return is_own and reads_it and variables.declared[name].name in types.MUTABLE_CONTAINERS


def _kept_or_retyped(lowering: Lowering, name: str, value: ast.expr) -> Operand:
    nodes, done = lowering.block.nodes, len(lowering.block.nodes)
    try:
        return lowering.value(value, lowering.variables.declared[name], f"'{name}'")
    except CompileError:
        del nodes[done:], lowering.variables.declared[name]
        for part in ast.walk(value):
            lowering.expected.pop(part, None)
        return lowering.operand(value)


@lowers(ast.Assign)
def _assign(lowering: Lowering, node: ast.Assign) -> None:
    first = node.targets[0]
    if declared := _declared_type(lowering, first):
        lowering.expected[node.value] = declared
    if declared and isinstance(first, ast.Name) and _may_retype(lowering, first.id, node.value):
        operand = _kept_or_retyped(lowering, first.id, node.value)
    else:
        operand = lowering.operand(node.value)
    if len(node.targets) > 1 and isinstance(operand, Value):
        operand = lowering.settle(operand)  # all the targets get one object
    for target in node.targets:
        assign(lowering, target, operand)


@lowers(ast.AnnAssign)
def _annotated(lowering: Lowering, node: ast.AnnAssign) -> None:
    try:
        declared = resolve_at(node.annotation, lowering.definition, node.annotation)
    except Vague:
        if node.value:
            assign(lowering, node.target, lowering.operand(node.value))
        return
    if isinstance(node.target, ast.Name):
        lowering.variables.declared[node.target.id] = declared
    if node.value:
        role = f"'{spelled(node.target)}'"
        value = lowering.value(node.value, declared, role)
        value = lowering.release(lowering.cast(value, declared))
        assign(lowering, node.target, value, declared)


@lowers(ast.AugAssign)
def _augmented(lowering: Lowering, node: ast.AugAssign) -> None:
    def updated(old: Operand) -> Value:
        return augmented(lowering, node.op, lowering.fit(old), lowering.value(node.value))

    match node.target:
        case ast.Name(name):
            lowering.variables.assign(name, updated(lowering.operand(ast.Name(name, ast.Load()))))
        case ast.Attribute(source, name):
            owner, name = lowering.value(source), lowering.definition.mangled(name)
            value = updated(narrowed(lowering, attribute(lowering, owner, name), node.target))
            if not (owner.type is types.TENSOR and name == "data"):
                set_attribute(lowering, owner, name, value)
        case ast.Subscript(source, subscript):
            owner, index = lowering.value(source), index_of(lowering, subscript)
            item = lowering.fit(get_item(lowering, owner, index))
            value = updated(item)
            is_view = owner.type is types.TENSOR and not item.made_by("aten::index")
            if not is_view:  # a view has been written through already
                set_item(lowering, owner, index, value)


@lowers(ast.Delete)
def _delete(lowering: Lowering, node: ast.Delete) -> None:
    for target in node.targets:
        match target:
            case ast.Subscript(owner, index):
                delete_item(lowering, lowering.value(owner), index_of(lowering, index))
            case ast.Name(name):
                lowering.operand(target)
                lowering.variables.put(name, Undefined(f"'{name}' has been deleted"))
            case ast.Tuple(parts) | ast.List(parts):
                lowering.lower(ast.Delete(parts))
            case _:
                raise lowering.error("only variables, items and slices can be deleted")


@lowers(ast.Expr)
def _expression(lowering: Lowering, node: ast.Expr) -> None:
    if not isinstance(node.value, ast.Constant):
        lowering.operand(node.value)


@lowers(ast.Pass, ast.Nonlocal)
def _nothing(lowering: Lowering, node: ast.stmt) -> None:
    pass


@lowers(ast.Return)
def _return(lowering: Lowering, node: ast.Return) -> None:
    value = lowering.value(node.value or ast.Constant(None), lowering.result, "the result")
    lowering.returned.append(value := lowering.settle(value))
    lowering.leave(NodeKind.RETURN, value)


@lowers(ast.Assert)
def _assert(lowering: Lowering, node: ast.Assert) -> None:
    def fail() -> None:
        message = [lowering.value(node.msg)] if node.msg else []
        lowering.leave(NodeKind.RAISE, lowering.primitive("Exception", message, AssertionError))

    lowering.branch(condition_of(lowering, node.test), lambda: None, fail)

"""`with`: mode blocks, and objects that have `__enter__` and `__exit__`."""

from __future__ import annotations

import ast
from functools import partial

from embervm.frontend.lowering.calls.arguments import arguments_of
from embervm.frontend.lowering.calls.callees import call_syntax
from embervm.frontend.lowering.core.context import Condition, Lowering, lowers
from embervm.frontend.lowering.core.operands import (
    Arguments,
    Choice,
    Given,
    Operand,
    PendingBlock,
    Static,
    thing_of,
)
from embervm.frontend.lowering.expressions.atoms import from_python
from embervm.frontend.lowering.statements.exceptions import Body, try_except, try_finally
from embervm.frontend.lowering.statements.simple import assign
from embervm.frontend.semantics.definition import assigned_names, parameter_nodes
from embervm.ops.dispatch.mode_blocks import ModeBlock, set_grad_enabled
from embervm.vm.ir.graph import Node, NodeKind, Value
from embervm.vm.ir.objects import ClassType


def _in_mode_block(lowering: Lowering, block: PendingBlock | ModeBlock, body: Body) -> None:
    """Each switch that a block sets gets a scope of its own, which puts it back."""
    if isinstance(block, ModeBlock):
        keywords = {name: from_python(lowering, arg) for name, arg in block.keywords.items()}
        given = Arguments([from_python(lowering, arg) for arg in block.args], keywords)
        block = PendingBlock(type(block), given)
    kind, arguments = block.kind, block.arguments

    def scopes(depth: int) -> None:
        if depth == len(kind.switches):
            lowering.invoke(Static(kind.apply), arguments)
            body()
        else:
            arm = lowering.arm(partial(scopes, depth + 1))
            region = Node(NodeKind.SCOPE, detail=kind.switches[depth], blocks=[arm.block])
            lowering.variables.merge(region, [arm])

    scopes(0)


def _manager(lowering: Lowering, node: ast.expr) -> Operand:
    """Here `set_grad_enabled(...)` is only a block, and does not also act at once."""
    if not isinstance(node, ast.Call):
        return lowering.operand(node)
    with lowering.at(node):
        callee = lowering.operand(node.func)
        if thing_of(callee) is set_grad_enabled:
            return Static(PendingBlock(set_grad_enabled, arguments_of(lowering, node)))
        return call_syntax(lowering, callee, node)


@lowers(ast.With)
def _with(lowering: Lowering, node: ast.With) -> None:
    item, *others = node.items

    if isinstance(chosen := item.context_expr, ast.IfExp):
        then, otherwise = (
            ast.With([ast.withitem(option, item.optional_vars), *others], node.body)
            for option in (chosen.body, chosen.orelse)
        )
        lowering.lower(ast.If(chosen.test, [then], [otherwise]))
    else:
        _enter(lowering, node, _manager(lowering, chosen))


def _enter(lowering: Lowering, node: ast.With, manager: Operand) -> None:
    item, *later = node.items
    body = partial(lowering.statements, [ast.With(later, node.body)] if later else node.body)
    match thing_of(manager):
        case PendingBlock() | ModeBlock() as block:
            if item.optional_vars:
                assign(lowering, item.optional_vars, lowering.constant(None))
            _in_mode_block(lowering, block, body)
        case Choice(selector, [first, *others]):
            rest = Static(Choice(lowering.op("aten::sub", selector, lowering.constant(1)), others))
            is_first = (
                lowering.op("aten::eq", selector, lowering.constant(0))
                if others
                else lowering.constant(True)
            )
            then, otherwise = (partial(_enter, lowering, node, m) for m in (first, rest))
            lowering.branch(Condition(is_first), then, otherwise)
        case _:
            _with_object(lowering, node, manager, body)


def _with_object(lowering: Lowering, node: ast.With, manager: Operand, body: Body) -> None:
    cls = getattr(manager, "type", None)
    leave = (
        cls.method("__exit__") if isinstance(cls, ClassType) and cls.method("__enter__") else None
    )
    if not (leave and isinstance(manager, Value)):
        raise lowering.error("'with' needs an object that has __enter__ and __exit__")
    entered = lowering.call_method(manager, "__enter__")
    if target := node.items[0].optional_vars:
        assign(lowering, target, entered)
    swallows = not lowering.is_archive and _may_swallow(leave.definition.node)
    if swallows or (not lowering.is_archive and _uses_arguments(leave.definition.node)):
        _with_error_details(lowering, node, manager, body, swallows)
    else:
        try_finally(lowering, body, partial(_exit_cleanly, lowering, manager))


def _exit_cleanly(lowering: Lowering, manager: Value) -> None:
    lowering.call_method(manager, "__exit__", *[lowering.constant(None)] * 3)


def _may_swallow(leave: ast.FunctionDef) -> bool:
    results = (
        node.value for node in ast.walk(leave) if isinstance(node, ast.Return) and node.value
    )
    return any(not isinstance(result, ast.Constant) or result.value for result in results)


def _uses_arguments(leave: ast.FunctionDef) -> bool:
    names = {arg.arg for arg in parameter_nodes(leave)[1:]}
    return any(isinstance(node, ast.Name) and node.id in names for node in ast.walk(leave))


def _with_error_details(
    lowering: Lowering, node: ast.With, manager: Value, body: Body, may_swallow: bool
) -> None:
    """Python's protocol in full. The exception also stands in for its class."""
    failed = f"failed {len(lowering.variables.layers)}"
    lowering.inference.require_cells({failed, *assigned_names([node])})
    lowering.variables.assign(failed, lowering.constant(False))

    def handle(error: Value) -> None:
        lowering.variables.assign(failed, lowering.constant(True))
        answer = lowering.call_method(manager, "__exit__", error, error, lowering.constant(None))
        lowering.lower(ast.If(Given(answer), [], [ast.Raise()]) if may_swallow else ast.Raise())

    def finish() -> None:
        has_failed = Condition(lowering.value(ast.Name(failed, ast.Load())))
        lowering.branch(has_failed, lambda: None, partial(_exit_cleanly, lowering, manager))

    try_finally(lowering, partial(try_except, lowering, body, handle, trusts=True), finish)

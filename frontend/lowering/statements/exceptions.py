"""`raise` and `try`."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from embervm.frontend.lowering.core.context import Condition, Lowering, lowers
from embervm.frontend.lowering.core.operands import Arguments, Operand, Static
from embervm.frontend.lowering.core.variables import Arm, Layer, Undefined, Variable
from embervm.frontend.semantics.definition import assigned_names
from embervm.frontend.semantics.inference import merged_type
from embervm.ops.core import types
from embervm.vm.ir.graph import Node, NodeKind, Value

Body = Callable[[], None]


@lowers(ast.Raise)
def _raise(lowering: Lowering, node: ast.Raise) -> None:
    if node.exc is None:
        if not lowering.handling:
            raise lowering.error("a bare raise must be inside an except clause")
        exception: Operand = lowering.handling[-1]
    elif isinstance(exception := lowering.operand(node.exc), Static):
        exception = lowering.invoke(exception, Arguments())
    lowering.leave(NodeKind.RAISE, lowering.fit(exception, types.EXCEPTION, "what is raised"))


def _interrupted(lowering: Lowering, assigned: dict[str, list[types.Type]], trusts: bool) -> Layer:
    """The variables as a handler or a cleanup finds them: the body may have stopped anywhere.

    If it `trusts` that the body assigned its new variables, reading one checks that.
    """
    layer: Layer = {}
    for name, found in assigned.items():
        before = lowering.variables.find(name)
        if isinstance(before, Variable) and before.operand is None:
            type_ = merged_type(before.type, *found)
            layer[name] = Variable(None, type_, merged_type(before.bound, type_))
        elif trusts and name in lowering.variables.cells:
            lowering.variables.unsure.add(name)
            layer[name] = Variable(None, type_ := merged_type(*found), type_)
        else:
            layer[name] = Undefined(f"'{name}' may not have been assigned when the error came")
    return layer


def _watched(lowering: Lowering, body: Body, trusts: bool = False) -> tuple[Arm, Layer]:
    assigned: dict[str, list[types.Type]] = {}
    lowering.variables.watchers.append(assigned)
    try:
        arm = lowering.arm(body)
    finally:
        lowering.variables.watchers.pop()
    return arm, _interrupted(lowering, assigned, trusts)


def try_finally(lowering: Lowering, body: Body, cleanup: Body, names: Sequence[str] = ()) -> None:
    """`names` are those that the cleanup assigns."""
    exits = lowering.loops[-1].exits if lowering.loops else []
    earlier = len(exits)
    guarded, interrupted = _watched(lowering, body)
    passing = exits[earlier:]
    last = lowering.arm(cleanup, initial=interrupted)
    cleaned = {name: found for name, found in last.layer.items() if name in names}
    for _, snapshot in passing:  # a `break` or a `continue` runs the cleanup on its way
        snapshot.update(cleaned)
    if not last.block.is_closed:
        last.block.nodes.append(Node(NodeKind.YIELD))
    lowering.variables.merge(Node(NodeKind.FINALLY, blocks=[guarded.block, last.block]), [guarded])
    lowering.variables.layers[-1].update(cleaned)


def try_except(
    lowering: Lowering,
    body: Body,
    handle: Callable[[Value], None],
    orelse: Body | None = None,
    trusts: bool = False,
) -> None:
    guarded, interrupted = _watched(lowering, body, trusts)
    exception = Value(types.EXCEPTION, name="error")
    lowering.handling.append(exception)
    handler = lowering.arm(partial(handle, exception), parameters=[exception], initial=interrupted)
    lowering.handling.pop()
    region, arms = Node(NodeKind.TRY, blocks=[guarded.block, handler.block]), [guarded, handler]
    if orelse is None or guarded.block.is_closed:
        lowering.variables.merge(region, arms)
        return
    # The else clause is outside the guard, so it follows in an `if` on how the region ended.
    resumed = [lowering.arm(orelse, initial=guarded.layer)]
    resumed.append(lowering.arm(lambda: None, initial=handler.layer))
    if handler.block.is_closed:
        resumed[1].block.nodes.append(Node(NodeKind.RAISE, [_impossible(lowering, resumed[1])]))
    for index, arm in enumerate(arms):
        if not arm.block.is_closed:
            with lowering.inside(arm.block):
                arms[index] = Arm(arm.block, {}, [lowering.constant(index == 0)])
    succeeded = lowering.variables.merge(region, arms)
    lowering.variables.merge(
        Node(NodeKind.IF, succeeded, blocks=[a.block for a in resumed]), resumed
    )


def _impossible(lowering: Lowering, arm: Arm) -> Value:
    with lowering.inside(arm.block):
        return lowering.primitive("Exception", [], AssertionError)


def _exception_classes(lowering: Lowering, node: ast.expr) -> tuple[type, ...]:
    found = lowering.operand(node)
    things = found.thing if isinstance(found, Static) else ()
    listed = things if isinstance(things, tuple) else [things]
    named: list[Any] = [getattr(thing, "thing", thing) for thing in listed]
    if not (named and all(isinstance(c, type) and issubclass(c, BaseException) for c in named)):
        raise lowering.definition.error("an except clause needs exception classes", node)
    return tuple(named)


def _handlers(lowering: Lowering, clauses: Sequence[ast.ExceptHandler], exception: Value) -> None:
    if not clauses:
        lowering.leave(NodeKind.RAISE, exception)
        return
    clause = clauses[0]
    classes = _exception_classes(lowering, clause.type) if clause.type else ()

    def handle() -> None:
        if clause.name:
            lowering.variables.assign(clause.name, exception)
        outer, lowering.caught = lowering.caught, [*lowering.caught, *classes]
        lowering.statements(clause.body)
        lowering.caught = outer

    matches = (
        lowering.primitive("matches", [exception], classes) if classes else lowering.constant(True)
    )
    others = partial(_handlers, lowering, clauses[1:], exception)
    lowering.branch(Condition(matches), handle, others)


@lowers(ast.Try)
def _try(lowering: Lowering, node: ast.Try) -> None:
    lowering.inference.require_cells(set(assigned_names([node])))
    body: Body = partial(lowering.statements, node.body)
    if node.handlers:
        orelse = partial(lowering.statements, node.orelse) if node.orelse else None
        handle = partial(_handlers, lowering, node.handlers)
        body = partial(try_except, lowering, body, handle, orelse)
    if node.finalbody:
        cleanup = partial(lowering.statements, node.finalbody)
        try_finally(lowering, body, cleanup, assigned_names(node.finalbody))
    else:
        body()

"""`raise`, `try` and `with`."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from embervm.frontend.definition import assigned_names
from embervm.frontend.lowering.arguments import arguments_of
from embervm.frontend.lowering.calls import call, call_syntax
from embervm.frontend.lowering.context import Condition, Lowering, lowers
from embervm.frontend.lowering.expressions import from_python
from embervm.frontend.lowering.operands import Arguments, Given, Operand, PendingBlock, Static
from embervm.frontend.lowering.statements import assign
from embervm.frontend.lowering.variables import Arm, Layer, Undefined, Variable
from embervm.frontend.merging import merged_type
from embervm.ops import types
from embervm.ops.mode_blocks import ModeBlock
from embervm.vm.ir import Form, Node, Value
from embervm.vm.objects import ClassType

Body = Callable[[], None]


@lowers(ast.Raise)
def _raise(lowering: Lowering, node: ast.Raise) -> None:
    if node.exc is None:
        if not lowering.handling:
            raise lowering.error("a bare raise must be inside an except clause")
        exception: Operand = lowering.handling[-1]
    elif isinstance(exception := lowering.operand(node.exc), Static):
        exception = call(lowering, exception, Arguments())
    lowering.leave(Form.RAISE, lowering.fit(exception, types.EXCEPTION, "what is raised"))


def _interrupted(lowering: Lowering, assigned: dict[str, list[types.Type]]) -> Layer:
    """The variables as a handler or a cleanup finds them: the body may have stopped anywhere."""
    layer: Layer = {}
    for name, found in assigned.items():
        before = lowering.variables.find(name)
        if isinstance(before, Variable) and before.operand is None:
            type_ = merged_type(before.type, *found)
            layer[name] = Variable(None, type_, merged_type(before.bound, type_))
        else:
            layer[name] = Undefined(f"'{name}' may not have been assigned when the error came")
    return layer


def _watched(lowering: Lowering, body: Body) -> tuple[Arm, Layer]:
    assigned: dict[str, list[types.Type]] = {}
    lowering.variables.watchers.append(assigned)
    try:
        arm = lowering.arm(body)
    finally:
        lowering.variables.watchers.pop()
    return arm, _interrupted(lowering, assigned)


def try_finally(lowering: Lowering, body: Body, cleanup: Body, names: Sequence[str] = ()) -> None:
    """`names` are those that the cleanup assigns."""
    guarded, interrupted = _watched(lowering, body)
    last = lowering.arm(cleanup, initial=interrupted)
    if not last.block.is_closed:
        last.block.nodes.append(Node(Form.YIELD))
    lowering.variables.merge(Node(Form.FINALLY, blocks=[guarded.block, last.block]), [guarded])
    lowering.variables.layers[-1].update({n: v for n, v in last.layer.items() if n in names})


def try_except(
    lowering: Lowering, body: Body, handle: Callable[[Value], None], orelse: Body | None = None
) -> None:
    guarded, interrupted = _watched(lowering, body)
    exception = Value(types.EXCEPTION, name="error")
    lowering.handling.append(exception)
    handler = lowering.arm(partial(handle, exception), parameters=[exception], initial=interrupted)
    lowering.handling.pop()
    region, arms = Node(Form.TRY, blocks=[guarded.block, handler.block]), [guarded, handler]
    if orelse is None or guarded.block.is_closed:
        lowering.variables.merge(region, arms)
        return
    # The else clause is outside the guard, so it follows in an `if` on how the region ended.
    resumed = [lowering.arm(orelse, initial=guarded.layer)]
    resumed.append(lowering.arm(lambda: None, initial=handler.layer))
    if handler.block.is_closed:
        resumed[1].block.nodes.append(Node(Form.RAISE, [_impossible(lowering, resumed[1])]))
    for index, arm in enumerate(arms):
        if not arm.block.is_closed:
            with lowering.inside(arm.block):
                arms[index] = Arm(arm.block, {}, [lowering.constant(index == 0)])
    succeeded = lowering.variables.merge(region, arms)
    lowering.variables.merge(Node(Form.IF, succeeded, blocks=[a.block for a in resumed]), resumed)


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
        lowering.leave(Form.RAISE, exception)
        return
    clause = clauses[0]

    def handle() -> None:
        if clause.name:
            lowering.variables.assign(clause.name, exception)
        lowering.statements(clause.body)

    matches = lowering.constant(True)
    if clause.type:
        matches = lowering.primitive(
            "matches", [exception], _exception_classes(lowering, clause.type)
        )
    lowering.branch(
        Condition(matches), handle, partial(_handlers, lowering, clauses[1:], exception)
    )


@lowers(ast.Try)
def _try(lowering: Lowering, node: ast.Try) -> None:
    lowering.lessons.require_cells(set(assigned_names([node])))
    body: Body = partial(lowering.statements, node.body)
    if node.handlers:
        orelse = partial(lowering.statements, node.orelse) if node.orelse else None
        body = partial(
            try_except, lowering, body, partial(_handlers, lowering, node.handlers), orelse
        )
    if node.finalbody:
        cleanup = partial(lowering.statements, node.finalbody)
        try_finally(lowering, body, cleanup, assigned_names(node.finalbody))
    else:
        body()


def _pending(lowering: Lowering, block: Any) -> PendingBlock:
    if isinstance(block, PendingBlock):
        return block
    positional: list[Any] = [from_python(lowering, arg) for arg in block.args]
    keywords = {name: from_python(lowering, arg) for name, arg in block.keywords.items()}
    return PendingBlock(type(block), Arguments(positional, keywords))


def in_mode_blocks(lowering: Lowering, blocks: Sequence[Any], body: Body) -> None:
    """Each switch that a block sets gets a scope of its own, which puts it back."""
    if not blocks:
        body()
        return
    kind, arguments = _pending(lowering, blocks[0])

    def scopes(depth: int) -> None:
        if depth == len(kind.switches):
            call(lowering, Static(kind.apply), arguments)
            in_mode_blocks(lowering, blocks[1:], body)
        else:
            arm = lowering.arm(partial(scopes, depth + 1))
            region = Node(Form.SCOPE, detail=kind.switches[depth], blocks=[arm.block])
            lowering.variables.merge(region, [arm])

    scopes(0)


def _manager(lowering: Lowering, node: ast.expr) -> Operand:
    if not isinstance(node, ast.Call):
        return lowering.operand(node)
    callee = lowering.operand(node.func)
    if (
        isinstance(callee, Static)
        and isinstance(callee.thing, type)
        and issubclass(callee.thing, ModeBlock)
    ):
        return Static(PendingBlock(callee.thing, arguments_of(lowering, node)))
    return call_syntax(lowering, callee, node)


@lowers(ast.With)
def _with(lowering: Lowering, node: ast.With) -> None:
    item, *others = node.items
    rest = [ast.With(others, node.body)] if others else node.body
    manager = _manager(lowering, item.context_expr)

    def body(entered: Operand) -> None:
        if item.optional_vars:
            assign(lowering, item.optional_vars, entered)
        lowering.statements(rest)

    if isinstance(manager, Static) and isinstance(manager.thing, PendingBlock | ModeBlock):
        in_mode_blocks(lowering, [manager.thing], lambda: body(lowering.constant(None)))
        return
    cls = manager.type if isinstance(manager, Value) else None
    leave = (
        cls.method("__exit__") if isinstance(cls, ClassType) and cls.method("__enter__") else None
    )
    if not (leave and isinstance(manager, Value)):
        raise lowering.error("'with' needs an object that has __enter__ and __exit__")
    guarded = partial(body, lowering.call_method(manager, "__enter__"))
    if lowering.is_archive or not _looks_at_error(leave.definition):
        nothing = [lowering.constant(None)] * 3
        try_finally(lowering, guarded, lambda: _exit(lowering, manager, nothing) and None)
    else:
        _with_error_details(lowering, node, manager, guarded)


def _exit(lowering: Lowering, manager: Value, details: Sequence[Value]) -> Any:
    return lowering.call_method(manager, "__exit__", *details)


def _looks_at_error(definition: Any) -> bool:
    """Whether an `__exit__` uses its arguments, or may swallow the error."""
    arguments = definition.node.args
    names = {arg.arg for arg in [*arguments.args[1:], arguments.vararg] if arg}
    return any(
        (isinstance(node, ast.Name) and node.id in names)
        or (
            isinstance(node, ast.Return)
            and getattr(node.value, "value", node.value) not in (None, False)
        )
        for node in ast.walk(definition.node)
    )


def _with_error_details(lowering: Lowering, node: ast.With, manager: Value, body: Body) -> None:
    """Python's protocol in full. The exception also stands in for its class."""
    failed = f"failed {len(lowering.variables.layers)}"
    lowering.lessons.require_cells({failed, *assigned_names([node])})
    lowering.variables.assign(failed, lowering.constant(False))

    def handle(error: Value) -> None:
        lowering.variables.assign(failed, lowering.constant(True))
        swallows = Given(_exit(lowering, manager, [error, error, lowering.constant(None)]))
        lowering.lower(ast.If(swallows, [], [ast.Raise()]))

    def finish() -> None:
        has_failed = Condition(lowering.value(ast.Name(failed, ast.Load())))
        nothing = [lowering.constant(None)] * 3
        lowering.branch(
            has_failed, lambda: None, lambda: _exit(lowering, manager, nothing) and None
        )

    try_finally(lowering, partial(try_except, lowering, body, handle), finish)

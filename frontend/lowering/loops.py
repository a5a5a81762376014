"""Loops and comprehensions."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from functools import partial

from embervm.frontend.definition import assigned_names
from embervm.frontend.lowering.conditions import condition_of, negated
from embervm.frontend.lowering.context import Condition, Loop, Lowering, lowers
from embervm.frontend.lowering.iteration import as_iterable, static_items
from embervm.frontend.lowering.operands import Given, Operand, Static
from embervm.frontend.lowering.statements import assign
from embervm.frontend.lowering.variables import Layer, Undefined, Variable, merged_variable
from embervm.frontend.merging import merged_type
from embervm.ops import types
from embervm.vm.ir import Form, Node, Value

Body = Callable[[], None]


def _jump(lowering: Lowering, form: Form) -> None:
    """Its inputs are filled in when the loop is complete."""
    loop, variables = lowering.loops[-1], lowering.variables
    snapshot: Layer = {}
    for name in loop.names:
        if isinstance(found := variables.find(name), Variable):
            operand = found.operand and variables.read(name, found)
            snapshot[name] = found._replace(operand=operand)
    loop.exits.append((lowering.leave(form), snapshot))


def _heads(lowering: Lowering, key: object, names: Sequence[str]) -> tuple[Layer, dict[str, Value]]:
    """The variables as each round finds them, and the first values of those that are carried."""
    heads: Layer = {}
    initial = {}
    for name in names:
        found = lowering.variables.find(name)
        if not isinstance(found, Variable) or isinstance(found.operand, Static):
            heads[name] = Undefined(
                f"'{name}' may not have been assigned: only the loop assigns it"
            )
            continue
        type_ = found.bound if found.type is types.NONE else found.type
        type_ = merged_type(type_, lowering.lessons.types.get((key, name), type_))
        parameter = None
        if found.operand:
            initial[name] = lowering.fit(lowering.variables.read(name, found))
            parameter = Value(type_, name=name.split()[0])
            if initial[name] in lowering.guessed:
                lowering.guessed[parameter] = lowering.guessed[initial[name]]
        heads[name] = Variable(parameter, type_, merged_type(found.bound, type_))
    return heads, initial


def _check_rounds(lowering: Lowering, key: object, heads: Layer, loop: Loop, is_for: bool) -> None:
    """Each variable must come round with the type that it began with; else that is widened."""
    for exit_, snapshot in loop.exits:
        for name, head in heads.items() if is_for or exit_.form is Form.CONTINUE else ():
            found = snapshot.get(name)
            if not isinstance(head, Variable):
                continue
            if not isinstance(found, Variable) or isinstance(found.operand, Static):
                raise lowering.error(f"'{name}' must still be a value when the loop repeats")
            if not types.is_subtype(found.type, head.type):
                if isinstance(head.operand, Value):
                    lowering.reconsider(head.operand, found.type)
                lowering.lessons.revise((key, name), merged_variable([head, found]).type)
                raise lowering.error(f"the type of '{name}' changes in every round of the loop")


def emit_loop(
    lowering: Lowering, key: object, loop: Loop, items: Value | None, body: Callable[..., None]
) -> None:
    """`body` gets the item, if there are `items`. Without them the loop ends by `break` only."""
    variables = lowering.variables
    loop.names = [variables.aliases.get(name, name) for name in loop.names]
    heads, initial = _heads(lowering, key, loop.names)
    carried = {
        n: h.operand
        for n, h in heads.items()
        if isinstance(h, Variable) and isinstance(h.operand, Value)
    }
    item = [Value(items.type.args[0])] if items else []

    def round_() -> None:
        body(*item)
        if not lowering.block.is_closed:
            _jump(lowering, Form.BREAK if loop.runs_once else Form.CONTINUE)

    lowering.loops.append(loop)
    try:
        block = lowering.arm(round_, parameters=item, initial=heads).block
    finally:
        lowering.loops.pop()
    _check_rounds(lowering, key, heads, loop, items is not None)
    after = dict(heads) if items else _at_breaks(loop, heads)
    for name, variable in after.items():
        if isinstance(variable, Variable) and isinstance(variable.operand, Value):
            if name not in carried:  # first assigned in the loop, before every break
                carried[name], initial[name] = (
                    Value(variable.type),
                    lowering.uninitialized(variable.type),
                )
            elif not types.is_subtype(variable.type, carried[name].type):
                lowering.lessons.revise((key, name), merged_type(variable.type, carried[name].type))
    for exit_, snapshot in loop.exits:
        for name, parameter in carried.items():
            given = getattr(snapshot.get(name), "operand", None)
            fits = isinstance(given, Value) and types.is_subtype(given.type, parameter.type)
            exit_.inputs.append(given if given and fits else initial[name])
    block.parameters += carried.values()
    inputs = [*([items] if items else []), *(initial[name] for name in carried)]
    form = Form.FOR if items else Form.LOOP
    outputs = lowering.emit(Node(form, inputs, [p.type for p in carried.values()], blocks=[block]))
    for (name, parameter), output in zip(carried.items(), outputs):
        output.name = parameter.name
        if parameter in lowering.guessed:
            lowering.guessed[output] = lowering.guessed[parameter]
        if isinstance(variable := after[name], Variable):
            after[name] = variable._replace(operand=output)
    variables.layers[-1].update(after)


def _at_breaks(loop: Loop, heads: Layer) -> Layer:
    after: Layer = {}
    for name in heads:
        found = [snapshot.get(name) for exit_, snapshot in loop.exits if exit_.form is Form.BREAK]
        defined = [
            v for v in found if isinstance(v, Variable) and not isinstance(v.operand, Static)
        ]
        is_sure = defined and len(defined) == len(found)
        reason = f"'{name}' is not assigned on every path out of the loop"
        after[name] = merged_variable(defined) if is_sure else Undefined(reason)
    return after


def _flag(lowering: Lowering, needed: object) -> str | None:
    """A variable that `break` sets."""
    if not needed:
        return None
    name = f"broke {len(lowering.loops)}"
    lowering.variables.assign(name, lowering.constant(False))
    return name


def _unless(lowering: Lowering, flag: str | None, body: Body) -> None:
    is_set = lowering.value(ast.Name(flag, ast.Load())) if flag else lowering.constant(False)
    lowering.branch(Condition(is_set), lambda: None, body)


def _jumps(body: Sequence[ast.AST]) -> bool:
    """Whether a `break` or `continue` belongs to the loop with this body."""
    for node in body:
        if isinstance(node, ast.Break | ast.Continue):
            return True
        if _jumps(
            node.orelse
            if isinstance(node, ast.For | ast.While)
            else list(ast.iter_child_nodes(node))
        ):
            return True
    return False


def iterate(
    lowering: Lowering,
    node: ast.For | ast.comprehension,
    source: Operand,
    body: Body,
    names: list[str],
    jumps: bool = False,
) -> str | None:
    """Run `body` for each item; return the variable that says whether `break` ended that."""

    def round_(item: Operand) -> None:
        assign(lowering, node.target, item)
        body()

    items = static_items(lowering, source)
    flag = _flag(lowering, jumps and (items is not None or getattr(node, "orelse", None)))
    names = [*names, *([flag] if flag else [])]
    if items is None:
        iterable = as_iterable(lowering, source)
        emit_loop(lowering, node, Loop(names, broke=flag), iterable, round_)
    for index, item in enumerate(items or ()):  # unrolled, since the items may differ in type
        if lowering.block.is_closed:
            break
        if jumps:
            assign(lowering, node.target, item)
            once = Loop(
                [n for n in names if n not in assigned_names([node.target])],
                broke=flag,
                runs_once=True,
            )
            _unless(lowering, flag, partial(emit_loop, lowering, (node, index), once, None, body))
        else:
            round_(item)
    return flag


@lowers(ast.For)
def _for(lowering: Lowering, node: ast.For) -> None:
    names, body = assigned_names([node.target, *node.body]), partial(lowering.statements, node.body)
    flag = iterate(lowering, node, lowering.operand(node.iter), body, names, _jumps(node.body))
    if node.orelse and not lowering.block.is_closed:
        _unless(lowering, flag, partial(lowering.statements, node.orelse))


@lowers(ast.While)
def _while(lowering: Lowering, node: ast.While) -> None:
    flag = _flag(lowering, node.orelse)

    def round_() -> None:
        finished = negated(lowering, condition_of(lowering, node.test))
        lowering.branch(finished, partial(_jump, lowering, Form.BREAK), lambda: None)
        lowering.statements(node.body)

    names = [*assigned_names([node.test, *node.body]), *([flag] if flag else [])]
    emit_loop(lowering, node, Loop(names, broke=flag), None, round_)
    _unless(lowering, flag, partial(lowering.statements, node.orelse))


@lowers(ast.Break, ast.Continue)
def jump(lowering: Lowering, node: ast.Break | ast.Continue) -> None:
    if not lowering.loops:
        raise lowering.error(f"'{type(node).__name__.lower()}' is outside a loop")
    loop, breaks = lowering.loops[-1], isinstance(node, ast.Break)
    if breaks and loop.broke:
        lowering.variables.assign(loop.broke, lowering.constant(True))
    _jump(lowering, Form.BREAK if breaks or loop.runs_once else Form.CONTINUE)


Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp


def comprehend(
    lowering: Lowering, node: Comprehension, each: Body, until: str | None = None
) -> None:
    """Run `each` for every item, with the comprehension's variables set, until a flag is true."""
    own = assigned_names([clause.target for clause in node.generators])
    names = [*assigned_names([node]), *([until] if until else [])]

    def clause(depth: int, source: Operand) -> None:
        current = node.generators[depth]

        def inner() -> None:
            if depth + 1 == len(node.generators):
                each()
            else:
                clause(depth + 1, lowering.operand(node.generators[depth + 1].iter))

        def body() -> None:
            test = ast.BoolOp(ast.And(), current.ifs) if current.ifs else ast.Constant(True)
            lowering.branch(condition_of(lowering, test), inner, lambda: None)
            if until:
                lowering.lower(ast.If(ast.Name(until, ast.Load()), [ast.Break()], []))

        iterate(lowering, current, source, body, names, jumps=until is not None)

    outermost = lowering.operand(node.generators[0].iter)
    with lowering.variables.hiding(own):
        clause(0, outermost)


@lowers(ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
def _comprehension(lowering: Lowering, node: Comprehension) -> Value:
    """A generator expression becomes a list. The first item to be lowered tells the type."""
    parts = [node.key, node.value] if isinstance(node, ast.DictComp) else [node.elt]
    kind, add = _COLLECTORS[type(node)]
    options = lowering.expected.get(node, types.ANY).options
    wanted = lowering.lessons.types.get(node) or next((t for t in options if t.name == kind), None)
    block, at = lowering.block, len(lowering.block.nodes)
    made: list[Value] = []

    def make(type_: types.Type) -> None:
        later, block.nodes[at:] = block.nodes[at:], []
        with lowering.inside(block):
            made.append(lowering.container(kind, [], type_))
        block.nodes += later

    def each() -> None:
        hints = wanted.args if wanted and node not in lowering.lessons.types else [None] * 2
        values = [lowering.settle(lowering.value(p, hint), p) for p, hint in zip(parts, hints)]
        if not made:
            make(wanted or types.generic(kind, *(value.type for value in values)))
        held = tuple(map(merged_type, made[0].type.args, (value.type for value in values)))
        if held != made[0].type.args:
            lowering.lessons.revise(node, types.generic(kind, *held))
        lowering.op(add, made[0], *values)

    comprehend(lowering, node, each)
    return made[0] if made else lowering.container(kind, [], wanted)


_COLLECTORS = {
    ast.ListComp: ("List", "aten::append"),
    ast.GeneratorExp: ("List", "aten::append"),
    ast.SetComp: ("Set", "aten::add"),
    ast.DictComp: ("Dict", "aten::_set_item"),
}


def mapped(lowering: Lowering, function: Operand, items: Operand, keeps: bool = False) -> Value:
    """`[function(item) for item in items]`, or with `keeps` the items for which it is true."""
    item = ast.Name("item@", ast.Load())
    applied: ast.expr = ast.Call(Given(function), [item], [])
    clause = ast.comprehension(ast.Name("item@", ast.Store()), Given(items), [applied] * keeps, 0)
    return lowering.value(ast.ListComp(item if keeps else applied, [clause]))


def sort_by_key(lowering: Lowering, items: Value, keywords: dict[str, Operand]) -> Value:
    reverse = lowering.fit(keywords.get("reverse") or lowering.constant(False))
    return lowering.op("aten::_sort_by", items, mapped(lowering, keywords["key"], items), reverse)

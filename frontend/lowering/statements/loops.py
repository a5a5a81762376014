"""`if`, `for` and `while`."""

from __future__ import annotations

import ast
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial

from embervm.frontend.lowering.core.context import Condition, Loop, Lowering, lowers
from embervm.frontend.lowering.core.operands import Operand, Static
from embervm.frontend.lowering.core.variables import Layer, Undefined, Variable, merged_variable
from embervm.frontend.lowering.expressions.conditions import condition_of, negated
from embervm.frontend.lowering.expressions.iteration import as_iterable, static_items
from embervm.frontend.lowering.statements.simple import assign
from embervm.frontend.semantics.definition import assigned_names
from embervm.frontend.semantics.inference import merged_type
from embervm.ops.core import types
from embervm.ops.core.types import Type
from embervm.vm.ir.graph import Node, NodeKind, Value

Body = Callable[[], None]

_LONGEST_NESTED_CHAIN = 12


def _jump(lowering: Lowering, form: NodeKind, flags: Mapping[str, object] | None = None) -> None:
    """Its inputs are filled in when the loop is complete.

    `flags` travel with the jump and are not assigned, since a `finally` may jump elsewhere.
    """
    loop, variables = lowering.loops[-1], lowering.variables
    snapshot: Layer = {}
    for name in loop.names if form is NodeKind.BREAK else loop.types:
        if isinstance(found := variables.lookup(name), Variable):
            operand = found.operand and variables.read(name, found)
            if isinstance(operand, Value) and _fits_if_present(
                lowering, operand, loop.types.get(name)
            ):
                found = found._replace(type=(operand := lowering.present(operand)).type)
            snapshot[name] = found._replace(operand=operand)
    for name, setting in (flags or {}).items():
        flag = lowering.constant(setting)
        snapshot[name] = Variable(flag, flag.type, flag.type)
    loop.exits.append((lowering.leave(form), snapshot))
    if form is NodeKind.BREAK:  # a new variable outlives the loop only if every `break` has it
        loop.names = [name for name in loop.names if name in snapshot or name in loop.types]


def _fits_if_present(lowering: Lowering, value: Value, wanted: Type | None) -> bool:
    """As `node = node.next` does in a loop that has tested `node.next`."""
    presumed = lowering.presumption(value)
    if not (presumed and wanted and types.NONE in value.type.options):
        return False
    return types.is_subtype(presumed, wanted) and not types.is_subtype(value.type, wanted)


def _heads(lowering: Lowering, key: object, names: Sequence[str]) -> tuple[Layer, dict[str, Value]]:
    """The variables as each round finds them, and the first values of those that are carried."""
    heads: Layer = {}
    initial = {}
    for name in names:
        found = lowering.variables.lookup(name)
        if not isinstance(found, Variable) or isinstance(found.operand, Static):
            heads[name] = Undefined(
                f"'{name}' may not have been assigned: only the loop assigns it"
            )
            continue
        type_ = found.bound if found.type is types.NONE else found.type
        type_ = merged_type(type_, lowering.inference.type_for((key, name)) or type_)
        parameter = None
        if found.operand:
            initial[name] = lowering.fit(lowering.variables.read(name, found))
            parameter = Value(type_, name=name.split()[0])
            if type_ is not found.type or initial[name] in lowering.presumed:
                lowering.presume_tensor(parameter)
        heads[name] = Variable(parameter, type_, merged_type(found.bound, type_))
    return heads, initial


def _check_rounds(
    lowering: Lowering, key: object, heads: dict[str, Variable], loop: Loop, is_for: bool
) -> None:
    """Each variable must come round with the type that it began with; else that is widened."""
    for exit_, snapshot in loop.exits:
        wider = {}
        for name, head in heads.items() if is_for or exit_.kind is NodeKind.CONTINUE else ():
            found = snapshot.get(name)
            if not isinstance(found, Variable) or isinstance(found.operand, Static):
                raise lowering.error(f"'{name}' must still be a value when the loop repeats")
            if not types.is_subtype(found.type, head.type):
                wider[name] = merged_variable([head, found]).type
        if wider:
            lowering.inference.revise_here({(key, name): type_ for name, type_ in wider.items()})
            raise lowering.error(f"the type of '{min(wider)}' changes in every round of the loop")


def emit_loop(
    lowering: Lowering, loop: Loop, items: Value | None, body: Callable[..., None]
) -> None:
    """`body` gets the item, if there are `items`. Without them the loop ends by `break` only."""
    variables, key = lowering.variables, lowering.key(len(lowering.loops))
    loop.names = [variables.aliases.get(name, name) for name in loop.names]
    heads, initial = _heads(lowering, key, loop.names)
    defined = {name: head for name, head in heads.items() if isinstance(head, Variable)}
    carried = {name: v.operand for name, v in defined.items() if isinstance(v.operand, Value)}
    loop.types = {name: head.type for name, head in defined.items()}
    if items:  # it may end before its first round
        loop.names = list(defined)
    item = [Value(items.type.args[0])] if items else []

    def round_() -> None:
        lowering.require_possible(item)
        body(*item)
        if not lowering.block.is_closed:
            _jump(lowering, NodeKind.BREAK if loop.runs_once else NodeKind.CONTINUE)

    lowering.loops.append(loop)
    try:
        block = lowering.arm(round_, parameters=item, initial=heads).block
    finally:
        lowering.loops.pop()
    _check_rounds(lowering, key, defined, loop, items is not None)
    after = dict(heads) if items else _at_breaks(loop, heads)
    wider: dict[Hashable, Type] = {}
    for name, variable in after.items():
        if isinstance(variable, Variable) and isinstance(variable.operand, Value):
            if name not in carried:  # first assigned in the loop, before every break
                carried[name] = Value(variable.type)
                initial[name] = lowering.uninitialized(variable.type)
            elif not types.is_subtype(variable.type, carried[name].type):
                wider[key, name] = merged_type(variable.type, carried[name].type)
    lowering.inference.revise_here(wider)
    for exit_, snapshot in loop.exits:
        for name, parameter in carried.items():
            given = getattr(snapshot.get(name), "operand", None)
            fits = isinstance(given, Value) and types.is_subtype(given.type, parameter.type)
            exit_.inputs.append(given if given and fits else initial[name])
    block.parameters += carried.values()
    inputs = [*([items] if items else []), *(initial[name] for name in carried)]
    form = NodeKind.FOR if items else NodeKind.LOOP
    outputs = lowering.emit(Node(form, inputs, [p.type for p in carried.values()], blocks=[block]))
    for (name, parameter), output in zip(carried.items(), outputs):
        output.name = parameter.name
        if parameter in lowering.presumed:
            lowering.presume_tensor(output)
        if isinstance(variable := after[name], Variable):
            after[name] = variable._replace(operand=output)
    variables.layers[-1].update(after)


def _at_breaks(loop: Loop, heads: Layer) -> Layer:
    reason = "'{}' is not assigned on every path out of the loop"
    after: Layer = {name: Undefined(reason.format(name)) for name in heads}
    for name in loop.names:
        found = [
            snapshot.get(name) for exit_, snapshot in loop.exits if exit_.kind is NodeKind.BREAK
        ]
        defined = [
            v for v in found if isinstance(v, Variable) and not isinstance(v.operand, Static)
        ]
        if defined and len(defined) == len(found):
            after[name] = merged_variable(defined)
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
    pending = list(body)
    while pending:
        if isinstance(node := pending.pop(), ast.Break | ast.Continue):
            return True
        pending += (
            node.orelse if isinstance(node, ast.For | ast.While) else ast.iter_child_nodes(node)
        )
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
        emit_loop(lowering, Loop(names, broke=flag), iterable, round_)
        return flag
    others = [name for name in names if name not in assigned_names([node.target])]

    def leavable_round(item: Operand) -> None:
        assign(lowering, node.target, item)
        emit_loop(lowering, Loop(others, broke=flag, runs_once=True), None, body)

    outer = lowering.rounds
    try:
        for index, item in enumerate(items):  # unrolled, since the items may differ in type
            lowering.rounds = (*outer, index)
            if not lowering.block.is_closed:
                _unless(lowering, flag, partial(leavable_round if jumps else round_, item))
    finally:
        lowering.rounds = outer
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
        lowering.branch(finished, partial(_jump, lowering, NodeKind.BREAK), lambda: None)
        lowering.statements(node.body)

    names = [*assigned_names([node.test, *node.body]), *([flag] if flag else [])]
    emit_loop(lowering, Loop(names, broke=flag), None, round_)
    _unless(lowering, flag, partial(lowering.statements, node.orelse))


@lowers(ast.Break, ast.Continue)
def jump(lowering: Lowering, node: ast.Break | ast.Continue) -> None:
    if not lowering.loops:
        raise lowering.error(f"'{type(node).__name__.lower()}' is outside a loop")
    loop, breaks = lowering.loops[-1], isinstance(node, ast.Break)
    flags: dict[str, object] = {loop.passes_on: type(node).__name__} if loop.passes_on else {}
    if breaks and loop.broke:
        flags[loop.broke] = True
    _jump(lowering, NodeKind.BREAK if breaks or loop.runs_once else NodeKind.CONTINUE, flags)


@lowers(ast.If)
def _if(lowering: Lowering, node: ast.If) -> None:
    chain = [node]
    while len(rest := chain[-1].orelse) == 1 and isinstance(rest[0], ast.If):
        chain.append(rest[0])
    if len(chain) > _LONGEST_NESTED_CHAIN:
        _flat_chain(lowering, chain)
        return
    then, otherwise = (partial(lowering.statements, body) for body in (node.body, node.orelse))
    lowering.branch(condition_of(lowering, node.test), then, otherwise)


def _flat_chain(lowering: Lowering, chain: Sequence[ast.If]) -> None:
    """Each `elif` would nest once more, so the branches leave a loop that runs once instead."""
    leaves_loop = bool(lowering.loops) and _jumps(chain[:1])
    outcome = f"outcome {len(lowering.loops)}"
    loop = Loop(assigned_names(chain[:1]), runs_once=True, passes_on=outcome * leaves_loop)
    if leaves_loop:
        lowering.variables.assign(outcome, lowering.constant(""))
        loop.names.append(outcome)

    def taken(body: Sequence[ast.stmt]) -> None:
        lowering.statements(body)
        if not lowering.block.is_closed:
            _jump(lowering, NodeKind.BREAK)

    def branches() -> None:
        for link in chain:
            if not lowering.block.is_closed:
                with lowering.at(link):
                    test = condition_of(lowering, link.test)
                    lowering.branch(test, partial(taken, link.body), lambda: None)
        lowering.statements(chain[-1].orelse)

    emit_loop(lowering, loop, None, branches)
    for kind in (ast.Break, ast.Continue) if leaves_loop else ():
        test = ast.Compare(ast.Name(outcome, ast.Load()), [ast.Eq()], [ast.Constant(kind.__name__)])
        lowering.lower(ast.If(test, [kind()], []))

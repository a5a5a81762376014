"""Truth tests and comparisons, and what they prove about types."""

from __future__ import annotations

import ast
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from embervm.frontend.lowering.core.context import Condition, Lowering, lowers
from embervm.frontend.lowering.core.operands import ClassOf, Given, Operand, Static, thing_of
from embervm.frontend.lowering.core.variables import Variable
from embervm.frontend.lowering.expressions.iteration import member_names
from embervm.frontend.lowering.expressions.operators import compare, same_static, unary
from embervm.ops.core import types
from embervm.ops.core.types import BOOL, NEVER, NONE, Type
from embervm.vm.ir.graph import Value
from embervm.vm.ir.objects import ClassType, EnumType

Test = Callable[[], Condition]

# Calls that are tests, such as isinstance, by the `id` of the function that is called.
TESTS: dict[int, Callable[[Lowering, ast.Call], Condition]] = {}


class Capture(ast.expr):
    """Assigns a variable and is true: the part of a pattern that binds a name."""

    _fields = ("value",)

    def __init__(self, name: str, value: ast.expr) -> None:
        self.name, self.value = name, value


def path_of(node: ast.expr) -> str | None:
    """The variable, or the chain of attributes on one, that a test is about."""
    if isinstance(node, ast.NamedExpr):
        return node.target.id
    if isinstance(node, ast.Attribute):
        owner = path_of(node.value)
        return owner and f"{owner}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else None


def narrowing(node: ast.expr, test: Value, inside: Type, outside: Type) -> Condition:
    path = path_of(node)
    return Condition(test, {path: inside}, {path: outside}) if path else Condition(test)


def negated(lowering: Lowering, condition: Condition) -> Condition:
    opposite = lowering.op("aten::__not__", condition.value)
    return Condition(opposite, condition.if_false, condition.if_true)


def condition_of(lowering: Lowering, node: ast.expr) -> Condition:
    match node:
        case ast.UnaryOp(ast.Not(), operand):
            return negated(lowering, condition_of(lowering, operand))
        case ast.BoolOp(operator, operands):
            tests = [partial(condition_of, lowering, operand) for operand in operands]
            return short_circuit(lowering, tests, stops_on=isinstance(operator, ast.Or))
        case ast.Compare(left, [ast.Is() | ast.IsNot() as test], [right]):
            same = identity(lowering, left, right)
            return same if isinstance(test, ast.Is) else negated(lowering, same)
        case ast.Compare(left, [ast.Eq() | ast.NotEq() as test], [ast.Constant(None) as right]):
            same = identity(lowering, left, right)
            return same if isinstance(test, ast.Eq) else negated(lowering, same)
        case ast.Compare(ast.Call(ast.Name("type"), [_]) as left, [ast.Eq()], [right]):
            return identity(lowering, left, right)
        case ast.NamedExpr(target):
            lowering.operand(node)
            return condition_of(lowering, ast.Name(target.id, ast.Load()))
        case Capture():
            lowering.variables.assign(node.name, lowering.operand(node.value))
            return Condition(lowering.constant(True))
        case ast.Call(callee, args, keywords):
            with lowering.at(node):
                function = lowering.operand(callee)
                if isinstance(function, Static) and id(function.thing) in TESTS:
                    return TESTS[id(function.thing)](lowering, node)
                result = lowering.operand(ast.Call(Given(function), args, keywords))
                return truth(lowering, result, node)
    return truth(lowering, lowering.operand(node), node)


def identity(lowering: Lowering, left: ast.expr, right: ast.expr) -> Condition:
    a, b = lowering.operand(left), lowering.operand(right)
    if isinstance(class_of := thing_of(a), ClassOf) and class_of.value.type.name == "Union":
        subject = left.args[0] if isinstance(left, ast.Call) else Given(class_of.value)
        subject = subject if path_of(subject) else Given(class_of.value)
        return condition_of(lowering, ast.Call(Given(Static(isinstance)), [subject, Given(b)], []))
    if isinstance(a, Static) or isinstance(b, Static):
        return Condition(same_static(lowering, a, b))
    if a.type is NONE:
        a, b, left = b, a, right
    if b.type is not NONE:
        is_plain = {a.type, b.type} <= {types.INT, *types.CODES} and not lowering.is_archive
        return Condition(lowering.op("aten::eq" if is_plain else "aten::__is__", a, b))
    if a.type is NONE or not types.is_subtype(NONE, a.type):
        return Condition(lowering.constant(a.type is NONE))
    return narrowing(left, lowering.primitive("is_none", [a]), NONE, types.without(a.type, NONE))


def truth(lowering: Lowering, operand: Operand, node: ast.expr) -> Condition:
    if isinstance(operand, Static):
        return Condition(lowering.constant(bool(operand.thing)))
    value = operand = lowering.as_value(operand)
    type_ = value.type
    if type_ is BOOL:
        return Condition(operand)
    if type_ is NONE or type_.name == "Tuple":
        return Condition(lowering.constant(bool(type_.args)))
    if NONE in type_.options:
        present = types.without(type_, NONE)
        test = lowering.choose(
            Condition(lowering.primitive("is_none", [value])),
            lambda: lowering.constant(False),
            lambda: truth(lowering, lowering.cast(value, present), node).value,
        )
        return narrowing(node, test, present, type_)._replace(if_false={})
    if isinstance(type_, EnumType) or (type_ in types.CODES and not lowering.is_archive):
        return Condition(lowering.constant(True))
    if isinstance(type_, ClassType):
        name = next((name for name in ("__bool__", "__len__") if type_.method(name)), None)
        is_filled = member_names(type_) != []
        operand = lowering.call_method(operand, name) if name else lowering.constant(is_filled)
    elif type_.name in types.MUTABLE_CONTAINERS:
        operand = lowering.op("aten::len", operand)
    return Condition(lowering.op("aten::Bool", operand))


def _split(count: int) -> int:
    """How many operands of `and` or `or` go first. A long chain is halved, to nest less deeply."""
    return 1 if count < 16 else count // 2


def short_circuit(lowering: Lowering, tests: Sequence[Test], stops_on: bool) -> Condition:
    """`or` if it stops on a true test, `and` if on a false one."""

    def oriented(condition: Condition) -> tuple[Mapping[str, Type], Mapping[str, Type]]:
        facts = condition.if_true, condition.if_false
        return facts if stops_on else facts[::-1]

    if len(tests) == 1:
        return tests[0]()
    half = _split(len(tests))
    first, rest = short_circuit(lowering, tests[:half], stops_on), tests[half:]
    stopped, passed = oriented(first)
    later: list[tuple[Condition, dict[str, Type]]] = []

    def go_on() -> Value:
        with_layer = not first.value.is_constant
        second = short_circuit(lowering, rest, stops_on)
        layer = lowering.variables.layers[-1] if with_layer else {}
        known = {name: v.type for name, v in layer.items() if isinstance(v, Variable)}
        later.append((second, {n: t for n, t in known.items() if " " not in n}))
        return second.value

    def stop() -> Value:
        return lowering.constant(stops_on)

    value = lowering.branch(first, *((stop, go_on) if stops_on else (go_on, stop)), True)
    assert value
    if later:
        second, known = later[0]
        also_stopped, also_passed = oriented(second)
        passed, reached = {**passed, **known, **also_passed}, {**known, **also_stopped}
        either = {n: types.union_of(t, reached[n]) for n, t in stopped.items() if n in reached}
        stopped = also_stopped if first.value.is_constant else either
        if second.value.is_constant and second.value.constant is stops_on:
            value = stop()
        elif second.value.is_constant and not first.value.is_constant:
            stopped = oriented(first)[0]  # only the first test can have decided
    return Condition(value, stopped, passed) if stops_on else Condition(value, passed, stopped)


@lowers(ast.BoolOp)
def _boolean(lowering: Lowering, node: ast.BoolOp) -> Operand:
    """As in Python, the result is the operand that decides."""
    half = _split(len(node.values))
    parts = node.values[:half], node.values[half:]
    first, rest = (part[0] if len(part) == 1 else ast.BoolOp(node.op, part) for part in parts)
    is_or = isinstance(node.op, ast.Or)
    if _is_test(first):
        condition = condition_of(lowering, first)
        decided = partial(lowering.constant, is_or)
    else:
        value = lowering.value(first)
        condition = truth(lowering, value, first)
        kept = types.without(value.type, NONE if is_or else NEVER)
        decided = partial(lowering.cast, value, kept)
    go_on = partial(lowering.value, rest)
    return lowering.choose(condition, *((decided, go_on) if is_or else (go_on, decided)))


def _is_test(node: ast.expr) -> bool:
    """Whether it gives a bool, and may prove something, whatever its operands are."""
    match node:
        case ast.BoolOp(_, operands):
            return all(map(_is_test, operands))
        case ast.Call(ast.Name("isinstance") | ast.Attribute(_, "isinstance")):
            return True
        case ast.Compare(_, [ast.Is() | ast.IsNot()]) | ast.UnaryOp(ast.Not()):
            return True
        case ast.Compare(_, [ast.Eq() | ast.NotEq()], [ast.Constant(None)]):
            return True
    return False


@lowers(ast.Compare)
def _comparison(lowering: Lowering, node: ast.Compare) -> Operand:
    test, right = node.ops[0], node.comparators[0]
    if len(node.ops) > 1:  # the middle operand is evaluated once
        left, middle = Given(lowering.operand(node.left)), Given(lowering.operand(right))
        rest = ast.Compare(middle, node.ops[1:], node.comparators[1:])
        return lowering.operand(ast.BoolOp(ast.And(), [ast.Compare(left, [test], [middle]), rest]))
    if _is_test(node):
        return condition_of(lowering, node).value
    return compare(lowering, test, lowering.operand(node.left), lowering.operand(right))


@lowers(ast.UnaryOp)
def _unary(lowering: Lowering, node: ast.UnaryOp) -> Operand:
    if isinstance(node.op, ast.Not):
        return condition_of(lowering, node).value
    match node:
        case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as number)):
            return lowering.operand(ast.Constant(-number))  # the lowest int has no positive twin
    return unary(lowering, node.op, lowering.value(node.operand))


@lowers(ast.IfExp)
def _conditional(lowering: Lowering, node: ast.IfExp) -> Operand:
    condition, wanted = condition_of(lowering, node.test), lowering.expected.get(node)
    if condition.value.is_constant:
        taken = node.body if condition.value.constant else node.orelse
        return lowering.value(taken, wanted) if wanted else lowering.operand(taken)
    result = f"chosen {len(lowering.variables.layers)}"  # a variable can hold a function too

    def arm(source: ast.expr) -> Value | None:
        operand = lowering.value(source, wanted) if wanted else lowering.operand(source)
        if isinstance(operand, Value):
            return operand
        lowering.variables.assign(result, operand)
        return None

    value = lowering.branch(condition, partial(arm, node.body), partial(arm, node.orelse))
    chosen = lowering.variables.layers[-1].pop(result, None)
    if found := value or getattr(chosen, "operand", None):
        return found
    raise lowering.error("only one of the two is a function; annotate the result as Callable")

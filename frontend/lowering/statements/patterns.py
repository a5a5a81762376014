"""`match`, rewritten into tests and captures."""

from __future__ import annotations

import ast

from embervm.frontend.lowering import polyfills
from embervm.frontend.lowering.core.context import Lowering, lowers
from embervm.frontend.lowering.core.operands import Given, Static
from embervm.frontend.lowering.expressions.conditions import Capture
from embervm.ops.core import types
from embervm.ops.core.types import Type
from embervm.ops.dispatch.eager import class_type
from embervm.vm.ir.objects import EnumType


def _name(identifier: str) -> ast.expr:
    return ast.Name(identifier, ast.Load())


def _call(function: object, *args: ast.expr) -> ast.expr:
    return ast.Call(Given(Static(function)), list(args), [])


def _all(*tests: ast.expr) -> ast.expr:
    return ast.BoolOp(ast.And(), [*tests, ast.Constant(True)])


def _on(lowering: Lowering, part: ast.expr, pattern: ast.pattern) -> ast.expr:
    """Match a part of the subject, through a variable of its own so that tests can narrow it."""
    name = f"subject@{pattern.col_offset}"
    return _all(Capture(name, part), _test(lowering, name, pattern))


def _test(lowering: Lowering, name: str, pattern: ast.pattern) -> ast.expr:
    subject = _name(name)
    match pattern:
        case ast.MatchValue(value):
            return ast.Compare(subject, [ast.Eq()], [value])
        case ast.MatchSingleton(singleton):
            return ast.Compare(subject, [ast.Is()], [ast.Constant(singleton)])
        case ast.MatchOr(options):
            return ast.BoolOp(ast.Or(), [_test(lowering, name, option) for option in options])
        case ast.MatchAs(inner, capture):
            tests = [_test(lowering, name, inner)] if inner else []
            return _all(*tests, *([Capture(capture, subject)] if capture else []))
        case ast.MatchSequence(items):
            return _sequence(lowering, subject, items)
        case ast.MatchMapping(keys, values, rest):
            tests = [_call(isinstance, subject, Given(Static(dict)))]
            for key, part in zip(keys, values):
                item = ast.Subscript(subject, key, ast.Load())
                tests += [ast.Compare(key, [ast.In()], [subject]), _on(lowering, item, part)]
            others = _call(polyfills.without_keys, subject, ast.List(keys, ast.Load()))
            return _all(*tests, *([Capture(rest, others)] if rest else []))
    assert isinstance(pattern, ast.MatchClass)
    return _instance(lowering, name, pattern)


def _sequence(lowering: Lowering, subject: ast.expr, items: list[ast.pattern]) -> ast.expr:
    star = next((i for i, item in enumerate(items) if isinstance(item, ast.MatchStar)), None)
    length = ast.Constant(len(items) - (star is not None))
    tests = [
        _call(isinstance, subject, Given(Static((Static(list), Static(tuple))))),
        ast.Compare(_call(len, subject), [ast.Eq() if star is None else ast.GtE()], [length]),
    ]
    for at, item in enumerate(items):
        if not isinstance(item, ast.MatchStar):
            index = ast.Constant(at if star is None or at < star else at - len(items))
            tests.append(_on(lowering, ast.Subscript(subject, index, ast.Load()), item))
        elif item.name:
            span = ast.Slice(ast.Constant(at), ast.Constant(at + 1 - len(items) or None), None)
            tests.append(Capture(item.name, _call(list, ast.Subscript(subject, span, ast.Load()))))
    return _all(*tests)


def _instance(lowering: Lowering, name: str, pattern: ast.MatchClass) -> ast.expr:
    cls = getattr(lowering.operand(pattern.cls), "thing", None)
    if not isinstance(cls, type):
        raise lowering.definition.error("a pattern can only call a class", pattern)
    tests = [_call(isinstance, _name(name), pattern.cls)]
    if class_type(cls) or cls in (list, tuple, dict, set):  # `int(n)` matches the subject itself
        return _all(*tests, *(_test(lowering, name, inner) for inner in pattern.patterns))
    positional = getattr(cls, "__match_args__", ())
    if len(pattern.patterns) > len(positional):
        raise lowering.definition.error("the class has too few __match_args__", pattern)
    fields = [*zip(positional, pattern.patterns), *zip(pattern.kwd_attrs, pattern.kwd_patterns)]
    parts = ((ast.Attribute(_name(name), field, ast.Load()), inner) for field, inner in fields)
    return _all(*tests, *(_on(lowering, *part) for part in parts))


def _names_every_value(lowering: Lowering, node: ast.Match, subject: Type | None) -> bool:
    """Whether the cases list all the members of an enum, or both bools."""
    if not isinstance(subject, EnumType) and subject is not types.BOOL:
        return False
    named = set[object]()
    patterns = [case.pattern for case in node.cases if not case.guard]
    for pattern in patterns:
        match pattern:
            case ast.MatchOr(options):
                patterns += options
            case ast.MatchSingleton(singleton):
                named.add(singleton)
            case ast.MatchValue(source) if (value := lowering.value(source)).is_constant:
                named.add(value.constant)
    return named.issuperset(
        subject.python_class if isinstance(subject, EnumType) else (False, True)
    )


@lowers(ast.Match)
def _match(lowering: Lowering, node: ast.Match) -> None:
    name = getattr(node.subject, "id", f"subject@{node.col_offset}")
    if not isinstance(node.subject, ast.Name):
        lowering.variables.assign(name, lowering.operand(node.subject))
    chain: list[ast.stmt] = []
    if _names_every_value(lowering, node, getattr(lowering.variables.find(name), "type", None)):
        chain = [ast.Raise(Given(Static(AssertionError)))]
    for case in reversed(node.cases):
        test = _all(_test(lowering, name, case.pattern), *([case.guard] if case.guard else []))
        chain = [ast.copy_location(ast.If(test, case.body, chain), case.pattern)]
    lowering.statements(chain)

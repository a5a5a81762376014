"""Calls that speak to the compiler: `isinstance`, `annotate`, `fork` and their kin."""

from __future__ import annotations

import ast
import collections.abc
import numbers
import typing
from collections.abc import Callable
from typing import Any

from embervm.frontend.lowering.calls.arguments import arguments_of
from embervm.frontend.lowering.core.context import Condition, Lowering, special
from embervm.frontend.lowering.core.operands import Arguments, Given, Operand, Record, Static
from embervm.frontend.lowering.expressions.conditions import TESTS, narrowing
from embervm.frontend.semantics import directives
from embervm.frontend.semantics.annotations import alternatives, generic_name
from embervm.frontend.semantics.signatures import resolve_at
from embervm.frontend.semantics.values import PYTHON_CLASSES
from embervm.ops.core import types
from embervm.ops.core.tensor import Parameter, Size
from embervm.ops.core.types import ANY, NEVER, Type
from embervm.ops.kernels.shape.legacy_types import TensorType
from embervm.vm.ir.graph import Value
from embervm.vm.ir.objects import ClassType, InterfaceType
from embervm.vm.runtime.module import Module

Test = Callable[[Lowering, ast.Call], Condition]


def test_form(*functions: object) -> Callable[[Test], Test]:
    """Register a call that is a condition, and may narrow a type."""

    def register(test: Test) -> Test:
        TESTS.update(dict.fromkeys(map(id, functions), test))
        special(*functions)(lambda lowering, node: test(lowering, node).value)
        return test

    return register


def syntax_arguments(lowering: Lowering, node: ast.Call, count: int) -> list[ast.expr]:
    given = [*node.args, *(keyword.value for keyword in node.keywords)]
    if len(given) != count:
        raise lowering.error(f"this call takes {count} arguments, not {len(given)}")
    return given


def _classes(lowering: Lowering, node: object) -> list[object]:
    """What isinstance is asked about: types, and the names of bare generics such as `list`."""
    match node:
        case ast.Tuple(parts) | ast.List(parts) | tuple(parts):
            return [found for part in parts for found in _classes(lowering, part)]
        case ast.BinOp(_, ast.BitOr()):
            return _classes(lowering, tuple(alternatives(node)))
        case Given():
            return _classes(lowering, node.operand)
        case Static(thing):
            return _classes(lowering, thing)
        case ast.Name() | ast.Attribute() | ast.Call():
            return _classes(lowering, lowering.operand(node))
        case Value() | Record():
            raise lowering.error("isinstance() needs types that are known when compiling")
    if isinstance(node, type) and issubclass(node, Module | BaseException):
        return [node]
    if typing.get_origin(node) is type(int | str):
        return _classes(lowering, typing.get_args(node))
    if collections.abc.Iterable in (node, typing.get_origin(node)):
        return ["List", "Tuple", "Dict", "Set", "Iterable", types.STR, types.TENSOR]
    if collections.abc.Sequence is (typing.get_origin(node) or node) and not typing.get_args(node):
        return ["List", "Tuple", types.STR]
    if node is numbers.Number:
        return [types.NUMBER]
    if node is Parameter or isinstance(node, TensorType):
        raise lowering.error(f"scripts cannot tell a {node.__name__} from another tensor")
    is_bare = not isinstance(node, ast.AST) and not hasattr(node, "__args__")
    bare = "List" if node is Size else is_bare and generic_name(node)
    return [bare or resolve_at(node, lowering.definition, lowering.here)]


def _matching(option: Type, wanted: Any) -> tuple[Type, bool]:
    """The part of `option` that passes the test, and whether that is all of it."""
    if isinstance(wanted, type):
        holds = issubclass(option.python_class or object, wanted)
        return (option if holds else NEVER), holds
    if isinstance(wanted, str):
        if option is ANY and wanted in types.MUTABLE_CONTAINERS:
            return types.generic(wanted, *[ANY] * (1 + (wanted == "Dict"))), False
        return (option, True) if option.name == wanted else (NEVER, False)
    if types.is_subtype(option, wanted):
        return option, True
    is_open = isinstance(option, InterfaceType) and isinstance(wanted, ClassType)
    parts = [part for part in wanted.options if is_open or types.is_subtype(part, option)]
    return types.union_of(*parts), False


def _python_classes(classes: list[object]) -> tuple[type, ...]:
    named = (c.python_class or c.name if isinstance(c, Type) else c for c in classes)
    found = (PYTHON_CLASSES.get(c) if isinstance(c, str) else c for c in named)
    return tuple(cls for cls in found if isinstance(cls, type))


@test_form(isinstance)
def instance_test(lowering: Lowering, node: ast.Call) -> Condition:
    subject, asked = syntax_arguments(lowering, node, 2)
    value, classes = lowering.operand(subject), _classes(lowering, asked)
    if not isinstance(value, Value):
        return Condition(lowering.constant(isinstance(value.thing, _python_classes(classes))))
    if value.type is ANY and "Tuple" in classes:  # no type stands for all tuples
        return Condition(lowering.primitive("matches", [value], _python_classes(classes)))
    if value.type is types.EXCEPTION or (
        value.type is ANY and all(isinstance(c, type) for c in classes)
    ):
        exceptions = tuple(cls for cls in classes if isinstance(cls, type))
        return Condition(lowering.primitive("matches", [value], exceptions))
    inside, outside = [], []
    for option in value.type.options:
        found = [_matching(option, wanted) for wanted in classes]
        inside += [part for part, _ in found]
        outside += [] if any(is_all for _, is_all in found) else [option]
    passing = types.union_of(*inside)
    if passing is NEVER or not outside:
        return Condition(lowering.constant(not outside))
    test = lowering.primitive("isinstance", [value], passing)
    return narrowing(subject, test, passing, types.union_of(*outside))


@special(directives.annotate)
def annotate(lowering: Lowering, node: ast.Call) -> Operand:
    annotation, source = syntax_arguments(lowering, node, 2)
    wanted = resolve_at(annotation, lowering.definition, annotation)
    return lowering.release(lowering.cast(lowering.value(source, wanted), wanted))


@special(typing.cast)
def _cast(lowering: Lowering, node: ast.Call) -> Operand:
    return lowering.operand(syntax_arguments(lowering, node, 2)[1])


@special(directives.is_scripting)
def _is_scripting(lowering: Lowering, node: ast.Call) -> Operand:
    return lowering.constant(True)


@special(directives.is_tracing)
def _is_tracing(lowering: Lowering, node: ast.Call) -> Operand:
    return lowering.constant(False)


@special(directives.fork)
def _fork(lowering: Lowering, node: ast.Call) -> Operand:
    given = arguments_of(lowering, node)
    if not given.positional or not isinstance(given.positional[0], Value | Static):
        raise lowering.error("fork() needs a function to call")
    result = lowering.invoke(given.positional[0], Arguments(given.positional[1:], given.keywords))
    return lowering.primitive("Future", [lowering.fit(result)])


@special(directives.wait)
def _wait(lowering: Lowering, node: ast.Call) -> Operand:
    future = lowering.value(syntax_arguments(lowering, node, 1)[0])
    if future.type.name != "Future":
        raise lowering.error(f"wait() needs a Future, not {future.type}")
    return lowering.primitive("Wait", [future])

"""What kind of thing is being called."""

from __future__ import annotations

import ast
import inspect
import typing
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

from embervm.frontend.lowering import polyfills
from embervm.frontend.lowering.calls import closures
from embervm.frontend.lowering.calls.arguments import arguments_of, plain_values
from embervm.frontend.lowering.calls.constructors import construct
from embervm.frontend.lowering.calls.direct import call_function, call_operator, expand
from embervm.frontend.lowering.calls.methods import call_bound, call_object
from embervm.frontend.lowering.core.context import SPECIAL_FORMS, Lowering, lowers
from embervm.frontend.lowering.core.operands import (
    Arguments,
    Choice,
    Given,
    Invocation,
    Method,
    Nested,
    Operand,
    Partial,
    Spread,
    Static,
    described,
)
from embervm.frontend.lowering.expressions.atoms import from_python
from embervm.frontend.lowering.expressions.attributes import attribute
from embervm.ops.core import types
from embervm.ops.core.types import Type
from embervm.ops.dispatch.functions import OpFunction, function_named
from embervm.ops.kernels.builtins.number_math import MATH_NAMES
from embervm.vm.ir.graph import Value
from embervm.vm.ir.objects import ClassType
from embervm.vm.runtime.module import Module


@lowers(ast.Call)
def _call(lowering: Lowering, node: ast.Call) -> Operand:
    return call_syntax(lowering, lowering.operand(node.func), node)


@lowers(Invocation)
def _invocation(lowering: Lowering, node: Invocation) -> Operand:
    return _dispatch(lowering, node.callee, node.arguments)


def call_syntax(lowering: Lowering, callee: Operand, node: ast.Call) -> Operand:
    if isinstance(callee, Static):
        if handler := SPECIAL_FORMS.get(id(callee.thing)):
            return handler(lowering, node)
        if isinstance(callee.thing, Method) and callee.thing.name == "tolist" and not node.args:
            return to_list(lowering, callee.thing.receiver, node)
    return _dispatch(lowering, callee, arguments_of(lowering, node))


def to_list(lowering: Lowering, tensor: Value, node: ast.Call) -> Value:
    """Without an annotation, the result can be passed on whole or used as a list of numbers."""
    wanted = lowering.expected.get(node, types.ANY)
    if wanted is not types.ANY:
        return lowering.primitive("tolist", [tensor], types.without(wanted, types.NONE))
    lowering.presumed[value := lowering.op("prim::nested_list", tensor)] = types.list_of(
        types.NUMBER
    )
    return value


def _dispatch(lowering: Lowering, callee: Operand, arguments: Arguments) -> Operand:
    if isinstance(callee, Value):
        return call_object(lowering, lowering.present(callee), arguments)
    if id(thing := callee.thing) in SPECIAL_FORMS:
        return _call_special(lowering, thing, arguments)
    match thing:
        case OpFunction():
            return call_operator(lowering, thing.name, arguments)
        case Method():
            return call_bound(lowering, thing, arguments)
        case Nested():
            return closures.call_nested(lowering, thing, arguments)
        case Choice():
            return lowering.among(thing, lambda option: _dispatch(lowering, option, arguments))
        case Partial(inner, given):
            arguments = Arguments(
                arguments.positional, given.keywords | arguments.keywords, arguments.mappings
            )
            return _dispatch(lowering, inner, arguments.after(*given.positional))
        case Type() | type():
            return construct(lowering, thing, arguments)
    if simpler := _simpler_callee(lowering, thing, arguments):
        return _dispatch(lowering, *simpler)
    if function := lowering.scope.function(thing):
        return call_function(lowering, function, arguments)
    if python := lowering.scope.custom_function(thing):
        return _call_python(lowering, python, arguments)
    if inspect.isfunction(thing):
        return expand(lowering, lowering.scope.template(thing), arguments)
    if isinstance(thing, Module):
        raise lowering.error("a script cannot call a global module; make it a member of a module")
    raise lowering.error(
        f"{described(thing)} cannot be called from a script; wrap it in a jit.ignore function"
    )


def _simpler_callee(
    lowering: Lowering, thing: Any, arguments: Arguments
) -> tuple[Operand, Arguments] | None:
    """See through one of Python's many kinds of callable."""
    name, first = getattr(thing, "__name__", ""), next(iter(arguments.positional), None)
    rest = Arguments(arguments.positional[1:], arguments.keywords, arguments.mappings)
    if isinstance(thing, partial):
        given = [from_python(lowering, arg) for arg in thing.args]
        named = {key: from_python(lowering, arg) for key, arg in thing.keywords.items()}
        return Static(
            Partial(from_python(lowering, thing.func), Arguments([*given], named))
        ), arguments
    if (module := getattr(thing, "__module__", None)) in ("math", "cmath"):
        return Static(
            function_named(MATH_NAMES.get(f"{module}.{name}", f"aten::{name}"))
        ), arguments
    if isinstance(thing, typing.NewType):
        return Static(typing.cast), arguments.after(Static(thing))
    if hasattr(type(thing), "cache_info"):  # functools.cache
        return Static(thing.__wrapped__), arguments
    if getattr(thing, "__qualname__", None) == "dict.fromkeys":
        return Static(polyfills.fromkeys), arguments
    if inspect.ismethod(thing) and not lowering.scope.custom_function(thing):
        return Static(thing.__func__), arguments.after(from_python(lowering, thing.__self__))
    if isinstance(first, Value) and hasattr(thing, "__objclass__"):  # as `str.upper` is
        return attribute(lowering, first, name), rest
    if isinstance(first, Value) and isinstance(first.type, ClassType) and first.type.python_class:
        # `Base.method(self)` is a kind of super().
        for derived, base in pairwise(first.type.python_class.__mro__):
            if vars(base).get(name) is thing:
                return Static(Method(first, name, derived)), rest
    return None


def _call_python(lowering: Lowering, callee: Callable[..., object], arguments: Arguments) -> Value:
    if arguments.keywords:
        raise lowering.error(f"{callee} takes positional arguments only")
    return lowering.primitive("PythonCall", plain_values(lowering, arguments), callee)


def _call_special(lowering: Lowering, thing: object, arguments: Arguments) -> Operand:
    """Special forms read syntax, so operands are dressed as that."""
    args: list[ast.expr] = [
        ast.Starred(Given(arg.value), ast.Load()) if isinstance(arg, Spread) else Given(arg)
        for arg in arguments.positional
    ]
    keywords = [ast.keyword(name, Given(operand)) for name, operand in arguments.keywords.items()]
    keywords += [ast.keyword(None, Given(mapping)) for mapping in arguments.mappings]
    return SPECIAL_FORMS[id(thing)](lowering, ast.Call(Given(Static(thing)), args, keywords))

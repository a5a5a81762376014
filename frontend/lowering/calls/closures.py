"""Nested functions and lambdas, and functions as values.

A nested function takes the variables that it captures as leading parameters. Those that may
change afterwards are passed as their cells.
"""

from __future__ import annotations

import ast
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from embervm.frontend.lowering.calls.templates import bound_operands, splice
from embervm.frontend.lowering.core.context import Lowering, lowers
from embervm.frontend.lowering.core.functions import emit_call, lower_function
from embervm.frontend.lowering.core.operands import (
    Arguments,
    Choice,
    Given,
    Held,
    Method,
    Nested,
    Operand,
    Partial,
    Static,
    described,
    thing_of,
    varying_values,
)
from embervm.frontend.lowering.core.variables import Variable
from embervm.frontend.semantics.definition import as_function, nonlocals, parameter_nodes
from embervm.frontend.semantics.signatures import declared_types, defaults_of
from embervm.ops.core import types
from embervm.ops.core.types import Type
from embervm.ops.dispatch.functions import OpFunction
from embervm.ops.registry.schema import Argument
from embervm.vm.ir.graph import Graph, Value
from embervm.vm.runtime.function import Function, Signature


def _nested(lowering: Lowering, node: ast.FunctionDef) -> Static:
    definition = replace(
        lowering.definition,
        node=node,
        python=None,
        owner=None,
        mode_blocks=[],
        overloads=[],
        annotations=None,
    )
    defaults = {name: lowering.operand(value) for name, value in defaults_of(definition).items()}
    lowering.variables.share(nonlocals(node))
    return Static(Nested(definition, defaults, lowering.variables.aliases))


@lowers(ast.FunctionDef)
def _def(lowering: Lowering, node: ast.FunctionDef) -> None:
    if node.decorator_list:
        raise lowering.error("a decorator on a nested function is not supported; define it outside")
    lowering.variables.assign(node.name, _nested(lowering, node))


@lowers(ast.Lambda)
def _lambda(lowering: Lowering, node: ast.Lambda) -> Operand:
    return _nested(lowering, as_function(node))


def _seen_variables(lowering: Lowering, nested: Nested) -> list[str]:
    """The variables that it uses, itself or through the nested functions that it calls."""
    names, pending = set[str](), [nested]
    while pending:
        user = pending.pop()
        for name in {user.aliases.get(n, n) for n in user.definition.free_names} - names:
            if isinstance(variable := lowering.variables.lookup(name), Variable):
                names.add(name)
                other = thing_of(variable.operand)
                pending += [other] if isinstance(other, Nested) and other.captured is None else []
    return sorted(names)


def closed(lowering: Lowering, nested: Nested, escapes: bool = True) -> Nested:
    """The function together with what it captures. One that `escapes` may be called later."""
    if nested.captured is not None:
        return nested
    variables, names = lowering.variables, _seen_variables(lowering, nested)
    if escapes:
        offset = getattr(lowering.here, "col_offset", 0)
        ends, hidden = lowering.definition.last_assignments, nested.aliases.values()
        variables.share({name for name in names if ends.get(name, 0) > offset or name in hidden})
    captured: dict[str, Operand] = {}
    for name in names:
        if name in variables.shared:
            captured[name] = Static(variables.shared[name])
        elif isinstance(variable := variables.lookup(name), Variable):
            captured[name] = variables.read(name, variable)
    return replace(nested, captured=captured)


def portable(lowering: Lowering, thing: Any) -> Any:
    """Arguments whose nested functions can be called from another function."""
    if isinstance(thing, Nested):
        return closed(lowering, thing)
    if isinstance(thing, Static | Arguments | Partial | Choice):
        return replace(thing, **portable(lowering, vars(thing)))
    if type(thing) is dict:
        return {key: portable(lowering, item) for key, item in thing.items()}
    if type(thing) in (tuple, list):
        return type(thing)(portable(lowering, item) for item in thing)
    return thing


def _function(
    lowering: Lowering, nested: Nested, inputs: Mapping[str, Operand], result: Type | None
) -> Function:
    definition, name = nested.definition, nested.definition.node.name
    passed = varying_values([nested.captured, dict(inputs)])
    parameters = [Argument(f"arg{at}", value.type) for at, value in enumerate(passed)]

    def lower(function: Function) -> Graph:
        lowering.enclosing[definition.node] = function
        try:
            return lower_function(definition, name, inputs, result, lowering, nested)
        finally:
            del lowering.enclosing[definition.node]

    function = Function(name, lambda: Signature(parameters, result), lower)
    function.definition = definition
    function.graph  # noqa: B018  # so that its errors come now
    return function


def call_nested(lowering: Lowering, nested: Nested, arguments: Arguments) -> Value:
    definition = nested.definition
    operands = bound_operands(lowering, definition, nested.defaults, portable(lowering, arguments))
    nested, inputs = closed(lowering, nested, escapes=False), dict(operands)
    values = varying_values(nested.captured)
    for name, operand in operands.items():
        if isinstance(operand, Value):  # no constant, as the function may call itself
            inputs[name] = Value(operand.type)
        values += [operand] if isinstance(operand, Value) else varying_values(operand)
    if function := lowering.enclosing.get(definition.node):
        if len(values) != len(function.parameters):
            raise lowering.error("a function that calls itself must annotate its parameters")
        pairs = zip(values, function.parameters)
        fitted = [lowering.coerce(value, p.type, "an argument") for value, p in pairs]
        return emit_call(lowering, function, fitted)
    result = declared_types(definition).get("return")
    return splice(lowering, _function(lowering, nested, inputs, result).graph, values)


def _closure(lowering: Lowering, nested: Nested, wanted: Type | None) -> Value:
    nested, declared = closed(lowering, nested), declared_types(nested.definition)
    if nested.definition.node in lowering.enclosing:
        raise lowering.error("a nested function cannot hold itself as a value; define it outside")
    names = [arg.arg for arg in parameter_nodes(nested.definition.node)]
    offered = wanted.args[:-1] if wanted else [types.TENSOR] * len(names)
    if len(offered) != len(names):
        return _wrapped(lowering, Static(nested), offered, wanted)
    inputs = {name: Value(declared.get(name, type_)) for name, type_ in zip(names, offered)}
    function = _function(
        lowering, nested, inputs, declared.get("return", wanted and wanted.args[-1])
    )
    return lowering.primitive("Closure", varying_values(nested.captured), function)


def _wrapped(
    lowering: Lowering, callee: Static, takes: Sequence[Type], wanted: Type | None
) -> Value:
    """Anything that can be called becomes a value by way of a lambda that calls it."""
    inputs = {f"arg{at}": Value(type_) for at, type_ in enumerate(takes)}
    parameters = ast.arguments([], [ast.arg(name) for name in inputs], None, [], [], None, [])
    function, *args = (ast.Name(name, ast.Load()) for name in ("callee", *inputs))
    body = ast.copy_location(ast.Call(function, list(args), []), lowering.here)
    node = as_function(ast.copy_location(ast.Lambda(parameters, body), lowering.here))
    nested = replace(_nested(lowering, node).thing, aliases={}, captured={"callee": callee})
    made = _function(lowering, nested, inputs, wanted and wanted.args[-1])
    return lowering.primitive("Closure", varying_values(callee), made)


@lowers(Held)
def _held(lowering: Lowering, node: Held) -> Value:
    """The wanted type gives the types that the function does not declare."""
    thing, options = node.static.thing, node.wanted.options if node.wanted else ()
    wanted = next((option for option in options if option.name == "Callable"), None)
    if isinstance(thing, Nested):
        return _closure(lowering, thing, wanted)
    if isinstance(thing, Choice):
        return lowering.among(thing, lambda option: lowering.fit(option, wanted))
    if isinstance(thing, tuple | list | dict) and node.wanted and node.wanted.args:
        return lowering.value(_display(thing, node.wanted), node.wanted)
    function = lowering.scope.function(thing)
    if function and (wanted is None or types.is_subtype(function.type(), wanted)):
        return lowering.primitive("Closure", [], function)
    if wanted and (callable(thing) or isinstance(thing, Method | Partial)):
        return _wrapped(lowering, portable(lowering, node.static), wanted.args[:-1], wanted)
    if isinstance(thing, OpFunction):
        return _wrapped(lowering, node.static, [types.TENSOR], None)
    raise lowering.error(f"{described(thing)} is not a value that a script can hold")


def _display(items: Any, wanted: Type) -> ast.expr:
    """Syntax that builds a container of functions."""

    def given(item: Any) -> ast.expr:
        return Given(item) if isinstance(item, Value | Static) else ast.Constant(item)

    if isinstance(items, dict):
        return ast.Dict([given(key) for key in items], [given(item) for item in items.values()])
    parts = [given(item) for item in items]
    return ast.Tuple(parts, ast.Load()) if wanted.name == "Tuple" else ast.List(parts, ast.Load())

"""Nested functions and lambdas, and functions as values.

A nested function takes the variables that it captures as leading parameters. Those that may
change afterwards are passed as their cells.
"""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from embervm.frontend.definition import (
    Definition,
    assigned_names,
    assignments,
    own_nodes,
    parameter_nodes,
)
from embervm.frontend.lowering.context import Lowering, lowers
from embervm.frontend.lowering.functions import Input, Shared, lower_function, parameter_type
from embervm.frontend.lowering.operands import (
    Arguments,
    Given,
    Held,
    Method,
    Nested,
    Operand,
    Static,
)
from embervm.frontend.lowering.templates import as_input, bound_operands, declared_result, splice
from embervm.frontend.lowering.variables import Undefined, Variable
from embervm.frontend.python.functions import declared_function
from embervm.frontend.signatures import annotations_of, defaults_of, resolve_at
from embervm.ops import types
from embervm.ops.schema import Argument
from embervm.ops.types import Type
from embervm.vm.function import Function, Signature
from embervm.vm.ir import Form, Graph, Node, Value


def _definition(nested: Nested) -> Definition:
    return replace(nested.around, node=nested.node, python=None, owner=None, mode_blocks=[])


def _nonlocals(node: ast.AST) -> set[str]:
    return {
        name for inner in ast.walk(node) if isinstance(inner, ast.Nonlocal) for name in inner.names
    }


def _share(lowering: Lowering, names: set[str]) -> None:
    """Move variables into cells, and fix their types."""
    variables = lowering.variables
    lowering.lessons.require_cells(names - variables.cells.keys())
    for name in names:
        if isinstance(variable := variables.find(name), Variable):
            variables.pinned[name] = variable.bound
            variables.put(name, variable._replace(type=variable.bound))


def _nested(lowering: Lowering, node: ast.FunctionDef) -> Static:
    nested = Nested(node, {}, lowering.definition)
    defaults = defaults_of(_definition(nested))
    nested.defaults = {name: lowering.operand(default) for name, default in defaults.items()}
    _share(lowering, {name for name in _nonlocals(node) if lowering.variables.find(name)})
    return Static(nested)


@lowers(ast.FunctionDef)
def _def(lowering: Lowering, node: ast.FunctionDef) -> None:
    if node.decorator_list:
        raise lowering.error("a decorator on a nested function is not supported; define it outside")
    lowering.variables.assign(node.name, _nested(lowering, node))


@lowers(ast.Lambda)
def _lambda(lowering: Lowering, node: ast.Lambda) -> Operand:
    body: list[ast.stmt] = [ast.copy_location(ast.Return(node.body), node.body)]
    return _nested(
        lowering, ast.copy_location(ast.FunctionDef("lambda", node.args, body, []), node)
    )


def _free_names(lowering: Lowering, nested: Nested, seen: set[Nested]) -> list[str]:
    """The variables that it uses, itself or through the nested functions that it calls."""
    node = nested.node
    own = {*assigned_names(node.body), *(arg.arg for arg in parameter_nodes(node))} - _nonlocals(
        node
    )
    used = {inner.id for inner in ast.walk(node) if isinstance(inner, ast.Name)}
    names = {name for name in used - own if lowering.variables.find(name)}
    seen.add(nested)
    for name in list(names):
        other = getattr(getattr(lowering.variables.find(name), "operand", None), "thing", None)
        if isinstance(other, Nested) and other not in seen:
            names.update(_free_names(lowering, other, seen))
    return sorted(names)


def _captures(lowering: Lowering, names: Sequence[str]) -> tuple[dict[str, Input], list[Value]]:
    variables, inputs, values = lowering.variables, dict[str, Input](), []
    for name in names:
        variable = variables.find(name)
        if isinstance(variable, Undefined | None):
            continue
        if name in variables.pinned:
            inputs[name] = Shared(variables.pinned[name])
            values.append(variables.cells[name])
        else:
            inputs[name] = as_input(lowering, operand := variables.read(name, variable))
            values += [lowering.fit(operand)] if parameter_type(inputs[name]) else []
    return inputs, values


def _function(
    lowering: Lowering, nested: Nested, inputs: Mapping[str, Input], result: Type | None
) -> Function:
    definition = _definition(nested)
    listed = ((name, parameter_type(given)) for name, given in inputs.items())
    signature = Signature([Argument(name, type_) for name, type_ in listed if type_], result)

    def lower(function: Function) -> Graph:
        enclosing = lowering.enclosing | {nested.node: function}
        return lower_function(definition, nested.node.name, inputs, result, enclosing)

    function = Function(nested.node.name, lambda: signature, lower)
    function.graph  # noqa: B018  # so that its errors come now
    return function


def call_nested(lowering: Lowering, nested: Nested, arguments: Arguments) -> Value:
    definition = _definition(nested)
    if nested.around.source is not lowering.definition.source:
        raise lowering.error(
            "to pass a lambda or nested function on, annotate the parameter as Callable"
        )
    operands = bound_operands(lowering, definition, nested.defaults, arguments)
    inputs, values = _captures(lowering, _free_names(lowering, nested, set()))
    for name, operand in operands.items():
        inputs[name] = operand if isinstance(operand, Static) else operand.type
        values += [operand] if isinstance(operand, Value) else []
    if function := lowering.enclosing.get(nested.node):  # it calls itself
        fitted = [
            lowering.coerce(v, p.type, f"'{p.name}'") for v, p in zip(values, function.parameters)
        ]
        return lowering.emit(Node(Form.CALL, fitted, [function.result], function))[0]
    return splice(
        lowering, _function(lowering, nested, inputs, declared_result(definition)).graph, values
    )


def _changing(lowering: Lowering) -> set[str]:
    """The variables that may be assigned more than once."""
    node = lowering.definition.node
    counts = Counter([*assignments(node.body), *(arg.arg for arg in parameter_nodes(node))])
    loops = [inner for inner in own_nodes(node.body) if isinstance(inner, ast.For | ast.While)]
    return {name for name, count in counts.items() if count > 1} | set(assignments(loops))


def _closure(lowering: Lowering, nested: Nested, wanted: Type | None) -> Value:
    definition = _definition(nested)
    names, annotations = _free_names(lowering, nested, set()), annotations_of(definition)
    _share(lowering, (_changing(lowering) - lowering.variables.aliases.keys()).intersection(names))
    inputs, values = _captures(lowering, names)
    args = parameter_nodes(nested.node)
    offered = wanted.args[:-1] if wanted else [types.TENSOR] * len(args)
    if len(offered) != len(args):
        raise lowering.error(f"the function takes {len(args)} arguments, but must be {wanted}")
    for arg, type_ in zip(args, offered):
        annotation = annotations.get(arg.arg)
        inputs[arg.arg] = resolve_at(annotation, definition, arg) if annotation else type_
    result = declared_result(definition) or (wanted and wanted.args[-1])
    return lowering.primitive("Closure", values, _function(lowering, nested, inputs, result))


@lowers(Held)
def _held(lowering: Lowering, node: Held) -> Value:
    """The wanted type gives the types that the function does not declare."""
    static, thing = node.static, node.static.thing
    options = node.wanted.options if node.wanted else ()
    wanted = next((option for option in options if option.name == "Callable"), None)
    if isinstance(thing, Nested):
        return _closure(lowering, thing, wanted)
    if function := declared_function(thing):
        return lowering.primitive("Closure", [], function)
    if not (wanted and (callable(thing) or isinstance(thing, Method))):
        raise lowering.error(f"{_described(thing)} is not a value that a script can hold")
    # Anything else that can be called is wrapped in a lambda that calls it.
    names = [f"arg{i}" for i in range(len(wanted.args) - 1)]
    callee: ast.expr = Given(static)
    if isinstance(thing, Method):
        lowering.variables.assign("receiver@", thing.receiver)
        callee = ast.Attribute(ast.Name("receiver@", ast.Load()), thing.name, ast.Load())
    parameters = ast.arguments([], [ast.arg(name) for name in names], None, [], [], None, [])
    body = ast.Call(callee, [ast.Name(name, ast.Load()) for name in names], [])
    wrapper = ast.copy_location(
        ast.Lambda(parameters, ast.copy_location(body, lowering.here)), lowering.here
    )
    return lowering.value(wrapper, wanted)


def _described(thing: object) -> str:
    if isinstance(thing, Method):
        return f"the method '{thing.name}', without a call,"
    name = getattr(thing, "__name__", None)
    return f"'{name}'" if name else f"a Python {type(thing).__name__}"

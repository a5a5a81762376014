"""Calls whose target is known: an operator, a compiled function, or a template."""

from __future__ import annotations

from operator import itemgetter

from embervm.frontend.lowering.calls import closures, templates
from embervm.frontend.lowering.calls.arguments import broadcast, gathered, match
from embervm.frontend.lowering.core.context import Lowering
from embervm.frontend.lowering.core.functions import emit_call
from embervm.frontend.lowering.core.operands import Arguments, Operand, Spread, Static
from embervm.frontend.semantics.annotations import Vague
from embervm.frontend.semantics.definition import Definition
from embervm.frontend.semantics.parameters import Parameters
from embervm.frontend.semantics.signatures import (
    annotations_of,
    declared_types,
    defaults_of,
    variants_of,
)
from embervm.ops.core import types
from embervm.ops.core.types import TENSOR
from embervm.ops.dispatch.functions import takes
from embervm.ops.registry import table
from embervm.ops.registry.binding import conversion_cost
from embervm.ops.registry.schema import Argument
from embervm.vm.ir.graph import Value
from embervm.vm.ir.source import CompileError
from embervm.vm.runtime.function import Function


def expand(lowering: Lowering, definition: Definition, arguments: Arguments) -> Value:
    return templates.expand(lowering, definition, closures.portable(lowering, arguments))


def call_operator(lowering: Lowering, name: str, arguments: Arguments) -> Value:
    if arguments.mappings:
        raise lowering.error("** cannot be used in a call to an operator; pass each by name")
    positional = list(arguments.positional)
    if any(isinstance(arg, Spread) for arg in positional):  # sizes, as in view(2, *shape)
        start = [getattr(arg, "type", None) is TENSOR for arg in positional].index(False)
        positional[start:] = [gathered(lowering, positional[start:])]
    args = [lowering.fit(arg) for arg in positional if not isinstance(arg, Spread)]
    keywords = {key: lowering.fit(operand) for key, operand in arguments.keywords.items()}
    if "out" in keywords and keywords["out"].type is types.NONE:
        del keywords["out"]
    if "requires_grad" in keywords and not takes(table.overloads(name), "requires_grad"):
        required = keywords.pop("requires_grad")
        result = lowering.op(name, *args, **keywords)
        is_off = required.is_constant and not required.constant
        return result if is_off else lowering.op("aten::requires_grad_", result, required)
    return lowering.op(name, *args, **keywords)


def _needs_template(lowering: Lowering, function: Function, given: dict[str, Operand]) -> bool:
    """Whether an argument is not what a parameter without an annotation is taken to be."""
    definition, signature = function.definition, function.signature
    if definition is None or not definition.python:
        return False
    promised = () if definition.is_library else annotations_of(definition)

    def fits(parameter: Argument, operand: Operand) -> bool:
        if isinstance(operand, Static):
            return parameter.name == signature.kwargs and not operand.thing
        actual = lowering.presumption(operand) or operand.type
        if parameter.name == signature.varargs and actual.name == "Tuple":
            return not actual.args
        return types.is_subtype(actual, parameter.type)

    return not all(p.name in promised or fits(p, given[p.name]) for p in signature.parameters)


def _matched(lowering: Lowering, function: Function, arguments: Arguments) -> dict[str, Operand]:
    return match(lowering, Parameters.of_function(function), arguments)


def _overload_for(lowering: Lowering, definition: Definition, arguments: Arguments) -> Definition:
    """The variant whose parameters the arguments fit best."""
    given = match(lowering, Parameters.of(definition.node, defaults_of(definition)), arguments)
    actual = {name: v.type for name, v in given.items() if isinstance(v, Value)}
    fitting = []
    for variant in variants_of(definition):
        declared = declared_types(variant).items()
        costs = [conversion_cost(actual[n], wanted, True) for n, wanted in declared if n in actual]
        if None not in costs:
            fitting.append((sum(filter(None, costs)), variant))
    if not fitting:
        listed = ", ".join(f"{name}: {type_}" for name, type_ in actual.items())
        raise lowering.error(f"no overload of {definition.node.name}() takes ({listed})")
    return min(fitting, key=itemgetter(0))[1]


def _fitted(lowering: Lowering, function: Function, given: dict[str, Operand]) -> list[Value]:
    inputs, name = [], function.name.rpartition(".")[2]
    for parameter in function.parameters:
        role = f"'{parameter.name}' of {name}()"
        operand = broadcast(lowering, given[parameter.name], parameter.length)
        if parameter.name == function.signature.kwargs and isinstance(operand, Value):
            operand = lowering.coerce(operand, parameter.type, role, copies=True)
        inputs.append(lowering.release(lowering.fit(operand, parameter.type, role)))
    return inputs


def function_inputs(lowering: Lowering, function: Function, arguments: Arguments) -> list[Value]:
    return _fitted(lowering, function, _matched(lowering, function, arguments))


def call_function(lowering: Lowering, function: Function, arguments: Arguments) -> Value:
    if function.definition and function.definition.overloads:
        return expand(lowering, _overload_for(lowering, function.definition, arguments), arguments)
    try:
        try:
            given = _matched(lowering, function, arguments)
        except Vague:
            if not (function.definition and function.definition.python):
                raise
            return expand(lowering, function.definition, arguments)
        if _needs_template(lowering, function, given):
            return expand(lowering, function.definition, arguments)
        return emit_call(lowering, function, _fitted(lowering, function, given))
    except CompileError as error:
        here = lowering.definition.position(lowering.here)
        if error.position is None:
            error.position = here
        elif error.position.function != here.function:
            error.add_note(f"It is needed by\n{here.show()}")
        raise

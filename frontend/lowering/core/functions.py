"""Lowering a whole function."""

from __future__ import annotations

import ast
from collections.abc import Mapping
from itertools import count

from embervm.frontend.lowering.core.context import Lowering, lowers
from embervm.frontend.lowering.core.depth import check_blocks, room_to_recurse
from embervm.frontend.lowering.core.operands import (
    Given,
    Nested,
    Operand,
    Shared,
    Static,
    map_values,
    thing_of,
)
from embervm.frontend.semantics.definition import Definition, own_nodes
from embervm.frontend.semantics.inference import InferredTypes, merged_type
from embervm.ops.core import types
from embervm.ops.core.types import Type
from embervm.vm.ir.graph import Graph, Node, NodeKind, Value
from embervm.vm.runtime.function import Function

_RESULT = "result"
_CAREFUL_ATTEMPTS = 4  # after these, whatever may need a cell gets one: each would cost an attempt


def lower_function(
    definition: Definition,
    name: str,
    inputs: Mapping[str, Operand],
    result: Type | None,
    caller: Lowering | None = None,
    nested: Nested | None = None,
) -> Graph:
    """Lower the body, and infer the result if none is given.

    Each value among what `nested` captures and the `inputs` becomes a parameter, unless it is
    a constant.
    """
    inference, attempts = InferredTypes(), count()

    def attempt() -> Graph:
        definition.missing.clear()
        if next(attempts) >= _CAREFUL_ATTEMPTS and inference.cells:
            inference.cells |= definition.cell_names
        lowering = Lowering(definition, inference, result, caller)
        _enter(lowering, inputs, nested)
        body: list[ast.stmt] = [*definition.node.body, _End()]
        if blocks := definition.mode_blocks:
            body = [ast.With([ast.withitem(Given(Static(block))) for block in blocks], body)]
        lowering.statements(body)
        return Graph(name, lowering.block, result or _inferred_result(lowering))

    try:
        with room_to_recurse():
            graph = inference.attempt(attempt)
    except RecursionError:
        message = "the code, with the functions that it calls, is nested too deeply"
        raise definition.error(message, definition.node) from None
    check_blocks(graph)
    return graph


def _enter(lowering: Lowering, inputs: Mapping[str, Operand], nested: Nested | None) -> None:
    variables, definition = lowering.variables, lowering.definition

    def received(value: Value) -> Value:
        if value.is_constant:
            return lowering.constant(value.constant, value.type)
        lowering.block.parameters.append(parameter := Value(value.type))
        if presumed := lowering.caller and lowering.caller.presumption(value):
            lowering.presumed[parameter] = presumed
        return parameter

    visible = {}
    if nested:
        captured = map_values(nested.captured, received)
        for name in definition.free_names:
            if operand := captured.get(nested.aliases.get(name, name)):
                visible[name] = _with_siblings(operand, captured)
    visible |= map_values(dict(inputs), received)
    for name in sorted(lowering.inference.cells):
        variables.cells[name] = lowering.primitive("Cell", [])
        variables.cells[name].name = name
    for name, operand in visible.items():
        if isinstance(shared := thing_of(operand), Shared):
            variables.adopt(name, shared)
        else:
            variables.assign(name, operand)
    if definition.owner:  # each class compiles its methods for itself
        lowering.exact.update(lowering.block.parameters[:1])


def _with_siblings(operand: Operand, captured: dict[str, Operand]) -> Operand:
    """Functions that were defined side by side see the same variables, and each other."""
    other = thing_of(operand)
    if isinstance(other, Nested) and other.captured is None:
        return Static(Nested(other.definition, other.defaults, other.aliases, captured))
    return operand


class _End(ast.stmt):
    """Where control runs off the end of the function."""

    _fields = ()


@lowers(_End)
def _end(lowering: Lowering, node: _End) -> None:
    if lowering.result and not types.is_subtype(types.NONE, lowering.result):
        if getattr(lowering.definition.python, "__isabstractmethod__", False):
            lowering.fail(NotImplementedError, "the method is abstract")
        if isinstance(lowering.definition.node.body[-1], ast.Match):
            lowering.fail(TypeError, f"no case matches, but the result must be {lowering.result}")
        raise lowering.error(f"the function must return {lowering.result} on every path")
    lowering.lower(ast.Return(None))


def _inferred_result(lowering: Lowering) -> Type:
    assumed = lowering.inference.type_for(_RESULT) or types.NEVER
    result = merged_type(assumed, *(value.type for value in lowering.returned))
    if lowering.calls_itself and result is not assumed:
        lowering.inference.revise(_RESULT, result)
        raise lowering.error("the result of this recursive function needs an annotation")
    return result


def emit_call(lowering: Lowering, function: Function, inputs: list[Value]) -> Value:
    """A function that calls itself gets its result from the paths on which it does not."""
    result, definition = function.signature.result, function.definition
    if not function.is_lowering:
        result = result if result and lowering.is_archive else function.graph.result
    elif result is None and definition is lowering.definition:
        lowering.calls_itself = True
        result = lowering.inference.type_for(_RESULT) or types.NEVER
    elif result is None:
        if any(isinstance(n, ast.Return) and n.value for n in own_nodes(definition.node.body)):
            raise lowering.error(f"'{definition.node.name}' is recursive: annotate its result")
        result = types.NONE
    return lowering.emit(Node(NodeKind.CALL, inputs, [result], function))[0]

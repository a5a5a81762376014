"""Functions that are compiled for each call, with its argument types and constants, and inlined.

That is how embervm's own Python functions, lambdas and nested functions are called, and any
function whose unannotated parameters turn out not to be tensors.
"""

from __future__ import annotations

import ast
import threading
from collections.abc import Mapping

from embervm.frontend.definition import Definition, parameter_nodes
from embervm.frontend.lowering.arguments import Parameters, match
from embervm.frontend.lowering.context import Lowering
from embervm.frontend.lowering.expressions import from_python
from embervm.frontend.lowering.functions import Checked, Input, Known, lower_function
from embervm.frontend.lowering.operands import Arguments, DeadEnd, Operand, Static
from embervm.frontend.signatures import annotations_of, defaults_of, resolve_at
from embervm.ops import types
from embervm.vm.function import Function
from embervm.vm.ir import Form, Graph, Node, Value, walk
from embervm.vm.passes.effects import is_mutable
from embervm.vm.passes.inline import inlined
from embervm.vm.source import CompileError

_DEEPEST = 24


class _Nesting(threading.local):
    depth = 0


_nesting = _Nesting()


def parameters_of(node: ast.FunctionDef, optional: Mapping[str, object]) -> Parameters:
    args = node.args
    positional = [arg.arg for arg in [*args.posonlyargs, *args.args]]
    star, stars = (arg.arg if arg else None for arg in (args.vararg, args.kwarg))
    return Parameters(
        node.name, positional, [a.arg for a in args.kwonlyargs], optional, star, stars
    )


def bound_operands(
    lowering: Lowering, definition: Definition, defaults: Mapping[str, object], arguments: Arguments
) -> dict[str, Operand]:
    """An operand for every parameter, converted to its annotation unless that is the library's."""
    node = definition.node
    given = match(lowering, parameters_of(node, defaults), arguments)
    annotations = {} if definition.is_library else annotations_of(definition)
    operands = {}
    for index, arg in enumerate(parameter_nodes(node)):
        name = arg.arg
        operand = given[name] if name in given else from_python(lowering, defaults[name])
        is_plain = arg not in (node.args.vararg, node.args.kwarg) and (
            index or not definition.owner
        )
        if name in annotations and is_plain:
            wanted = resolve_at(annotations[name], definition, arg)
            operand = lowering.cast(lowering.fit(operand, wanted, f"'{name}'"), wanted)
        operands[name] = operand
    return operands


def declared_result(definition: Definition) -> types.Type | None:
    annotations = {} if definition.is_library else annotations_of(definition)
    if "return" not in annotations:
        return None
    return resolve_at(annotations["return"], definition, definition.node)


def as_input(lowering: Lowering, operand: Operand) -> Input:
    if isinstance(operand, Static):
        return operand
    if operand.is_constant and not is_mutable(operand.type):
        return Known(operand.constant, operand.type)
    return Checked(operand.type) if operand in lowering.checked_optionals else operand.type


def splice(lowering: Lowering, graph: Graph, args: list[Value]) -> Value:
    """Put the body in place of a call, or call it where its returns are too tangled for that."""
    nodes = inlined(graph, args, lowering.definition.position(lowering.here))
    if nodes is None:
        return lowering.emit(Node(Form.CALL, args, [graph.result], Function.of_graph(graph)))[0]
    for node in walk(nodes):  # listings and the debugger name the caller's variables only
        for value in [*node.outputs, *(p for block in node.blocks for p in block.parameters)]:
            value.name = ""
    if nodes[-1].form is not Form.YIELD:
        lowering.block.nodes += nodes
        raise DeadEnd
    lowering.block.nodes += nodes[:-1]
    return lowering.cast(nodes[-1].inputs[0], graph.result)


def expand(lowering: Lowering, definition: Definition, arguments: Arguments) -> Value:
    operands = bound_operands(lowering, definition, defaults_of(definition), arguments)
    inputs = {name: as_input(lowering, operand) for name, operand in operands.items()}
    if _nesting.depth > _DEEPEST:
        raise lowering.error(f"'{definition.node.name}' is recursive: annotate its parameters")
    _nesting.depth += 1
    try:
        graph = lower_function(
            definition, definition.node.name, inputs, declared_result(definition)
        )
    except CompileError as error:
        if not definition.is_library:
            raise
        raise lowering.error(f"{definition.node.name}(): {error.message}") from error
    finally:
        _nesting.depth -= 1
    passed = (operands[parameter.name] for parameter in graph.body.parameters)
    return splice(lowering, graph, [lowering.fit(operand) for operand in passed])

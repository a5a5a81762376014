"""Functions that are compiled for each call, with its argument types and constants, and inlined.

That is how embervm's own Python functions, lambdas and nested functions are called, and any
function whose parameters do not say exactly what they take.
"""

from __future__ import annotations

from collections.abc import Mapping

from embervm.frontend.lowering.calls.arguments import broadcast, match
from embervm.frontend.lowering.core.context import Lowering
from embervm.frontend.lowering.core.functions import lower_function
from embervm.frontend.lowering.core.operands import Arguments, DeadEnd, Operand, varying_values
from embervm.frontend.semantics.annotations import broadcast_length
from embervm.frontend.semantics.definition import Definition, parameter_nodes
from embervm.frontend.semantics.parameters import Parameters
from embervm.frontend.semantics.signatures import annotations_of, declared_types, defaults_of
from embervm.vm.ir.graph import Graph, Node, NodeKind, Value, walk
from embervm.vm.ir.objects import ClassType
from embervm.vm.ir.source import CompileError
from embervm.vm.passes.inline import inlined
from embervm.vm.runtime.function import Function

_DEEPEST = 24


def bound_operands(
    lowering: Lowering, definition: Definition, defaults: Mapping[str, object], arguments: Arguments
) -> dict[str, Operand]:
    """An operand for every parameter, converted to its annotation."""
    node, declared = definition.node, declared_types(definition)
    given = match(lowering, Parameters.of(node, defaults), arguments)
    operands = {}
    for at, arg in enumerate(parameter_nodes(node)):
        name, operand = arg.arg, given[arg.arg]
        is_plain = arg not in (node.args.vararg, node.args.kwarg) and (at or not definition.owner)
        if name in declared and is_plain:
            wanted, length = declared[name], broadcast_length(annotations_of(definition)[name])
            operand = broadcast(lowering, operand, length)
            operand = lowering.cast(lowering.fit(operand, wanted, f"'{name}'"), wanted)
        operands[name] = lowering.release(operand) if isinstance(operand, Value) else operand
    return operands


def splice(lowering: Lowering, graph: Graph, args: list[Value]) -> Value:
    """Put the body in place of a call, or call it where its returns are too tangled for that."""
    nodes = inlined(graph, args, lowering.definition.position(lowering.here))
    if nodes is None:
        return lowering.emit(Node(NodeKind.CALL, args, [graph.result], Function.of_graph(graph)))[0]
    for node in walk(nodes):  # listings and the debugger name the caller's variables only
        for value in [*node.outputs, *(p for block in node.blocks for p in block.parameters)]:
            value.name = ""
    if nodes[-1].kind is not NodeKind.YIELD:
        lowering.block.nodes += nodes
        raise DeadEnd
    lowering.block.nodes += nodes[:-1]
    return lowering.cast(nodes[-1].inputs[0], graph.result)


def expand(lowering: Lowering, definition: Definition, arguments: Arguments) -> Value:
    name = definition.node.name
    operands = bound_operands(lowering, definition, defaults_of(definition), arguments)
    if lowering.depth > _DEEPEST:
        raise lowering.error(f"'{name}' is recursive: annotate its parameters")
    try:
        result = declared_types(definition).get("return")
        graph = lower_function(definition, name, operands, result, lowering)
    except CompileError as error:
        if not definition.is_library:
            raise
        raise lowering.error(f"{name.strip('_')}(): {error.message}") from error
    owner = definition.owner
    forward = owner.methods.get("forward") if owner and owner.is_module else None
    if owner and forward and forward.definition and forward.definition.node is definition.node:
        return _call_as_method(lowering, owner, graph, operands)
    if owner:
        owner.expanded.add(name)
    return splice(lowering, graph, varying_values(operands))


def _call_as_method(
    lowering: Lowering, owner: ClassType, graph: Graph, operands: Mapping[str, Operand]
) -> Value:
    """A module's call has to stay a call, with all its arguments, for hooks that come later."""
    received, inputs, parameters = iter(graph.body.parameters), [], []
    for name, operand in operands.items():
        for value in [operand] if isinstance(operand, Value) else varying_values(operand):
            inputs.append(value)
            parameters.append(Value(value.type) if value.is_constant else next(received))
            parameters[-1].name = name if value is operand else ""
    graph.body.parameters = parameters
    name = f"forward__{len(owner.methods)}"
    graph.name = f"{owner.name}.{name}"
    function = owner.methods[name] = Function.of_graph(graph)
    return lowering.emit(Node(NodeKind.CALL, inputs, [graph.result], function))[0]

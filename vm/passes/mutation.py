"""Which values a function may write to, directly or through whatever shares their memory."""

from __future__ import annotations

from collections.abc import Iterator

from embervm.ops.registry.operator import Kind
from embervm.vm.ir.graph import LOOPS, Graph, Node, NodeKind, Value, feeders, walk
from embervm.vm.passes.effects import is_active, is_mutable, runs_unknown_code


def _written_inputs(node: Node, written: set[Value]) -> Iterator[Value]:
    """Those that the node may write or hand on, or that a written result may be part of."""
    operator = node.operator
    if runs_unknown_code(node):
        yield from node.inputs
    elif operator and operator.kind is Kind.PRIMITIVE:
        if operator.writes or operator.written or not written.isdisjoint(node.outputs):
            yield from node.inputs
    elif operator:
        yield from (node.inputs[i] for i in operator.written if is_active(node))
        for source, output in zip(operator.sources, node.outputs):
            if source is not None and output in written:
                yield node.inputs[source]
    elif node.kind in LOOPS:
        if not written.isdisjoint([*node.outputs, *node.blocks[0].parameters]):
            yield from (value for end in [node, *feeders(node)] for value in end.inputs)
    elif node.blocks:
        for end in feeders(node):
            yield from (v for v, output in zip(end.inputs, node.outputs) if output in written)


def written_values(graph: Graph, result_is_written: bool) -> set[Value]:
    """What is stored, or given to unknown code, counts as written."""
    nodes = list(walk(graph.body.nodes))[::-1]
    written = {n.inputs[0] for n in nodes if n.kind is NodeKind.RETURN and result_is_written}
    count = -1
    while count != len(written):  # a loop carries values against the order of the walk
        count = len(written)
        for node in nodes:
            written.update([v for v in _written_inputs(node, written) if is_mutable(v.type)])
    return written

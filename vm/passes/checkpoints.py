"""Making code heed its thread's limits. This comes last, so no other pass needs to know of it."""

from __future__ import annotations

from embervm.ops.core import types
from embervm.ops.registry.operator import Tag
from embervm.vm.ir.graph import (
    LOOPS,
    Block,
    Graph,
    Node,
    NodeKind,
    Value,
    copy_graph,
    operator_node,
    walk,
)
from embervm.vm.ir.primitives import primitive
from embervm.vm.ir.source import Position

_TENSORS = (types.TENSOR, types.ARRAY)  # whose memory the allocator counts
_SMALL = {*types.NUMBERS, *types.CODES, types.NUMBER, types.NONE}


def _node(name: str, inputs: list[Value], position: Position | None) -> Node:
    return operator_node(primitive(name, [value.type for value in inputs]), inputs, position)


def _after(node: Node) -> list[Node]:
    """A checkpoint, unless the operator's time and memory are both small and fixed."""
    if not (operator := node.operator):
        return []
    touched = [*node.outputs, *(node.inputs[position] for position in operator.written)]
    seen = touched if Tag.moves_values in operator.tags else touched + node.inputs
    if all(value.type in _SMALL for value in seen):
        return []
    sized = [value for value in touched if value.type not in _SMALL and value.type not in _TENSORS]
    return [_node("Checkpoint", sized[:1], node.position)]


def _opening(region: Node, block: Block) -> list[Node]:
    if region.kind is NodeKind.TRY and block is region.blocks[1]:
        return [_node("Handle", block.parameters, None)]
    if region.kind is NodeKind.FINALLY and block is region.blocks[1]:  # it could `return`
        return [_node("Checkpoint", [], region.position)]
    return [_node("Checkpoint", [], region.position)] if region.kind in LOOPS else []


def with_checkpoints(graph: Graph) -> Graph:
    """At the start of each call and each round, and after each operator that may take long."""
    graph = copy_graph(graph)
    regions = [node for node in walk(graph.body.nodes) if node.blocks]
    openings = [(block, _opening(region, block)) for region in regions for block in region.blocks]
    for block, opening in [(graph.body, [_node("Checkpoint", [], None)]), *openings]:
        block.nodes = opening + [new for node in block.nodes for new in (node, *_after(node))]
    return graph

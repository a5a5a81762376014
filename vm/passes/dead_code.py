"""Removing what is never used. A call that may raise stays: its error is an effect."""

from __future__ import annotations

from embervm.vm.ir.graph import EXITS, LOOPS, Block, Graph, Node, NodeKind, Value, feeders
from embervm.vm.passes.effects import effects_of, may_raise


def _is_removable(node: Node) -> bool:
    if node.kind is NodeKind.IF:
        return all(
            len(block.nodes) == 1 and block.exit.kind is NodeKind.YIELD for block in node.blocks
        )
    if operator := node.operator:
        return not may_raise(operator) and not effects_of(node).writes
    return node.kind is NodeKind.CONSTANT


def _sweep(block: Block, used: set[Value]) -> None:
    kept = []
    for node in reversed(block.nodes):
        if node.blocks and node.kind not in LOOPS:
            wanted = [output in used for output in node.outputs]
            node.outputs = [output for output in node.outputs if output in used]
            for exit_ in feeders(node):
                exit_.inputs = [value for value, keep in zip(exit_.inputs, wanted) if keep]
        for inner in node.blocks:
            _sweep(inner, used)
        if node.kind in EXITS or not used.isdisjoint(node.outputs) or not _is_removable(node):
            used.update(node.inputs)
            kept.append(node)
    block.nodes = kept[::-1]


def remove_dead_code(graph: Graph) -> None:
    _sweep(graph.body, set())

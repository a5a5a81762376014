"""Moving work that is the same in every round out of its loop."""

from __future__ import annotations

from embervm.vm.ir.graph import LOOPS, Block, Graph, Node, NodeKind, Value
from embervm.vm.passes.effects import (
    conflicts,
    effects_of,
    exposed_values,
    is_shareable,
    may_raise,
    writes_of,
)
from embervm.vm.passes.rewriting import Rewriter


def _may_fail(node: Node) -> bool:
    """A cast raises nothing itself, but holds only after the test that it relies on."""
    operator = node.operator
    return operator is not None and (may_raise(operator) or operator.name == "prim::unchecked_cast")


class _Hoister(Rewriter):
    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self.exposed = exposed_values(graph)

    def visit(self, node: Node) -> None:
        for block in node.blocks:
            self.rewrite(block)
        hoisted = self.invariants(node) if node.kind in LOOPS else []
        if node.kind is NodeKind.FOR and any(map(_may_fail, hoisted)):
            self.emit_guarded(node, hoisted)
        else:
            self.block.nodes += hoisted
            self.emit(node)

    def invariants(self, loop: Node) -> list[Node]:
        """Take them out of the body. One that may fail must be the first to do anything."""
        (body,) = loop.blocks
        writes, varying = writes_of(body.nodes), set(body.parameters)
        is_sure = loop.kind is NodeKind.LOOP or loop.inputs[0].made_by("prim::range") is not None
        hoisted, kept = [], []
        for node in body.nodes:
            reads, own_writes = effects_of(node)
            movable = node.kind is NodeKind.CONSTANT or (
                node.operator is not None
                and not (own_writes or conflicts(reads, writes))
                and varying.isdisjoint(node.inputs)
                and is_shareable(node, self.exposed)
                and (is_sure or not _may_fail(node))
            )
            if movable:
                hoisted.append(node)
            else:
                kept.append(node)
                varying.update(node.outputs)
                is_sure = is_sure and not (own_writes or node.blocks or _may_fail(node))
        body.nodes = kept
        return hoisted

    def emit_guarded(self, loop: Node, hoisted: list[Node]) -> None:
        """Run the hoisted nodes, and the loop, only if its range has an item."""
        guard = Node(NodeKind.IF, self.primitives("has_items", loop.inputs[:1]))
        guard.outputs, loop.outputs = loop.outputs, [Value(v.type, loop) for v in loop.outputs]
        for output in guard.outputs:
            output.node = guard
        runs = Block((), [*hoisted, loop, Node(NodeKind.YIELD, loop.outputs)])
        guard.blocks = [runs, Block((), [Node(NodeKind.YIELD, loop.carried)])]
        self.emit(guard)


def hoist_invariants(graph: Graph) -> None:
    _Hoister(graph).rewrite(graph.body)

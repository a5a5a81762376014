"""The forward walk that most passes share."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from embervm.vm.ir.builder import Builder
from embervm.vm.ir.graph import Block, Node, NodeKind, Value, falls_through


class Rewriter(Builder):
    """Rebuilds blocks in order. A pass overrides `visit`, which emits what replaces a node."""

    def __init__(self) -> None:
        super().__init__()
        self.replaced: dict[Value, Value] = {}

    def rewrite(self, block: Block) -> None:
        with self.inside(Block()) as rebuilt:
            self.feed(block.nodes)
        block.nodes = rebuilt.nodes

    def feed(self, nodes: Iterable[Node]) -> None:
        replaced, outer = self.replaced, self.position
        for node in nodes:
            if self.block.is_closed:
                break
            node.inputs = [replaced.get(value, value) for value in node.inputs]
            self.position = node.position
            self.visit(node)
        self.position = outer

    def visit(self, node: Node) -> None:
        for block in node.blocks:
            self.rewrite(block)
        self.emit(node)

    def emit(self, node: Node) -> list[Value]:
        super().emit(node)
        if node.blocks and not falls_through(node):
            self.leave(NodeKind.UNREACHABLE)
        return node.outputs

    def replace(self, node: Node, values: Sequence[Value]) -> None:
        self.replaced.update(zip(node.outputs, values))

    def splice(self, node: Node, nodes: Sequence[Node]) -> None:
        """Put the nodes of a block in place of `node`, whose outputs are what they yield."""
        *body, exit_ = nodes
        if exit_.kind is NodeKind.YIELD:
            self.feed(body)
            self.replace(node, [self.replaced.get(value, value) for value in exit_.inputs])
        else:
            self.feed(nodes)

"""The forward walk that most passes share."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from embervm.ops.core.types import Type
from embervm.vm.ir.graph import EXITS, Block, Node, NodeKind, Value, constant_node, falls_through


class Rewriter:
    """Rebuilds blocks in order. A pass overrides `visit`, which emits what replaces a node."""

    def __init__(self) -> None:
        self.replaced: dict[Value, Value] = {}
        self.nodes: list[Node] = []

    def rewrite(self, block: Block) -> None:
        outer, self.nodes = self.nodes, []
        self.feed(block.nodes)
        block.nodes, self.nodes = self.nodes, outer

    def feed(self, nodes: Iterable[Node]) -> None:
        replaced = self.replaced
        for node in nodes:
            if self.is_closed:
                return
            node.inputs = [replaced.get(value, value) for value in node.inputs]
            self.visit(node)

    @property
    def is_closed(self) -> bool:
        return bool(self.nodes) and self.nodes[-1].kind in EXITS

    def visit(self, node: Node) -> None:
        for block in node.blocks:
            self.rewrite(block)
        self.emit(node)

    def emit(self, node: Node) -> list[Value]:
        self.nodes.append(node)
        if node.blocks and not falls_through(node):
            self.nodes.append(Node(NodeKind.UNREACHABLE))
        return node.outputs

    def replace(self, node: Node, values: Sequence[Value]) -> None:
        self.replaced.update(zip(node.outputs, values))

    def constant(self, value: object, type_: Type, origin: Node) -> Value:
        return self.emit(constant_node(value, type_, origin.position))[0]

    def splice(self, node: Node, nodes: Sequence[Node]) -> None:
        """Put the nodes of a block in place of `node`, whose outputs are what they yield."""
        *body, exit_ = nodes
        if exit_.kind is NodeKind.YIELD:
            self.feed(body)
            self.replace(node, [self.replaced.get(value, value) for value in exit_.inputs])
        else:
            self.feed(nodes)

"""Replacing an object that never leaves the function by its attributes' values."""

from __future__ import annotations

from embervm.vm.ir.graph import Block, Graph, Node, Value, walk
from embervm.vm.passes.rewriting import Rewriter


def _is(node: Node, name: str) -> bool:
    return node.operator is not None and node.operator.name == name


def _local_objects(graph: Graph) -> set[Value]:
    """Objects that are only read, or set in the block that made them before they are read."""
    homes: dict[Value, Block] = {}
    assigned: set[tuple[Value, str]] = set()
    escaping: set[Value] = set()

    def scan(block: Block) -> None:
        for node in block.nodes:
            others = node.inputs
            if _is(node, "prim::CreateObject"):
                homes[node.outputs[0]] = block
            elif _is(node, "prim::SetAttr") and homes.get(node.inputs[0]) is block:
                assigned.add((node.inputs[0], node.detail.detail))
                others = node.inputs[1:]
            elif _is(node, "prim::GetAttr") and (node.inputs[0], node.detail.detail) in assigned:
                others = []
            escaping.update(others)
            for inner in node.blocks:
                scan(inner)

    if any(_is(node, "prim::CreateObject") for node in walk(graph.body.nodes)):
        scan(graph.body)
    return homes.keys() - escaping


class _Dissolver(Rewriter):
    def __init__(self, objects: set[Value]) -> None:
        super().__init__()
        self.attributes: dict[Value, dict[str, Value]] = {value: {} for value in objects}

    def visit(self, node: Node) -> None:
        if node.inputs and node.inputs[0] in self.attributes:
            attributes, name = self.attributes[node.inputs[0]], node.detail.detail
            if node.outputs:
                self.replace(node, [attributes[name]])
            else:
                attributes[name] = node.inputs[1]
        elif not (node.outputs and node.outputs[0] in self.attributes):
            super().visit(node)


def dissolve_objects(graph: Graph) -> None:
    if objects := _local_objects(graph):
        _Dissolver(objects).rewrite(graph.body)

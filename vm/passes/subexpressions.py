"""Common subexpressions."""

from __future__ import annotations

from collections.abc import Hashable
from functools import cache

from embervm.ops.registry.operator import Heap
from embervm.vm.ir.graph import LOOPS, Block, Graph, Node, NodeKind, Value
from embervm.vm.passes.effects import (
    Places,
    effects_of,
    exposed_values,
    is_mutable,
    is_shareable,
    writes_of,
)
from embervm.vm.passes.rewriting import Rewriter


def _identity(value: Value) -> Hashable:
    item = value.type.args[0] if value.type.name == "List" else value.type
    is_spelt = value.is_constant and isinstance(value.constant, int | float | str | list | None)
    if is_spelt and (value.constant is None or not is_mutable(item)):
        return value.type, repr(value.constant)  # which tells 0.0 from -0.0, and 1 from True
    return value


class _Merger(Rewriter):
    """A result stays available until something that it read is written, by a running clock."""

    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self.exposed = exposed_values(graph)
        self.available: dict[Hashable, tuple[Node, int]] = {}
        self.added: list[Hashable] = []
        self.written: dict[Hashable, int] = {}
        self.clock = 0
        self.identity = cache(_identity)  # a long constant list may have many uses

    def write(self, places: Places) -> None:
        self.clock += 1
        self.written.update(dict.fromkeys(places, self.clock))

    def rewrite(self, block: Block) -> None:
        outer, self.added = self.added, []
        super().rewrite(block)
        for key in self.added:
            self.available.pop(key, None)
        self.added = outer

    def visit(self, node: Node) -> None:
        reads, writes = effects_of(node)
        if node.kind is NodeKind.OP and not writes and is_shareable(node, self.exposed):
            detail = node.detail.detail
            key = node.detail.full_name, detail, *map(self.identity, node.inputs)
            earlier, time = self.available.get(key, (None, 0))
            stale = reads and any(self.written.get(p, 0) > time for p in (*reads, Heap.EVERYTHING))
            if earlier and not stale and _types(earlier) == _types(node):
                self.replace(node, earlier.outputs)
                return
            self.available[key] = node, self.clock
            self.added.append(key)
        if node.kind in LOOPS:
            self.write(writes_of([node]))
        super().visit(node)
        self.write(writes)


def _types(node: Node) -> list[object]:
    return [output.type for output in node.outputs]


def merge_subexpressions(graph: Graph) -> None:
    _Merger(graph).rewrite(graph.body)

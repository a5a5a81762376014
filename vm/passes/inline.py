"""Inlining calls."""

from __future__ import annotations

from collections.abc import Sequence
from math import inf
from typing import Any

from embervm.ops.core.types import Type
from embervm.vm.ir.graph import (
    LOOPS,
    Block,
    Graph,
    Node,
    NodeKind,
    Value,
    copy_nodes,
    feeders,
    size_of,
    walk,
)
from embervm.vm.ir.source import Position
from embervm.vm.passes.rewriting import Rewriter

_GROWTH = 10  # nodes that a function may take in for each of its own
_MOST_RETURNS = 40  # each nests the rest of its function once more
_DEEPEST = 64  # calls and blocks within each other, since passes recurse on both


def _returns(node: Node) -> bool:
    return any(inner.kind is NodeKind.RETURN for inner in walk([node]))


def _yielding(nodes: list[Node], result: Type, depth: int = 0) -> list[Node] | None:
    """Turn each `return` into a `yield` at the end, if that needs no flags and no copies."""
    at = next((i for i, node in enumerate(nodes) if _returns(node)), None)
    if at is None:
        return nodes
    node, rest = nodes[at], nodes[at + 1 :]
    if node.kind is NodeKind.RETURN:
        node.kind = NodeKind.YIELD
        return nodes
    open_ends = feeders(node)
    is_guard = node.kind is NodeKind.IF and len(open_ends) < 2
    is_last = node.kind in (NodeKind.SCOPE, NodeKind.FINALLY) and not open_ends
    if depth > _MOST_RETURNS or not (is_guard or is_last):
        return None
    if node.kind is NodeKind.FINALLY and any(map(_returns, node.blocks[1].nodes)):
        return None
    for block in node.blocks if is_guard else node.blocks[:1]:
        body = block.nodes
        if block.exit in open_ends:  # the rest of the function moves into this branch
            body = body[:-1] + copy_nodes(rest, dict(zip(node.outputs, block.exit.inputs)))
        if (converted := _yielding(body, result, depth + 1)) is None:
            return None
        block.nodes = converted
    node.outputs = [Value(result, node)]
    return [*nodes[: at + 1], Node(NodeKind.YIELD, node.outputs)]


def inlined(graph: Graph, args: Sequence[Value], call: Position | None) -> list[Node] | None:
    """A copy of the body that yields its result, or None if it cannot be inlined."""
    nodes = copy_nodes(graph.body.nodes, dict(zip(graph.body.parameters, args)), call)
    return _yielding(nodes, graph.result)


def _height(nodes: list[Node]) -> int:
    return max((1 + _height(block.nodes) for node in nodes for block in node.blocks), default=0)


class _Inliner(Rewriter):
    def __init__(self, budget: int, outside_loops: float) -> None:
        super().__init__()
        self.budget, self.outside_loops = budget, outside_loops
        self.taken = self.depth = self.loops = 0
        self.barred: set[Any] = set()  # callees that are being inlined, or that did not fit

    def rewrite(self, block: Block) -> None:
        self.depth += 1
        super().rewrite(block)
        self.depth -= 1

    def visit(self, node: Node) -> None:
        callee = node.detail
        most = self.budget if self.loops else min(self.budget, self.outside_loops)
        has_room = self.taken < most and self.depth < _DEEPEST
        if node.kind is NodeKind.CALL and has_room and callee not in self.barred:
            self.barred.add(callee)
            body = inlined(callee.graph, node.inputs, node.position)
            if body is not None and self.depth + _height(body) < _DEEPEST:
                self.taken += size_of(body)
                self.depth += 1
                self.splice(node, body)
                self.depth -= 1
                self.barred.remove(callee)
                return
        is_loop = node.kind in LOOPS
        self.loops += is_loop
        super().visit(node)
        self.loops -= is_loop


def inline_calls(graph: Graph, allowance: int = 100_000, outside_loops: float = inf) -> None:
    """Even the smallest function may take in `allowance` nodes, but fewer `outside_loops`."""
    _Inliner(allowance + _GROWTH * size_of(graph.body.nodes), outside_loops).rewrite(graph.body)

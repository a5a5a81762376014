"""Inlining calls."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from embervm.ops.types import Type
from embervm.vm.ir import Form, Graph, Node, Value, copy_nodes, feeders, walk
from embervm.vm.passes.rewriting import Rewriter
from embervm.vm.source import Position

_MOST_NODES = 100_000  # copied into one function
_DEEPEST = 40  # calls within calls, and early returns within one function


def _returns(node: Node) -> bool:
    return any(inner.form is Form.RETURN for inner in walk([node]))


def _yielding(nodes: list[Node], result: Type, depth: int = 0) -> list[Node] | None:
    """Turn each `return` into a `yield` at the end, if that needs no flags and no copies."""
    at = next((i for i, node in enumerate(nodes) if _returns(node)), None)
    if at is None:
        return nodes
    node, rest = nodes[at], nodes[at + 1 :]
    if node.form is Form.RETURN:
        node.form = Form.YIELD
        return nodes
    open_ends = feeders(node)
    is_guard = node.form is Form.IF and len(open_ends) < 2
    is_last = node.form in (Form.SCOPE, Form.FINALLY) and not open_ends
    if depth > _DEEPEST or not (is_guard or is_last):
        return None
    if node.form is Form.FINALLY and any(map(_returns, node.blocks[1].nodes)):
        return None
    for block in node.blocks if is_guard else node.blocks[:1]:
        body = block.nodes
        if block.exit in open_ends:  # the rest of the function moves into this branch
            body = body[:-1] + copy_nodes(rest, dict(zip(node.outputs, block.exit.inputs)))
        if (converted := _yielding(body, result, depth + 1)) is None:
            return None
        block.nodes = converted
    node.outputs = [Value(result, node)]
    return [*nodes[: at + 1], Node(Form.YIELD, node.outputs)]


def inlined(graph: Graph, args: Sequence[Value], call: Position | None) -> list[Node] | None:
    """A copy of the body that yields its result, or None if it cannot be inlined."""
    nodes = copy_nodes(graph.body.nodes, dict(zip(graph.body.parameters, args)), call)
    return _yielding(nodes, graph.result)


class _Inliner(Rewriter):
    def __init__(self) -> None:
        super().__init__()
        self.active: list[Any] = []
        self.budget = _MOST_NODES

    def visit(self, node: Node) -> None:
        callee = node.detail
        fits = self.budget > 0 and len(self.active) < _DEEPEST
        if node.form is Form.CALL and fits and callee not in self.active:
            body = inlined(callee.graph, node.inputs, node.position)
            if body is not None:
                self.budget -= sum(1 for _ in walk(body))
                self.active.append(callee)
                self.splice(node, body)
                self.active.pop()
                return
        super().visit(node)


def inline_calls(graph: Graph) -> None:
    _Inliner().rewrite(graph.body)

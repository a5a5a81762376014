"""Splitting a function into pieces, each of which can then be specialised by itself."""

from __future__ import annotations

from collections.abc import Sequence

from embervm.vm.ir.graph import LOOPS, Block, Graph, Node, NodeKind, copy_graph, walk
from embervm.vm.passes.outline import Caller, Outliner

_FEWEST_OPERATORS = 2  # on tensors; a piece with fewer would not repay its call
_FEWEST_IN_A_COLD_LOOP = 4


def _weight(nodes: Sequence[Node]) -> int:
    def weight(node: Node) -> int:
        if node.kind is NodeKind.CALL:
            return _FEWEST_OPERATORS * any(each.is_dispatched for each in node.detail.operators())
        return bool(node.operator and node.detail.is_dispatched)

    return sum(map(weight, walk(nodes)))


def _piece(nodes: Sequence[Node], later: Sequence[Node], outliner: Outliner) -> list[Node]:
    if _weight(nodes) < _FEWEST_OPERATORS:
        return list(nodes)
    constants = [node for node in nodes if node.kind is NodeKind.CONSTANT]
    others = [node for node in nodes if node.kind is not NodeKind.CONSTANT]
    read = {value for node in walk(later) for value in node.inputs}
    outputs = [value for node in others for value in node.outputs if value in read]
    return constants + outliner.outline(others, outputs)


def _split(block: Block, path: Sequence[Node], outliner: Outliner) -> None:
    *nodes, exit_ = block.nodes
    at = nodes.index(path[0]) if path and path[0] in nodes else len(nodes)
    before, culprit, after = nodes[:at], nodes[at : at + 1], nodes[at + 1 :]
    for node in culprit:
        for inner in node.blocks:
            _split(inner, path[1:], outliner.within(node, inner))
        if node.kind is NodeKind.CALL:
            culprit = [call := outliner.caller(node.detail.graph, node.inputs)]
            call.outputs, call.position, node.outputs[0].node = node.outputs, node.position, call
    after = _piece(after, [exit_], outliner)
    block.nodes = _piece(before, [*culprit, *after, exit_], outliner) + culprit + after
    if not block.is_closed:
        block.nodes.append(exit_)


def split_at(graph: Graph, path: Sequence[Node], caller: Caller) -> Graph:
    """A copy that keeps only the last node of the path, and the regions around that."""
    copy = copy_graph(graph)
    twins = dict(zip(walk(graph.body.nodes), walk(copy.body.nodes)))
    _split(copy.body, [twins[node] for node in path], Outliner(copy, caller))
    return copy


def split_loops(graph: Graph, caller: Caller) -> None:
    """The body of each outermost loop over tensors is a piece, which can get hot in one call."""

    def visit(block: Block, outliner: Outliner) -> None:
        for node in block.nodes:
            for inner in node.blocks:
                if node.kind not in LOOPS:
                    visit(inner, outliner)
                elif _weight(inner.nodes) >= _FEWEST_IN_A_COLD_LOOP:
                    _split(inner, (), outliner.within(node, inner))

    visit(graph.body, Outliner(graph, caller))

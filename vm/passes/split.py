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
            return _FEWEST_OPERATORS * sum(each.is_dispatched for each in node.detail.operators())
        return bool(node.operator and node.detail.is_dispatched)

    return sum(map(weight, walk(nodes)))


def _piece(nodes: Sequence[Node], later: Sequence[Node], outliner: Outliner) -> list[Node]:
    """Packing at the end stays outside, or the piece would have guards on what only passes by."""
    if _weight(nodes) < _FEWEST_OPERATORS:
        return list(nodes)
    constants = [node for node in nodes if node.kind is NodeKind.CONSTANT]
    others = [node for node in nodes if node.kind is not NodeKind.CONSTANT]
    packing: list[Node] = []
    while others[-1].operator and others[-1].detail.name == "prim::TupleConstruct":
        packing.insert(0, others.pop())
    read = {value for node in walk([*packing, *later]) for value in node.inputs}
    outputs = [value for node in others for value in node.outputs if value in read]
    return constants + outliner.outline(others, outputs) + packing


def _around(block: Block, at: int, outliner: Outliner) -> None:
    """Make pieces of what comes before and after one node."""
    *nodes, exit_ = block.nodes
    before, kept, after = nodes[:at], nodes[at : at + 1], nodes[at + 1 :]
    after = _piece(after, [exit_], outliner)
    block.nodes = _piece(before, [*kept, *after, exit_], outliner) + kept + after
    if not block.is_closed:
        block.nodes.append(exit_)


def split_at(graph: Graph, path: Sequence[Node], caller: Caller, plain_caller: Caller) -> Graph:
    """A copy that keeps only the last node of the path, and the regions and calls around that."""
    copy = copy_graph(graph)
    twins = dict(zip(walk(graph.body.nodes), walk(copy.body.nodes)))

    def split(block: Block, path: Sequence[Node], outliner: Outliner) -> None:
        node = twins.get(path[0]) if path else None
        if node is None or node not in block.nodes:
            return _around(block, len(block.nodes), outliner)
        at, rest = block.nodes.index(node), path[1:]
        for inner in node.blocks:
            split(inner, rest, outliner.within(node, inner))
        if node.kind is NodeKind.CALL:
            callee = node.detail.graph
            if rest:
                call = plain_caller(split_at(callee, rest, caller, plain_caller), node.inputs)
            else:
                call = caller(callee, node.inputs)
            call.outputs, call.position, node.outputs[0].node = node.outputs, node.position, call
            block.nodes[at] = call
        return _around(block, at, outliner)

    split(copy.body, path, Outliner(copy, caller))
    return copy


def split_loops(graph: Graph, caller: Caller) -> None:
    """The body of each outermost loop over tensors is a piece, which can get hot in one call."""

    def visit(block: Block, outliner: Outliner) -> None:
        for node in block.nodes:
            for inner in node.blocks:
                if node.kind not in LOOPS:
                    visit(inner, outliner)
                elif _weight(inner.nodes) >= _FEWEST_IN_A_COLD_LOOP:
                    _around(inner, len(inner.nodes), outliner.within(node, inner))

    visit(graph.body, Outliner(graph, caller))

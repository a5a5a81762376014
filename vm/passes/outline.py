"""Making a function of a run of nodes.

If the run has exits, the function returns which was taken and what that carries; its caller then
takes the exit.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from embervm.ops.core import types
from embervm.ops.core.types import Type
from embervm.vm.ir.builder import Builder
from embervm.vm.ir.graph import (
    LOOPS,
    Block,
    Graph,
    Node,
    NodeKind,
    Value,
    copy_nodes,
    falls_through,
    loop_exits,
    walk,
)

Caller = Callable[[Graph, Sequence[Value]], Node]  # makes the node that calls a new graph

# CPython compiles at most 20 nested loops and `try` parts, and recurses on nested statements.
# These say how much of that a region takes. A `for` may yet gain an `if` around it.
_WEIGHTS = {
    NodeKind.IF: 0.1,
    NodeKind.LOOP: 1,
    NodeKind.FOR: 1.1,
    NodeKind.TRY: 3,
    NodeKind.FINALLY: 3,
    NodeKind.SCOPE: 3,
}
_DEEPEST = 17
_OUTCOME = types.tuple_of(types.INT, types.ANY)


class Outliner(NamedTuple):
    graph: Graph
    caller: Caller
    carried: Sequence[Type] = ()  # by the loop around the nodes

    def within(self, region: Node, block: Block) -> Outliner:
        own = [parameter.type for parameter in block.parameters[region.kind is NodeKind.FOR :]]
        return self._replace(carried=own) if region.kind in LOOPS else self

    def outline(self, nodes: Sequence[Node], outputs: list[Value]) -> list[Node]:
        """The nodes that replace these. They define `outputs` anew, or else end the block."""
        goes_on = not nodes[-1].blocks or falls_through(nodes[-1])
        ending = Node(NodeKind.YIELD, outputs) if goes_on else Node(NodeKind.UNREACHABLE)
        body, build = Block((), [*nodes, ending]), Builder()
        leaving = [*loop_exits(body), *(n for n in walk(nodes) if n.kind is NodeKind.RETURN)]
        kinds = list(dict.fromkeys(exit_.kind for exit_ in leaving))
        numbers = {exit_: kinds.index(exit_.kind) for exit_ in leaving}
        _encode_exits(body, numbers | ({ending: len(kinds)} if goes_on else {}), bool(leaving))
        (payload,) = build.emit(self._call(body, _OUTCOME if leaving else types.ANY))
        if leaving:
            taken, payload = build.unpack(payload)
        for number, kind in enumerate(kinds):
            with build.when(*build.call("aten::eq.int", taken, build.constant(number))):
                wanted = [self.graph.result] if kind is NodeKind.RETURN else self.carried
                build.leave(kind, *build.unpack(build.cast(payload, types.tuple_of(*wanted))))
        if not goes_on:  # one of those exits is always taken
            build.leave(NodeKind.RAISE, build.primitive("Exception", [], AssertionError))
        elif build.unpack(build.cast(payload, types.tuple_of(*(v.type for v in outputs)))):
            build.block.exit.outputs = outputs
            for output in outputs:
                output.node = build.block.exit
        return build.block.nodes

    def _call(self, body: Block, result: Type) -> Node:
        """A call of a new function with this body, on the values that it takes from outside."""
        nodes = list(walk(body.nodes))
        own = {value for node in nodes for value in node.outputs}
        own.update(value for node in nodes for block in node.blocks for value in block.parameters)
        free = dict.fromkeys(value for node in nodes for value in node.inputs if value not in own)
        given = {
            value: Value(value.type, None, value.name) for value in free if not value.is_constant
        }
        constants = [value.node for value in free if value.node and value.is_constant]
        copied = Block(given.values(), copy_nodes([*constants, *body.nodes], dict(given)))
        return self.caller(Graph(self.graph.name, copied, result), list(given))


def _encode_exits(body: Block, exits: dict[Node, int], are_numbered: bool) -> None:
    for block in [body, *(block for node in walk(body.nodes) for block in node.blocks)]:
        if block.exit in exits:
            build, exit_ = Builder(block), block.nodes.pop()
            result = build.pack(exit_.inputs)
            if are_numbered:
                result = build.pack([build.constant(exits[exit_]), result], _OUTCOME)
            build.leave(NodeKind.RETURN, result)


def _flatten(block: Block, depth: float, outliner: Outliner) -> None:
    nodes = []
    for node in block.nodes:
        inside = depth + _WEIGHTS.get(node.kind, 0)
        if inside > _DEEPEST:
            nodes += outliner.outline([node], node.outputs)
            if nodes[-1].kind is NodeKind.RAISE:
                break
            continue
        nodes.append(node)
        for inner in node.blocks:
            _flatten(inner, inside, outliner.within(node, inner))
    block.nodes = nodes


def outline_deep_regions(graph: Graph, caller: Caller) -> None:
    """For those that nest deeper than Python's compiler allows.

    The new functions are outlined in their turn, when they are optimised.
    """
    _flatten(graph.body, 0, Outliner(graph, caller))

"""Making functions of regions that nest deeper than Python's compiler allows.

Such a function returns which exit was taken and what that exit carries; its caller takes the exit.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from embervm.ops.core import types
from embervm.ops.core.types import Type
from embervm.ops.registry import table
from embervm.vm.ir.graph import (
    LOOPS,
    Block,
    Graph,
    Node,
    NodeKind,
    Value,
    constant_node,
    copy_nodes,
    falls_through,
    loop_exits,
    operator_node,
    walk,
)
from embervm.vm.ir.primitives import primitive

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


def _append(nodes: list[Node], node: Node) -> list[Value]:
    nodes.append(node)
    return node.outputs


def _apply(nodes: list[Node], name: str, inputs: list[Value], detail: Any = None) -> list[Value]:
    operator = primitive(name, [value.type for value in inputs], detail)
    return _append(nodes, operator_node(operator, inputs, None))


def _encode_exits(body: Block, exits: dict[Node, int]) -> None:
    for block in [body, *(block for node in walk(body.nodes) for block in node.blocks)]:
        if block.exit in exits:
            nodes, exit_ = block.nodes, block.nodes.pop()
            carried = types.tuple_of(*(value.type for value in exit_.inputs))
            parts = _append(nodes, constant_node(exits[exit_], types.INT))
            parts = parts + _apply(nodes, "TupleConstruct", exit_.inputs, carried)
            nodes.append(Node(NodeKind.RETURN, _apply(nodes, "TupleConstruct", parts, _OUTCOME)))


def _decoded(nodes: list[Node], payload: Value, carried: Sequence[Type]) -> list[Value]:
    typed = _apply(nodes, "unchecked_cast", [payload], types.tuple_of(*carried))
    return _apply(nodes, "TupleUnpack", typed) if carried else []


def _call_of(body: Block, name: str) -> Node:
    """A call of a new function with this body, on the values that the body takes from outside."""
    from embervm.vm.runtime.function import Function  # which runs the passes

    nodes = list(walk(body.nodes))
    own = {value for node in nodes for value in node.outputs}
    own.update(value for node in nodes for block in node.blocks for value in block.parameters)
    free = dict.fromkeys(value for node in nodes for value in node.inputs if value not in own)
    given = {value: Value(value.type, None, value.name) for value in free if not value.is_constant}
    constants = [value.node for value in free if value.node and value.is_constant]
    copied = Block(given.values(), copy_nodes([*constants, *body.nodes], dict(given)))
    return Node(NodeKind.CALL, given, [_OUTCOME], Function.of_graph(Graph(name, copied, _OUTCOME)))


def _outlined(region: Node, carried: Sequence[Type], graph: Graph) -> list[Node]:
    """The nodes that replace a region, in a loop that carries values of these types."""
    ending = (
        Node(NodeKind.YIELD, region.outputs)
        if falls_through(region)
        else Node(NodeKind.UNREACHABLE)
    )
    body, outputs = Block((), [region, ending]), region.outputs
    leaving = [
        *loop_exits(body),
        *(node for node in walk([region]) if node.kind is NodeKind.RETURN),
    ]
    forms = list(dict.fromkeys(exit_.kind for exit_ in leaving))
    numbers = {exit_: forms.index(exit_.kind) for exit_ in leaving}
    _encode_exits(body, numbers | ({ending: len(forms)} if ending.kind is NodeKind.YIELD else {}))
    nodes: list[Node] = []
    taken, payload = _apply(nodes, "TupleUnpack", _append(nodes, _call_of(body, graph.name)))
    for number, form in enumerate(forms):
        operands = [taken, *_append(nodes, constant_node(number, types.INT))]
        test = _append(nodes, operator_node(table.lookup("aten::eq.int"), operands, None))
        leave: list[Node] = []
        wanted = [graph.result] if form is NodeKind.RETURN else carried
        leave.append(Node(form, _decoded(leave, payload, wanted)))
        nodes.append(
            Node(NodeKind.IF, test, blocks=[Block((), leave), Block((), [Node(NodeKind.YIELD)])])
        )
    if ending.kind is NodeKind.UNREACHABLE:  # one of those exits is always taken
        nodes.append(Node(NodeKind.RAISE, _apply(nodes, "Exception", [], AssertionError)))
    elif _decoded(nodes, payload, [output.type for output in outputs]):
        nodes[-1].outputs = outputs
        for output in outputs:
            output.node = nodes[-1]
    return nodes


def _outline(block: Block, depth: float, carried: Sequence[Type], graph: Graph) -> None:
    nodes = []
    for node in block.nodes:
        inside = depth + _WEIGHTS.get(node.kind, 0)
        if inside > _DEEPEST:
            nodes += _outlined(node, carried, graph)
            if nodes[-1].kind is NodeKind.RAISE:
                break
            continue
        nodes.append(node)
        for inner in node.blocks:
            own = [parameter.type for parameter in inner.parameters[node.kind is NodeKind.FOR :]]
            _outline(inner, inside, own if node.kind in LOOPS else carried, graph)
    block.nodes = nodes


def outline_deep_regions(graph: Graph) -> None:
    """The new functions are outlined in their turn, when they are optimised."""
    _outline(graph.body, 0, (), graph)

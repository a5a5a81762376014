"""The IR: typed SSA with structured control flow.

A block is a list of nodes whose last is an exit. A region node holds blocks; its outputs are what
they `yield`, or for a loop what `break` carries.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from enum import Enum
from typing import Any

from embervm.ops.core.types import Type
from embervm.ops.registry.operator import Operator
from embervm.vm.ir.source import Position


class NodeKind(Enum):
    CONSTANT = "constant"  # detail: the value
    OP = "op"  # detail: an Operator
    CALL = "call"  # detail: a Function

    IF = "if"  # (condition) {then} {else}
    LOOP = "loop"  # (carried...) {body(carried...)}
    FOR = "for"  # (iterable, carried...) {body(item, carried...)}; exhaustion acts as `break`
    TRY = "try"  # {body} {handler(exception)}
    FINALLY = "finally"  # {body} {cleanup}; the cleanup runs however the body ends
    SCOPE = "scope"  # {body}; detail: a Mode, which is put back however the body ends

    YIELD = "yield"  # (outputs of the region...)
    BREAK = "break"  # (carried...) of the innermost loop
    CONTINUE = "continue"  # (carried...)
    RETURN = "return"  # (result)
    RAISE = "raise"  # (exception)
    UNREACHABLE = "unreachable"  # follows a region that never yields

    __hash__ = object.__hash__


LOOPS = frozenset({NodeKind.LOOP, NodeKind.FOR})
EXITS = frozenset(
    {
        NodeKind.YIELD,
        NodeKind.BREAK,
        NodeKind.CONTINUE,
        NodeKind.RETURN,
        NodeKind.RAISE,
        NodeKind.UNREACHABLE,
    }
)


class Value:
    __slots__ = ("name", "node", "type")

    def __init__(self, type_: Type, node: Node | None = None, name: str = "") -> None:
        self.type = type_
        self.node = node  # None for a block's parameter
        self.name = name  # the variable that it was first given to, for people to read

    @property
    def is_constant(self) -> bool:
        return self.node is not None and self.node.kind is NodeKind.CONSTANT

    @property
    def constant(self) -> Any:
        assert self.node is not None
        return self.node.detail

    def made_by(self, operator_name: str) -> Node | None:
        node = self.node
        return (
            node
            if node and node.kind is NodeKind.OP and node.detail.name == operator_name
            else None
        )


class Node:
    __slots__ = ("blocks", "detail", "inputs", "kind", "outputs", "position")

    def __init__(
        self,
        kind: NodeKind,
        inputs: Iterable[Value] = (),
        output_types: Iterable[Type] = (),
        detail: Any = None,
        blocks: Sequence[Block] = (),
        position: Position | None = None,
    ) -> None:
        self.kind = kind
        self.inputs = list(inputs)
        self.outputs = [Value(type_, self) for type_ in output_types]
        self.detail = detail
        self.blocks = blocks
        self.position = position

    @property
    def operator(self) -> Operator | None:
        return self.detail if self.kind is NodeKind.OP else None

    @property
    def carried(self) -> list[Value]:
        """A loop's initial values."""
        return self.inputs[self.kind is NodeKind.FOR :]


class Block:
    __slots__ = ("nodes", "parameters")

    def __init__(self, parameters: Iterable[Value] = (), nodes: Iterable[Node] = ()) -> None:
        self.parameters = list(parameters)
        self.nodes = list(nodes)

    @property
    def exit(self) -> Node:
        return self.nodes[-1]

    @property
    def is_closed(self) -> bool:
        return bool(self.nodes) and self.exit.kind in EXITS


class Graph:
    """A function's body."""

    def __init__(self, name: str, body: Block, result: Type) -> None:
        self.name = name
        self.body = body
        self.result = result

    def __str__(self) -> str:
        from embervm.vm.ir.printer import print_graph  # which needs this module

        return print_graph(self)

    __repr__ = __str__


def operator_node(operator: Operator, inputs: Iterable[Value], position: Position | None) -> Node:
    results = [result.type for result in operator.schema.results]
    return Node(NodeKind.OP, inputs, results, operator, (), position)


def constant_node(value: Any, type_: Type, position: Position | None = None) -> Node:
    return Node(NodeKind.CONSTANT, (), [type_], value, (), position)


def walk(nodes: Iterable[Node]) -> Iterator[Node]:
    """The nodes and all those inside them, in program order."""
    pending = [iter(nodes)]
    while pending:
        for node in pending[-1]:
            yield node
            if node.blocks:
                pending += [iter(block.nodes) for block in reversed(node.blocks)]
                break
        else:
            pending.pop()


def size_of(nodes: Iterable[Node]) -> int:
    return sum(1 for _ in walk(nodes))


def loop_exits(block: Block) -> Iterator[Node]:
    """The `break` and `continue` nodes that belong to the loop around `block`."""
    for node in block.nodes:
        if node.kind in (NodeKind.BREAK, NodeKind.CONTINUE):
            yield node
        elif node.kind not in LOOPS:
            for inner in node.blocks:
                yield from loop_exits(inner)


def feeders(region: Node) -> list[Node]:
    """The exits whose inputs become the region's outputs, or a loop's next parameters."""
    if region.kind in LOOPS:
        return list(loop_exits(region.blocks[0]))
    blocks = region.blocks[:1] if region.kind is NodeKind.FINALLY else region.blocks
    return [block.exit for block in blocks if block.exit.kind is NodeKind.YIELD]


def falls_through(region: Node) -> bool:
    """Whether the code after a region can be reached."""
    if region.kind is NodeKind.LOOP:
        return any(node.kind is NodeKind.BREAK for node in feeders(region))
    if region.kind is NodeKind.FINALLY and region.blocks[1].exit.kind is not NodeKind.YIELD:
        return False
    return region.kind is NodeKind.FOR or bool(feeders(region))


def copy_nodes(
    nodes: Iterable[Node], values: dict[Value, Value], caller: Position | None = None
) -> list[Node]:
    """Copy nodes, noting in `values` what became of each value. `caller` is the inlining call."""

    def fresh(value: Value, node: Node | None) -> Value:
        values[value] = twin = Value(value.type, node, value.name)
        return twin

    copies = []
    for node in nodes:
        blocks = [
            Block([fresh(p, None) for p in b.parameters], copy_nodes(b.nodes, values, caller))
            for b in node.blocks
        ]
        position = node.position.called_from(caller) if node.position else caller
        inputs = [values.get(value, value) for value in node.inputs]
        copy = Node(node.kind, inputs, (), node.detail, blocks, position)
        copy.outputs = [fresh(output, copy) for output in node.outputs]
        copies.append(copy)
    return copies


def copy_graph(graph: Graph) -> Graph:
    values = {p: Value(p.type, None, p.name) for p in graph.body.parameters}
    parameters = list(values.values())
    return Graph(graph.name, Block(parameters, copy_nodes(graph.body.nodes, values)), graph.result)

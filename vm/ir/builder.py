"""Appending nodes to a block. Passes, the frontend and the recorder all build with this."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from embervm.ops.core import types
from embervm.ops.core.types import Type
from embervm.ops.registry.operator import Operator
from embervm.ops.registry.table import lookup
from embervm.ops.registry.variants import instantiated
from embervm.vm.ir.graph import Block, Node, NodeKind, Value, constant_node, operator_node
from embervm.vm.ir.primitives import primitive
from embervm.vm.ir.source import Position


class Builder:
    """Inputs must already fit. Every node goes through `emit`, which a subclass may refine."""

    def __init__(self, block: Block | None = None, position: Position | None = None) -> None:
        self.block = block or Block()
        self.position = position  # for nodes that have none of their own

    @contextmanager
    def inside(self, block: Block) -> Iterator[Block]:
        outer, self.block = self.block, block
        try:
            yield block
        finally:
            self.block = outer

    def emit(self, node: Node) -> list[Value]:
        node.position = node.position or self.position
        self.block.nodes.append(node)
        return node.outputs

    def leave(self, kind: NodeKind, *values: Value) -> Node:
        """End the block."""
        self.emit(node := Node(kind, values))
        return node

    def constant(self, value: object, type_: Type | None = None) -> Value:
        """The type may be left out for None, a number or a string."""
        type_ = type_ or (types.NONE if value is None else types.ATOMS[type(value).__name__])
        return self.emit(constant_node(value, type_))[0]

    def apply(self, operator: Operator, inputs: Sequence[Value]) -> list[Value]:
        return self.emit(operator_node(operator, inputs, None))

    def call(self, full_name: str, *inputs: Value) -> list[Value]:
        """Apply one overload of the table, such as "aten::pop.t", solving its type variables."""
        return self.apply(instantiated(lookup(full_name), [v.type for v in inputs]), inputs)

    def primitives(self, name: str, inputs: Sequence[Value], detail: object = None) -> list[Value]:
        return self.apply(primitive(name, [value.type for value in inputs], detail), inputs)

    def primitive(self, name: str, inputs: Sequence[Value], detail: object = None) -> Value:
        return self.primitives(name, inputs, detail)[0]

    def cast(self, value: Value, type_: Type) -> Value:
        return value if value.type is type_ else self.primitive("unchecked_cast", [value], type_)

    def pack(self, items: Sequence[Value], type_: Type | None = None) -> Value:
        """A tuple of the items."""
        type_ = type_ or types.tuple_of(*(item.type for item in items))
        return self.primitive("TupleConstruct", items, type_)

    def unpack(self, value: Value) -> list[Value]:
        """The items of a tuple."""
        if maker := value.made_by("prim::TupleConstruct"):
            return [self.cast(*pair) for pair in zip(maker.inputs, value.type.args)]
        return self.primitives("TupleUnpack", [value]) if value.type.args else []

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        """A branch with no `else` and no results. Its body may end with an exit of its own."""
        with self.inside(Block()) as then:
            yield
            if not then.is_closed:
                self.leave(NodeKind.YIELD)
        self.emit(Node(NodeKind.IF, [condition], blocks=[then, Block((), [Node(NodeKind.YIELD)])]))

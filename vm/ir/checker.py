"""Validating a graph. Tests do it after every pass, so that a fault is blamed on its maker.

Its invariants, by the name that a refusal gives:

    definition  a value is defined once, and knows the node that defines it
    dominance   a value is used only after its definition, in that block or one inside it
    exit        a block ends in one exit, of a kind that has somewhere to go
    shape       a node has the blocks that its form needs
    type        values fit the schema, parameter, output or result that they go to
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from embervm.ops.core import types
from embervm.ops.core.types import Type
from embervm.ops.dispatch.instances import is_instance
from embervm.vm.ir.graph import EXITS, LOOPS, Block, Graph, Node, NodeKind, Value, falls_through
from embervm.vm.ir.primitives import UNINITIALIZED

_BLOCK_COUNTS = {
    NodeKind.IF: 2,
    NodeKind.TRY: 2,
    NodeKind.FINALLY: 2,
    NodeKind.LOOP: 1,
    NodeKind.FOR: 1,
    NodeKind.SCOPE: 1,
}


class InvalidGraph(RuntimeError):
    def __init__(self, invariant: str, message: str) -> None:
        super().__init__(f"the IR breaks the '{invariant}' invariant: {message}")
        self.invariant = invariant


class _Targets(NamedTuple):
    """What the exits of a block must carry; None where that exit has nowhere to go."""

    yielded: Sequence[Type] | None = None
    carried: Sequence[Type] | None = None


def check_graph(graph: Graph) -> None:
    _Checker(graph).block(graph.body, _Targets())


def _types(values: Sequence[Value]) -> list[Type]:
    return [value.type for value in values]


class _Checker:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.defined: set[Value] = set()
        self.visible: set[Value] = set()
        self.place = "its parameters"

    def require(self, condition: object, invariant: str, message: str) -> None:
        if not condition:
            raise InvalidGraph(invariant, f"{message} (in {self.graph.name}, at {self.place})")

    def fit(self, actual: Sequence[Type], wanted: Sequence[Type]) -> None:
        if len(actual) != len(wanted) or not all(map(types.is_subtype, actual, wanted)):
            self.require(False, "type", f"{list(actual)} is given where {list(wanted)} is needed")

    def define(self, values: Sequence[Value], node: Node | None) -> None:
        for value in values:
            self.require(value not in self.defined, "definition", "a value is defined twice")
            self.require(value.node is node, "definition", "a value names another node")
            self.defined.add(value)
            self.visible.add(value)

    def block(self, block: Block, targets: _Targets) -> None:
        self.require(block.is_closed, "exit", "a block does not end in an exit")
        self.define(block.parameters, None)
        for previous, node in zip([None, *block.nodes], block.nodes):
            self.place = node.operator.full_name if node.operator else node.kind.value
            self.require(self.visible.issuperset(node.inputs), "dominance", "an input is not set")
            count = _BLOCK_COUNTS.get(node.kind, 0)
            self.require(len(node.blocks) == count, "shape", f"it needs {count} blocks")
            if node.kind in EXITS:
                self.require(node is block.exit, "exit", "nodes follow an exit")
                self.exit(node, previous, targets)
            elif node.blocks:
                self.region(node, targets)
            else:
                self.fit(self.results(node), _types(node.outputs))
            self.define(node.outputs, node)
        self.visible.difference_update(block.parameters, *(node.outputs for node in block.nodes))

    def results(self, node: Node) -> Sequence[Type]:
        given = _types(node.inputs)
        if node.kind is NodeKind.CALL:
            *parameters, result = node.detail.type().args
            self.fit(given, parameters)
            return [result]
        if node.kind is NodeKind.OP:
            self.require(node.detail.schema.takes(given), "type", f"it is given {given}")
            return [result.type for result in node.detail.schema.results]
        declared = _types(node.outputs[:1]) or [types.ANY]
        holds = node.detail is UNINITIALIZED or is_instance(node.detail, declared[0])
        self.require(holds, "type", f"a constant is not of type {declared[0]}")
        return declared

    def region(self, node: Node, outer: _Targets) -> None:
        outputs = _types(node.outputs)
        if node.kind in LOOPS:
            self.loop(node)
            return
        self.fit(_types(node.inputs), [types.BOOL] if node.kind is NodeKind.IF else [])
        for is_second, block in enumerate(node.blocks):
            caught = [types.EXCEPTION] if is_second and node.kind is NodeKind.TRY else []
            self.fit(caught, _types(block.parameters))
            is_cleanup = is_second and node.kind is NodeKind.FINALLY
            self.block(block, _Targets([] if is_cleanup else outputs, outer.carried))

    def loop(self, node: Node) -> None:
        (body,), given = node.blocks, _types(node.inputs)
        if node.kind is NodeKind.FOR:
            self.require(given and given[0].name == "Iterable", "type", "it needs an iterable")
            given[0] = given[0].args[0]
        self.fit(given, _types(body.parameters))
        carried = _types(body.parameters[node.kind is NodeKind.FOR :])
        self.fit(carried, _types(node.outputs))
        self.block(body, _Targets(None, carried))

    def exit(self, node: Node, previous: Node | None, targets: _Targets) -> None:
        is_dead = previous is not None and previous.blocks and not falls_through(previous)
        wanted = {
            NodeKind.YIELD: targets.yielded,
            NodeKind.BREAK: targets.carried,
            NodeKind.CONTINUE: targets.carried,
            NodeKind.RETURN: [self.graph.result],
            NodeKind.RAISE: [types.EXCEPTION],
            NodeKind.UNREACHABLE: [] if is_dead else None,
        }[node.kind]
        self.require(wanted is not None, "exit", f"'{node.kind.value}' cannot stand here")
        self.fit(_types(node.inputs), wanted or [])

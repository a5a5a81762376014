"""What a node reads and writes, and which values may be shared, from the table's facts.

A place is a `Mode`, a part of the `Heap`, or an attribute's name.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import NamedTuple

from embervm.ops.core import types
from embervm.ops.core.types import Type
from embervm.ops.registry.operator import UNKNOWN, Heap, Kind, Operator, Tag
from embervm.vm.ir.graph import Graph, Node, NodeKind, Value, walk
from embervm.vm.ir.objects import ClassType, EnumType
from embervm.vm.ir.primitives import is_structural

Places = frozenset[Hashable]
_EVERYTHING: Places = frozenset({Heap.EVERYTHING})
_TENSORS = {types.TENSOR, types.ARRAY}
_PLAIN = {*types.NUMBERS, *types.CODES, types.NUMBER, types.STR, types.NONE, types.DEVICE}
_COMPOUNDS = ("Tuple", "Union")  # no more mutable than their parts


class Effects(NamedTuple):
    reads: Places = frozenset()
    writes: Places = frozenset()


def conflicts(reads: Places, writes: Places) -> bool:
    return bool(reads) and (Heap.EVERYTHING in writes or not reads.isdisjoint(writes))


def is_mutable(type_: Type) -> bool:
    """Whether two equal values of the type can be told apart."""
    return not all(
        part in _PLAIN or part.name in _COMPOUNDS or isinstance(part, EnumType)
        for part in type_.parts
    )


def _places(type_: Type) -> set[Hashable]:
    found: set[Hashable] = set()
    for part in type_.parts:
        if part in _TENSORS or part is types.ANY:
            found.add(Heap.TENSORS)
        if part.name in (*types.MUTABLE_CONTAINERS, "Iterable", "Any"):
            found.add(Heap.CONTAINERS)
    return found


def runs_unknown_code(node: Node) -> bool:
    operator = node.operator
    if operator is None:
        return node.kind is NodeKind.CALL
    if Heap.EVERYTHING in operator.writes:
        return True
    if Tag.moves_values in operator.tags or is_structural(operator):
        return False
    # Comparing, hashing or printing an object calls its methods.
    parts = (part for value in node.inputs for part in value.type.parts)
    return any(part is types.ANY or isinstance(part, ClassType) for part in parts)


def is_active(node: Node) -> bool:
    return bool(
        node.detail.is_active([v.constant if v.is_constant else UNKNOWN for v in node.inputs])
    )


def effects_of(node: Node) -> Effects:
    """Of the node itself, without its blocks."""
    operator = node.operator
    # A call that goes through the dispatcher may be taped, or heard by a __torch_function__.
    if runs_unknown_code(node) or (operator and operator.is_dispatched):
        return Effects(_EVERYTHING, _EVERYTHING)
    if operator is None:
        return Effects(writes=frozenset({node.detail} if node.kind is NodeKind.SCOPE else ()))
    reads, writes = set(operator.reads), set(operator.writes)
    for value in node.inputs:
        reads |= _places(value.type)
    if Tag.moves_values in operator.tags:
        reads.discard(Heap.TENSORS)
    if is_active(node):
        for position in operator.written:
            writes |= _places(node.inputs[position].type)
        if Tag.nondeterministic_seeded in operator.tags:
            writes.add(Heap.GENERATOR)
    return Effects(frozenset(reads), frozenset(writes))


def writes_of(nodes: Iterable[Node]) -> Places:
    return frozenset().union(*(effects_of(node).writes for node in walk(nodes)))


def may_raise(operator: Operator) -> bool:
    return Tag.never_raises not in operator.tags


def _has_identity(type_: Type) -> bool:
    """Whether looking at a value of the type can tell it from an equal one."""
    return any(part in _TENSORS or part.name == "Callable" for part in type_.parts)


def exposed_values(graph: Graph) -> set[Value]:
    """The mutable values that may be written to, compared by identity, or seen from outside.

    Any other is only ever read, so one object can stand for all that are equal to it.
    """
    exposed: set[Value] = set()
    for node in reversed(list(walk(graph.body.nodes))):
        operator = node.operator
        if operator is None or operator.is_dispatched or runs_unknown_code(node):
            # Tensor operators copy lists of numbers, whoever else is listening.
            keeps_numbers = operator is None or operator.kind is Kind.PRIMITIVE
            exposed.update(v for v in node.inputs if keeps_numbers or v.type.parts & _TENSORS)
        elif operator.kind is Kind.PRIMITIVE:
            stores = operator.writes or operator.written or not exposed.isdisjoint(node.outputs)
            looks = Tag.moves_values not in operator.tags
            keeps = stores or Tag.sees_identity in operator.tags
            exposed.update(v for v in node.inputs if keeps or (looks and _has_identity(v.type)))
        else:
            exposed.update(node.inputs[position] for position in operator.written)
            for source, output in zip(operator.sources, node.outputs):
                if source is not None and output in exposed:
                    exposed.add(node.inputs[source])
        exposed.difference_update([v for v in node.inputs if not is_mutable(v.type)])
    return exposed


def is_shareable(node: Node, exposed: set[Value]) -> bool:
    """Whether one run of a pure node may stand for several, as far as identity goes."""
    if node.detail.name == "prim::GetAttr":
        return True  # it hands out what is there, and makes nothing
    iterates = any(value.type.name == "Iterable" for value in (*node.inputs, *node.outputs))
    return exposed.isdisjoint(node.outputs) and not iterates

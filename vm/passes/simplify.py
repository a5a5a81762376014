"""Constant propagation and peepholes."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from embervm.ops.core import types
from embervm.ops.dispatch.checked import results_of
from embervm.ops.dispatch.dispatcher import caller
from embervm.ops.dispatch.instances import is_instance
from embervm.ops.registry.operator import Heap
from embervm.vm.ir.graph import Graph, Node, NodeKind, Value, feeders
from embervm.vm.ir.primitives import UNINITIALIZED
from embervm.vm.passes.effects import effects_of, exposed_values, is_mutable
from embervm.vm.passes.rewriting import Rewriter

_LONGEST_TEXT = 1000  # folding counts or lengths beyond this could make a huge constant

Replacement = Sequence[Value] | bool | None  # values, a bool constant, or no change


def _items(value: Value, constructor: str) -> list[Value] | None:
    maker = value.made_by(constructor)
    return maker.inputs if maker else None


def _tuple_index(node: Node) -> Replacement:
    items = _items(node.inputs[0], "prim::TupleConstruct")
    return items and [items[node.detail.detail]]


def _cast(node: Node) -> Replacement:
    value = (_items(node.inputs[0], "prim::unchecked_cast") or node.inputs)[0]
    return [value] if types.is_subtype(value.type, node.outputs[0].type) else None


def _decide(actual: types.Type, wanted: types.Type) -> bool | None:
    if types.is_subtype(actual, wanted):
        return True
    return False if wanted is types.NONE and not types.is_subtype(wanted, actual) else None


PEEPHOLES: dict[str, Callable[[Node], Replacement]] = {
    "prim::TupleUnpack": lambda node: _items(node.inputs[0], "prim::TupleConstruct"),
    "prim::TupleIndex": _tuple_index,
    "prim::Wait": lambda node: _items(node.inputs[0], "prim::Future"),
    "prim::unchecked_cast": _cast,
    "prim::is_none": lambda node: _decide(node.inputs[0].type, types.NONE),
    "prim::isinstance": lambda node: _decide(node.inputs[0].type, node.detail.detail),
}


def folded(node: Node) -> Sequence[object] | None:
    """The results of a call on constants, if it is pure and succeeds."""
    reads, writes = effects_of(node)
    args = [value.constant for value in node.inputs]
    if writes or reads - {Heap.CONTAINERS} or any(arg is UNINITIALIZED for arg in args):
        return None
    may_grow = any(v.type is types.STR or v.type.name == "List" for v in node.outputs)
    sizes = (len(arg) if isinstance(arg, str | list) else arg for arg in args)
    if may_grow and any(type(size) is int and size > _LONGEST_TEXT for size in sizes):
        return None
    try:
        results = results_of(node.detail, caller(node.detail)(*args))
    except Exception:
        return None  # it raises when, and if, it is reached
    # An archive's `unchecked_cast` may lie, and a constant must be of its type.
    return results if all(map(is_instance, results, (v.type for v in node.outputs))) else None


class _Simplifier(Rewriter):
    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self.exposed = exposed_values(graph)
        self.frozen: set[Value] = set()  # constant lists that nothing can write to

    def visit(self, node: Node) -> None:
        if node.kind is NodeKind.IF and node.inputs[0].is_constant:
            self.splice(node, node.blocks[not node.inputs[0].constant].nodes)
        elif not (node.operator and (self.peephole(node) or self.fold(node))):
            super().visit(node)
            if node.kind is NodeKind.IF:
                self.forward_outputs(node)

    def peephole(self, node: Node) -> bool:
        rule = PEEPHOLES.get(node.detail.name)
        found = rule(node) if rule else None
        if found is not None:
            self.replace(
                node, [self.constant(found, types.BOOL)] if isinstance(found, bool) else found
            )
        return found is not None

    def fold(self, node: Node) -> bool:
        if not all(self.is_fixed(value) for value in node.inputs):
            return False
        results = folded(node) if all(map(self.can_be_constant, node.outputs)) else None
        if results is None:
            return False
        constants = [self.constant(r, old.type) for r, old in zip(results, node.outputs)]
        self.frozen.update(constants)
        self.replace(node, constants)
        return True

    def is_fixed(self, value: Value) -> bool:
        return value.is_constant and (value in self.frozen or not is_mutable(value.type))

    def can_be_constant(self, value: Value) -> bool:
        if value.type.name == "List" and value not in self.exposed:
            return not is_mutable(value.type.args[0])
        return not is_mutable(value.type)

    def forward_outputs(self, node: Node) -> None:
        """Replace an output of an `if` that is one value on every path, or is the condition."""
        exits = feeders(node)
        if len(exits) == 2:
            for output, a, b in zip(node.outputs, exits[0].inputs, exits[1].inputs):
                if a is b:
                    self.replaced[output] = a
                elif a.is_constant and b.is_constant and a.constant is True and b.constant is False:
                    self.replaced[output] = node.inputs[0]


def simplify(graph: Graph) -> None:
    _Simplifier(graph).rewrite(graph.body)

"""Running kernels on bare arrays wherever a Tensor object would never be seen.

Values that flow into each other unchanged (through branches, loops, tuples and lists) form a group
with one representation. A group stays boxed if a member comes from outside, escapes, is written
to, or is what a boxed view was taken of. Everything else becomes `Array`.
"""

from __future__ import annotations

from collections.abc import Iterable

from embervm.ops.core import types
from embervm.ops.dispatch.unboxed import on_arrays
from embervm.ops.registry.operator import Operator, Tag
from embervm.ops.registry.variants import retyped
from embervm.vm.ir.graph import LOOPS, Graph, Node, NodeKind, Value, feeders, operator_node, walk
from embervm.vm.ir.primitives import UNINITIALIZED, primitive
from embervm.vm.passes.effects import is_active, runs_unknown_code
from embervm.vm.passes.rewriting import Rewriter

_JUMPS = (NodeKind.YIELD, NodeKind.BREAK, NodeKind.CONTINUE)


def _holds_tensors(value: Value) -> bool:
    return types.TENSOR in value.type.parts


def _is_kernel_call(node: Node) -> bool:
    operator = node.operator
    if operator is None or operator.is_dispatched or not operator.takes_arrays:
        return False
    is_any = any(types.ANY in parameter.type.parts for parameter in operator.schema.parameters)
    return not is_any and not (operator.written and is_active(node))


def _if_present(type_: types.Type) -> types.Type:
    present = types.without(type_, types.NONE)
    return present.with_args(tuple(map(_if_present, present.args))) if present.args else present


def _moves(node: Node) -> bool:
    if node.operator and node.operator.name == "prim::unchecked_cast":
        # The cast may be false, and must not let an array pass for anything else.
        given, made = (types.as_arrays(value.type) for value in [*node.inputs, *node.outputs])
        return _if_present(given) is _if_present(made)
    return node.operator is not None and Tag.moves_values in node.operator.tags


class _Groups:
    def __init__(self, nodes: list[Node]) -> None:
        # `to` may return its input; were that then reshaped in place, an array would not follow.
        self.reshapes = any(
            runs_unknown_code(node) or (node.operator and Tag.inplace_view in node.operator.tags)
            for node in nodes
        )
        self.leaders: dict[Value, Value] = {}
        self.pinned: list[Value] = []
        self.views: list[tuple[Value, Value]] = []
        for node in nodes:
            self.add(node)

    def find(self, value: Value) -> Value:
        while (leader := self.leaders.get(value, value)) is not value:
            self.leaders[value] = self.leaders.get(leader, leader)
            value = leader
        return value

    def tie(self, values: Iterable[Value]) -> None:
        values = list(values)
        opaque = (types.NamedTupleType, types.Variable)
        if any(p is types.ANY or isinstance(p, opaque) for v in values for p in v.type.parts):
            self.pinned += values
        members = [self.find(value) for value in values if _holds_tensors(value)]
        self.leaders.update(dict.fromkeys(members, members[0]) if members else {})

    def add(self, node: Node) -> None:
        if node.blocks:
            self.add_region(node)
        elif _is_kernel_call(node):
            sources = [node.inputs[i] for i in node.detail.sources if i is not None]
            if sources:  # a boxed view is taken by the boxed operator, from boxed operands
                self.views += [(output, value) for output in node.outputs for value in node.inputs]
                self.tie(node.outputs)
            if self.reshapes and Tag.may_return_input in node.detail.tags:
                self.tie([*node.outputs, *sources])
        elif _moves(node):
            self.tie([*node.inputs, *node.outputs])
        elif node.kind not in _JUMPS and node.detail is not UNINITIALIZED:
            self.pinned += [*node.inputs, *node.outputs]

    def add_region(self, node: Node) -> None:
        columns = [node.outputs, *(exit_.inputs for exit_ in feeders(node))]
        if node.kind in LOOPS:
            parameters = node.blocks[0].parameters
            columns += [node.carried, parameters[node.kind is NodeKind.FOR :]]
            if node.kind is NodeKind.FOR:
                self.tie([node.inputs[0], parameters[0]])
        for row in zip(*columns):
            self.tie(row)

    def boxed(self) -> set[Value]:
        sources: dict[Value, list[Value]] = {}
        for view, source in self.views:
            sources.setdefault(self.find(view), []).append(source)
        boxed, pending = set(), list(self.pinned)
        while pending:
            if (leader := self.find(pending.pop())) not in boxed:
                boxed.add(leader)
                pending += sources.get(leader, ())
        return boxed


class _Unboxer(Rewriter):
    def __init__(self, groups: _Groups) -> None:
        super().__init__()
        self.groups, self.boxed = groups, groups.boxed()

    def is_boxed(self, value: Value) -> bool:
        return _holds_tensors(value) and self.groups.find(value) in self.boxed

    def convert(self, name: str, value: Value, detail: types.Type | None, node: Node) -> Node:
        return operator_node(primitive(name, [value.type], detail), [value], node.position)

    def visit(self, node: Node) -> None:
        if _is_kernel_call(node):
            self.kernel_call(node, node.detail)
            return
        if _moves(node) and not any(map(self.is_boxed, [*node.inputs, *node.outputs])):
            schema = node.detail.schema
            if any(types.TENSOR in a.type.parts for a in (*schema.parameters, *schema.results)):
                node.detail = retyped(node.detail, schema.substituted({types.TENSOR: types.ARRAY}))
                if isinstance(node.detail.detail, types.Type):
                    node.detail.detail = types.as_arrays(node.detail.detail)
        self.retype([*node.outputs, *(p for block in node.blocks for p in block.parameters)])
        super().visit(node)

    def retype(self, values: Iterable[Value]) -> None:
        for value in values:
            if _holds_tensors(value) and not self.is_boxed(value):
                value.type = types.as_arrays(value.type)

    def kernel_call(self, node: Node, operator: Operator) -> None:
        if any(s is not None and self.is_boxed(v) for s, v in zip(operator.sources, node.outputs)):
            self.emit(node)
            return
        node.inputs = [
            self.emit(self.convert("unbox", value, None, node))[0]
            if _holds_tensors(value)
            else value
            for value in node.inputs
        ]
        node.detail = on_arrays(operator.origin or operator)
        boxed = [output for output in node.outputs if self.is_boxed(output)]
        self.retype(node.outputs)
        self.emit(node)
        for output in boxed:
            bare = Value(types.as_arrays(output.type), node)
            node.outputs[node.outputs.index(output)] = bare
            output.node = self.convert("box", bare, output.type, node)
            output.node.outputs = [output]
            self.emit(output.node)


def unbox_tensors(graph: Graph) -> None:
    groups = _Groups(list(walk(graph.body.nodes)))
    groups.pinned += graph.body.parameters
    _Unboxer(groups).rewrite(graph.body)

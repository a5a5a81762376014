"""`vmap`, which a graph keeps until it is decomposed.

Between its markers, nodes are written for one element of the batch. A batched value here has a
leading dimension for each level of nesting, of size 1 where it does not vary. Elementwise
operators broadcast over those; any other runs once for each element.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce

from embervm.frontend.archive.exported.emitter import Operand
from embervm.frontend.archive.exported.graphs import (
    GraphLowering,
    Lacking,
    Rule,
    candidates,
    flattened,
)
from embervm.frontend.archive.exported.listing import Listing
from embervm.frontend.archive.exported.rules import over_rows
from embervm.frontend.archive.exported.schema import (
    VMAP,
    Argument,
    Name,
    Node,
    TensorMeta,
    malformed,
    typed,
)
from embervm.ops.core.types import TENSOR
from embervm.ops.registry.operator import Kind, Operator
from embervm.vm.ir.graph import Value

_DEEPEST = 16
# These are elementwise too, though the table has them as other kinds.
_ELEMENTWISE = {f"aten::{name}" for name in ("to", "_to_copy", "clone", "detach", "alias", "where")}


class BatchingLowering(GraphLowering):
    def __init__(self, listing: Listing, rules: Mapping[str, Rule]) -> None:
        super().__init__(listing, rules)
        self.sizes: list[Operand] = []  # of the batch, at each level that is open
        self.levels: dict[Value, int] = {}  # how many leading dimensions a batched value has

    def results(self, node: Node) -> Sequence[Value]:
        given = [argument for _, argument in node.inputs]
        if node.target.startswith(VMAP):
            return [self.marker(node.target.removeprefix(VMAP), given)]
        names = [name for name in flattened(given) if isinstance(name, Name)] if self.sizes else []
        if not (depth := max((self.level(self.operand(name)) for name in names), default=0)):
            return super().results(node)
        name, exact, known = candidates(node.target)
        if name.startswith("aten::new_") or name == "aten::_assert_tensor_metadata":
            return super().results(node)  # they take no more than its dtype
        if name == "aten::sym_size.int" and len(given) == 2:
            return [self.op("aten::size", self.operand(given[0]), _after(depth, given[1]))]
        operator = exact or next(iter(known), None)
        if operator and self.broadcasts(operator, given):
            results = self.broadcast(node, operator, names, depth)
        elif operator and not operator.written and all(map(_is_tensor, flattened(node.outputs))):
            results = self.one_by_one(node, names, depth)
        else:
            raise Lacking(f"{name} under vmap")
        self.levels |= dict.fromkeys(results, depth)
        return results

    def level(self, operand: Operand) -> int:
        return self.levels.get(operand, 0) if isinstance(operand, Value) else 0

    def meta(self, name: Argument) -> TensorMeta:
        if not (isinstance(name, Name) and name.text in self.graph.tensors):
            raise malformed("a tensor under vmap has no recorded sizes")
        return self.graph.tensors[name.text]

    def widened(self, value: Value, count: int) -> Value:
        """With `count` more dimensions after its leading ones."""
        at = self.level(value)
        return reduce(lambda tensor, _: self.op("aten::unsqueeze", tensor, at), range(count), value)

    def marker(self, name: str, given: list[Argument]) -> Value:
        depth = len(self.sizes)
        match name, given:
            case "lazy_load_decompositions", []:
                pass
            case "_vmap_increment_nesting", [size, "error"] if depth < _DEEPEST:
                self.sizes.append(self.operand(size))
            case "_vmap_decrement_nesting", [] if depth:
                self.sizes.pop()
            case "_add_batch_dim", [Name() as tensor, dim, _] if depth:
                (value,) = self.values_of(tensor)
                value = self.widened(value, depth - 1 - self.level(value))
                value = self.op("aten::movedim", value, _after(depth - 1, dim), depth - 1)
                self.levels[value] = depth
                return value
            case "_remove_batch_dim", [Name() as tensor, _, _, dim] if depth:
                (value,) = self.values_of(tensor)
                value = self.expanded(value, tensor, [*[-1] * (depth - 1), self.sizes[-1]])
                value = self.op("aten::movedim", value, depth - 1, _after(depth - 1, dim))
                self.levels[value] = depth - 1
                return value
            case _:
                raise Lacking(f"this use of {name}; call run_decompositions() before saving")
        return self.constant(None)

    def expanded(self, value: Value, name: Name, sizes: list[Operand]) -> Value:
        value = self.widened(value, len(sizes) - self.level(value))
        return self.op("aten::expand", value, [*sizes, *[-1] * len(self.meta(name).sizes)])

    def broadcasts(self, operator: Operator, given: list[Argument]) -> bool:
        match operator.name, given:
            case "aten::index", [indexed, list(indices)]:
                return not self.level(self.operand(indexed)) and all(map(_is_tensor, indices))
        is_pointwise = (operator.functional or operator).kind is Kind.POINTWISE
        return is_pointwise or operator.name in _ELEMENTWISE

    def with_values(
        self, changed: Mapping[str, Value], lower: Callable[[], list[Value]]
    ) -> list[Value]:
        outer, self.values = self.values, dict(changed)
        try:
            return lower()
        finally:
            self.values = outer

    def plain(self, node: Node) -> list[Value]:
        """Each tensor of its results."""
        results = list(super().results(node))
        if [value.type.name for value in results] == ["List"]:
            return self.primitives("ListUnpack", results, len(flattened(node.outputs)))
        return results

    def broadcast(
        self, node: Node, operator: Operator, names: list[Name], depth: int
    ) -> list[Value]:
        aligned = names[operator.name == "aten::index" :]
        ranks = {name.text: len(self.meta(name).sizes) for name in aligned if _is_tensor(name)}
        values, rank = {n.text: self.values[n.text] for n in names}, max(ranks.values(), default=0)
        for text, own in ranks.items():
            if level := self.level(values[text]):
                values[text] = self.widened(values[text], depth - level + rank - own)
        results = self.with_values(values, partial(self.plain, node))
        if rank and 0 in ranks.values() and len(results) == len(node.outputs) == 1:
            # With dimensions, a scalar has had more say in the dtype than it should.
            dtype = self.operand(self.meta(node.outputs[0]).dtype)
            return [self.op("aten::to", results[0], dtype)]
        return results

    def one_by_one(self, node: Node, names: list[Name], depth: int) -> list[Value]:
        values, sizes = {name.text: self.values[name.text] for name in names}, self.sizes[:depth]
        batched = {name.text: name for name in names if self.level(values[name.text])}
        tensors = [
            self.op("aten::flatten", self.expanded(values[text], name, sizes), 0, depth - 1)
            for text, name in batched.items()
        ]

        def step(carry: list[Value], rows: list[Value]) -> list[Value]:
            return self.with_values(values | dict(zip(batched, rows)), partial(self.plain, node))

        _, lists = over_rows(self, tensors, [], len(flattened(node.outputs)), step)
        return [
            self.op("aten::unflatten", self.op("aten::stack", rows), 0, sizes) for rows in lists
        ]


def _is_tensor(argument: Argument) -> bool:
    return isinstance(argument, Name) and argument.type is TENSOR


def _after(leading: int, dim: Argument) -> int:
    """One element's dimension, as one of the batch."""
    return (at := typed(dim, int)) + (leading if at >= 0 else 0)

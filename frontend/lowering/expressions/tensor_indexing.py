"""Tensor subscripts, as the operators that `planning` asks for."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TypeAlias, cast

from embervm.frontend.lowering.core.context import Condition, Lowering
from embervm.frontend.lowering.core.operands import Operand, Static, thing_of
from embervm.frontend.lowering.expressions.iteration import as_list, static_items
from embervm.ops.core import dtypes, types
from embervm.ops.core.types import BOOL, INT, NONE, TENSOR
from embervm.ops.kernels.indexing.planning import Indexer, Kind, Part
from embervm.vm.ir.graph import Value

Index: TypeAlias = "Operand | slice | list[Index]"  # the bounds of a slice are values or None

_INDICES = types.list_of(types.optional(TENSOR))


def bounds(lowering: Lowering, index: slice) -> list[Value]:
    step = index.step if index.step and index.step.type is not NONE else lowering.constant(1)
    return [index.start or lowering.constant(None), index.stop or lowering.constant(None), step]


def _part(lowering: Lowering, item: Index, is_first: bool) -> Part[Value]:
    if thing_of(item) is ...:
        return Part(Kind.ELLIPSIS)
    if isinstance(span := thing_of(item) or item, slice):
        is_whole = span == slice(None) and not is_first  # the first refuses a 0-d tensor
        return Part(Kind.SLICE, () if is_whole else bounds(lowering, span))
    assert isinstance(item, Value | Static)
    value = lowering.present(lowering.fit(item))
    value = as_list(lowering, value) if value.type.name == "Iterable" else value
    if value.type.name in ("List", "Tuple") or value.type is BOOL:
        is_mask = BOOL in value.type.parts
        code = lowering.constant(int(dtypes.bool_ if is_mask else dtypes.int64), types.DTYPE)
        value = lowering.op("aten::tensor", value, dtype=code)
    if value.type is TENSOR:
        return Part(Kind.TENSOR, tensor=value)
    if value.type is NONE:
        return Part(Kind.NEW_AXIS)
    return Part(Kind.POSITION, [lowering.coerce(value, INT, "an index")])


class _Emitting(Indexer[Value, Value]):
    def __init__(self, lowering: Lowering) -> None:
        self.lowering = lowering

    def constant(self, number: int) -> Value:
        return self.lowering.constant(number)

    def add(self, a: Value, b: Value) -> Value:
        return self.lowering.op("aten::add", a, b)

    def subtract(self, a: Value, b: Value) -> Value:
        return self.lowering.op("aten::sub", a, b)

    def rank(self, tensor: Value) -> Value:
        return self.lowering.op("aten::dim", tensor)

    def covered(self, index: Value) -> Value:
        lowering = self.lowering
        masks = [lowering.constant(int(code), types.DTYPE) for code in (dtypes.bool_, dtypes.uint8)]
        code = lowering.op("prim::dtype", index)
        is_mask = lowering.op("aten::__contains__", lowering.container("List", masks), code)
        return lowering.select(is_mask, partial(self.rank, index), partial(self.constant, 1))

    def view(self, operator: str, tensor: Value, dim: Value, operands: Sequence[object]) -> Value:
        return self.lowering.op(f"aten::{operator}", tensor, dim, *cast(Sequence[Value], operands))


def _basic(lowering: Lowering, tensor: Value, index: Index) -> tuple[Value, Value | None]:
    """The view that ints, slices and None select, and the index tensors that remain, if any."""
    items: Sequence[Index] = index if isinstance(index, list) else [index]
    if isinstance(index, Value) and index.type in (types.list_of(TENSOR), _INDICES):
        return tensor, lowering.coerce(index, _INDICES, "the indices", copies=True)
    if isinstance(index, Value | Static):
        is_tuple = (
            index.type.name == "Tuple"
            if isinstance(index, Value)
            else isinstance(index.thing, tuple)
        )
        items = (static_items(lowering, index) or ()) if is_tuple else items
    parts = [_part(lowering, item, at == 0) for at, item in enumerate(items)]
    if sum(part.kind is Kind.ELLIPSIS for part in parts) > 1:
        raise lowering.error("a subscript can have one ellipsis only")
    view, indices, gap = _Emitting(lowering).plan(tensor, parts)
    if not indices:
        return (lowering.op("aten::alias", view) if view is tensor else view), None

    def listed(some: Sequence[Value | None]) -> Value:
        return lowering.container(
            "List", [item or lowering.constant(None) for item in some], _INDICES
        )

    if gap is None:
        return view, listed(indices)
    skipped = lowering.op("aten::mul", listed([None]), gap[1])
    leading = lowering.op("aten::add", listed(indices[: gap[0]]), skipped)
    return view, lowering.op("aten::add", leading, listed(indices[gap[0] :]))


def get(lowering: Lowering, tensor: Value, index: Index) -> Value:
    view, indices = _basic(lowering, tensor, index)
    return lowering.op("aten::index", view, indices) if indices else view


def put(lowering: Lowering, tensor: Value, index: Index, value: Value) -> None:
    view, indices = _basic(lowering, tensor, index)
    value = lowering.present(value)
    if value.type is not TENSOR:
        if not indices and types.is_subtype(value.type, types.NUMBER):
            lowering.op("aten::fill_", view, value)
            return
        value = lowering.op("aten::tensor", value, dtype=lowering.op("prim::dtype", view))
    if indices:
        lowering.op("aten::index_put_", view, indices, value)
    else:
        lowering.op("aten::copy_", view, _without_leading_ones(lowering, value, view))


def _without_leading_ones(lowering: Lowering, value: Value, target: Value) -> Value:
    """`x[0] = y` accepts a `y` with extra leading dimensions of size 1; `copy_` does not."""
    op = lowering.op
    surplus = op("aten::sub", op("aten::dim", value), op("aten::dim", target))
    return lowering.choose(
        Condition(op("aten::gt", surplus, lowering.constant(0))),
        lambda: op("aten::view", value, op("aten::slice", op("aten::size", value), surplus)),
        lambda: value,
    )

"""Tensor subscripts: `select`, `slice` and `unsqueeze`, then one `index` for the index tensors."""

from __future__ import annotations

from functools import reduce
from typing import Any

from embervm.frontend.lowering.core.context import Condition, Lowering
from embervm.frontend.lowering.core.operands import Static, thing_of
from embervm.frontend.lowering.expressions.iteration import as_list, static_items
from embervm.ops.core import dtypes, types
from embervm.ops.core.types import BOOL, INT, NONE, TENSOR
from embervm.vm.ir.graph import Value

_INDICES = types.list_of(types.optional(TENSOR))


def bounds(lowering: Lowering, index: slice) -> list[Value]:
    step = index.step if index.step and index.step.type is not NONE else lowering.constant(1)
    return [index.start or lowering.constant(None), index.stop or lowering.constant(None), step]


def _normalised(lowering: Lowering, part: Any) -> Any:
    """A slice, `...`, or a value that is None, an int or a tensor."""
    if isinstance(part, Static) and part.thing is ...:
        return ...
    if isinstance(part, slice) or isinstance(thing_of(part), slice):
        return thing_of(part) or part
    value = lowering.present(lowering.fit(part))
    value = as_list(lowering, value) if value.type.name == "Iterable" else value
    if value.type.name in ("List", "Tuple") or value.type is BOOL:
        is_mask = BOOL in value.type.parts
        code = lowering.constant(int(dtypes.bool_ if is_mask else dtypes.int64), types.DTYPE)
        return lowering.op("aten::tensor", value, dtype=code)
    return value if value.type in (NONE, TENSOR) else lowering.coerce(value, INT, "an index")


def _consumed(lowering: Lowering, part: object) -> Value:
    """How many dimensions a part of the subscript uses up."""
    if isinstance(part, Value) and part.type is TENSOR:
        masks = [lowering.constant(int(code), types.DTYPE) for code in (dtypes.bool_, dtypes.uint8)]
        code = lowering.op("prim::dtype", part)
        is_mask = lowering.op("aten::__contains__", lowering.container("List", masks), code)
        return lowering.choose(
            Condition(is_mask), lambda: lowering.op("aten::dim", part), lambda: lowering.constant(1)
        )
    return lowering.constant(int(isinstance(part, slice) or getattr(part, "type", None) is INT))


def _basic(lowering: Lowering, tensor: Value, index: Any) -> tuple[Value, Value | None]:
    """The view that ints, slices and None select, and the index tensors that remain, if any."""
    if isinstance(index, Value) and index.type in (types.list_of(TENSOR), _INDICES):
        return tensor, lowering.coerce(index, _INDICES, "the indices", copies=True)
    if getattr(index, "type", NONE).name == "Tuple" or isinstance(thing_of(index), tuple):
        index = static_items(lowering, index)
    parts = [
        _normalised(lowering, part) for part in (index if isinstance(index, list) else [index])
    ]
    if sum(part is ... for part in parts) > 1:
        raise lowering.error("a subscript can have one ellipsis only")
    tensors = [i for i, part in enumerate(parts) if getattr(part, "type", None) is TENSOR]
    last = max(tensors, default=-1)
    op, constant = lowering.op, lowering.constant
    view, dim, from_end, skipped = tensor, constant(0), False, None
    indices: list[Value] = []
    for at, part in enumerate(parts):
        if part is ...:
            after = [_consumed(lowering, later) for later in parts[at + 1 :]]
            remaining = reduce(lambda a, b: op("aten::add", a, b), after, constant(0))
            if at < last:
                skipped = (
                    len(indices),
                    op("aten::sub", op("aten::sub", op("aten::dim", view), dim), remaining),
                )
            dim, from_end = op("aten::neg", remaining), True
            continue
        kind = "slice" if isinstance(part, slice) else part.type.name
        if kind == "int":
            view = op("aten::select", view, dim, part)
        elif kind == "NoneType":
            view = op("aten::unsqueeze", view, op("aten::sub", dim, constant(int(from_end))))
        elif kind == "slice" and (part != slice(None) or at == 0):
            view = op("aten::slice", view, dim, *bounds(lowering, part))
        if kind != "int" and at <= last:
            indices.append(part if kind == "Tensor" else constant(None))
        if at < len(parts) - 1:
            stays = constant(int(kind != "int")) if kind != "Tensor" else None
            dim = op(
                "aten::add", dim, stays if stays and not from_end else _consumed(lowering, part)
            )
    if not tensors:
        return (op("aten::alias", view) if view is tensor else view), None
    listed = lowering.container("List", indices, _INDICES)
    if skipped:
        gap = op("aten::mul", lowering.container("List", [constant(None)], _INDICES), skipped[1])
        before = lowering.container("List", indices[: skipped[0]], _INDICES)
        behind = lowering.container("List", indices[skipped[0] :], _INDICES)
        listed = op("aten::add", op("aten::add", before, gap), behind)
    return view, listed


def get(lowering: Lowering, tensor: Value, index: object) -> Value:
    view, indices = _basic(lowering, tensor, index)
    return lowering.op("aten::index", view, indices) if indices else view


def put(lowering: Lowering, tensor: Value, index: object, value: Value) -> None:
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

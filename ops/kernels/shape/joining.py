"""Putting several tensors together, and bringing them to a common shape."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from embervm.ops.core import dtypes, layouts
from embervm.ops.core.arrays import contiguous, laid_out
from embervm.ops.core.dtypes import Array
from embervm.ops.core.errors import ArgumentValueError, require
from embervm.ops.core.tensor import AnyTensor, Tensor
from embervm.ops.dispatch.functions import aten, wrapper
from embervm.ops.kernels.support.axes import axis, before
from embervm.ops.kernels.support.memory import check_countable, is_channels_last
from embervm.ops.registry.operator import Cast, Tag
from embervm.ops.registry.pointwise import check_broadcast
from embervm.ops.registry.table import composite, op, primitive, synonym
from embervm.ops.symbolic.dims import all_same, is_static
from embervm.ops.symbolic.loops import Concatenation, Expr, as_expr
from embervm.ops.symbolic.loops import broadcast_shapes as common_sizes


def _cat_gradient(grad: Tensor, tensors_shape: list[tuple[int, ...]], dim: int) -> list[Tensor]:
    if not grad.numel():
        return [grad.new_zeros(shape) for shape in tensors_shape]
    pieces = grad.split([0 if shape == (0,) else shape[dim] for shape in tensors_shape], dim)
    return [piece.reshape(shape) for piece, shape in zip(pieces, tensors_shape)]


def _joined(tensors: Sequence[Expr], dim: int) -> Expr:
    common = reduce(dtypes.promote_types, [tensor.dtype for tensor in tensors])
    kept = [
        tensor
        for tensor in tensors
        if not (all_same(tensor.shape, [0]) or all_same([tensor.shape[dim]], [0]))
    ]
    return Concatenation([as_expr(tensor, common) for tensor in kept or tensors], dim)


@op(
    "aten::cat(Tensor[] tensors, int dim=0) -> Tensor",
    tags={Tag.separate_out},
    autocast=Cast.WIDEST,
    grads={"tensors": _cat_gradient},
    formula=_joined,
)
def cat(tensors: list[Array], dim: int) -> Array:
    if len(tensors) > 2:  # two sizes can only add up to a negative one, which NumPy refuses
        check_countable(sum([tensor.size for tensor in tensors]))
    try:
        result = np.concatenate(tensors, dim, casting="no")
    except (ValueError, TypeError):
        result = _cat_unlike(tensors, dim)
    if result.ndim > 3 and all(map(is_channels_last, tensors)):
        return laid_out(result, layouts.channels_last(result.shape))
    return contiguous(result)


def _cat_unlike(tensors: list[Array], dim: int) -> Array:
    """Promote, skip tensors of shape [0], and say what is wrong with the rest."""
    if not tensors:
        raise ArgumentValueError("cat(): expected a non-empty list of Tensors")
    require(all(t.ndim for t in tensors), "zero-dimensional tensor cannot be concatenated")
    common = reduce(dtypes.promote_types, [t.dtype for t in tensors])
    kept = [t.astype(common, copy=False) for t in tensors if t.shape != (0,)]
    if not kept:
        return np.zeros(0, common)
    first, dim = kept[0], axis(dim, kept[0].ndim)
    for other in kept:
        require(
            other.ndim == first.ndim,
            f"Tensors must have same number of dimensions: got {first.ndim} and {other.ndim}",
        )
        require(
            all(a == b or d == dim for d, (a, b) in enumerate(zip(first.shape, other.shape))),
            f"Sizes of tensors must match except in dimension {dim}, "
            f"but got {list(first.shape)} and {list(other.shape)}",
        )
    return np.concatenate(kept, dim)


synonym("aten::cat", "aten::concat", "aten::concatenate")


@op(
    "aten::stack(Tensor[] tensors, int dim=0) -> Tensor",
    autocast=Cast.WIDEST,
    grads={"tensors": lambda grad, dim: grad.unbind(dim)},
    formula=lambda tensors, dim: _joined(
        [t[(*before(dim, t.ndim + 1), None)] for t in tensors], dim
    ),
)
def stack(tensors: list[Array], dim: int) -> Array:
    require(tensors, "stack expects a non-empty TensorList")
    shape, element, alike = tensors[0].shape, tensors[0].dtype, True
    for tensor in tensors:
        if tensor.shape != shape:
            raise RuntimeError(
                f"stack expects each tensor to be equal size, but got {list(shape)} "
                f"and {list(tensor.shape)}"
            )
        alike = alike and tensor.dtype is element
    if dim == 0 and alike:
        return np.array(tensors, element, order="C")
    widen = before(dim, len(shape) + 1) + (None,)
    pieces = [tensor[widen] for tensor in tensors]
    if alike and len(shape) < 3:
        return contiguous(np.concatenate(pieces, dim))
    return cat(pieces, dim)


def _at_least(tensor: Tensor, ndim: int) -> Tensor:
    for dim in (0, 0, 2)[tensor.ndim : ndim]:
        tensor = tensor.unsqueeze(dim)
    return tensor


def _declare_at_least(ndim: int) -> None:
    name, function = f"atleast_{ndim}d", getattr(aten, f"atleast_{ndim}d")

    @composite(f"aten::{name}(Tensor self) -> Tensor", aliases="self", tags={Tag.may_return_input})
    def one(self: Tensor) -> Tensor:
        return _at_least(self, ndim)

    @composite(
        f"aten::{name}.Sequence(Tensor[] tensors) -> Tensor[]",
        aliases="tensors",
        tags={Tag.may_return_input},
    )
    def several(tensors: list[Tensor]) -> list[Tensor]:
        return [_at_least(tensor, ndim) for tensor in tensors]

    @wrapper(name)
    def variadic(*tensors: Any) -> AnyTensor:
        return function(_operands(tensors)) if len(tensors) != 1 else function(tensors[0])


def _operands(given: Any) -> Any:
    """The tensors of a call that takes either several of them or one list."""
    if len(given) == 1 and isinstance(given[0], (list, tuple)):
        return list(given[0])
    return list(given)


def _declare_stacking(name: str, prepare: Callable[[Tensor], Tensor], dim: int) -> None:
    @composite(f"aten::{name}(Tensor[] tensors) -> Tensor")
    def stacking(tensors: list[Tensor]) -> Tensor:
        require(tensors, f"{name} expects a non-empty TensorList")
        prepared = [prepare(tensor) for tensor in tensors]
        return aten.cat(prepared, min(dim, prepared[0].ndim - 1))


for _ndim in (1, 2, 3):
    _declare_at_least(_ndim)
_declare_stacking("hstack", lambda tensor: _at_least(tensor, 1), 1)
_declare_stacking("vstack", lambda tensor: _at_least(tensor, 2), 0)
_declare_stacking("dstack", lambda tensor: _at_least(tensor, 3), 2)
_declare_stacking("column_stack", lambda t: t.reshape(t.numel(), 1) if t.ndim < 2 else t, 1)
synonym("aten::vstack", "aten::row_stack")


@composite("aten::block_diag(Tensor[] tensors) -> Tensor")
def block_diag(tensors: list[Tensor]) -> Tensor:
    require(
        all(t.ndim <= 2 for t in tensors), "block_diag: tensors must have 2 or fewer dimensions"
    )
    blocks = [_at_least(tensor, 2) for tensor in tensors]
    rows, left, width = [], 0, sum(block.shape[1] for block in blocks)
    for block in blocks:
        rows.append(aten.constant_pad_nd(block, [left, width - left - block.shape[1]]))
        left += block.shape[1]
    return aten.cat(rows) if rows else aten.zeros(1, 0)


@primitive("aten::_infer_size(int[] a, int[] b) -> int[]")
def common_shape(a: Sequence[int], b: Sequence[int]) -> list[int]:
    require(all(n >= 0 for n in (*a, *b)), "Trying to create tensor with negative dimension")
    if not is_static(*a, *b):
        return list(common_sizes(tuple(a), tuple(b)))
    try:
        return list(np.broadcast_shapes(a, b))
    except ValueError as error:
        check_broadcast(np.broadcast_to(0, a), np.broadcast_to(0, b))
        raise RuntimeError(str(error)) from None


@wrapper("broadcast_shapes")
def broadcast_shapes(*shapes: Any) -> AnyTensor:
    common = aten._infer_size([], [])
    for shape in shapes:
        common = aten._infer_size(common, [shape] if isinstance(shape, int) else shape)
    return common


@composite("aten::broadcast_tensors(Tensor[] tensors) -> Tensor[]", aliases="tensors")
def broadcast_tensors(tensors: list[Tensor]) -> list[Tensor]:
    shape: list[int] = reduce(common_shape, [tensor.shape for tensor in tensors], [])
    return [tensor.expand(shape) for tensor in tensors]


@composite(
    "aten::meshgrid(Tensor[] tensors) -> Tensor[]",
    "aten::meshgrid.indexing(Tensor[] tensors, *, str indexing) -> Tensor[]",
    aliases="tensors",
)
def meshgrid(tensors: list[Tensor], indexing: str = "ij") -> list[Tensor]:
    require(tensors, "meshgrid expects a non-empty TensorList")
    require(indexing in ("ij", "xy"), 'meshgrid: indexing must be one of "xy" or "ij"')
    require(all(t.ndim < 2 for t in tensors), "meshgrid: Expected 0D or 1D tensors in the list")
    same = all(tensor.dtype is tensors[0].dtype for tensor in tensors)
    require(same, "meshgrid expects all tensors to have the same dtype")
    dims = list(range(len(tensors)))
    if indexing == "xy":
        dims[:2] = dims[1::-1]
    shape = [tensors[dim].numel() for dim in dims]
    return [
        tensor.view([n if d == dim else 1 for d, n in enumerate(shape)]).expand(shape)
        for dim, tensor in zip(dims, tensors)
    ]


@wrapper("meshgrid")
def meshgrid_function(*tensors: Any, indexing: str | None = None) -> AnyTensor:
    if indexing is None:
        return aten.meshgrid(_operands(tensors))
    return aten.meshgrid(_operands(tensors), indexing=indexing)


@composite(
    "aten::cartesian_prod(Tensor[] tensors) -> Tensor",
    aliases="tensors",
    tags={Tag.may_return_input},
)
def cartesian_prod(tensors: list[Tensor]) -> Tensor:
    require(all(tensor.ndim == 1 for tensor in tensors), "cartesian_prod expects 1D vectors")
    if len(tensors) == 1:
        return tensors[0]
    return aten.stack([grid.flatten() for grid in meshgrid(tensors)], 1)


def _declare_variadic(name: str) -> None:
    function = getattr(aten, name)

    @wrapper(name)
    def variadic(*tensors: Any) -> AnyTensor:
        return function(_operands(tensors))


for _name in ("block_diag", "broadcast_tensors", "cartesian_prod"):
    _declare_variadic(_name)

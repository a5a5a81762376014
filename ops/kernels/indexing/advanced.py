"""Reading and writing the elements that index tensors or masks pick."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from embervm.ops.core import dtypes, layouts
from embervm.ops.core.arrays import contiguous
from embervm.ops.core.dtypes import Array, Number
from embervm.ops.core.errors import require
from embervm.ops.core.tensor import AnyTensor, Size, Tensor
from embervm.ops.dispatch.functions import aten, wrapper
from embervm.ops.kernels.shape.copies import to, updating
from embervm.ops.kernels.shape.views import expand
from embervm.ops.kernels.support.axes import Index, axis
from embervm.ops.registry.operator import Tag
from embervm.ops.registry.pointwise import check_broadcast
from embervm.ops.registry.table import composite, op, synonym
from embervm.ops.symbolic import loops
from embervm.ops.symbolic.indexing import Places
from embervm.ops.symbolic.loops import Expr, as_expr

_DYNAMIC = {Tag.dynamic_output_shape}
_DENSE = 16  # elements for each value, up to which numbering them all pays
STRICT_OUT = {Tag.separate_out, Tag.exact_out}


def _numpy_index(indices: Sequence[Array | None]) -> Index:
    key: list[Array | slice] = []
    for index in indices:
        if index is None:
            key.append(slice(None))
        elif index.dtype.kind in "ib":
            key.append(index)
        elif index.dtype == np.uint8:
            key.append(index != 0)
        else:
            raise IndexError("tensors used as indices must be long, int, byte or bool tensors")
    return tuple(key)


def _places(self: Expr, indices: Sequence[Expr | None]) -> Places:
    given = {dim: index for dim, index in enumerate(indices) if index is not None}
    loops.require(given, "indexing without an index")
    return Places.slices(self.shape, given, wraps=True)


@op(
    "aten::index.Tensor(Tensor self, Tensor?[] indices) -> Tensor",
    "aten::_unsafe_index.Tensor(Tensor self, Tensor?[] indices) -> Tensor",
    tags=_DYNAMIC,
    grads={
        "self": lambda grad, self_shape, indices: grad.new_zeros(self_shape).index_put(
            indices, grad, True
        )
    },
    order=layouts.indexed,
    formula=lambda self, indices: _places(self, indices).gather(self),
)
def index(self: Array, indices: list[Array | None]) -> Array:
    for first in indices:
        if first is not None:
            break
    else:
        return self.copy()
    if len(indices) == 1 and self.ndim and self.flags.c_contiguous:
        if first.dtype.kind == "i":
            return self.take(first, 0)
        if first.dtype.kind == "b" and self.ndim > 1 and first.shape == self.shape[:1]:
            return self.compress(first, 0)
    return self[_numpy_index(indices)]


def combine_at(combine: np.ufunc, target: Array, places: Array, values: Array) -> None:
    """`ufunc.at` for places in the flattened target. On vectors it is ten times as fast."""
    flat = target.ravel()
    combine.at(flat, np.ravel(places), np.broadcast_to(values, np.shape(places)).ravel())
    if not target.flags.c_contiguous:
        target[...] = flat.reshape(target.shape)


def check_same_dtype(self: Array, source: Array) -> None:
    if source.dtype != self.dtype:
        raise RuntimeError(
            f"the source and destination dtypes must match, but got {self.dtype} for the "
            f"destination and {source.dtype} for the source"
        )


def _put(self: Expr, indices: Sequence[Expr | None], values: Expr, accumulate: bool) -> Expr:
    values, (mask, *others) = as_expr(values, self.dtype), indices
    if mask is not None and mask.dtype.kind == "b" and not (others or values.ndim or accumulate):
        mask = mask.broadcast_to(self.shape[: mask.ndim])
        return loops.where(mask[(..., *[None] * (self.ndim - mask.ndim))], values, self)
    places = _places(self, indices)
    values = values[(0,) * (values.ndim - len(places.shape))]
    return places.scatter(self, values, "add" if accumulate else None)


@updating(
    "aten::index_put(Tensor self, Tensor?[] indices, Tensor values, bool accumulate=False)"
    " -> Tensor",
    grads={
        "self": lambda grad, indices, accumulate: (
            grad if accumulate else grad.index_put(indices, grad.new_zeros(()))
        ),
        "values": lambda grad, indices: aten.index(grad, indices),
    },
    order=layouts.preserved,
    formula=_put,
)
def index_put(self: Array, indices: list[Array | None], values: Array, accumulate: bool) -> None:
    if values.size != 1:
        check_same_dtype(self, values)
    else:
        values = to(values, dtypes.dtype_of(self))
    key = _numpy_index(indices)
    while values.shape[:1] == (1,):
        values = values[0, ...]
    if not accumulate:
        self[key] = values
    elif self.size <= _DENSE * values.size:
        combine_at(np.add, self, np.arange(self.size).reshape(self.shape)[key], values)
    else:
        np.add.at(self, key, values)  # type: ignore[arg-type]  # the stubs leave out slices


@composite(
    "aten::_index_put_impl_(Tensor(a!) self, Tensor?[] indices, Tensor values, "
    "bool accumulate=False, bool unsafe=False) -> Tensor(a!)"
)
def index_put_impl_(
    self: Tensor, indices: list[Tensor | None], values: Tensor, accumulate: bool, unsafe: bool
) -> Tensor:
    return self.index_put_(indices, values, accumulate)


def _check_flat_index(index: Array) -> None:
    require(index.dtype == np.int64, "Expected a long tensor for index")


@op(
    "aten::take(Tensor self, Tensor index) -> Tensor",
    tags=STRICT_OUT,
    grads={
        "self": lambda grad, self_shape, index: grad.new_zeros(self_shape).put(index, grad, True)
    },
    formula=lambda self, index: Places.slices((self.size,), {0: index}, wraps=True).gather(
        self.ravel()
    ),
)
def take(self: Array, index: Array) -> Array:
    _check_flat_index(index)
    return self.take(index)


@updating(
    "aten::put(Tensor self, Tensor index, Tensor source, bool accumulate=False) -> Tensor",
    grads={
        "self": lambda grad, index, accumulate: (
            grad if accumulate else grad.put(index, grad.new_zeros(index.shape))
        ),
        "source": lambda grad, index, source_shape: grad.take(index).reshape(source_shape),
    },
    order=layouts.preserved,
)
def put(self: Array, index: Array, source: Array, accumulate: bool) -> None:
    _check_flat_index(index)
    check_same_dtype(self, source)
    if index.size != source.size:
        raise IndexError("put_(): Expected source and index to have the same number of elements")
    flat = self.flatten()
    index_put(flat, [index.ravel()], source.ravel(), accumulate)
    self[...] = flat.reshape(self.shape)


@composite("aten::take_along_dim(Tensor self, Tensor indices, int? dim=None) -> Tensor")
def take_along_dim(self: Tensor, indices: Tensor, dim: int | None) -> Tensor:
    _check_flat_index(indices._array)
    if dim is None:
        return self.flatten().gather(0, indices.flatten())
    require(
        self.ndim == indices.ndim, "input and indices should have the same number of dimensions"
    )
    dim = axis(dim, self.ndim)
    if not self.ndim:
        return self.gather(0, indices)
    shape: list[Any] = list(
        aten._infer_size(*([*t.shape[:dim], 1, *t.shape[dim + 1 :]] for t in (self, indices)))
    )
    shape[dim] = -1
    indices = indices + (indices < 0) * self.shape[dim]
    return self.expand(shape).gather(dim, indices.expand(shape))


def _check_mask(mask: Array) -> None:
    require(mask.dtype.kind == "b", "expected BoolTensor for mask")


def _masked_select_gradient(grad: Tensor, self_shape: tuple[int, ...], mask: Tensor) -> Tensor:
    shape = np.broadcast_shapes(self_shape, mask.shape)
    return grad.new_zeros(shape).masked_scatter(mask, grad)


@op(
    "aten::masked_select(Tensor self, Tensor mask) -> Tensor",
    tags=_DYNAMIC | STRICT_OUT,
    grads={"self": _masked_select_gradient},
)
def masked_select(self: Array, mask: Array) -> Array:
    _check_mask(mask)
    if mask.shape != self.shape:
        check_broadcast(self, mask)
        self, mask = np.broadcast_arrays(self, mask)
    return self[mask]


def _masked_source_gradient(grad: Tensor, mask: Tensor, source_shape: Size) -> Tensor:
    used = grad.masked_select(mask)
    return aten.constant_pad_nd(used, [0, source_shape.numel() - len(used)]).reshape(source_shape)


@op(
    "aten::masked_scatter(Tensor self, Tensor mask, Tensor source) -> Tensor",
    inplace=True,
    grads={
        "self": lambda grad, mask: grad.masked_fill(mask, 0),
        "source": _masked_source_gradient,
    },
)
def masked_scatter(self: Array, mask: Array, source: Array) -> Array:
    _check_mask(mask)
    check_same_dtype(self, source)
    shape = np.broadcast_shapes(self.shape, mask.shape)
    result, mask = expand(self, shape).copy(), expand(mask, shape)
    count = np.count_nonzero(mask)
    require(count <= source.size, "Number of elements of source < number of ones in mask")
    result[mask] = source.ravel()[:count]
    return result


@op("aten::nonzero(Tensor self) -> Tensor", tags=_DYNAMIC, grads={}, order=layouts.column_major)
def nonzero(self: Array) -> Array:
    return np.argwhere(self)


synonym("aten::nonzero", "aten::argwhere")


@op("aten::nonzero_numpy(Tensor self) -> Tensor[]", tags=_DYNAMIC, grads={})
def nonzero_numpy(self: Array) -> list[Array]:
    return list(map(contiguous, np.atleast_1d(self).nonzero()))


@wrapper("nonzero", method=True)
def nonzero_function(input: Tensor, as_tuple: bool = False) -> AnyTensor:
    if as_tuple:
        return aten.nonzero_numpy(input)
    return aten.nonzero(input)


@op("aten::nonzero_static(Tensor self, *, SymInt size, int fill_value=-1) -> Tensor", grads={})
def nonzero_static(self: Array, size: int, fill_value: Number) -> Array:
    require(size >= 0, "nonzero_static: 'size' must be an non-negative integer")
    result, found = np.full((size, self.ndim), fill_value), np.argwhere(self)[:size]
    result[: len(found)] = found
    return result


@wrapper("unravel_index")
def unravel_index(indices: Tensor, shape: Any) -> AnyTensor:
    if indices.is_floating_point() or indices.is_complex() or indices.dtype == dtypes.bool_:
        raise TypeError("expected 'indices' to be an integer tensor")
    lengths = aten.tensor(shape)
    if lengths.ndim > 1 or (lengths.numel() > 0 and lengths.dtype != dtypes.int64):
        raise TypeError("expected 'shape' to be int or sequence of ints")
    lengths = lengths.long().reshape(lengths.numel())
    if bool((lengths < 0).any()):
        raise ValueError("'shape' cannot have negative values")
    steps = lengths.flip(0).cumprod(0).flip(0) // lengths
    return (indices.unsqueeze(-1) // steps % lengths).unbind(-1)

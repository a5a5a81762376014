"""Gathering and scattering along one dimension."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from embervm.ops.core import dtypes, layouts
from embervm.ops.core.arrays import contiguous
from embervm.ops.core.dtypes import Array, Number
from embervm.ops.core.errors import require
from embervm.ops.core.tensor import Tensor
from embervm.ops.dispatch.functions import aten
from embervm.ops.kernels.indexing.advanced import STRICT_OUT, check_same_dtype, combine_at
from embervm.ops.kernels.shape.copies import as_element, updating
from embervm.ops.kernels.support.axes import Index, axis, before
from embervm.ops.registry.table import composite, op
from embervm.ops.symbolic import loops
from embervm.ops.symbolic.indexing import Places
from embervm.ops.symbolic.loops import Expr, as_expr

_UNSIGNED = {np.dtype(np.int64): np.uint64, np.dtype(np.int32): np.uint32}
_COMBINERS: dict[str, np.ufunc] = {
    "sum": np.add,
    "mean": np.add,
    "prod": np.multiply,
    "amax": np.maximum,
    "amin": np.minimum,
}
_OLD_NAMES = {"add": "sum", "multiply": "prod"}


def _check_index(index: Array, length: int, dim: int, error: type[Exception]) -> None:
    if not index.size:
        return
    unsigned = _UNSIGNED.get(index.dtype)
    if unsigned is None:
        raise RuntimeError("Expected dtype int32 or int64 for index")
    if np.maximum.reduce(index.view(unsigned), None) >= length:  # a negative one looks huge
        wrong = index[(index < 0) | (index >= length)][0]
        raise error(f"index {wrong} is out of bounds for dimension {dim} with size {length}")


def _one_or_more_dims(array: Array) -> Array:
    return array if array.ndim else array[None]


# An index with a place for each element


def _coordinates(self: Array, dim: int, index: Array) -> tuple[Array, ...]:
    """The NumPy index that takes `index` along `dim` and each element's own place elsewhere."""
    ndim, dim = self.ndim, axis(dim, self.ndim)
    if index.ndim != ndim:
        raise RuntimeError("Index tensor must have the same number of dimensions as self tensor")
    _check_index(index, self.shape[dim], dim, RuntimeError)
    key = []
    for d, length in enumerate(index.shape):
        if d != dim and length > self.shape[d]:
            raise RuntimeError(
                f"Size does not match at dimension {d}: expected index {list(index.shape)} to be "
                f"no larger than self {list(self.shape)} apart from dimension {dim}"
            )
        key.append(index if d == dim else np.arange(length).reshape((-1,) + (1,) * (ndim - d - 1)))
    return tuple(key)


def _flat_places(shape: tuple[int, ...], dim: int, key: Sequence[Array]) -> Array:
    """Where coordinates lie in a row-major array. All but the one at `dim` are small."""
    steps = layouts.dense_strides(shape, layouts.row_major(shape))
    others = sum(key[d] * step for d, step in enumerate(steps) if d != dim)
    index = key[dim]
    unexpanded = index[tuple(slice(None) if step else slice(1) for step in index.strides)]
    return np.broadcast_to(
        np.multiply(unexpanded, steps[dim], dtype=np.int64) + others,
        np.broadcast_shapes(index.shape, np.shape(others)),
    )


@op(
    "aten::gather(Tensor self, int dim, Tensor index, *, bool sparse_grad=False) -> Tensor",
    tags=STRICT_OUT,
    grads={
        "self": lambda grad, self_shape, dim, index: grad.new_zeros(self_shape).scatter_add(
            dim, index, grad
        )
    },
    formula=lambda self, dim, index: Places.elements(self.shape, dim, index).gather(self),
)
def gather(self: Array, dim: int, index: Array, sparse_grad: bool = False) -> Array:
    if not index.size:
        axis(dim, self.ndim)
        return np.zeros(index.shape, self.dtype)
    self = _one_or_more_dims(self)
    result = contiguous(self[_coordinates(self, dim, _one_or_more_dims(index))])
    return result if index.ndim else result[0]


def _scatter(
    self: Array, dim: int, index: Array, src: Array, reduce: str | None, include_self: bool = True
) -> None:
    check_same_dtype(self, src)
    if not index.size:
        axis(dim, self.ndim)
        return
    self, index, src = map(_one_or_more_dims, (self, index, src))
    key = _coordinates(self, dim, index)
    if src.shape != index.shape:
        fits = src.ndim == index.ndim and all(a <= b for a, b in zip(index.shape, src.shape))
        require(fits, f"Expected index {list(index.shape)} to be no larger than src {src.shape}")
        src = src[tuple(map(slice, index.shape))]
    if reduce is None:
        self[key] = src
        return
    require(reduce in _COMBINERS, "reduce argument must be either sum, prod, mean, amax or amin")
    combine = _COMBINERS[reduce]
    total = self.astype(dtypes.widened(self.dtype), copy=False)
    if not include_self:
        total[key] = src if combine.identity is None else combine.identity
    places = _flat_places(self.shape, axis(dim, self.ndim), key)
    combine_at(combine, total, places, src.astype(total.dtype, copy=False))
    if reduce == "mean":
        counts = np.bincount(places.ravel(), minlength=self.size).reshape(self.shape) + include_self
        divide = np.true_divide if dtypes.is_inexact(self.dtype) else np.floor_divide
        total = divide(total, np.maximum(counts, 1))
    if total is not self:
        self[...] = total


def _gathered(grad: Tensor, dim: int, index: Tensor, src_shape: tuple[int, ...]) -> Tensor:
    """The gradient of `src`, whose elements beyond the shape of `index` are not used."""
    if not index.numel():
        return grad.new_zeros(src_shape)
    unused = [n for whole, used in zip(src_shape, index.shape) for n in (whole - used, 0)]
    part = grad.gather(dim, index)
    return aten.constant_pad_nd(part, unused[::-1]) if any(unused) else part.reshape(src_shape)


def _cleared(grad: Tensor, dim: int, index: Tensor) -> Tensor:
    return grad.scatter(dim, index, 0)


_SCATTERED = "Tensor self, int dim, Tensor index"


def _scattered(self: Expr, dim: int, index: Expr, src: Expr, combine: str | None) -> Expr:
    loops.require(all(n <= m for n, m in zip(index.shape, src.shape)), "too few values")
    return Places.elements(self.shape, dim, index).scatter(
        self, src[tuple(map(slice, index.shape[: src.ndim]))], combine
    )


def _scatter_reduced(
    self: Expr, dim: int, index: Expr, src: Expr, reduce: str, include_self: bool
) -> Expr:
    combine = _COMBINERS[reduce]
    loops.require(reduce != "mean" or self.dtype.kind == "f", "a mean of integers")
    if not include_self:
        self = _scattered(
            self,
            dim,
            index,
            src if combine.identity is None else as_expr(combine.identity, self.dtype),
            None,
        )
    total = _scattered(self, dim, index, src, combine.__name__)
    if reduce != "mean":
        return total
    counts = _scattered(
        loops.full(self.shape, int(include_self), self.dtype),
        dim,
        index,
        as_expr(1, self.dtype),
        "add",
    )
    return total / np.maximum(counts, 1)


@updating(
    f"aten::scatter.src({_SCATTERED}, Tensor src) -> Tensor",
    grads={"self": _cleared, "src": _gathered},
    formula=lambda self, dim, index, src: _scattered(self, dim, index, src, None),
)
def scatter(self: Array, dim: int, index: Array, src: Array) -> None:
    _scatter(self, dim, index, src, None)


def _spread(value: Number, self: Array, index: Array) -> Array:
    return np.full(index.shape, as_element(value, self.dtype), self.dtype)


@updating(
    f"aten::scatter.value({_SCATTERED}, Scalar value) -> Tensor",
    grads={"self": _cleared},
    formula=lambda self, dim, index, value: _scattered(
        self, dim, index, as_expr(value, self.dtype), None
    ),
)
def scatter_value(self: Array, dim: int, index: Array, value: Number) -> None:
    _scatter(self, dim, index, _spread(value, self, index), None)


@updating(
    f"aten::scatter.reduce({_SCATTERED}, Tensor src, *, str reduce) -> Tensor",
    f"aten::scatter.value_reduce({_SCATTERED}, Scalar value, *, str reduce) -> Tensor",
)
def scatter_combining(self: Array, dim: int, index: Array, src: Array, reduce: str) -> None:
    require(reduce in _OLD_NAMES, "reduce argument must be either add or multiply.")
    src = src if isinstance(src, np.ndarray) else _spread(src, self, index)
    _scatter(self, dim, index, src, _OLD_NAMES[reduce])


@updating(
    f"aten::scatter_add({_SCATTERED}, Tensor src) -> Tensor",
    grads={"self": lambda grad: grad, "src": _gathered},
    formula=lambda self, dim, index, src: _scattered(self, dim, index, src, "add"),
)
def scatter_add(self: Array, dim: int, index: Array, src: Array) -> None:
    _scatter(self, dim, index, src, "sum")


def _reduce_gradients(
    grad: Tensor, self: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, included: bool
) -> tuple[Tensor, Tensor]:
    """The gradients of `self` and `src`: each contribution's share of its target's gradient."""
    ones = aten.ones_like(self)
    own = ones if included else _cleared(ones, dim, index)  # where `self` contributes
    shares = aten.ones_like(src)
    if reduce == "prod":
        zero = src == 0
        factors = src.masked_fill(zero, 1)
        product = self.scatter_reduce(dim, index, factors, "prod", include_self=included)
        zeros = aten.zeros_like(self, dtype=dtypes.int64).scatter_add(dim, index, zero.long())
        others = (product.gather(dim, index) / factors).masked_fill(
            zeros.gather(dim, index) > zero, 0
        )
        own, shares = own.scatter_reduce(dim, index, src, "prod").conj(), others.conj()
    elif reduce != "sum":
        if reduce != "mean":
            result = self.scatter_reduce(dim, index, src, reduce, include_self=included)
            own, shares = own * (self == result), shares * (src == result.gather(dim, index))
        grad = grad / own.scatter_add(dim, index, shares)
    return grad * own, grad.gather(dim, index) * shares


@updating(
    f"aten::scatter_reduce.two({_SCATTERED}, Tensor src, str reduce, *, bool include_self=True)"
    " -> Tensor",
    grads={
        name: lambda grad, self, dim, index, src, reduce, include_self, *, at=at: _reduce_gradients(
            grad, self, dim, index, src, reduce, include_self
        )[at]
        for at, name in enumerate(("self", "src"))
    },
    formula=_scatter_reduced,
)
def scatter_reduce(
    self: Array, dim: int, index: Array, src: Array, reduce: str, include_self: bool
) -> None:
    _scatter(self, dim, index, src, reduce, include_self)


# An index with a place for each slice


def _slices(self: Array, dim: int, index: Array, source: Array) -> tuple[Array, Index, Array]:
    """`self`, the NumPy index of the slices, and `source`, all checked against each other."""
    if index.ndim > 1:
        raise IndexError("Index is supposed to be a vector")
    check_same_dtype(self, source)
    self, source, dim = _one_or_more_dims(self), _one_or_more_dims(source), axis(dim, self.ndim)
    wanted = (*self.shape[:dim], index.size, *self.shape[dim + 1 :])
    if source.shape != wanted:
        raise RuntimeError(
            f"source must have one slice of self for each index: expected the shape "
            f"{list(wanted)}, but got {list(source.shape)}"
        )
    _check_index(index, self.shape[dim], dim, IndexError)
    return self, (*before(dim, self.ndim), index.ravel()), source


def _along(self: Expr, dim: int, index: Expr, wraps: bool = False) -> Places:
    loops.require(self.ndim, "indexing a 0-d tensor")
    return Places.slices(self.shape, {dim % self.ndim: index.ravel()}, wraps)


@op(
    "aten::index_select(Tensor self, int dim, Tensor index) -> Tensor",
    tags=STRICT_OUT,
    grads={
        "self": lambda grad, self_shape, dim, index: grad.new_zeros(self_shape).index_add(
            dim, index, grad
        )
    },
    formula=lambda self, dim, index: _along(self, dim, index).gather(self),
)
def index_select(self: Array, dim: int, index: Array) -> Array:
    if index.ndim != 1:
        if index.ndim:
            raise IndexError("index_select(): Index is supposed to be a vector")
        index = index[None]
    dim = axis(dim, self.ndim)
    if not self.ndim:
        require(index.size == 1, "index_select(): Index to scalar can have only 1 value")
        return index_select(self[None], 0, index)[0]
    _check_index(index, self.shape[dim], dim, RuntimeError if dim else IndexError)
    if self.flags.c_contiguous:  # `take` would first copy any other array whole
        return self.take(index, dim)
    key: Index = (*before(dim, self.ndim), index)
    return contiguous(self[key])


def _selected(grad: Tensor, dim: int, index: Tensor, source_shape: tuple[int, ...]) -> Tensor:
    return grad.index_select(dim, index).reshape(source_shape)


def _blanked(grad: Tensor, dim: int, index: Tensor) -> Tensor:
    return grad.index_fill(dim, index, 0)


@updating(
    f"aten::index_add({_SCATTERED}, Tensor source, *, Scalar alpha=1) -> Tensor",
    grads={
        "self": lambda grad: grad,
        "source": lambda grad, dim, index, source_shape, alpha: (
            _selected(grad, dim, index, source_shape) * alpha.conjugate()
        ),
    },
    formula=lambda self, dim, index, source, alpha: _along(self, dim, index).scatter(
        self, source if alpha == 1 else source * as_expr(alpha, self.dtype), "add"
    ),
)
def index_add(self: Array, dim: int, index: Array, source: Array, alpha: Number) -> None:
    self, key, source = _slices(self, dim, index, source)
    if alpha != 1:
        source = source * np.array(alpha).astype(self.dtype)
    dim = axis(dim, self.ndim)
    if self.ndim > 1 and index.size <= self.shape[dim] and len(np.unique(index)) == index.size:
        self[key] += source
    else:
        grid = np.ix_(
            *[index.ravel() if d == dim else np.arange(n) for d, n in enumerate(self.shape)]
        )
        combine_at(np.add, self, _flat_places(self.shape, dim, grid), source)


@updating(
    f"aten::index_copy({_SCATTERED}, Tensor source) -> Tensor",
    grads={"self": _blanked, "source": _selected},
    formula=lambda self, dim, index, source: _along(self, dim, index).scatter(self, source),
)
def index_copy(self: Array, dim: int, index: Array, source: Array) -> None:
    self, key, source = _slices(self, dim, index, source)
    self[key] = source


def _fill_slices(self: Array, dim: int, index: Array, value: Number) -> None:
    if index.dtype != np.int64:
        raise IndexError("index_fill_(): Expected dtype int64 for index.")
    require(index.ndim < 2, "Index has to be a vector/scalar")
    if isinstance(value, np.ndarray):
        require(not value.ndim, "index_fill_ only supports a 0-dimensional value tensor")
        value = value.item()
    self = _one_or_more_dims(self)
    key: Index = (*before(dim, self.ndim), index)
    self[key] = as_element(value, self.dtype)


updating(
    f"aten::index_fill.int_Scalar({_SCATTERED}, Scalar value) -> Tensor",
    f"aten::index_fill.int_Tensor({_SCATTERED}, Tensor value) -> Tensor",
    grads={
        "self": _blanked,
        "value": lambda grad, dim, index: grad * aten.zeros_like(grad).index_fill(dim, index, 1),
    },
    order=layouts.preserved,
    formula=lambda self, dim, index, value: _along(self, dim, index, True).scatter(
        self, as_expr(value, self.dtype)
    ),
)(_fill_slices)


@composite(
    f"aten::index_reduce({_SCATTERED}, Tensor source, str reduce, *, bool include_self=True)"
    " -> Tensor",
    inplace=True,
)
def index_reduce(
    self: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, include_self: bool
) -> Tensor:
    require(reduce != "sum", "index_reduce(): reduce must be one of prod, mean, amax or amin")
    _slices(self._array, dim, index._array, source._array)
    dim = axis(dim, self.ndim)
    spread = index.reshape([index.numel() if d == dim else 1 for d in range(source.ndim)])
    return self.scatter_reduce(
        dim, spread.expand(source.shape), source, reduce, include_self=include_self
    )

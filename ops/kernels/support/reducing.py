"""What reductions share: their working type, a fast sum, and the way back to the input's shape."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from functools import lru_cache
from typing import TypeVar

import numpy as np

from embervm.ops.core import dtypes
from embervm.ops.core.dtypes import Array, NumpyDtype, dtype_of, numpy_dtype
from embervm.ops.core.layouts import inverse
from embervm.ops.core.tensor import Tensor
from embervm.ops.kernels.support.axes import axes
from embervm.ops.registry.operator import Kernel
from embervm.ops.symbolic.loops import Expr

Dims = int | Sequence[int] | None

FLOAT32 = dtypes.float32.numpy
NATIVE = frozenset({FLOAT32, dtypes.float64.numpy})  # need neither widening nor checks
_FEW = 128  # elements, for which the number of NumPy calls is all that counts
# Rounding errors of like terms all go one way, so few are added one after another.
_RUN = 32
_LONGEST_ROW = 8 * _RUN  # of adjacent terms, which BLAS shares out among a vector's lanes
_SLABS = 16  # into which a longer run is cut, to add them elementwise

# Each takes (array, axis, dtype, out, keepdims), and is quicker to call than the array's method.
total: Kernel = np.add.reduce
greatest: Kernel = np.maximum.reduce
least: Kernel = np.minimum.reduce


Elements = TypeVar("Elements", Array, Expr)  # a kernel's, or a formula's


def working(array: Elements) -> Elements:
    return array.astype(dtypes.widened(array.dtype), copy=False)


def converted(array: Elements, dtype: int | None) -> Elements:
    if dtype is None:
        return array
    element = numpy_dtype(dtype)
    drops_imaginary = array.dtype.kind == "c" and element.kind not in "cb"
    return (array.real if drops_imaginary else array).astype(element, copy=False)


def accumulable(array: Elements, dtype: int | None) -> Elements:
    """The input of a sum or product, in which integers count as int64 unless told otherwise."""
    if dtype is None and not dtypes.is_inexact(array.dtype):
        return array.astype(np.int64, copy=False)
    return converted(array, dtype)


def real_dtype(element: NumpyDtype) -> NumpyDtype:
    return np.finfo(element).dtype if element.kind == "c" else element


def require_inexact(name: str, array: Array) -> None:
    if not dtypes.is_inexact(array.dtype):
        raise RuntimeError(
            f"{name}(): Input dtype must be either a floating point or complex dtype. "
            f"Got: {dtype_of(array).title}"
        )


def require_real(name: str, array: Array) -> None:
    if array.dtype.kind == "c":
        raise RuntimeError(f"{name}() does not support complex input")


def require_one_dtype(name: str, first: Array, *others: Array) -> None:
    for other in others:
        if other.dtype != first.dtype:
            raise RuntimeError(
                f"{name}: the operands must have the same dtype, "
                f"but got {dtype_of(first).title} and {dtype_of(other).title}"
            )


def reduced_axes(dim: Dims, ndim: int) -> tuple[int, ...]:
    return axes([dim] if isinstance(dim, int) else dim, ndim)


def count_along(shape: Sequence[int], along: Sequence[int]) -> int:
    count = 1
    for i in along:
        count *= shape[i]
    return count


@lru_cache(maxsize=256)
def ones(count: int, element: NumpyDtype) -> Array:
    return np.ones(count, element)


def _column_sums(matrices: Array) -> Array:
    """Of a contiguous (batch, row, column) array. BLAS is several times faster at it than NumPy."""
    batch, count, width = matrices.shape
    if width == 1 and count <= _LONGEST_ROW:
        return matrices.reshape(batch, count).dot(ones(count, matrices.dtype))
    if count <= _RUN:
        return ones(count, matrices.dtype) @ matrices
    height = count // _SLABS
    slabs = matrices[:, : height * _SLABS].reshape(batch, _SLABS, height * width)
    sums = _column_sums((ones(_SLABS, slabs.dtype) @ slabs).reshape(batch, height, width))
    if rest := count % _SLABS:
        sums += (ones(rest, slabs.dtype) @ matrices[:, -rest:]).reshape(sums.shape)
    return sums


@lru_cache(maxsize=1024)
def _stages(shape: tuple[int, ...], along: tuple[int, ...]) -> list[tuple[int, int, int]]:
    """For each run of adjacent axes, the last first: the shape in which it sums as columns."""
    stages, outer, inner = [], math.prod(shape), 1
    wide = [dim for dim in reversed(range(len(shape))) if shape[dim] > 1]
    for is_summed, dims in itertools.groupby(wide, along.__contains__):
        count = math.prod(shape[dim] for dim in dims)
        outer //= count
        if is_summed:
            stages.append((outer, count, inner))
        else:
            inner *= count
    return stages


@lru_cache(maxsize=1024)
def _reduced_shape(shape: tuple[int, ...], along: tuple[int, ...], keepdim: bool) -> list[int]:
    return [1 if i in along else n for i, n in enumerate(shape) if keepdim or i not in along]


def add_up(array: Array, along: tuple[int, ...], keepdim: bool) -> Array:
    """Sum an array of float32 or a wider inexact type. Its error grows with the count's log."""
    if array.size < _FEW:
        return total(array, along, None, None, keepdim)
    shape, is_real = array.shape, array.dtype in NATIVE
    if is_real and array.flags.c_contiguous and (stages := _stages(shape, along)):
        for stage in stages:
            array = _column_sums(array.reshape(stage))
        return array.reshape(_reduced_shape(shape, along, keepdim))
    if count_along(shape, along) <= _RUN:
        return total(array, along, None, None, keepdim)
    order = sorted(range(array.ndim), key=array.strides.__getitem__, reverse=True)
    if is_real and (stored := array.transpose(order)).flags.c_contiguous:
        sums = add_up(stored, tuple(map(order.index, along)), True).transpose(inverse(order))
        return sums if keepdim else sums.squeeze(along)
    wide = np.promote_types(array.dtype, np.float64)
    return total(array, along, wide, None, keepdim).astype(array.dtype, copy=False)


def kept(reduced: Tensor, dim: Dims, shape: Sequence[int]) -> Tensor:
    """A reduction's result, or its gradient, as it would be with `keepdim`."""
    along = reduced_axes(dim, len(shape))
    return reduced.reshape([1 if i in along else size for i, size in enumerate(shape)])


def scattered(grad: Tensor, indices: Tensor, dim: int, shape: Sequence[int]) -> Tensor:
    """The gradient of taking the elements at `indices` along `dim`."""
    if not shape:
        return grad.sum()
    if grad.ndim < len(shape):
        grad, indices = grad.unsqueeze(dim), indices.unsqueeze(dim)
    return grad.new_zeros(shape).scatter_add(dim, indices, grad)


SELECTION_GRADS = {
    "self": lambda grad, results, dim, self_shape: scattered(grad, results[1], dim, self_shape)
}


def reduced(ufunc: np.ufunc, values: Expr, dim: Dims, keepdim: bool) -> Expr:
    """For formulas: in the working type, with one rounding at the end."""
    along = reduced_axes(dim, values.ndim)
    return (
        values.astype(dtypes.widened(values.dtype))
        .reduce(ufunc, along, keepdim)
        .astype(values.dtype)
    )

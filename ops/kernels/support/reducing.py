"""What reductions share: their working type, a fast sum, and the way back to the input's shape."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache, lru_cache

import numpy as np

from embervm.ops.core import dtypes
from embervm.ops.core.dtypes import Array, NumpyDtype, dtype_of, numpy_dtype
from embervm.ops.core.tensor import Tensor
from embervm.ops.kernels.support.axes import axes
from embervm.ops.registry.operator import Kernel

Dims = int | Sequence[int] | None

FLOAT32 = dtypes.float32.numpy
NATIVE = frozenset({FLOAT32, dtypes.float64.numpy})  # need neither widening nor checks
_FEW = 128  # elements, for which the number of NumPy calls is all that counts
_LONGEST_RUN = 4096  # terms that may be added one after another in float32

# Each takes (array, axis, dtype, out, keepdims), and is quicker to call than the array's method.
total: Kernel = np.add.reduce
greatest: Kernel = np.maximum.reduce
least: Kernel = np.minimum.reduce


def working(array: Array) -> Array:
    return array.astype(dtypes.widened(array.dtype), copy=False)


def converted(array: Array, dtype: int | None) -> Array:
    if dtype is None:
        return array
    element = numpy_dtype(dtype)
    drops_imaginary = array.dtype.kind == "c" and element.kind not in "cb"
    return (array.real if drops_imaginary else array).astype(element, copy=False)


def accumulable(array: Array, dtype: int | None) -> Array:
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


@cache
def _ones(element: NumpyDtype) -> Array:
    return np.ones(_LONGEST_RUN, element)


@lru_cache(maxsize=1024)
def _as_product(
    shape: tuple[int, ...], element: NumpyDtype, along: tuple[int, ...], keepdim: bool
) -> tuple[tuple[int, ...], Array, tuple[int, ...]] | None:
    """A sum as a product with ones: the shape to multiply in, the ones, and the result's shape."""
    count = count_along(shape, along)
    if not (1 < count <= _LONGEST_RUN and element in NATIVE):
        return None
    first, end = min(along), max(along) + 1
    if end - first > len(along):
        return None
    outer, inner = math.prod(shape[:first]), math.prod(shape[end:])
    blocks = (outer, count) if inner == 1 else (outer, count, inner)
    return blocks, _ones(element)[:count], shape[:first] + (1,) * len(along) * keepdim + shape[end:]


def add_up(array: Array, along: tuple[int, ...], keepdim: bool) -> Array:
    """Sum an array of float32 or a wider inexact type."""
    if array.size < _FEW:
        return total(array, along, None, None, keepdim)
    contiguous = array.flags.c_contiguous
    if contiguous and (product := _as_product(array.shape, array.dtype, along, keepdim)):
        # BLAS is several times faster than NumPy's reduction, most of all on short rows.
        blocks, ones, shape = product
        matrices = array.reshape(blocks)
        return (matrices.dot(ones) if len(blocks) == 2 else ones @ matrices).reshape(shape)
    innermost = contiguous and min(along, default=0) == array.ndim - len(along)
    if innermost or count_along(array.shape, along) <= _LONGEST_RUN:
        return total(array, along, None, None, keepdim)
    # NumPy adds in pairs only along the innermost axis; elsewhere rounding errors would pile up.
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

"""What reductions share: their working type, a fast sum, and the way back to the input's shape."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from embervm.ops import dtypes
from embervm.ops.dtypes import Array, NumpyDtype, dtype_of, numpy_dtype
from embervm.ops.kernels.axes import axes
from embervm.ops.operator import Kernel
from embervm.ops.tensor import Tensor

Dims = int | Sequence[int] | None

FLOAT32 = dtypes.float32.numpy
NATIVE = frozenset({FLOAT32, dtypes.float64.numpy})  # need neither widening nor checks
LARGE = 2048  # elements, from which the work counts for more than the number of NumPy calls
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


def add_up(array: Array, along: tuple[int, ...], keepdim: bool) -> Array:
    """Sum an array of float32 or a wider inexact type."""
    if array.size < LARGE or len(along) == array.ndim:
        return total(array, along, None, None, keepdim)
    shape, first, last = array.shape, min(along), max(along)
    count, inner = count_along(shape, along), math.prod(shape[last + 1 :])
    in_one_block = array.flags.c_contiguous and last - first + 1 == len(along)
    if in_one_block and count <= _LONGEST_RUN and array.dtype in NATIVE:
        # BLAS is several times faster than NumPy's reduction, whose inner loops are short here.
        ones = np.ones(count, array.dtype)
        blocks = array.reshape(-1, count, inner)
        sums = blocks[..., 0].dot(ones) if inner == 1 else ones @ blocks
        return sums.reshape(shape[:first] + (1,) * (len(along) * keepdim) + shape[last + 1 :])
    if count <= _LONGEST_RUN or (in_one_block and inner == 1):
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

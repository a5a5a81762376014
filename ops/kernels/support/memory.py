"""How arrays lie in memory: storages, strides and memory formats."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from embervm.ops.core import arrays, dtypes, layouts
from embervm.ops.core.dtypes import Array

# The dimensions of each format, from the outermost in memory to the innermost.
CHANNELS_LAST: dict[int, tuple[int, ...]] = {
    dtypes.channels_last: (0, 2, 3, 1),
    dtypes.channels_last_3d: (0, 2, 3, 4, 1),
}


def span(shape: Sequence[int], strides: Sequence[int]) -> int:
    """The distance from the first element to the last, in the unit of `strides`."""
    return sum((n - 1) * step for n, step in zip(shape, strides))


def check_countable(elements: int) -> None:
    """`repeat`, `concatenate` and `bincount` let a result's size wrap, and then write beyond it."""
    if elements >= 2**63:
        raise RuntimeError(f"Storage size calculation overflowed with {elements} elements")


def storage_bytes(array: Array) -> tuple[Array, int]:
    """The whole block of memory that `array` lies in, and the byte at which `array` starts."""
    root, owner = array, array.base
    while owner is not None:
        if isinstance(owner, np.ndarray) and min(owner.strides, default=0) >= 0:
            root = owner
        owner = getattr(owner, "base", None)
    if not root.size:
        return np.zeros(0, np.uint8), 0
    first = root[(slice(1),) * root.ndim + (None,)].reshape(1).view(np.uint8)
    length = span(root.shape, root.strides) + root.itemsize
    block = np.lib.stride_tricks.as_strided(first, (length,), (1,))
    return block, array.ctypes.data - root.ctypes.data


def restride(array: Array, size: Sequence[int], stride: Sequence[int], offset: int | None) -> Array:
    """Another view of the storage of `array`, which is checked to lie within it."""
    if len(size) != len(stride):
        raise RuntimeError("mismatch in length of strides and shape")
    if min([*size, *stride, offset or 0]) < 0:
        raise RuntimeError(
            f"sizes {list(size)}, strides {list(stride)} and storage offset {offset} "
            "must not be negative"
        )
    if 0 in size:
        return np.zeros(size, array.dtype)
    unit = array.itemsize
    block, start = storage_bytes(array)
    start = start if offset is None else offset * unit
    if start + (span(size, stride) + 1) * unit > len(block):
        raise RuntimeError(
            f"sizes {list(size)}, strides {list(stride)} and storage offset {start // unit} "
            f"are out of bounds for storage of size {len(block)}"
        )
    return np.ndarray(size, array.dtype, block, start, [step * unit for step in stride])


def storage_offset(array: Array) -> int:
    return storage_bytes(array)[1] // int(array.itemsize)


def dimension_order(ndim: int, memory_format: int | None) -> layouts.Order:
    order = CHANNELS_LAST.get(memory_format or 0, tuple(range(ndim)))
    if len(order) != ndim:
        raise RuntimeError(f"required rank {len(order)} tensor to use a channels_last format")
    return order


def has_format(array: Array, memory_format: int) -> bool:
    order = CHANNELS_LAST.get(memory_format)
    if order is None:
        return bool(array.flags.c_contiguous)
    return len(order) == array.ndim and array.transpose(order).flags.c_contiguous


def is_channels_last(array: Array) -> bool:
    return array.ndim > 3 and layouts.is_channels_last(arrays.geometry_of(array))


def copied(array: Array, memory_format: int | None = None) -> Array:
    """A dense copy; without a format, the dimensions keep their order in memory."""
    if memory_format in CHANNELS_LAST:
        order = dimension_order(array.ndim, memory_format)
        return array.transpose(order).copy().transpose(layouts.inverse(order))
    return array.copy() if memory_format == 0 else arrays.copy_as(array, array.dtype)

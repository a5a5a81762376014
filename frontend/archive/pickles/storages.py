"""Which tensors share memory, so that each block of it is written, or copied, once."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from embervm.ops.core.arrays import element_strides
from embervm.ops.core.dtypes import Array
from embervm.ops.core.tensor import Tensor
from embervm.ops.kernels.support.memory import storage_bytes


@dataclass(eq=False)
class Span:
    """A whole block of memory, as elements of one type."""

    elements: Array


class Placement(NamedTuple):
    """Where a tensor lies, in elements."""

    span: Span
    offset: int
    strides: tuple[int, ...]


def placements(tensors: Iterable[Tensor]) -> dict[int, Placement]:
    """By the `id` of each tensor."""
    found: dict[int, Placement] = {}
    spans: dict[object, Span] = {}
    for tensor in tensors:
        array, width = tensor._array, tensor.itemsize
        block, start = storage_bytes(array)
        if not array.size or any(step < 0 or step % width for step in (start, *array.strides)):
            block, start = storage_bytes(array := array.copy())
        key = (block.ctypes.data, len(block), array.dtype) if array.size else id(tensor)
        elements = block[: len(block) // width * width].view(array.dtype)
        span = spans.setdefault(key, Span(elements))
        found[id(tensor)] = Placement(span, start // width, tuple(element_strides(array)))
    return found

"""Which tensors share memory, so that each piece of it is written, or copied, once."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from embervm.ops.dtypes import Array
from embervm.ops.tensor import Tensor, storage_of


@dataclass(eq=False)
class Span:
    """The memory from the first element of an array up to the address `end`."""

    first: Array
    end: int

    @property
    def start(self) -> int:
        return int(self.first.__array_interface__["data"][0])

    @property
    def elements(self) -> Array:
        if not self.first.size:
            return self.first.reshape(0)
        corner: Any = (*[slice(1)] * self.first.ndim, ...)
        octets = self.first[corner].reshape(1).view(np.uint8)
        return as_strided(octets, (self.end - self.start,), (1,)).view(self.first.dtype)


class Placement(NamedTuple):
    """Where a tensor lies, in elements."""

    span: Span
    offset: int
    strides: tuple[int, ...]


def _owner(array: Any) -> object:
    while (base := getattr(array, "base", None)) is not None:
        array = base
    return array


def _span(array: Array) -> Span:
    if any(stride < 0 or stride % array.itemsize for stride in array.strides):
        array = array.copy()
    span = Span(array, 0)
    last = sum((size - 1) * stride for size, stride in zip(array.shape, array.strides))
    span.end = span.start + (last + array.itemsize if array.size else 0)
    return span


def placements(tensors: Iterable[Tensor]) -> dict[int, Placement]:
    """By the `id` of each tensor. Views of one tensor share a span, as do any that overlap."""
    families: dict[object, list[tuple[Tensor, Span]]] = {}
    for tensor in tensors:
        own = _span(tensor._array)
        key = (storage_of(tensor), id(_owner(own.first)), own.first.dtype)
        families.setdefault(key if own.first.size else own, []).append((tensor, own))
    for family in families.values():
        family.sort(key=lambda member: member[1].start)
    found: dict[int, Placement] = {}
    latest: dict[object, Span] = {}
    for family in sorted(families.values(), key=lambda family: family[0][1].start):
        first = family[0][1]
        span, width = Span(first.first, first.end), first.first.itemsize
        if first.first.size:
            kind = first.first.dtype, first.start % width
            if kind not in latest or latest[kind].end <= first.start:
                latest[kind] = span
            span = latest[kind]
        for tensor, own in family:
            span.end = max(span.end, own.end)
            strides = tuple(stride // width for stride in own.first.strides)
            found[id(tensor)] = Placement(span, (own.start - span.start) // width, strides)
    return found

"""`tensor[index]` and `tensor[index] = value`, in terms of the table's operators."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from embervm.ops.core import dtypes, pytorch
from embervm.ops.core.tensor import Tensor, adopt, box
from embervm.ops.dispatch.functions import aten, wrapper
from embervm.ops.kernels.indexing.planning import Indexer, Kind, Part
from embervm.ops.kernels.shape.literals import tensor

_SEQUENCES = (list, tuple, range)


def _as_item(item: Any) -> Any:
    """One item of an index as None, `...`, a slice, a bool, an int or a Tensor."""
    if item is None or item is ... or isinstance(item, int | slice):
        return item
    if isinstance(item, np.ndarray):
        item = adopt(item)
    elif isinstance(item, _SEQUENCES):
        array = tensor(item, None)
        item = box(array.astype(np.int64) if dtypes.is_inexact(array.dtype) else array)
    if isinstance(item, Tensor | np.bool_):
        return bool(item) if not item.ndim and _is_mask(item) else item
    if pytorch.is_tensor(item):
        raise pytorch.mixing_error("indexing")
    if not hasattr(item, "__index__"):
        raise IndexError(
            "only integers, slices (`:`), ellipsis (`...`), None and long or byte tensors "
            f"are valid indices (got {type(item).__name__})"
        )
    return operator.index(item)


def _is_mask(item: Any) -> bool:
    return not isinstance(item, Tensor) or item.dtype in (dtypes.bool_, dtypes.uint8)


def _dims_taken(item: Any) -> int:
    if isinstance(item, Tensor):
        return item.ndim if _is_mask(item) else 1
    return int(not (item is None or item is ... or isinstance(item, bool)))


def _items(index: Any) -> list[Any]:
    # A list that holds more than numbers stands for a tuple.
    spread = isinstance(index, tuple) or (
        isinstance(index, list)
        and len(index) < 32
        and any(i is None or i is ... or isinstance(i, (slice, Tensor, *_SEQUENCES)) for i in index)
    )
    return [_as_item(item) for item in (index if spread else [index])]


def _part(item: object) -> Part[Tensor]:
    if item is None or item is ...:
        return Part(Kind.NEW_AXIS if item is None else Kind.ELLIPSIS)
    if isinstance(item, slice):
        if item.start is item.stop is item.step is None:
            return Part(Kind.SLICE)
        step = 1 if item.step is None else item.step
        if step <= 0:
            raise ValueError("slice step must be greater than zero")
        return Part(Kind.SLICE, (item.start, item.stop, step))
    if isinstance(item, bool):
        return Part(Kind.TENSOR, tensor=box(np.array(item)))
    if isinstance(item, Tensor) and (item.ndim or item._array.dtype.kind != "i"):
        return Part(Kind.TENSOR, tensor=item)
    return Part(Kind.POSITION, (item,))


class _Running(Indexer[Tensor, int]):
    def constant(self, number: int) -> int:
        return number

    def add(self, a: int, b: int) -> int:
        return a + b

    def subtract(self, a: int, b: int) -> int:
        return a - b

    def rank(self, tensor: Tensor) -> int:
        return tensor.ndim

    def covered(self, index: Tensor) -> int:
        return _dims_taken(index)

    def view(self, operator: str, tensor: Tensor, dim: int, operands: Sequence[object]) -> Tensor:
        narrowed: Tensor = getattr(aten, operator)(tensor, dim, *operands)
        return narrowed


def _narrowed(self: Tensor, index: object) -> tuple[Tensor, list[Tensor | None]]:
    """The view that integers, slices and None pick, and the index tensors that remain for it."""
    items = _items(index)
    if sum(map(_dims_taken, items)) > self.ndim:
        raise IndexError(f"too many indices for tensor of dimension {self.ndim}")
    first = next((at for at, item in enumerate(items) if item is ...), None)
    parts = [_part(item) for at, item in enumerate(items) if item is not ... or at == first]
    view, indices, gap = _Running().plan(self, parts)
    if gap:
        indices[gap[0] : gap[0]] = [None] * gap[1]
    return view, indices


@wrapper("__getitem__", function=False, method=True)
def get_item(self: Tensor, index: Any) -> Tensor:
    part, indices = _narrowed(self, index)
    if indices:
        return aten.index(part, indices)
    return aten.alias(self) if part is self else part


@wrapper("__setitem__", function=False, method=True)
def set_item(self: Tensor, index: Any, value: Any) -> None:
    part, indices = _narrowed(self, index)
    if isinstance(value, int | float | complex | np.generic):
        if not indices:
            aten.fill_(part, value)
            return
        value = aten.scalar_tensor(value, dtype=self.dtype)
    elif isinstance(value, np.ndarray):
        value = aten.to(value, self.dtype)
    elif pytorch.is_tensor(value):
        raise pytorch.mixing_error("an assignment to elements")
    elif not isinstance(value, Tensor):
        raise TypeError(f"can't assign a {type(value).__name__} to a tensor")
    if indices:
        aten.index_put_(part, indices, value)
        return
    while value.ndim > part.ndim and len(value) == 1:
        value = value.squeeze(0)
    aten.copy_(part, value)

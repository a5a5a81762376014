"""Operators that place a tensor in its storage by hand, or change its shape in place."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NoReturn

import numpy as np

from embervm.ops.core import layouts, tape
from embervm.ops.core.dtypes import Array
from embervm.ops.core.errors import require
from embervm.ops.core.modes import state
from embervm.ops.core.tensor import Storage, Tensor, box, move, note_write, storage_of
from embervm.ops.dispatch.functions import aten
from embervm.ops.kernels.support import memory
from embervm.ops.registry.operator import Tag
from embervm.ops.registry.table import op, primitive, view

_GEOMETRY = "SymInt[] size, SymInt[] stride, SymInt? storage_offset=None"


def _positions(
    self: Array, size: Sequence[int], stride: Sequence[int], offset: int | None
) -> Tensor:
    """The place in the storage of each element of a view."""
    start = memory.storage_offset(self) if offset is None else offset
    steps = np.ix_(*(np.arange(n) * step for n, step in zip(size, stride)))
    return box(np.ravel(sum(steps, start)))


def _own_positions(self: Tensor) -> tuple[Tensor, int]:
    array = self._array
    length = len(memory.storage_bytes(array)[0]) // array.itemsize
    return _positions(array, array.shape, self.stride(), None), length


def _as_strided_gradient(
    grad: Tensor, self: Tensor, size: list[int], stride: list[int], storage_offset: int | None
) -> Tensor:
    own, length = _own_positions(self)
    taken = _positions(self._array, size, stride, storage_offset)
    total = grad.new_zeros(length).index_add(0, taken, grad.flatten())
    sharers = box(np.bincount(own._array)[own._array])  # of each place, if `self` overlaps itself
    return (total.index_select(0, own) / sharers).reshape(self.shape)


@view(
    f"aten::as_strided(Tensor(a) self, {_GEOMETRY}) -> Tensor(a)",
    "aten::_reshape_alias(Tensor(a) self, SymInt[] size, SymInt[] stride) -> Tensor(a)",
    grads={"self": _as_strided_gradient},
)
def as_strided(
    self: Array, size: list[int], stride: list[int], storage_offset: int | None = None
) -> Array:
    return memory.restride(self, size, stride, storage_offset)


def _disputed_gradient() -> NoReturn:
    raise NotImplementedError(
        "the derivative of as_strided_scatter for `self` is not implemented, since PyTorch's "
        "is not the true one; write into an as_strided() view of a clone() instead"
    )


def _scattered_gradient(
    grad: Tensor, self: Tensor, size: list[int], stride: list[int], storage_offset: int | None
) -> Tensor:
    own, length = _own_positions(self)
    taken = _positions(self._array, size, stride, storage_offset)
    storage = grad.new_zeros(length).index_add(0, own, grad.flatten())
    return storage.index_select(0, taken).reshape(size)


@op(
    f"aten::as_strided_scatter(Tensor self, Tensor src, {_GEOMETRY}) -> Tensor",
    grads={"self": _disputed_gradient, "src": _scattered_gradient},
)
def as_strided_scatter(
    self: Array, src: Array, size: list[int], stride: list[int], storage_offset: int | None
) -> Array:
    require(src.shape == tuple(size), "expected src to have a size equal to the slice of self")
    block, start = memory.storage_bytes(self)
    result = np.ndarray(self.shape, self.dtype, block.copy(), start, self.strides)
    memory.restride(result, size, stride, storage_offset)[...] = src
    return result


def _rebind(self: Tensor, array: Array) -> Tensor:
    note_write(self)
    self._array = array
    return self


def _grow(storage: Storage, block: Array, length: int) -> Array:
    """A longer copy of a storage's bytes, to which all of its tensors move."""
    grown = np.zeros(length, np.uint8)
    grown[: len(block)] = block
    for tensor in storage.tensors():
        if np.may_share_memory(old := tensor._array, block):
            start = old.ctypes.data - block.ctypes.data
            tensor._array = np.ndarray(old.shape, old.dtype, grown, start, old.strides)
    return grown


@primitive(
    "aten::resize_(Tensor(a!) self, SymInt[] size, *, MemoryFormat? memory_format=None)"
    " -> Tensor(a!)",
    tags={Tag.inplace_view},
)
def resize_(self: Tensor, size: list[int], memory_format: int | None) -> Tensor:
    array = self._array
    if tuple(size) == array.shape and memory_format is None:
        return self
    require(not self.requires_grad, "cannot resize variables that require grad")
    block, start = memory.storage_bytes(array)
    if (end := start + math.prod(size) * array.itemsize) > len(block):
        note_write(self)
        array = _grow(storage_of(self), block, end)[start:].view(array.dtype)
    strides = layouts.dense_strides(size, memory.dimension_order(len(size), memory_format))
    return _rebind(self, memory.restride(array, size, strides, None))


@primitive(
    "aten::resize_as_(Tensor(a!) self, Tensor the_template, *, MemoryFormat? memory_format=None)"
    " -> Tensor(a!)",
    tags={Tag.inplace_view},
)
def resize_as_(self: Tensor, the_template: Tensor, memory_format: int | None) -> Tensor:
    return resize_(self, list(the_template.shape), memory_format)


@primitive(
    "aten::set_(Tensor(a!) self) -> Tensor(a!)",
    "aten::set_.source_Tensor(Tensor(a!) self, Tensor(a -> *) source) -> Tensor(a!)",
    "aten::set_.source_Tensor_storage_offset(Tensor(a!) self, Tensor(a -> *) source, "
    "SymInt storage_offset, SymInt[] size, SymInt[] stride=[]) -> Tensor(a!)",
    tags={Tag.inplace_view},
)
def set_(
    self: Tensor,
    source: Tensor | None = None,
    storage_offset: int = 0,
    size: list[int] | None = None,
    stride: list[int] | None = None,
) -> Tensor:
    source = self.new_empty(0) if source is None else source
    require(source.dtype is self.dtype, "set_ needs a source of the tensor's own dtype")
    require(not (self.requires_grad and state.modes.grad), "set_ has no derivative")
    array = source._array
    if size is not None:
        stride = stride or layouts.dense_strides(size, range(len(size)))
        array = memory.restride(array, size, stride, memory.storage_offset(array) + storage_offset)
    note_write(self)
    move(self, array, source)
    return self


def _declare_in_place(name: str, *overloads: str) -> None:
    """`name_`, which turns a tensor into the view that `name` gives."""
    take = getattr(aten, name)
    schemas = [f"aten::{name}_{text.replace('self', 'Tensor(a!) self')}" for text in overloads]

    @primitive(*(f"{s} -> Tensor(a!)" for s in schemas), tags={Tag.inplace_view}, adapted=True)
    def in_place(self: Tensor, *args: object) -> Tensor:
        result = take(self, *args)
        if result._node is not None:
            tape.check_overwritable(self)
            tape.attach(self, result._node)
        return _rebind(self, result._array)


_declare_in_place("squeeze", "(self)", ".dim(self, int dim)", ".dims(self, int[] dim)")
_declare_in_place("unsqueeze", "(self, int dim)")
_declare_in_place("t", "(self)")
_declare_in_place("transpose", "(self, int dim0, int dim1)")
_declare_in_place("swapaxes", "(self, int axis0, int axis1)")
_declare_in_place("as_strided", f"(self, {_GEOMETRY})")

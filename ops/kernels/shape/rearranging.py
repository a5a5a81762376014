"""Fresh tensors whose elements are those of the input, reordered, repeated or left out."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from types import EllipsisType

import numpy as np

from embervm.ops.core import layouts
from embervm.ops.core.arrays import contiguous
from embervm.ops.core.dtypes import Array, Number
from embervm.ops.core.errors import require
from embervm.ops.core.limits import reserve
from embervm.ops.core.tensor import Tensor, box
from embervm.ops.kernels.shape import views
from embervm.ops.kernels.support.axes import axes, axis, before, existing_axis
from embervm.ops.kernels.support.memory import check_countable, copied
from embervm.ops.registry.operator import Tag
from embervm.ops.registry.table import composite, op
from embervm.ops.symbolic.loops import Expr, Iota


def _flipped(self: Expr, dims: list[int]) -> Expr:
    along = axes(dims, self.ndim) if dims else ()
    return self[tuple(slice(None, None, -1 if dim in along else 1) for dim in range(self.ndim))]


@op(
    "aten::flip(Tensor self, int[] dims) -> Tensor",
    grads={"self": lambda grad, dims: grad.flip(dims)},
    formula=_flipped,
)
def flip(self: Array, dims: list[int]) -> Array:
    key: list[slice | EllipsisType] = [*[slice(None)] * self.ndim, ...]
    for dim in axes(dims, self.ndim) if dims else ():
        key[dim] = slice(None, None, -1)
    return copied(self[tuple(key)])


@composite("aten::flipud(Tensor self) -> Tensor")
def flipud(self: Tensor) -> Tensor:
    require(self.ndim >= 1, "Input must be >= 1-d.")
    return self.flip(0)


@composite("aten::fliplr(Tensor self) -> Tensor")
def fliplr(self: Tensor) -> Tensor:
    require(self.ndim >= 2, "Input must be >= 2-d.")
    return self.flip(1)


@composite("aten::rot90(Tensor self, int k=1, int[] dims=[0, 1]) -> Tensor")
def rot90(self: Tensor, k: int, dims: list[int]) -> Tensor:
    require(len(dims) == 2, f"expected total rotation dims == 2, but got dims = {len(dims)}")
    require(all(-self.ndim <= dim < self.ndim for dim in dims), "Rotation dim out of range")
    first, second = axes(dims, self.ndim)
    if k % 4 == 0:
        return self.clone(memory_format=0)
    flipped = self.flip([[], [second], [first, second], [first]][k % 4])
    return flipped.transpose(first, second) if k % 2 else flipped


@op(
    "aten::roll(Tensor self, SymInt[1] shifts, int[1] dims=[]) -> Tensor",
    grads={"self": lambda grad, shifts, dims: grad.roll([-shift for shift in shifts], dims)},
    order=layouts.suggested,
    formula=lambda self, shifts, dims: roll(self, shifts, dims),  # type: ignore[has-type]
)
def roll(self: Array, shifts: list[int], dims: list[int]) -> Array:
    require(shifts, "`shifts` required")
    if not dims and len(shifts) == 1:
        return roll(self.ravel(), shifts, [0]).reshape(self.shape)
    require(len(shifts) == len(dims), "shifts and dimensions must align")
    if not self.size:
        return self.copy()
    for shift, dim in zip(shifts, dims):
        leading, cut = before(dim, self.ndim), -shift % self.shape[dim]
        self = np.concatenate(
            (self[(*leading, slice(cut, None))], self[(*leading, slice(cut))]), dim
        )
    return self


def _interleaved(first: Sequence[int], second: Sequence[int]) -> list[int]:
    return [length for pair in zip(first, second) for length in pair]


def _repeat_gradient(grad: Tensor, self_shape: tuple[int, ...], repeats: list[int]) -> Tensor:
    shape = (1,) * (len(repeats) - len(self_shape)) + tuple(self_shape)
    copies = grad.reshape(_interleaved(repeats, shape))
    return copies.sum_to_size(_interleaved([1] * len(shape), shape)).reshape(self_shape)


def _repeated(self: Expr, repeats: list[int]) -> Expr:
    shape = (1,) * (len(repeats) - self.ndim) + self.shape
    copies = self.reshape(_interleaved([1] * len(shape), shape)).broadcast_to(
        _interleaved(repeats, shape)
    )
    return copies.reshape([count * length for count, length in zip(repeats, shape)])


@op(
    "aten::repeat(Tensor self, SymInt[] repeats) -> Tensor",
    grads={"self": _repeat_gradient},
    formula=_repeated,
)
def repeat(self: Array, repeats: list[int]) -> Array:
    require(
        len(repeats) >= self.ndim,
        "Number of dimensions of repeat dims can not be smaller than that of the tensor",
    )
    shape = (1,) * (len(repeats) - self.ndim) + self.shape
    result = np.empty(_interleaved(repeats, shape), self.dtype)
    result[...] = self.reshape(_interleaved([1] * len(shape), shape))
    return result.reshape([count * length for count, length in zip(repeats, shape)])


@composite("aten::tile(Tensor self, SymInt[] dims) -> Tensor")
def tile(self: Tensor, dims: list[int]) -> Tensor:
    return self.repeat([1] * (self.ndim - len(dims)) + dims)


_SIZED = "*, SymInt? output_size=None) -> Tensor"


@op(
    f"aten::repeat_interleave.Tensor(Tensor repeats, {_SIZED}",
    tags={Tag.dynamic_output_shape},
    grads={},
)
def repeated_positions(repeats: Array, output_size: int | None) -> Array:
    require(repeats.ndim == 1, "repeat_interleave only accept 1D vector as repeat")
    require(repeats.dtype.kind == "i", "repeats has to be Long or Int tensor")
    return repeat_each(np.arange(len(repeats), dtype=repeats.dtype), repeats, 0, output_size)


def _repeat_each_gradient(
    grad: Tensor, self_shape: tuple[int, ...], repeats: Tensor | int, dim: int | None
) -> Tensor:
    shape = (math.prod(self_shape),) if dim is None else self_shape
    counts = repeats._array if isinstance(repeats, Tensor) else repeats
    positions = box(repeat_each(np.arange(shape[dim or 0]), counts, 0, None))
    return grad.new_zeros(shape).index_add(dim or 0, positions, grad).reshape(self_shape)


def _each_repeated(self: Expr, repeats: int, dim: int | None) -> Expr:
    self, dim = (self.ravel(), 0) if dim is None else (self, dim % self.ndim)
    outer, length, inner = self.shape[:dim], self.shape[dim], self.shape[dim + 1 :]
    copies = self[(*before(dim + 1, self.ndim + 1), None)].broadcast_to(
        (*outer, length, repeats, *inner)
    )
    return copies.reshape((*outer, length * repeats, *inner))


@op(
    f"aten::repeat_interleave.self_int(Tensor self, SymInt repeats, int? dim=None, {_SIZED}",
    grads={"self": _repeat_each_gradient},
    formula=_each_repeated,
)
@op(
    f"aten::repeat_interleave.self_Tensor(Tensor self, Tensor repeats, int? dim=None, {_SIZED}",
    tags={Tag.dynamic_output_shape},
    grads={"self": _repeat_each_gradient},
)
def repeat_each(
    self: Array, repeats: Array | int, dim: int | None, output_size: int | None
) -> Array:
    check_countable(self.size * int(np.max(repeats, initial=0)))
    result = self.repeat(repeats, None if dim is None else existing_axis(dim, self.ndim))
    matches = output_size is None or output_size == result.shape[dim or 0]
    require(matches, "allocated size does not match required size")
    return result


@composite("aten::combinations(Tensor self, int r=2, bool with_replacement=False) -> Tensor")
def combinations(self: Tensor, r: int, with_replacement: bool) -> Tensor:
    require(self.ndim == 1, f"Expect a 1D vector, but got shape {list(self.shape)}")
    require(r >= 0, f"Expect a non-negative number, but got {r}")
    if not r:
        return self.new_empty(0)
    reserve((len(self) + r) * 40)  # for the numbers that itertools keeps
    choose = itertools.combinations_with_replacement if with_replacement else itertools.combinations
    return self.take(box(np.fromiter(choose(range(len(self)), r), np.dtype((np.int64, (r,))))))


# Diagonals and triangles


def _declare_triangle(name: str, upper: bool) -> None:
    @op(
        f"aten::{name}(Tensor self, SymInt diagonal=0) -> Tensor",
        inplace=True,
        grads={"self": lambda grad, diagonal: getattr(grad, name)(diagonal)},
        formula=lambda self, diagonal: np.where(
            (Iota(self.shape[-1]) - Iota(self.shape[-2])[:, None] - diagonal) * (1 if upper else -1)
            >= 0,
            self,
            np.zeros((), self.dtype),
        ),
    )
    def triangle(self: Array, diagonal: int) -> Array:
        require(self.ndim >= 2, "the input of tril and triu must have at least 2 dimensions")
        offsets = np.arange(self.shape[-1]) - np.arange(self.shape[-2])[:, None]
        kept = offsets >= diagonal if upper else offsets <= diagonal
        return contiguous(np.where(kept, self, np.zeros((), self.dtype)))


_declare_triangle("tril", upper=False)
_declare_triangle("triu", upper=True)


@op(
    "aten::diag_embed(Tensor self, int offset=0, int dim1=-2, int dim2=-1) -> Tensor",
    grads={"self": lambda grad, offset, dim1, dim2: grad.diagonal(offset, dim1, dim2)},
)
def diag_embed(self: Array, offset: int, dim1: int, dim2: int) -> Array:
    first, second = axis(dim1, self.ndim + 1), axis(dim2, self.ndim + 1)
    require(first != second, "diagonal dimensions cannot be identical")
    shape = list(self.shape[:-1])
    for dim in sorted((first, second)):
        shape.insert(dim, self.shape[-1] + abs(offset))
    result = np.zeros(shape, self.dtype)
    views.diagonal(result, offset, first, second)[...] = self
    return result


@composite("aten::diag(Tensor self, int diagonal=0) -> Tensor")
def diag(self: Tensor, diagonal: int) -> Tensor:
    require(self.ndim in (1, 2), f"diag(): Supports 1D or 2D tensors. Got {self.ndim}D")
    return self.diag_embed(diagonal) if self.ndim == 1 else self.diagonal(diagonal).clone()


@composite("aten::diagflat(Tensor self, int offset=0) -> Tensor")
def diagflat(self: Tensor, offset: int) -> Tensor:
    return self.flatten().diag_embed(offset)


@composite(
    "aten::fill_diagonal_(Tensor(a!) self, Scalar fill_value, bool wrap=False) -> Tensor(a!)"
)
def fill_diagonal_(self: Tensor, fill_value: Number, wrap: bool) -> Tensor:
    require(self.ndim >= 2, "dimensions must larger than 1")
    cubic = self.ndim == 2 or len(set(self.shape)) == 1
    require(cubic, "all dimensions of input must be of equal length")
    for part in self.split(self.shape[1] + 1) if wrap else [self]:
        while part.ndim > 1:
            part = part.diagonal()
        part.fill_(fill_value)
    return self

"""Cutting a tensor into views along one dimension."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import accumulate

from embervm.ops.core.dtypes import Array, int64
from embervm.ops.core.errors import require
from embervm.ops.core.limits import reserve
from embervm.ops.core.tensor import AnyTensor, Tensor
from embervm.ops.dispatch.functions import aten, wrapper
from embervm.ops.kernels.support.axes import axis, before
from embervm.ops.registry.operator import Tag
from embervm.ops.registry.table import composite, view
from embervm.ops.symbolic import loops
from embervm.ops.symbolic.loops import Expr

Shape = tuple[int, ...]
Keys = list[tuple[slice, ...]]

_JOINED = {"self": lambda grads, dim: aten.cat(grads, dim)}
_PIECE = 400  # bytes for a view, of which even an empty tensor can give any number


def _length(shape: Shape, dim: int) -> int:
    require(shape, "splitting expects at least a 1-dimensional tensor")
    return shape[axis(dim, len(shape))]


def _between(shape: Shape, dim: int, bounds: Sequence[int]) -> Keys:
    reserve(len(bounds) * _PIECE)
    leading = before(dim, len(shape))
    return [(*leading, piece) for piece in map(slice, bounds, bounds[1:])]


# A model cuts the same shapes again and again, so the checks and the NumPy indices are cached.
@lru_cache(maxsize=64)
def _by_size(shape: Shape, dim: int, size: int) -> Keys:
    length = _length(shape, dim)
    require(
        size > 0 or size == length,
        f"split_size must be positive, or 0 for an empty dimension, but got split_size={size} "
        f"for a dimension of size {length}",
    )
    return _between(shape, dim, range(0, length + size, size) if length else (0, 0))


@lru_cache(maxsize=64)
def _by_sizes(shape: Shape, dim: int, sizes: Shape) -> Keys:
    length = _length(shape, dim)
    require(
        sum(sizes) == length and all(size >= 0 for size in sizes),
        f"split_with_sizes expects non-negative split_sizes to sum exactly to {length} "
        f"(input tensor's size at dimension {dim}), but got split_sizes={list(sizes)}",
    )
    return _between(shape, dim, [0, *accumulate(sizes)])


@lru_cache(maxsize=64)
def _by_count(shape: Shape, dim: int, chunks: int) -> Keys:
    require(chunks > 0, f"chunk expects `chunks` to be greater than 0, got: {chunks}")
    if length := _length(shape, dim):
        return _by_size(shape, dim, -(-length // chunks))
    reserve(chunks * _PIECE)
    return _between(shape, dim, [0] * (chunks + 1))


def _pieces(self: Expr, cut: Callable[..., Keys], dim: int, how: object) -> list[Expr]:
    """Past the cache, which would answer without guards."""
    return [self[key] for key in inspect.unwrap(cut)(self.shape, dim, how)]


@view(
    "aten::split.Tensor(Tensor(a -> *) self, SymInt split_size, int dim=0) -> Tensor(a)[]",
    "aten::unsafe_split.Tensor(Tensor(a -> *) self, SymInt split_size, int dim=0) -> Tensor(a)[]",
    grads=_JOINED,
    formula=lambda self, split_size, dim: _pieces(self, _by_size, dim, split_size),
)
def split(self: Array, split_size: int, dim: int) -> list[Array]:
    return [self[key] for key in _by_size(self.shape, dim, split_size)]


@view(
    *(
        f"aten::{name}(Tensor(a -> *) self, SymInt[] {sizes}, int dim=0) -> Tensor(a)[]"
        for name, sizes in [
            ("split_with_sizes", "split_sizes"),
            ("unsafe_split_with_sizes", "split_sizes"),
            ("split.sizes", "split_size"),
        ]
    ),
    grads=_JOINED,
    formula=lambda self, split_sizes, dim: _pieces(self, _by_sizes, dim, split_sizes),
)
def split_with_sizes(self: Array, split_sizes: list[int], dim: int) -> list[Array]:
    return [self[key] for key in _by_sizes(self.shape, dim, tuple(split_sizes))]


@wrapper("split")
def split_function(
    tensor: Tensor, split_size_or_sections: int | list[int], dim: int = 0
) -> AnyTensor:
    return aten.split(tensor, split_size_or_sections, dim)


def _chunks(self: Expr, chunks: int, dim: int) -> list[Expr]:
    loops.require(self.shape[dim] > 0, "chunks of nothing")
    return _pieces(self, _by_size, dim, -(-self.shape[dim] // chunks))


@view(
    "aten::chunk(Tensor(a -> *) self, int chunks, int dim=0) -> Tensor(a)[]",
    "aten::unsafe_chunk(Tensor(a -> *) self, int chunks, int dim=0) -> Tensor(a)[]",
    grads=_JOINED,
    formula=_chunks,
)
def chunk(self: Array, chunks: int, dim: int) -> list[Array]:
    return [self[key] for key in _by_count(self.shape, dim, chunks)]


@view(
    "aten::unbind.int(Tensor(a -> *) self, int dim=0) -> Tensor(a)[]",
    grads={"self": lambda grads, dim: aten.stack(grads, dim)},
)
def unbind(self: Array, dim: int) -> list[Array]:
    leading = before(dim, self.ndim)
    reserve(self.shape[dim] * _PIECE)
    return [self[leading + (index, ...)] for index in range(self.shape[dim])]


@view(
    "aten::tensor_split.sections(Tensor(a -> *) self, SymInt sections, int dim=0) -> Tensor(a)[]",
    grads=_JOINED,
)
def split_evenly(self: Array, sections: int, dim: int) -> list[Array]:
    require(sections > 0, f"number of sections must be larger than 0, got {sections}")
    reserve(sections * _PIECE)
    step, longer = divmod(_length(self.shape, dim), sections)
    return split_with_sizes(self, [step + 1] * longer + [step] * (sections - longer), dim)


@composite(
    "aten::tensor_split.indices(Tensor(a -> *) self, SymInt[] indices, int dim=0) -> Tensor(a)[]"
)
def split_at(self: Tensor, indices: list[int], dim: int) -> list[Tensor]:
    require(self.ndim, "tensor_split expected at least a 1-dimensional tensor")
    return [aten.slice(self, dim, *ends) for ends in zip([0, *indices], [*indices, None])]


@composite(
    "aten::tensor_split.tensor_indices_or_sections(Tensor(a -> *) self, "
    "Tensor tensor_indices_or_sections, int dim=0) -> Tensor(a)[]",
    tags={Tag.dynamic_output_shape},
)
def split_by_tensor(self: Tensor, where: Tensor, dim: int) -> list[Tensor]:
    valid = where.dtype is int64 and where.ndim < 2
    require(valid, "tensor_split expected a zero- or one-dimensional tensor of dtype long")
    return list(self.tensor_split(where.tolist(), dim))


def _declare_fixed_split(name: str, dim: int, least: int) -> None:
    @composite(
        f"aten::{name}.int(Tensor(a -> *) self, int sections) -> Tensor(a)[]",
        f"aten::{name}.array(Tensor(a -> *) self, int[] indices) -> Tensor(a)[]",
    )
    def fixed_split(self: Tensor, where: int | list[int]) -> list[Tensor]:
        require(self.ndim >= least, f"{name} requires a tensor with at least {least} dimension(s)")
        along = min(dim, self.ndim - 1)
        if isinstance(where, int) and (not where or self.shape[along] % where):
            raise RuntimeError(
                f"{name} attempted to split along dimension {along}, but its size "
                f"{self.shape[along]} is not divisible by the split_size {where}"
            )
        return list(self.tensor_split(where, along))


_declare_fixed_split("vsplit", 0, least=2)
_declare_fixed_split("hsplit", 1, least=1)
_declare_fixed_split("dsplit", 2, least=3)

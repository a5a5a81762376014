"""Sorting, and selecting elements by their rank. NaN ranks above every number."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from embervm.ops.core import layouts
from embervm.ops.core.dtypes import Array, is_inexact
from embervm.ops.core.errors import require
from embervm.ops.core.tensor import Tensor
from embervm.ops.kernels.reduction.extremes import Pair, ordered_axes, shared_among_ties
from embervm.ops.kernels.support.axes import axis
from embervm.ops.kernels.support.reducing import (
    SELECTION_GRADS,
    reduced_axes,
    require_real,
    working,
)
from embervm.ops.registry.operator import Cast, Tag
from embervm.ops.registry.table import composite, op, reduction

_SELECTED = "-> (Tensor values, Tensor indices)"
_LONG_ROW = 128  # from which partitioning first is quicker than sorting everything


def _take(array: Array, indices: Array, along: int) -> Array:
    if array.size == array.shape[along]:
        return array.take(indices)
    return np.take_along_axis(array, indices, along)


@op(
    "aten::argsort(Tensor self, int dim=-1, bool descending=False) -> Tensor",
    "aten::argsort.stable(Tensor self, *, bool stable, int dim=-1, bool descending=False) "
    "-> Tensor",
    grads={},
    order=layouts.preserved,
)
def argsort(self: Array, dim: int, descending: bool, stable: bool | None = None) -> Array:
    """Always stable, as PyTorch's is on the CPU."""
    require_real("sort", self)
    along, keys = axis(dim, self.ndim), working(self)
    if not self.ndim:
        return np.zeros((), np.int64)
    if not descending:
        return keys.argsort(along, "stable")
    backwards = (slice(None),) * along + (slice(None, None, -1),)
    return self.shape[along] - 1 - keys[backwards].argsort(along, "stable")[backwards]


@op(
    f"aten::sort(Tensor self, int dim=-1, bool descending=False) {_SELECTED}",
    "aten::sort.stable(Tensor self, *, bool? stable, int dim=-1, bool descending=False) "
    + _SELECTED,
    grads=SELECTION_GRADS,
    order=layouts.preserved,
)
def sort(self: Array, dim: int, descending: bool, stable: bool | None = None) -> Pair:
    order = argsort(self, dim, descending)
    return _take(self, order, dim) if self.ndim else self.copy(), order


@composite("aten::msort(Tensor self) -> Tensor")
def msort(self: Tensor) -> Tensor:
    return self.sort(0)[0]


@op(
    "aten::topk(Tensor self, SymInt k, int dim=-1, bool largest=True, bool sorted=True) "
    + _SELECTED,
    grads=SELECTION_GRADS,
    order=layouts.row_major,
)
def topk(self: Array, k: int, dim: int, largest: bool, sorted: bool) -> Pair:
    along = axis(dim, self.ndim)
    size = self.shape[along] if self.ndim else 1
    require(0 <= k <= size, "selected index k out of range")
    if not self.ndim:
        return sort(self, dim, largest)
    before = (slice(None),) * along
    if size < _LONG_ROW or not k:
        indices = argsort(self, along, largest)[(*before, slice(k))].copy()
        return _take(self, indices, along), indices
    parted = working(self).argpartition(size - k if largest else k - 1, along)
    chosen = np.sort(parted[(*before, slice(size - k, size) if largest else slice(k))], along)
    values, order = sort(_take(self, chosen, along), along, largest)
    return values, _take(chosen, order, along)


def _select(name: str, self: Array, dim: int, keepdim: bool, rank: Callable[..., Array]) -> Pair:
    """Take one element of each row. `rank` finds its place in the sorted rows."""
    ordered_axes(name, self, dim)
    if not self.ndim:
        return sort(self, dim, False)
    rows, order = sort(self.swapaxes(dim, -1), -1, False)
    places = np.broadcast_to(rank(rows), rows.shape[:-1])[..., None]
    values, indices = (_take(part, places, -1).swapaxes(dim, -1) for part in (rows, order))
    return (values, indices) if keepdim else (values.squeeze(dim), indices.squeeze(dim))


@reduction(
    f"aten::kthvalue(Tensor self, SymInt k, int dim=-1, bool keepdim=False) {_SELECTED}",
    tags={Tag.separate_out},
    grads=SELECTION_GRADS,
)
def kthvalue(self: Array, k: int, dim: int, keepdim: bool) -> Pair:
    size = math.prod(self.shape[i] for i in ordered_axes("kthvalue", self, dim))
    require(1 <= k <= size, f"kthvalue(): selected number k out of range for dimension {dim}")
    return _select("kthvalue", self, dim, keepdim, lambda rows: np.array(k - 1))


def _end_of_longest_run(rows: Array) -> Array:
    places = np.arange(rows.shape[-1])
    starts = np.maximum.accumulate((rows != np.roll(rows, 1, -1)) * places, -1)
    return (places - starts).argmax(-1)


@reduction(
    f"aten::mode(Tensor self, int dim=-1, bool keepdim=False) {_SELECTED}", grads=SELECTION_GRADS
)
def mode(self: Array, dim: int, keepdim: bool) -> Pair:
    return _select("mode", self, dim, keepdim, _end_of_longest_run)


def _declare_median(name: str, skips_nan: bool) -> None:
    def middle(rows: Array) -> Array:
        numbers = (rows == rows).sum(-1)
        lower = np.maximum(numbers - 1, 0) // 2
        return lower if skips_nan else np.where(numbers < rows.shape[-1], numbers, lower)

    @reduction(
        f"aten::{name}(Tensor self) -> Tensor",
        grads={"self": lambda grad, self, result: shared_among_ties(grad, self, result, None)},
    )
    def median(self: Array) -> Array:
        require_real(name, self)
        if not self.size:
            return np.array(math.nan).astype(self.dtype)
        row = np.sort(working(self), None)
        return row[middle(row)].astype(self.dtype)

    @reduction(
        f"aten::{name}.dim(Tensor self, int dim, bool keepdim=False) {_SELECTED}",
        grads=SELECTION_GRADS,
    )
    def median_along(self: Array, dim: int, keepdim: bool) -> Pair:
        return _select(name, self, dim, keepdim, middle)


_ROUNDINGS: dict[str, Callable[[Tensor], Tensor]] = {
    "linear": lambda ranks: ranks,
    "lower": lambda ranks: ranks.floor(),
    "higher": lambda ranks: ranks.ceil(),
    "nearest": lambda ranks: ranks.round(),
    "midpoint": lambda ranks: (ranks.floor() + ranks.ceil()) / 2,
}


def _declare_quantile(name: str, skips_nan: bool) -> None:
    rest = 'int? dim=None, bool keepdim=False, *, str interpolation="linear") -> Tensor'

    @composite(
        f"aten::{name}(Tensor self, Tensor q, {rest}",
        f"aten::{name}.scalar(Tensor self, float q, {rest}",
        autocast=Cast.FLOAT32,
    )
    def quantile(
        self: Tensor, q: Tensor | float, dim: int | None, keepdim: bool, interpolation: str
    ) -> Tensor:
        shares = q if isinstance(q, Tensor) else self.new_full([], q)
        require(self.numel(), f"{name}() input tensor must be non-empty")
        require(is_inexact(self._array.dtype), f"{name}() input tensor must be float or double")
        require(shares.ndim <= 1, f"{name}() q must be a scalar or 1D tensor")
        require(shares.dtype is self.dtype, f"{name}() q must be same dtype as the input tensor")
        require(((shares >= 0) & (shares <= 1)).all(), f"{name}() q must be in the range [0, 1]")
        require(
            interpolation in _ROUNDINGS, f"{name}() interpolation must be in {list(_ROUNDINGS)}"
        )
        rows = (
            self.flatten()
            if dim is None
            else self.unsqueeze(-1).transpose(axis(dim, self.ndim), -1)
        )
        rows = rows.sort()[0]
        last = (rows == rows).sum(-1, True) - 1
        ranks = shares * last.clamp_min(0)
        if not skips_nan:
            ranks = ranks.masked_fill(last < rows.size(-1) - 1, rows.size(-1) - 1)
        ranks = _ROUNDINGS[interpolation](ranks)
        below, above = ranks.long(), ranks.ceil().long()
        found = rows.gather(-1, below)
        if interpolation in ("linear", "midpoint"):
            found = found.lerp(rows.gather(-1, above), ranks - below)
        gone = reduced_axes(dim, self.ndim)
        shape = [
            1 if i in gone else n for i, n in enumerate(self.shape) if keepdim or i not in gone
        ]
        return found.movedim(-1, 0).reshape([*shares.shape, *shape])


for _prefix in ("", "nan"):
    _declare_median(f"{_prefix}median", skips_nan=bool(_prefix))
    _declare_quantile(f"{_prefix}quantile", skips_nan=bool(_prefix))

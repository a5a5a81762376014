"""Rows of a table by index: one by one, in bags, and as one-hot vectors."""

from __future__ import annotations

import math

import numpy as np

from embervm.ops.core import dtypes
from embervm.ops.core.dtypes import Array
from embervm.ops.core.errors import require
from embervm.ops.core.tensor import Tensor
from embervm.ops.dispatch.functions import aten
from embervm.ops.kernels.support.precision import on_arrays, widen
from embervm.ops.kernels.support.reducing import NATIVE
from embervm.ops.registry.operator import Tag
from embervm.ops.registry.table import composite, op
from embervm.ops.symbolic import loops
from embervm.ops.symbolic.indexing import Places
from embervm.ops.symbolic.loops import Check, Expr, Iota

_SUM, _MEAN, _MAX = range(3)


def _table_grad(
    grad: Tensor,
    indices: Tensor,
    weight_shape: list[int],
    padding_idx: int,
    scale_grad_by_freq: bool,
) -> Tensor:
    indices = indices.reshape(-1)
    rows = grad.reshape(len(indices), weight_shape[1])
    if scale_grad_by_freq:
        rows = rows / indices.bincount().index_select(0, indices).unsqueeze(1)
    if padding_idx >= 0:
        rows = rows.masked_fill((indices == padding_idx).unsqueeze(1), 0)
    return rows.new_zeros(weight_shape).index_add_(0, indices, rows)


@op(
    "aten::embedding(Tensor weight, Tensor indices, SymInt padding_idx=-1, "
    "bool scale_grad_by_freq=False, bool sparse=False) -> Tensor",
    grads={"weight": _table_grad},
    formula=lambda weight, indices: Places.slices(weight.shape, {0: indices}).gather(weight),
)
def embedding(
    weight: Array, indices: Array, padding_idx: int, scale_grad_by_freq: bool, sparse: bool
) -> Array:
    if weight.ndim != 2:
        raise RuntimeError("'weight' must be 2-D")
    if indices.dtype.kind != "i" or indices.itemsize < 4:
        raise RuntimeError("Expected tensor for argument 'indices' to have scalar type Long or Int")
    if indices.size and indices.item(indices.argmin()) < 0:
        raise IndexError("index out of range in self")
    try:
        return weight.take(indices, 0) if weight.flags.c_contiguous else weight[indices].copy()
    except IndexError:
        raise IndexError("index out of range in self") from None


@composite(
    "aten::embedding_renorm_(Tensor(a!) self, Tensor indices, "
    "float max_norm, float norm_type) -> Tensor(a!)"
)
def embedding_renorm_(self: Tensor, indices: Tensor, max_norm: float, norm_type: float) -> Tensor:
    used = indices.reshape(-1).long()
    rows = aten.embedding(self, used)
    norms = aten.linalg_vector_norm(rows, norm_type, 1, True)
    return self.index_copy_(
        0, used, aten.where(norms > max_norm, rows * (max_norm / (norms + 1e-7)), rows)
    )


@composite(
    "aten::_no_grad_embedding_renorm_(Tensor(a!) weight, Tensor input, float max_norm, "
    "float norm_type) -> Tensor(a!)"
)
def no_grad_embedding_renorm_(
    weight: Tensor, input: Tensor, max_norm: float, norm_type: float
) -> Tensor:
    embedding_renorm_(weight.detach(), input, max_norm, norm_type)
    return weight


def _bag_ends(indices: Tensor, offsets: Tensor, include_last_offset: bool) -> Tensor:
    require(
        offsets.ndim == 1 and not offsets.dtype.is_floating_point,
        "offsets has to be a 1D integer Tensor",
    )
    require(len(offsets) or not include_last_offset, "include_last_offset needs at least 1 offset")
    bounds = aten.cat([offsets.long(), aten.full([1], len(indices))])
    require(not len(offsets) or offsets[0] == 0, "offsets[0] has to be 0")
    require(
        (bounds[:-1] <= bounds[1:]).all(),
        "offsets must not decrease, nor be greater than input's length",
    )
    return bounds[1:-1] if include_last_offset else bounds[1:]


def _first_maxima(rows: Tensor, bags: Tensor, count: int) -> Tensor:
    """For each bag and feature, the first row that holds the maximum; one past the end if none."""
    places, shape = bags.unsqueeze(1).expand_as(rows), [count, rows.shape[1]]
    maxima = rows.new_full(shape, -math.inf).scatter_reduce(0, places, rows, "amax")
    smaller = rows < maxima.index_select(0, bags)
    candidates = aten.where(smaller, len(rows), aten.arange(len(rows)).unsqueeze(1))
    return places.new_full(shape, len(rows)).scatter_reduce(0, places, candidates, "amin")


_BAGS = "Tensor weight, Tensor indices, Tensor offsets"
_BAG_DEFAULTS = (
    f"{_BAGS}, bool scale_grad_by_freq=False, int mode=0, bool sparse=False, "
    "Tensor? per_sample_weights=None, bool include_last_offset=False"
)
_BAG_RESULTS = "(Tensor, Tensor, Tensor, Tensor)"


def _embedding_bag(
    weight: Tensor,
    indices: Tensor,
    offsets: Tensor,
    scale_grad_by_freq: bool,
    mode: int,
    sparse: bool,
    per_sample_weights: Tensor | None,
    include_last_offset: bool,
    padding_idx: int | None = None,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The bags, each index's bag, each bag's size, and in max mode where the maxima came from."""
    require(
        indices.ndim == 1 and mode in (_SUM, _MEAN, _MAX),
        "expected 1D indices and a mode of 0 to 2",
    )
    ends = _bag_ends(indices, offsets, include_last_offset)
    owners = aten.searchsorted(ends, aten.arange(len(indices)), right=True)
    counted = owners < len(ends)
    if padding_idx is not None:
        require(
            -len(weight) <= padding_idx < len(weight),
            "padding_idx must be within the number of embeddings",
        )
        counted = counted & (indices != padding_idx % len(weight))
    bags, used = owners[counted], indices[counted]
    require(((used >= 0) & (used < len(weight))).all(), "embedding_bag: an index is out of range")
    rows = widen(aten.embedding(weight, used, -1, scale_grad_by_freq))
    if per_sample_weights is not None:
        require(
            mode == _SUM and per_sample_weights.dtype is weight.dtype,
            "per_sample_weights need mode='sum' and the dtype of the weight",
        )
        rows = rows * per_sample_weights[counted].unsqueeze(1)
    sizes = bags.bincount(minlength=len(ends))
    if mode == _MAX:
        firsts = _first_maxima(rows.detach(), bags, len(ends))
        result = aten.constant_pad_nd(rows, [0, 0, 0, 1]).gather(0, firsts)
        return result.to(weight.dtype), owners, sizes, aten.constant_pad_nd(used, [0, 1])[firsts]
    result = rows.new_zeros([len(ends), rows.shape[1]]).index_add_(0, bags, rows)
    if mode == _MEAN:
        result = result / sizes.clamp_min(1).unsqueeze(1)
    return result.to(weight.dtype), owners, sizes, aten.zeros_like(sizes)


@op(
    f"aten::embedding_bag({_BAG_DEFAULTS}) -> {_BAG_RESULTS}",
    f"aten::embedding_bag.padding_idx({_BAGS}, bool scale_grad_by_freq, int mode, bool sparse, "
    f"Tensor? per_sample_weights, bool include_last_offset, int? padding_idx) -> {_BAG_RESULTS}",
    decomposition=_embedding_bag,
)
def embedding_bag(
    weight: Array,
    indices: Array,
    offsets: Array,
    scale_grad_by_freq: bool,
    mode: int,
    sparse: bool,
    per_sample_weights: Array | None,
    include_last_offset: bool,
    padding_idx: int | None = None,
) -> tuple[Array, Array, Array, Array]:
    """Whatever is unusual is left to the decomposition, which also words the errors."""
    factors = per_sample_weights
    is_usual = (
        mode in (_SUM, _MEAN, _MAX)
        and weight.dtype in NATIVE
        and (weight.ndim, indices.ndim, offsets.ndim) == (2, 1, 1)
        and (indices.dtype.kind, offsets.dtype.kind) == ("i", "i")
        and indices.size
        and offsets.size > include_last_offset
        and 0 <= indices.min() <= indices.max() < len(weight)
        and -len(weight) <= (padding_idx or 0) < len(weight)
    )
    if is_usual and factors is not None:
        is_usual = (mode, factors.dtype, factors.shape) == (_SUM, weight.dtype, indices.shape)
    if is_usual:
        bounds = offsets if include_last_offset else np.concatenate((offsets, [len(indices)]))
        sizes = np.subtract(bounds[1:], bounds[:-1], dtype=np.int64)
        if bounds[0] == bounds.min() == 0 and bounds[-1] == len(indices) and sizes.min() >= 0:
            return _bags(weight, indices, sizes, mode, factors, padding_idx)
    options = scale_grad_by_freq, mode, sparse, factors, include_last_offset, padding_idx
    return on_arrays(_embedding_bag, weight, indices, offsets, *options)


def _bags(
    weight: Array, used: Array, sizes: Array, mode: int, factors: Array | None, padding: int | None
) -> tuple[Array, Array, Array, Array]:
    bags = owners = np.arange(len(sizes)).repeat(sizes)
    if padding is not None:
        counted = used != padding % len(weight)
        bags, used = owners[counted], used[counted]
        factors = factors if factors is None else factors[counted]
        sizes = np.bincount(bags, minlength=len(sizes))
    rows = embedding(weight, used, -1, False, False)
    if factors is not None:
        rows *= factors[:, None]
    filled = sizes.nonzero()[0]  # `reduceat` knows no empty runs
    starts = (sizes.cumsum() - sizes)[filled]
    result = np.zeros((len(sizes), rows.shape[1]), rows.dtype)
    if mode == _MAX:
        result[filled] = np.maximum.reduceat(rows, starts)
        candidates = np.where(rows < result[bags], len(rows), np.arange(len(rows))[:, None])
        firsts = np.minimum.reduceat(candidates, starts)
        winners = np.zeros(result.shape, used.dtype)
        result[filled], winners[filled] = np.take_along_axis(rows, firsts, 0), used[firsts]
        return result, owners, sizes, winners
    result[filled] = np.add.reduceat(rows, starts)
    if mode == _MEAN:
        result /= np.maximum(sizes, 1)[:, None]
    return result, owners, sizes, np.zeros_like(sizes)


def _one_hot(self: Expr, num_classes: int) -> Expr:
    loops.require(num_classes > 0, "a number of classes that depends on the data")
    checked = Check(self, (self >= 0) & (self < num_classes))
    return (checked[..., None] == Iota(num_classes)).astype(np.int64)


@op(
    "aten::one_hot(Tensor self, int num_classes=-1) -> Tensor",
    tags={Tag.dynamic_output_shape},
    formula=_one_hot,
)
def one_hot(self: Array, num_classes: int) -> Array:
    require(
        self.dtype == dtypes.int64.numpy,
        "one_hot is only applicable to index tensor of type LongTensor.",
    )
    require(
        self.size or num_classes > 0, "Can not infer total number of classes from empty tensor."
    )
    require(self.min(initial=0) >= 0, "Class values must be non-negative.")
    needed = int(self.max(initial=0)) + 1
    classes = needed if num_classes == -1 else num_classes
    require(needed <= classes, "Class values must be smaller than num_classes.")
    result = np.zeros((*self.shape, classes), np.int64)
    result.put(np.arange(0, result.size, classes) + self.reshape(-1), 1)
    return result

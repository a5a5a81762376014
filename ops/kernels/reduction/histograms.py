"""Counting values in bins."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from embervm.ops.core.dtypes import Array, is_floating
from embervm.ops.core.errors import require
from embervm.ops.core.tensor import Tensor
from embervm.ops.dispatch.functions import aten
from embervm.ops.kernels.support.memory import check_countable
from embervm.ops.kernels.support.reducing import FLOAT32, require_one_dtype, working
from embervm.ops.registry.operator import Tag
from embervm.ops.registry.table import composite, op

_WEIGHTED = "Tensor? weight=None, bool density=False)"
_GRID = f"float[]? range=None, {_WEIGHTED} -> (Tensor hist, Tensor[] bin_edges)"


@op(
    "aten::bincount(Tensor self, Tensor? weights=None, SymInt minlength=0) -> Tensor",
    tags={Tag.dynamic_output_shape},
)
def bincount(self: Array, weights: Array | None, minlength: int) -> Array:
    fits = self.ndim == 1 and self.dtype.kind in "iu" and self.min(initial=0) >= 0
    require(fits, "bincount only supports 1-d non-negative integral inputs.")
    check_countable(int(self.max(initial=0)) + 1)
    if weights is None or not self.size:
        return np.bincount(self, minlength=minlength)
    sums = np.bincount(self, weights.astype(np.float64), minlength)
    return sums.astype(FLOAT32) if weights.dtype == FLOAT32 else sums


def _span(values: Array, given: Sequence[float] | None, margin: float) -> tuple[float, float]:
    """The outer edges of the bins, which lie `margin` to each side where they would coincide."""
    require(is_floating(values.dtype), "a histogram needs floating point input")
    if given is None:
        given = (float(values.min()), float(values.max())) if values.size else (0, 1)
    low, high = given
    require(math.isfinite(low) and math.isfinite(high), f"range of [{low}, {high}] is not finite")
    require(low <= high, f"max must be larger than min, but the range is [{low}, {high}]")
    return (low - margin, high + margin) if low == high else (low, high)


@op("aten::histc(Tensor self, int bins=100, Scalar min=0, Scalar max=0) -> Tensor", grads={})
def histc(self: Array, bins: int, min: float, max: float) -> Array:
    require(bins > 0, f"bins must be > 0, but got {bins}")
    values = working(self)
    low, high = np.array(
        _span(values, None if min == max and self.size else (min, max), 1), values.dtype
    )
    inside = values[(values >= low) & (values <= high)]
    places = ((inside - low) * bins / (high - low)).astype(np.int64)
    return np.bincount(np.minimum(places, bins - 1), minlength=bins).astype(self.dtype)


def _edges(values: Array, bins: int | Array, span: Sequence[float] | None) -> Array:
    if isinstance(bins, int):
        require(bins > 0, f"bins must be > 0, but got {bins}")
        low, high = np.array(_span(values, span, 0.5), values.dtype)
        # The step is rounded as PyTorch's is, so that a value on an edge falls on the same side.
        step, index = float((high - low) / bins), np.arange(bins + 1)
        edges = np.where(index < (bins + 1) // 2, low + step * index, high - step * (bins - index))
        return edges.astype(values.dtype)
    require_one_dtype("histogram", values, bins)
    require(bins.ndim == 1 and bins.size, "bins must be a 1D tensor with at least 1 element")
    return bins.copy()


def _count(points: Array, edges: list[Array], weights: Array | None) -> Array:
    """A bin includes its lower edge, and the last one its upper edge too."""
    shape = [len(bounds) - 1 for bounds in edges]
    places, inside = np.zeros(len(points), np.int64), np.ones(len(points), bool)
    for values, bounds, size in zip(points.T, edges, shape):
        inside &= (values >= bounds[0]) & (values <= bounds[-1])
        places = places * size + bounds[1:-1].searchsorted(values, "right")
    weights = None if weights is None else weights[inside]
    return np.bincount(places[inside], weights, math.prod(shape)).reshape(shape)


@op(
    f"aten::histogramdd(Tensor self, int[] bins, {_GRID}",
    f"aten::histogramdd.int_bins(Tensor self, int bins, {_GRID}",
    grads={},
)
def histogramdd(
    self: Array,
    bins: int | Sequence[int | Array],
    range: list[float] | None,
    weight: Array | None,
    density: bool,
) -> tuple[Array, list[Array]]:
    require(self.ndim >= 2, "histogramdd: input tensor should have at least 2 dimensions")
    rank = self.shape[-1]
    points = self.reshape(math.prod(self.shape[:-1]), rank)
    bins = [bins] * rank if isinstance(bins, int) else bins
    require(len(bins) == rank, f"histogramdd: expected bins for each of {rank} dimensions")
    require(range is None or len(range) == 2 * rank, f"histogramdd: range needs {2 * rank} numbers")
    edges = [
        _edges(points[:, i], count, range and range[2 * i : 2 * i + 2])
        for i, count in enumerate(bins)
    ]
    if weight is not None:
        require_one_dtype("histogram", self, weight)
        require(weight.size == len(points), "histogram: expected one weight for each point")
        weight = weight.reshape(-1)
    counts = _count(points, edges, weight)
    if density:
        counts = counts / counts.sum() / math.prod(np.ix_(*map(np.diff, edges)))
    return counts.astype(self.dtype), edges


@op(
    f"aten::_histogramdd_from_bin_tensors(Tensor self, Tensor[] bins, *, {_WEIGHTED} -> Tensor",
    grads={},
)
def counts_between(self: Array, bins: list[Array], weight: Array | None, density: bool) -> Array:
    return histogramdd(self, bins, None, weight, density)[0]


@composite(
    f"aten::histogramdd.TensorList_bins(Tensor self, Tensor[] bins, {_GRID}",
    aliases="bins",
    tags={Tag.may_return_input},
)
def histogramdd_between(
    self: Tensor,
    bins: list[Tensor],
    range: list[float] | None,
    weight: Tensor | None,
    density: bool,
) -> tuple[Tensor, list[Tensor]]:
    return aten._histogramdd_from_bin_tensors(self, bins, weight=weight, density=density), [*bins]


@op(
    f"aten::histogram.bin_ct(Tensor self, int bins=100, *, float[]? range=None, {_WEIGHTED} "
    "-> (Tensor hist, Tensor bin_edges)",
    f"aten::histogram.bins_tensor(Tensor self, Tensor bins, *, {_WEIGHTED} "
    "-> (Tensor hist, Tensor bin_edges)",
    grads={},
)
def histogram(
    self: Array,
    bins: int | Array,
    weight: Array | None,
    density: bool,
    range: list[float] | None = None,
) -> tuple[Array, Array]:
    counts, (edges,) = histogramdd(self.reshape(-1, 1), [bins], range, weight, density)
    return counts, edges

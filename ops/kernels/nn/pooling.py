"""Max and average pooling over sliding, adaptive and fractional windows, and unpooling."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from embervm.ops.core import dtypes, layouts
from embervm.ops.core.dtypes import Array
from embervm.ops.core.errors import require
from embervm.ops.core.limits import paced
from embervm.ops.core.tensor import Tensor, box
from embervm.ops.dispatch.functions import aten
from embervm.ops.kernels.nn.windows import (
    Shape,
    Windows,
    check_batch,
    internal,
    per_dimension,
    per_geometry,
    per_recent_geometry,
    sliding,
)
from embervm.ops.kernels.reduction.extremes import first_where
from embervm.ops.kernels.support.precision import NARROW, in_float32
from embervm.ops.kernels.support.reducing import NATIVE, add_up, working
from embervm.ops.registry.operator import Cast
from embervm.ops.registry.table import composite, op
from embervm.ops.symbolic import loops
from embervm.ops.symbolic.loops import Expr, Iota, Pad


class Pool(Windows):
    """Windows that are reduced one axis at a time, straight from the input without padding it."""

    def __init__(
        self,
        rank: int,
        shape: Shape,
        kernel: Shape,
        stride: Shape,
        padding: Shape,
        dilation: Shape,
        ceil_mode: bool,
    ) -> None:
        check_batch(shape, rank)
        super().__init__(shape[-rank:], kernel, stride or kernel, padding, dilation, ceil_mode)
        require(
            all(pad <= k // 2 for pad, k in zip(self.padding, self.kernel)),
            f"pad should be at most half of kernel size, but got pad={list(padding)}",
        )
        self._passes = [self._slices(axis) for axis in range(rank)]

    def _slices(self, axis: int) -> list[tuple[Any, Any]] | None:
        """For each tap, the windows in which it is no padding and what it reads; widest first.

        None stands for one window over the whole axis.
        """
        if self.kernel[axis] == self.size[axis] == self.padded[axis]:
            return None
        after = [slice(None)] * (self.rank - 1 - axis)
        found = []
        for reads in paced(self.positions(axis).T):
            inside = np.flatnonzero((reads >= 0) & (reads < self.size[axis])).tolist()
            if inside:
                first, last = inside[0], inside[-1]
                source = slice(int(reads[first]), int(reads[last]) + 1, self.stride[axis])
                found.append(
                    (len(inside), (..., slice(first, last + 1), *after), (..., source, *after))
                )
        return [entry[1:] for entry in sorted(found, key=lambda entry: -entry[0])]

    def reduce(self, array: Array, ufunc: np.ufunc, identity: float) -> Array:
        for axis, slices in enumerate(self._passes, -self.rank):
            shape = list(array.shape)
            shape[axis] = self.counts[axis]
            if slices is None and ufunc is np.add and array.dtype in NATIVE:
                array = add_up(array, (array.ndim + axis,), True)
                continue
            if slices is None:
                array = ufunc.reduce(array, axis, array.dtype, keepdims=True)
                continue
            whole = [
                array[reads] for _, reads in slices[:2] if array[reads].shape[axis] == shape[axis]
            ]
            if len(whole) == 2:
                result, slices = ufunc(*whole, order="C"), slices[2:]
            elif whole:
                result, slices = whole[0].copy(), slices[1:]
            else:
                result = np.full(shape, identity, array.dtype)
            for windows, reads in slices:
                target = result[windows]
                ufunc(target, array[reads], out=target)
            array = result
        return array

    def divisors(self, count_include_pad: bool) -> Array:
        """How many taps of each window count towards its average."""
        counts = []
        for axis, (n, pad) in enumerate(zip(self.size, self.padding)):
            reads, margin = self.positions(axis), pad * count_include_pad
            counts.append(((reads >= -margin) & (reads < n + margin)).sum(1))
        return reduce(np.multiply.outer, counts)

    def reads(self) -> list[Array]:
        """`positions`, where a tap in the padding repeats the nearest one that is not."""
        found = []
        for axis, (n, gap) in enumerate(zip(self.size, self.dilation)):
            reads = self.positions(axis)
            inside = np.clip(reads, reads % gap, n - 1 - (n - 1 - reads) % gap)
            found.append(inside.clip(0, n - 1))
        return found


_pool = per_geometry(Pool)


def _flat_reads(reads: Sequence[Array], size: Shape) -> Array:
    """From (..., window, tap) for each axis to (..., *windows, tap) in the flattened image."""
    rank, flat = len(size), np.zeros((), np.int64)
    for axis, (positions, n) in enumerate(zip(reads, size)):
        others = [i - 2 * rank for i in range(2 * rank) if i % rank != axis]
        flat = flat * n + np.expand_dims(positions, others)
    return flat.reshape(*flat.shape[:-rank], math.prod(flat.shape[-rank:]))


def _maxima_of_small_windows(planes: Array, reads: Array) -> tuple[Array, Array] | None:
    """Tap by tap over all windows, since `argmax` pays for each one. A NaN is left to that."""
    windows, count = reads.shape
    taps = planes.take(reads.T, 1, mode="wrap")  # the mode without a bounds check
    maxima = np.maximum.reduce(taps, 1)
    ranks = (taps == maxima[:, None]).view(np.uint8)
    ranks *= np.arange(count, 0, -1, dtype=np.uint8)[:, None]
    firsts = np.maximum.reduce(ranks, 1)
    if not firsts.all():
        return None
    return maxima, reads.take(np.arange(1, windows + 1) * count - firsts, mode="wrap")


def _first_maxima(array: Array, reads: Array, rank: int) -> tuple[Array, Array]:
    """The largest element of each window and its place. `reads` may differ from plane to plane."""
    lead, counts = array.shape[:-rank], reads.shape[-rank - 1 : -1]
    area, windows = math.prod(array.shape[-rank:]), math.prod(counts)
    planes = np.ascontiguousarray(array).reshape(-1, area)
    starts = np.arange(len(planes))[:, None] * area
    reads = reads.reshape(-1, windows, reads.shape[-1])
    is_small = len(reads) == 1 and reads.shape[2] <= min(windows, 255)
    if is_small and (found := _maxima_of_small_windows(planes, reads[0])):
        return found[0].reshape(lead + counts), found[1].reshape(lead + counts)
    taps = planes.take(reads[0], 1) if len(reads) == 1 else planes.take(reads + starts[..., None])
    places = reads.take(
        taps.argmax(2) + np.arange(0, reads.size, reads.shape[2]).reshape(-1, windows)
    )
    return planes.take(places + starts).reshape(lead + counts), places.reshape(lead + counts)


@per_recent_geometry
def _sliding_reads(pool: Pool) -> Array:
    return _flat_reads(pool.reads(), pool.size)


@per_recent_geometry
def _divisors(pool: Pool, count_include_pad: bool) -> Array:
    return pool.divisors(count_include_pad).astype(np.float32)


def adaptive_bounds(size: int, count: int) -> tuple[Array, Array]:
    """Where each of `count` windows that share out `size` starts and ends, as columns."""
    edges = np.arange(count + 1)[:, None] * size
    return edges[:-1] // max(count, 1), -(-edges[1:] // max(count, 1))


def adaptive_size(shape: Sequence[int], output_size: list[int], rank: int) -> Shape:
    if len(shape) not in (rank + 1, rank + 2) or 0 in shape[-rank:]:
        check_batch(shape, rank)
    if len(output_size) != rank or min(output_size) < 0:
        raise RuntimeError(f"output_size must be {rank} non-negative sizes, but got {output_size}")
    return tuple(output_size)


@per_recent_geometry
def _adaptive_reads(size: Shape, counts: Shape) -> Array:
    reads = []
    for starts, ends in map(adaptive_bounds, size, counts):
        reads.append(np.minimum(starts + np.arange((ends - starts).max()), ends - 1))
    return _flat_reads(reads, size)


def _scattered(values: Tensor, places: Tensor, size: Sequence[int], add: bool) -> Tensor:
    """Images of `size` that hold `values` at their flat `places`, and zeros elsewhere."""
    lead, rank = values.shape[: -len(size)], len(size)
    blank = values.new_zeros([*lead, math.prod(size)])
    scatter = blank.scatter_add if add else blank.scatter
    return scatter(-1, places.flatten(-rank), values.flatten(-rank)).reshape([*lead, *size])


def _declare_max_pools(rank: int) -> None:
    def formula(
        self: Expr,
        kernel_size: list[int],
        stride: list[int],
        padding: list[int],
        dilation: list[int],
        ceil_mode: bool,
    ) -> tuple[Expr, Expr]:
        kernel = per_dimension(kernel_size, rank, "")
        taps = range(-rank, 0)
        size = self.shape[-rank:]
        geometry = kernel, stride or kernel, padding, dilation, ceil_mode
        lowest = -math.inf if dtypes.is_floating(self.dtype) else np.iinfo(self.dtype).min
        values = sliding(working(self), *geometry, lowest)
        places = sliding(Iota(math.prod(size)).reshape(size), *geometry, np.iinfo(np.int64).max)
        best = values.max(taps, True)
        return best.squeeze(taps).astype(self.dtype), first_where(values, best, places, taps, False)

    ints = f"int[{rank}]"
    parameters = (
        f"Tensor self, {ints} kernel_size, {ints} stride=[], {ints} padding=0, "
        f"{ints} dilation=1, bool ceil_mode=False"
    )
    autocast = Cast.FLOAT32 if rank == 3 else None
    to_the_maxima = {
        "self": lambda grad, results, self_shape: _scattered(
            grad, results[1], self_shape[-rank:], True
        )
    }

    @op(
        f"aten::max_pool{rank}d_with_indices({parameters}) -> (Tensor, Tensor)",
        grads=to_the_maxima,
        order=layouts.suggested_for(rank),
        formula=formula,
    )
    def max_pool_with_indices(
        self: Array,
        kernel_size: list[int],
        stride: list[int],
        padding: list[int],
        dilation: list[int],
        ceil_mode: bool,
    ) -> tuple[Array, Array]:
        geometry = map(tuple, (kernel_size, stride, padding, dilation))
        return _first_maxima(
            self, _sliding_reads(_pool(rank, self.shape, *geometry, ceil_mode)), rank
        )

    @op(
        f"aten::max_pool{rank}d({parameters}) -> Tensor",
        autocast=autocast,
        decomposition=lambda *args: getattr(aten, f"max_pool{rank}d_with_indices")(*args)[0],
        order=layouts.suggested_for(rank) if rank > 1 else None,
    )
    def max_pool(
        self: Array,
        kernel_size: list[int],
        stride: list[int],
        padding: list[int],
        dilation: list[int],
        ceil_mode: bool,
    ) -> Array:
        pool = _pool(
            rank, self.shape, *map(tuple, (kernel_size, stride, padding, dilation)), ceil_mode
        )
        if self.dtype in NARROW:
            return in_float32(pool.reduce, self, np.maximum, -np.inf)
        lowest = -np.inf if self.dtype.kind == "f" else np.iinfo(self.dtype).min
        return pool.reduce(self, np.maximum, lowest)

    @op(
        f"aten::adaptive_max_pool{rank}d(Tensor self, {ints} output_size) -> (Tensor, Tensor)",
        autocast=autocast,
        grads=to_the_maxima,
        order=layouts.suggested_for(rank) if rank < 3 else layouts.row_major,
    )
    def adaptive_max_pool(self: Array, output_size: list[int]) -> tuple[Array, Array]:
        counts = adaptive_size(self.shape, output_size, rank)
        if 0 in counts:
            shape = self.shape[:-rank] + counts
            return np.empty(shape, self.dtype), np.empty(shape, np.int64)
        return _first_maxima(self, _adaptive_reads(self.shape[-rank:], counts), rank)

    def fractional_max_pool(
        self: Array, kernel_size: list[int], output_size: list[int], random_samples: Array
    ) -> tuple[Array, Array]:
        check_batch(self.shape, rank)
        size, kernel = self.shape[-rank:], per_dimension(kernel_size, rank, "kernel_size")
        batch, channels = math.prod(self.shape[: -rank - 1]), self.shape[-rank - 1]
        samples = random_samples[:batch].astype(dtypes.widened(self.dtype))
        require(
            samples.shape == (batch, channels, rank),
            "expected one random sample for each plane and axis",
        )
        if rank == 2:
            samples = samples[..., ::-1]  # PyTorch takes the width's first here, but not in 3-d
        counts = per_dimension(output_size, rank, "output_size")
        reads = list(map(_fractional_reads, size, kernel, counts, samples.reshape(-1, rank).T))
        return _first_maxima(self, _flat_reads(reads, size), rank)

    if rank > 1:
        op(
            f"aten::fractional_max_pool{rank}d(Tensor self, {ints} kernel_size, "
            f"{ints} output_size, Tensor random_samples) -> (Tensor, Tensor)",
            autocast=Cast.FLOAT32,
            grads=to_the_maxima,
        )(fractional_max_pool)


def _fractional_reads(size: int, kernel: int, count: int, samples: Array) -> Array:
    require(
        0 < kernel <= size - count + 1,
        f"pool size {kernel} too large relative to input size {size}",
    )
    step = samples.dtype.type(size - kernel) / max(count - 1, 1)
    samples = samples[:, None]
    offsets = ((np.arange(count, dtype=samples.dtype) + samples) * step).astype(np.int64)
    starts = offsets - offsets[:, :1]
    starts[:, -1] = size - kernel
    return starts[..., None] + np.arange(kernel)


def _average(pool: Pool, array: Array, divisor: Array | int) -> Array:
    if array.dtype in NARROW:
        return in_float32(lambda wide: _average(pool, wide, divisor), array)
    total = pool.reduce(array, np.add, 0)
    return np.divide(total, divisor, total, casting="unsafe")


def _declare_average_pool(rank: int) -> None:
    def formula(
        self: Expr,
        kernel_size: list[int],
        stride: list[int],
        padding: list[int],
        ceil_mode: bool,
        count_include_pad: bool,
        divisor_override: int | None,
    ) -> Expr:
        loops.require(dtypes.is_floating(self.dtype), "averages of integers")
        kernel, taps, x = per_dimension(kernel_size, rank, ""), range(-rank, 0), working(self)
        geometry = kernel, stride or kernel, padding, [1], ceil_mode
        divisor: Expr | int = divisor_override or math.prod(kernel)
        if not divisor_override and (ceil_mode or (any(padding) and not count_include_pad)):
            pads = per_dimension(padding, rank, "")
            counted = Pad(
                loops.full(self.shape[-rank:], 1, x.dtype),
                list(zip(pads, pads)),
                int(count_include_pad),
            )
            counts = sliding(counted, kernel, stride or kernel, [0], [1], ceil_mode, 0).sum(taps)
            divisor = counts[tuple(map(slice, sliding(x, *geometry, 0).shape[-2 * rank : -rank]))]
        return (sliding(x, *geometry, 0).sum(taps) / divisor).astype(self.dtype)

    def grad_of_input(
        grad: Tensor,
        self_shape: Shape,
        kernel_size: list[int],
        stride: list[int],
        padding: list[int],
        ceil_mode: bool,
        count_include_pad: bool,
        divisor_override: int | None,
    ) -> Tensor:
        pool = _pool(rank, *map(tuple, (self_shape, kernel_size, stride, padding)), (1,), ceil_mode)
        share = grad / (divisor_override or box(_divisors(pool, count_include_pad)))
        lead = self_shape[:-rank]
        taps = share.reshape([*lead, *[1] * rank, *pool.counts]).expand(
            [*lead, *pool.kernel, *pool.counts]
        )
        return internal.overlap_add(
            taps, pool.size, pool.kernel, pool.stride, padding, [1], ceil_mode
        )

    ints, override = f"int[{rank}]", ", int? divisor_override=None" * (rank > 1)

    @op(
        f"aten::avg_pool{rank}d(Tensor self, {ints} kernel_size, {ints} stride=[], "
        f"{ints} padding=0, bool ceil_mode=False, bool count_include_pad=True{override}) -> Tensor",
        autocast=Cast.FLOAT32 if rank == 3 else None,
        grads={"self": grad_of_input},
        order=layouts.suggested_for(rank) if rank < 3 else layouts.row_major,
        formula=formula,
    )
    def avg_pool(
        self: Array,
        kernel_size: list[int],
        stride: list[int],
        padding: list[int],
        ceil_mode: bool,
        count_include_pad: bool,
        divisor_override: int | None = None,
    ) -> Array:
        require(divisor_override != 0, "divisor must be not zero")
        pool = _pool(rank, self.shape, *map(tuple, (kernel_size, stride, padding)), (1,), ceil_mode)
        return _average(pool, self, divisor_override or _divisors(pool, count_include_pad))


for _rank in (1, 2, 3):
    _declare_max_pools(_rank)
    _declare_average_pool(_rank)


def _unpooled(values: Tensor, indices: Tensor, size: list[int], rank: int) -> Tensor:
    check_batch(values.shape, rank)
    require(len(size) == rank, f"There should be exactly {rank} elements in output_size")
    require(indices.dtype is dtypes.int64, "elements in indices should be type int64")
    require(
        indices.shape == values.shape, "Expected shape of indices to be same as that of the input"
    )
    return _scattered(values, indices, size, False)


@composite(
    "aten::max_unpool2d(Tensor self, Tensor indices, SymInt[2] output_size) -> Tensor",
    autocast=Cast.FLOAT32,
    order=layouts.suggested,
)
def max_unpool2d(self: Tensor, indices: Tensor, output_size: list[int]) -> Tensor:
    return _unpooled(self, indices, output_size, 2)


@composite(
    "aten::max_unpool3d(Tensor self, Tensor indices, SymInt[3] output_size, int[3] stride, "
    "int[3] padding) -> Tensor",
    autocast=Cast.FLOAT32,
)
def max_unpool3d(
    self: Tensor, indices: Tensor, output_size: list[int], stride: list[int], padding: list[int]
) -> Tensor:
    require(min(stride) > 0, "strides should be greater than zero")
    return _unpooled(self, indices, output_size, 3)

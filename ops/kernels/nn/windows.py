"""Sliding windows: the geometry that convolution, pooling, unfolding and folding share."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from functools import lru_cache
from typing import TypeAlias

import numpy as np

from embervm.ops.core.dtypes import Array
from embervm.ops.core.errors import require
from embervm.ops.core.tensor import Tensor
from embervm.ops.dispatch.functions import Namespace
from embervm.ops.kernels.support.axes import Index
from embervm.ops.registry.table import composite, op
from embervm.ops.symbolic.loops import Expr, Pad

Shape: TypeAlias = tuple[int, ...]
internal = Namespace("embervm")
per_geometry = lru_cache(maxsize=512)
per_recent_geometry = lru_cache(maxsize=16)  # for results that are as large as an image


def per_dimension(values: Sequence[int], rank: int, name: str) -> Shape:
    """An argument that holds one value for all dimensions, or one for each."""
    if len(values) not in (1, rank):
        raise RuntimeError(
            f"expected {name} to be a single integer value or a list of {rank} values, "
            f"but got {list(values)}"
        )
    return tuple(values) * (rank // len(values))


class Windows:
    """Where the windows lie over the last dimensions of an array, which have `size`.

    A window's elements are its taps. `ceil_mode` keeps a last window that hangs over the end.
    """

    def __init__(
        self,
        size: Shape,
        kernel: Sequence[int],
        stride: Sequence[int],
        padding: Sequence[int],
        dilation: Sequence[int],
        ceil_mode: bool = False,
    ) -> None:
        self.size, self.rank = size, len(size)
        self.kernel = per_dimension(kernel, self.rank, "kernel_size")
        self.stride = per_dimension(stride, self.rank, "stride")
        self.padding = per_dimension(padding, self.rank, "padding")
        self.dilation = per_dimension(dilation, self.rank, "dilation")
        require(min(self.kernel) > 0, "kernel size should be greater than zero")
        require(min(self.stride) > 0, "stride should be greater than zero")
        require(min(self.dilation) > 0, "dilation should be greater than zero")
        require(min(self.padding) >= 0, "negative padding is not supported")

        spans = [d * (k - 1) + 1 for k, d in zip(self.kernel, self.dilation)]
        counts, padded = [], []
        for n, span, step, pad in zip(size, spans, self.stride, self.padding):
            count = (n + 2 * pad - span + (step - 1) * ceil_mode) // step + 1
            counts.append(count - (ceil_mode and (count - 1) * step >= n + pad))
            padded.append(max(n + 2 * pad, (counts[-1] - 1) * step + span))
        if min(counts) < 1:
            raise RuntimeError(
                f"Kernel size {spans} can't be greater than the padded input size {list(size)} "
                f"+ 2 * {list(self.padding)}: Output size is too small"
            )
        self.counts, self.padded = tuple(counts), tuple(padded)
        self.inside: Index = (..., *[slice(pad, pad + n) for n, pad in zip(size, self.padding)])
        # In elements of the padded image: from tap to tap, then from window to window.
        pitches = [math.prod(padded[i + 1 :]) for i in range(self.rank)]
        self.steps = [a * b for a, b in zip(pitches * 2, self.dilation + self.stride)]

    def pad(self, array: Array) -> Array:
        """A contiguous array with zeros wherever a tap falls outside."""
        if self.padded == self.size:
            return np.ascontiguousarray(array)
        padded = np.zeros(array.shape[: -self.rank] + self.padded, array.dtype)
        padded[self.inside] = array
        return padded

    def over(self, padded: Array) -> Array:
        """The view (..., *taps, *windows) of a padded array."""
        shape = padded.shape[: -self.rank] + self.kernel + self.counts
        if not padded.size:
            return np.zeros(shape, padded.dtype)
        item = padded.itemsize
        strides = (*padded.strides[: -self.rank], *[step * item for step in self.steps])
        return np.ndarray(shape, padded.dtype, padded, 0, strides)

    def overlap_add(self, taps: Array) -> Array:
        """Add (..., *taps, *windows) into one array; the last windows may be left out."""
        rank = self.rank
        total = np.zeros(taps.shape[: -2 * rank] + self.padded, taps.dtype)
        present = [slice(count) for count in taps.shape[-rank:]]
        used: Index = (..., *present)
        places = self.over(total)[used]
        # Taps that are less than a stride apart never meet, so a long run is added at once.
        runs = [s // d if s >= 8 * d else 1 for s, d in zip(self.stride, self.dilation)]
        groups = [[slice(i, i + n) for i in range(0, k, n)] for k, n in zip(self.kernel, runs)]
        for group in itertools.product(*groups):
            key: Index = (..., *group, *present)
            target = places[key]
            target += taps[key]
        return np.ascontiguousarray(total[self.inside])

    def positions(self, axis: int) -> Array:
        """Where each (window, tap) reads along one axis; in the padding, that is out of range."""
        starts = np.arange(self.counts[axis]) * self.stride[axis] - self.padding[axis]
        return starts[:, None] + np.arange(self.kernel[axis]) * self.dilation[axis]


windows_of = per_geometry(Windows)
_GEOMETRY = "int[] kernel, int[] stride, int[] padding, int[] dilation, bool ceil_mode=False"


def sliding(
    image: Expr,
    kernel: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    ceil_mode: bool,
    fill: float,
) -> Expr:
    """For formulas: the view (..., *windows, *taps) of the padded image."""
    rank, sizes = len(kernel), image.shape[-len(kernel) :]
    steps, pads, gaps = (per_dimension(values, rank, "") for values in (stride, padding, dilation))
    widths = [(pad, pad + (step - 1) * ceil_mode) for pad, step in zip(pads, steps)]
    lead = image.ndim - rank
    found: Expr = Pad(image, [(0, 0)] * lead + widths, fill) if any(map(any, widths)) else image
    for dim, (n, taps, step, pad, gap) in enumerate(zip(sizes, kernel, steps, pads, gaps), lead):
        found = found.windows(dim, taps, step, gap)
        if ceil_mode and (found.shape[dim] - 1) * step >= n + pad:
            found = found[(*[slice(None)] * dim, slice(-1))]
    return found


def _windows_formula(
    input: Expr,
    kernel: list[int],
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    ceil_mode: bool,
) -> Expr:
    found, rank = sliding(input, kernel, stride, padding, dilation, ceil_mode, 0), len(kernel)
    lead = input.ndim - rank
    return found.transpose([*range(lead), *range(input.ndim, found.ndim), *range(lead, input.ndim)])


@op(
    f"embervm::windows(Tensor input, {_GEOMETRY}) -> Tensor",
    grads={
        "input": lambda grad, input_shape, kernel, stride, padding, dilation, ceil_mode: (
            internal.overlap_add(
                grad, input_shape[-len(kernel) :], kernel, stride, padding, dilation, ceil_mode
            )
        )
    },
    formula=_windows_formula,
)
def windows(
    input: Array,
    kernel: list[int],
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    ceil_mode: bool,
) -> Array:
    geometry = map(tuple, (kernel, stride, padding, dilation))
    layout = windows_of(input.shape[-len(kernel) :], *geometry, ceil_mode)
    return layout.over(layout.pad(input)).copy()


@op(
    f"embervm::overlap_add(Tensor taps, int[] size, {_GEOMETRY}) -> Tensor",
    grads={
        "taps": lambda grad, kernel, stride, padding, dilation, ceil_mode: internal.windows(
            grad, kernel, stride, padding, dilation, ceil_mode
        )
    },
)
def overlap_add(
    taps: Array,
    size: list[int],
    kernel: list[int],
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    ceil_mode: bool,
) -> Array:
    layout = windows_of(*map(tuple, (size, kernel, stride, padding, dilation)), ceil_mode)
    require(taps.shape[-2 * len(size) :] == layout.kernel + layout.counts, "the windows do not fit")
    return layout.overlap_add(taps)


def check_batch(shape: Sequence[int], rank: int) -> None:
    """Refuse all but ([batch,] channel, *size), where only the batch may be empty."""
    if len(shape) not in (rank + 1, rank + 2) or 0 in shape[-rank - 1 :]:
        raise RuntimeError(
            f"Expected {rank + 1}D or {rank + 2}D (batch mode) tensor with optional 0 dim batch "
            f"size and other non-zero dimensions for input, but got: {list(shape)}"
        )


_BLOCKS = "int[2] kernel_size, int[2] dilation, int[2] padding, int[2] stride"


@composite(f"aten::im2col(Tensor self, {_BLOCKS}) -> Tensor")
def im2col(
    self: Tensor, kernel_size: list[int], dilation: list[int], padding: list[int], stride: list[int]
) -> Tensor:
    check_batch(self.shape, 2)
    kernel = per_dimension(kernel_size, 2, "kernel_size")
    return internal.windows(self, kernel, stride, padding, dilation).flatten(-2).flatten(-4, -2)


@composite(f"aten::col2im(Tensor self, SymInt[2] output_size, {_BLOCKS}) -> Tensor")
def col2im(
    self: Tensor,
    output_size: list[int],
    kernel_size: list[int],
    dilation: list[int],
    padding: list[int],
    stride: list[int],
) -> Tensor:
    check_batch(self.shape, 1)
    size = per_dimension(output_size, 2, "output_size")
    layout = windows_of(size, *map(tuple, (kernel_size, stride, padding, dilation)))
    channels, rest = divmod(self.shape[-2], math.prod(layout.kernel))
    if rest or self.shape[-1] != math.prod(layout.counts):
        raise RuntimeError(
            f"an input of size {list(self.shape)} does not hold {list(layout.counts)} sliding "
            f"blocks of kernel_size {list(layout.kernel)}"
        )
    taps = self.reshape(*self.shape[:-2], channels, *layout.kernel, *layout.counts)
    return internal.overlap_add(taps, size, layout.kernel, stride, padding, dilation)

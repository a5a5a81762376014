"""Convolution, pooling and resizing, with channels last so that a vector holds several of them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from embervm.vm.native.lowerings import affine, columns_of, lowering, mean_of, per_channel, require
from embervm.vm.native.program import Program
from embervm.vm.native.tensors import Product, Reduction, View
from embervm.vm.native.writer import LANES

_MOST_TAPS = 49  # a window up to this size is written out, so that it fuses with what follows

# Winograd's F(4x4, 3x3), with the interpolation points 0, ±1, ±2 and infinity.
_INPUT = [
    [4, 0, -5, 0, 1, 0],
    [0, -4, -4, 1, 1, 0],
    [0, 4, -4, -1, 1, 0],
    [0, -2, -1, 2, 1, 0],
    [0, 2, -1, -2, 1, 0],
    [0, 4, 0, -5, 0, 1],
]
_FILTER = [[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]  # over 24
_OUTPUT = [[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]]
_FEWEST_TILES, _FEWEST_CHANNELS = 16, 32  # below these, the transforms cost more than they save


def _each(values: Sequence[int], count: int) -> list[int]:
    return list(values) * (count if len(values) == 1 else 1)


def _channels_last(ndim: int) -> list[int]:
    return [0, *range(2, ndim), 1]


def _framed(program: Program, value: Any, widths: Sequence[tuple[int, int]], fill: float) -> View:
    if any(before or after for before, after in widths):
        return program.padded(value, [(0, 0), (0, 0), *widths], fill, _channels_last(value.ndim))
    return program.with_unit_stride(value, 1)


def _windows(
    frame: View, kernel: Sequence[int], stride: Sequence[int], dilation: Sequence[int]
) -> View:
    """`[batch, channel, places..., taps...]`"""
    steps = frame.strides[2:]
    places = [
        (n - d * (k - 1) - 1) // s + 1
        for n, k, s, d in zip(frame.shape[2:], kernel, stride, dilation)
    ]
    strides = [a * b for factors in (stride, dilation) for a, b in zip(steps, factors)]
    return frame.restrided([*frame.shape[:2], *places, *kernel], [*frame.strides[:2], *strides])


def _taps(windows: View, count: int) -> list[View]:
    return [windows[(..., *tap)] for tap in np.ndindex(*windows.shape[-count:])]


@lowering("conv1d", "conv2d", "conv3d", "convolution", "_convolution")
def _convolution(
    program: Program,
    input: Any,
    weight: Any,
    bias: Any,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    groups: int,
    transposed: bool = False,
) -> Any:
    require(not transposed and input.ndim == weight.ndim and not isinstance(padding, str))
    outputs, inputs, *kernel = weight.shape
    count = len(kernel)
    stride, padding, dilation = (_each(values, count) for values in (stride, padding, dilation))
    bias = per_channel(program, bias, input.ndim)
    if (
        kernel == [3, 3]
        and stride == dilation == [1, 1]
        and groups == 1
        and isinstance(weight, np.ndarray)
    ):
        tiles = [math.ceil((n + 2 * p - 2) / 4) for n, p in zip(input.shape[2:], padding)]
        if (
            input.shape[0] * math.prod(tiles) >= _FEWEST_TILES
            and min(inputs, outputs) >= _FEWEST_CHANNELS
        ):
            return affine(_winograd(program, input, weight, padding, tiles), None, bias)
    windows = _windows(
        _framed(program, input, list(zip(padding, padding)), 0), kernel, stride, dilation
    )
    places, taps = range(2, 2 + count), range(2 + count, 2 + 2 * count)
    filters = program.stored(weight)
    if groups == outputs == input.shape[1]:
        filters = (
            program.with_unit_stride(weight, 0)
            if not isinstance(weight, np.ndarray)
            else program.stored(np.asfortranarray(weight))
        )
        filters = filters[(slice(None), 0, *[None] * count)]
        if math.prod(kernel) > _MOST_TAPS:
            total = program.stored(Reduction("add", windows * filters, taps))[(..., *[0] * count)]
            return affine(total, None, bias)
        terms = [a * b for a, b in zip(_taps(windows, count), _taps(filters, count))]
        return affine(reduce(np.add, terms), None, bias)
    if groups == 1:
        right = columns_of(program, filters.permuted(*places, 1, 0))
        product = Product(
            windows.permuted(0, *places, *taps, 1), right, 0, [0, count + 1, *range(1, count + 1)]
        )
        return affine(product, None, bias)
    grouped = program.reshaped(windows, [windows.shape[0], groups, inputs, *windows.shape[2:]])
    left = grouped.permuted(1, 0, *(dim + 1 for dim in (*places, *taps)), 2)
    right = program.reshaped(filters, [groups, -1, inputs, *kernel]).permuted(
        0, *(d + 1 for d in places), 2, 1
    )
    result = View.fresh(
        [input.shape[0], outputs, *windows.shape[2 : 2 + count]], _channels_last(input.ndim)
    )
    target = program.reshaped(result, [input.shape[0], groups, -1, *result.shape[2:]])
    program.assign(
        target.permuted(1, 0, *(d + 1 for d in places), 2),
        Product(left, columns_of(program, right), 1),
    )
    return affine(result, None, bias)


def _combined(matrix: Sequence[Sequence[int]], values: Sequence[Any]) -> list[Any]:
    """`matrix @ values`, without the products by 0 and ±1."""

    def row(factors: Sequence[int]) -> Any:
        (first, total), *terms = sorted(
            ((f, v) for f, v in zip(factors, values) if f), key=lambda t: t[0] != 1
        )
        total = total if first == 1 else total * first
        for factor, value in terms:
            total = (
                total + value
                if factor == 1
                else total - value
                if factor == -1
                else total + value * factor
            )
        return total

    return [row(factors) for factors in matrix]


def _transform(
    program: Program, matrix: Sequence[Sequence[int]], source: View, target: View
) -> None:
    """`matrix @ tile @ matrix.T` for the tile in the first two dimensions."""
    columns = [_combined(matrix, [source[i, j] for i in range(6)]) for j in range(6)]
    rows = [_combined(matrix, row) for row in zip(*columns)]
    program.assign_together(
        [(target[i, j], v) for i, row in enumerate(rows) for j, v in enumerate(row)]
    )


def _winograd(
    program: Program, value: Any, weight: Any, padding: list[int], tiles: list[int]
) -> View:
    """Each 4x4 tile of outputs takes 36 products of channel vectors, in place of 144."""
    batch, inputs, *extents = value.shape
    widths = [(p, 4 * t + 2 - n - p) for n, p, t in zip(extents, padding, tiles)]
    patches = _windows(_framed(program, value, widths, 0), [6, 6], [4, 4], [1, 1]).permuted(
        4, 5, 0, 2, 3, 1
    )
    spread = np.kron(_FILTER, _FILTER).astype(np.float32) / 576
    filters = (spread @ weight.transpose(2, 3, 1, 0).reshape(9, -1)).reshape(6, 6, inputs, -1)

    def planes(channels: int) -> View:
        """A gap between the 36 planes keeps them from sharing cache sets."""
        flat = View.fresh([6, 6, batch * math.prod(tiles) * channels + 2 * LANES])
        return program.reshaped(flat[..., : -2 * LANES], [6, 6, batch, *tiles, channels])

    left, sums = planes(inputs), planes(len(weight))
    _transform(program, _INPUT, patches, left)
    program.assign(sums, Product(left, program.stored(filters), 2))
    result = View.fresh([batch, len(weight), *(4 * t for t in tiles)], _channels_last(4))
    _transform(
        program, _OUTPUT, sums, _windows(result, [4, 4], [4, 4], [1, 1]).permuted(4, 5, 0, 2, 3, 1)
    )
    return result[(..., *(slice(n + 2 * p - 2) for n, p in zip(extents, padding)))]


def _pooled(
    program: Program,
    value: Any,
    kernel: list[int],
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    fill: float,
) -> list[Any]:
    count = value.ndim - 2
    kernel, stride, padding, dilation = (
        _each(v, count) for v in (kernel, stride or kernel, padding, dilation)
    )
    require(len(kernel) == count and math.prod(kernel) <= _MOST_TAPS)
    frame = _framed(program, value, list(zip(padding, padding)), fill)
    return _taps(_windows(frame, kernel, stride, dilation), count)


@lowering("max_pool1d", "max_pool2d", "max_pool3d")
def _max_pool(
    program: Program,
    self: Any,
    kernel_size: list[int],
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    ceil_mode: bool,
) -> Any:
    require(not ceil_mode)
    return reduce(
        np.maximum, _pooled(program, self, kernel_size, stride, padding, dilation, -math.inf)
    )


@lowering("avg_pool1d", "avg_pool2d", "avg_pool3d")
def _average_pool(
    program: Program,
    self: Any,
    kernel_size: list[int],
    stride: list[int],
    padding: list[int],
    ceil_mode: bool,
    count_include_pad: bool,
    divisor_override: int | None = None,
) -> Any:
    require(not ceil_mode and (count_include_pad or not any(padding)))
    taps = _pooled(program, self, kernel_size, stride, padding, [1], 0)
    return reduce(np.add, taps) * (1 / (divisor_override or len(taps)))


@lowering("adaptive_avg_pool1d", "adaptive_avg_pool2d", "adaptive_avg_pool3d")
def _global_pool(program: Program, self: Any, output_size: list[int]) -> Any:
    require(set(output_size) == {1})
    return mean_of(self, range(-len(output_size), 0))


@lowering("upsample_nearest2d")
def _nearest(
    program: Program,
    shape: tuple[int, ...],
    self: Any = None,
    input: Any = None,
    scale_factors: Any = None,
    scales_h: Any = None,
    scales_w: Any = None,
) -> View:
    view = program.stored(input if self is None else self)
    (batch, channels, height, width), (*outer, down, across) = view.shape, view.strides
    factors = shape[2] // height, shape[3] // width
    scales = zip(scale_factors or (scales_h, scales_w), factors)
    require(
        shape[2:] == (height * factors[0], width * factors[1])
        and all(s in (None, f) for s, f in scales)
    )
    result, split = (
        View.fresh(shape, view.order),
        [batch, channels, height, factors[0], width, factors[1]],
    )
    program.assign(
        program.reshaped(result, split), view.restrided(split, [*outer, down, 0, across, 0])
    )
    return result

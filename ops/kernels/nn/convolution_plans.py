"""How to compute a convolution. All that follows from shapes is worked out once, as a plan."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from embervm.ops.core.dtypes import Array, NumpyDtype, from_numpy_dtype
from embervm.ops.core.errors import require
from embervm.ops.core.limits import paced
from embervm.ops.kernels.nn.windows import Shape, Windows, per_dimension, per_geometry
from embervm.ops.kernels.support.axes import Index
from embervm.ops.kernels.support.precision import NARROW, in_float32

Plan: TypeAlias = Callable[[Array, Array, Array | None], Array]  # of input, weight and bias

_FEW_WINDOWS = 4  # up to here, one GEMV for each beats a GEMM, which first repacks the weights
_NARROW_COLUMNS = 64  # with fewer windows in a sample, the whole batch shares one GEMM
_SHORT_ROW = 8  # windows, too few for NumPy's innermost loop
_TILE_COLUMNS = 512  # enough windows for a GEMM to earn back the repacking
_CACHED_ELEMENTS = 1 << 16  # what stays in the second-level cache while it is multiplied


@per_geometry
def plan(
    rank: int,
    input_shape: Shape,
    weight_shape: Shape,
    bias_shape: Shape | None,
    element: NumpyDtype,
    weight_element: NumpyDtype,
    stride: Shape,
    padding: Shape,
    dilation: Shape,
    groups: int,
    output_padding: Shape | None = None,
) -> Plan:
    """Check the arguments and choose an algorithm. `output_padding` makes it transposed."""
    _check(rank, input_shape, weight_shape, bias_shape, groups, output_padding is not None)
    if element != weight_element:
        raise RuntimeError(
            f"Input type ({from_numpy_dtype(element)}) and weight type "
            f"({from_numpy_dtype(weight_element)}) should be the same"
        )
    batched = len(input_shape) == rank + 2
    batch, size, kernel = input_shape[0] if batched else 1, input_shape[-rank:], weight_shape[2:]
    if output_padding is not None:
        size = _transposed_size(size, kernel, stride, padding, dilation, output_padding)
        chosen = _transposed(Windows(size, kernel, stride, padding, dilation), groups)
    else:
        layout = Windows(size, kernel, stride, padding, dilation)
        chosen = _choose(layout, batch, weight_shape, groups)

    def adapted(input: Array, weight: Array, bias: Array | None) -> Array:
        operands = input if batched else input[None], weight, bias
        result = in_float32(chosen, *operands) if element in NARROW else chosen(*operands)
        return result if batched else result[0]

    return chosen if batched and element not in NARROW else adapted


def _check(
    rank: int, input: Shape, weight: Shape, bias: Shape | None, groups: int, transposed: bool
) -> None:
    require(groups > 0, "non-positive groups is not supported")
    require(
        rank > 0 and len(weight) == rank + 2 and len(input) in (rank + 1, rank + 2),
        f"Expected {rank + 1}D (unbatched) or {rank + 2}D (batched) input and {rank + 2}D weight "
        f"for conv{rank}d, but got input of size {list(input)} and weight of size {list(weight)}",
    )
    given = f"Given groups={groups}, weight of size {list(weight)}, expected"
    require(
        weight[0] >= groups and weight[0] % groups == 0,
        f"{given} weight to be divisible by {groups} at dimension 0",
    )
    inputs, outputs = weight[1] * groups, weight[0]
    if transposed:
        inputs, outputs = outputs, inputs
    require(
        input[-rank - 1] == inputs,
        f"{given} input{list(input)} to have {inputs} channels, "
        f"but got {input[-rank - 1]} channels instead",
    )
    if bias not in (None, (outputs,)):
        raise RuntimeError(f"{given} bias of size [{outputs}], but got {list(bias or ())}")
    require(
        0 not in input[-rank:] or 0 in input[:-rank],
        "Only zero batch or zero channel inputs are supported",
    )


def _transposed_size(
    size: Shape,
    kernel: Shape,
    stride: Shape,
    padding: Shape,
    dilation: Shape,
    output_padding: Shape,
) -> Shape:
    named = {
        "stride": stride,
        "padding": padding,
        "dilation": dilation,
        "output_padding": output_padding,
    }
    spelled_out = [per_dimension(values, len(size), name) for name, values in named.items()]
    result = []
    for n, k, step, pad, gap, extra in zip(size, kernel, *spelled_out):
        require(
            0 <= extra < max(step, gap),
            "output padding must be smaller than either stride or dilation",
        )
        result.append((n - 1) * step - 2 * pad + gap * (k - 1) + extra + 1)
    require(
        min(result) > 0, f"Calculated output size per channel: {result}. Output size is too small"
    )
    return tuple(result)


def _choose(layout: Windows, batch: int, weight_shape: Shape, groups: int) -> Plan:
    windows = math.prod(layout.counts)
    if groups > 1 and weight_shape[1] == 1 and batch:
        narrow = layout.counts[-1] <= _SHORT_ROW < groups == weight_shape[0]
        return _depthwise_across_channels(layout) if narrow else _depthwise(layout, weight_shape)
    if groups == batch == 1 and {*layout.kernel, *layout.stride} == {1} and not any(layout.padding):
        return _pointwise(layout)
    if groups == 1 and batch == 1 and windows <= _FEW_WINDOWS:
        return _window_by_window(layout, weight_shape)
    if batch > 1 and windows < _NARROW_COLUMNS:
        return _whole_batch(layout, weight_shape, groups)
    return _tiled(layout, batch, weight_shape, groups)


def _with_bias(result: Array, bias: Array | None) -> Array:
    """Add to (..., channel, position), in place."""
    if bias is not None:
        result += bias[:, None]
    return result


def _pointwise(layout: Windows) -> Plan:
    windows = math.prod(layout.counts)

    def run(input: Array, weight: Array, bias: Array | None) -> Array:
        outputs, channels = weight.shape[:2]
        result = weight.reshape(outputs, channels) @ input.reshape(channels, windows)
        return _with_bias(result, bias).reshape(1, outputs, *layout.counts)

    return run


def _window_by_window(layout: Windows, weight_shape: Shape) -> Plan:
    """For streaming models, whose inputs are so short that the count of NumPy calls decides."""
    outputs, channels = weight_shape[:2]
    depth, windows = math.prod(weight_shape[1:]), math.prod(layout.counts)
    shape = (1, outputs, *layout.counts)
    # Each tap's place in the flattened input, or -1 for the zero that is appended as padding.
    numbered = np.arange(1, channels * math.prod(layout.size) + 1).reshape(channels, *layout.size)
    places = layout.over(layout.pad(numbered)).reshape(depth, windows).T.copy()[..., None] - 1
    places = places.ravel() if windows == 1 else places
    padded, zero = bool((places < 0).any()), np.zeros(1, bool)

    def run(input: Array, weight: Array, bias: Array | None) -> Array:
        taps = (np.concatenate((input, zero), None) if padded else input).take(places)
        matrix = weight.reshape(outputs, depth)
        result = matrix.dot(taps) if windows == 1 else (matrix @ taps)[..., 0]
        if bias is not None:
            result += bias
        return result.T.copy().reshape(shape)

    return run


def _whole_batch(layout: Windows, weight_shape: Shape, groups: int) -> Plan:
    outputs, depth, rank = weight_shape[0], math.prod(weight_shape[1:]), layout.rank
    windows = math.prod(layout.counts)
    batch_beside_windows = (*range(1, rank + 2), 0, *range(rank + 2, 2 * rank + 2))

    def run(input: Array, weight: Array, bias: Array | None) -> Array:
        batch = len(input)
        taps = layout.over(layout.pad(input)).transpose(batch_beside_windows)
        columns = np.ascontiguousarray(taps).reshape(groups, depth, batch * windows)
        product = weight.reshape(groups, outputs // groups, depth) @ columns
        result = np.ascontiguousarray(product.reshape(outputs, batch, windows).swapaxes(0, 1))
        return _with_bias(result, bias).reshape(batch, outputs, *layout.counts)

    return run


def _tiled(layout: Windows, batch: int, weight_shape: Shape, groups: int) -> Plan:
    """Copy the windows into columns and multiply, a tile at a time. Adjacent 1x1 need no copy."""
    outputs, depth = weight_shape[0], math.prod(weight_shape[1:])
    windows, rows = math.prod(layout.counts), layout.counts[0]
    width = windows // rows
    columns = max(_TILE_COLUMNS, _CACHED_ELEMENTS // max(depth * groups, 1))
    copies = set(layout.kernel + layout.stride) != {1}
    samples = max(columns // windows, 1)
    height = -(-rows // max(windows // columns, 1)) if copies else rows
    every = [slice(None)] * (layout.rank + 1)
    tiles = [
        (
            (slice(n, n + samples), *every, slice(row, row + height)),
            (slice(n, n + samples), ..., slice(row * width, (row + height) * width)),
        )
        for n in range(0, batch, samples)
        for row in paced(range(0, rows, height))
    ]
    shape = (batch, outputs, *layout.counts)

    def run(input: Array, weight: Array, bias: Array | None) -> Array:
        taps = layout.over(layout.pad(input))
        matrices = weight.reshape(groups, outputs // groups, depth)
        result = np.empty((batch, groups, outputs // groups, windows), input.dtype)
        for source, place in tiles:
            target = result[place]
            tile = np.ascontiguousarray(taps[source])
            np.matmul(matrices, tile.reshape(len(tile), groups, depth, target.shape[-1]), target)
        return _with_bias(result.reshape(batch, outputs, windows), bias).reshape(shape)

    return run


def _depthwise(layout: Windows, weight_shape: Shape) -> Plan:
    """One small product for each channel, on as many channels at once as the cache holds."""
    outputs, depth = weight_shape[0], math.prod(weight_shape[1:])
    # At stride 1, windows may run on through the padding between rows: each tap is then one
    # long copy, and the results in the padding are dropped.
    runs_on = set(layout.stride) == {1}
    grid = (layout.counts[0], *(layout.padded if runs_on else layout.counts)[1:])
    wanted: Index = (..., *map(slice, layout.counts))
    length = int(np.ravel_multi_index([n - 1 for n in layout.counts], grid)) + 1
    block = max(_CACHED_ELEMENTS // (depth * length), 1)

    def run(input: Array, weight: Array, bias: Array | None) -> Array:
        batch, channels = input.shape[:2]
        padded = layout.pad(input)
        taps = layout.over(padded)
        if runs_on:
            shape, strides = taps.shape[: -layout.rank], taps.strides[: -layout.rank]
            taps = np.ndarray((*shape, length), taps.dtype, padded, 0, (*strides, taps.itemsize))
        filters = weight.reshape(channels, -1, depth)
        sums = np.empty((batch, channels, outputs // channels, math.prod(grid)), input.dtype)
        samples = max(block // channels, 1)
        for n in range(0, batch, samples):
            for c in range(0, channels, block):
                part = slice(n, n + samples), slice(c, c + block)
                tile = np.ascontiguousarray(taps[part])
                columns = tile.reshape(*tile.shape[:2], depth, length)
                np.matmul(filters[part[1]], columns, sums[part][..., :length])
        result = np.ascontiguousarray(sums.reshape(batch, outputs, *grid)[wanted])
        _with_bias(result.reshape(batch, outputs, -1), bias)
        return result

    return run


def _depthwise_across_channels(layout: Windows) -> Plan:
    """For small images: with the channels last, they are the innermost loop."""
    rank = layout.rank
    channels_last, channels_second = (0, *range(2, rank + 2), 1), (0, -1, *range(1, rank + 1))
    inside = (*layout.inside, slice(None))
    taps, windows = "ijk"[:rank], "xyz"[:rank]
    formula = f"n{taps}{windows}c,{taps}c->n{windows}c"

    def run(input: Array, weight: Array, bias: Array | None) -> Array:
        batch, channels = input.shape[:2]
        padded = np.zeros((batch, *layout.padded, channels), input.dtype)
        padded[inside] = input.transpose(channels_last)
        shape, pixel = (batch, *layout.kernel, *layout.counts, channels), padded.strides[-2]
        strides = (padded.strides[0], *[step * pixel for step in layout.steps], padded.itemsize)
        filters = weight.reshape(channels, -1).T.copy().reshape(*layout.kernel, channels)
        sums = np.einsum(formula, np.ndarray(shape, padded.dtype, padded, 0, strides), filters)
        if bias is not None:
            sums += bias
        return np.ascontiguousarray(sums.transpose(channels_second))

    return run


def _transposed(layout: Windows, groups: int) -> Plan:
    """Each input element adds one scaled copy of the kernel; `layout` lies over the result."""

    def run(input: Array, weight: Array, bias: Array | None) -> Array:
        batch, channels, *size = input.shape
        outputs = weight.shape[1] * groups
        matrices = weight.reshape(groups, channels // groups, -1).swapaxes(1, 2)
        taps = matrices @ input.reshape(batch, groups, channels // groups, math.prod(size))
        result = layout.overlap_add(taps.reshape(batch, outputs, *layout.kernel, *size))
        _with_bias(result.reshape(batch, outputs, math.prod(layout.size)), bias)
        return result

    return run

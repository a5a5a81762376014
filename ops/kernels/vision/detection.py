"""The operators that torchvision's detection models call."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from embervm.ops.core.dtypes import Array
from embervm.ops.core.errors import require
from embervm.ops.core.tensor import Tensor
from embervm.ops.dispatch.functions import aten
from embervm.ops.kernels.support.precision import NARROW, check_floating, in_float32
from embervm.ops.registry.operator import Cast, Tag
from embervm.ops.registry.table import composite, op

_REGIONS = (
    "Tensor input, Tensor rois, float spatial_scale, SymInt pooled_height, SymInt pooled_width"
)


@op(
    "torchvision::nms(Tensor dets, Tensor scores, float iou_threshold) -> Tensor",
    tags={Tag.dynamic_output_shape},
    autocast=Cast.FLOAT32,
    grads={},
)
def nms(dets: Array, scores: Array, iou_threshold: float) -> Array:
    """The boxes, best first, that no better box which is kept overlaps too much."""
    if dets.shape[1:] != (4,) or scores.shape != dets.shape[:1]:
        raise RuntimeError(
            "nms needs boxes of size [N, 4] and scores of size [N], "
            f"but got {list(dets.shape)} and {list(scores.shape)}"
        )
    require(dets.dtype == scores.dtype, "dets should have the same type as scores")
    check_floating(dets.dtype, "nms")
    order = np.lexsort((-scores, ~np.isnan(scores)))
    lows, highs = np.ascontiguousarray(dets[order].T).reshape(2, 2, len(order))
    areas, threshold = (highs - lows).prod(0), np.float64(iou_threshold)
    suppressed = np.zeros(len(order), bool)
    for best in range(len(order) - 1):
        if not suppressed[best]:
            box, rest = (..., slice(best, best + 1)), (..., slice(best + 1, None))
            sides = np.minimum(highs[box], highs[rest]) - np.maximum(lows[box], lows[rest])
            shared = np.multiply(*np.maximum(sides, 0))
            suppressed[rest] |= shared / (areas[box] + areas[rest] - shared) > threshold
    return order[~suppressed]


@op(
    "torchvision::box_iou_rotated(Tensor boxes1, Tensor boxes2) -> Tensor",
    autocast=Cast.FLOAT32,
    grads={},
)
def box_iou_rotated(boxes1: Array, boxes2: Array) -> Array:
    """For each pair of boxes, as (x, y, width, height, degrees): intersection over union.

    In the first box's frame, the second's outline, clamped to it, is that of their overlap.
    """
    require(boxes1.shape[1:] == boxes2.shape[1:] == (5,), "rotated boxes must have size [N, 5]")
    check_floating(boxes1.dtype, "box_iou_rotated")
    x1, y1, w1, h1, r1 = boxes1.astype(np.float64).T[:, :, None, None, None]
    x2, y2, w2, h2, r2 = boxes2.astype(np.float64).T[:, None, :, None, None]
    around = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]])[..., None] / 2
    corners = (around[:, 0] * w2 + 1j * around[:, 1] * h2) * np.exp(-1j * np.radians(r2))
    starts = (corners + (x2 - x1) + 1j * (y2 - y1)) * np.exp(1j * np.radians(r1))
    edges, sides = np.roll(starts, -1, -2) - starts, np.array([-0.5, 0.5])
    cuts = [(sides * w1 - starts.real) / edges.real, (sides * h1 - starts.imag) / edges.imag]
    along = np.sort(np.nan_to_num(np.concatenate([0 * edges.real, *cuts], -1)).clip(0, 1))
    points = starts + along * edges
    points = points.real.clip(-w1 / 2, w1 / 2) + 1j * points.imag.clip(-h1 / 2, h1 / 2)
    outline = points.reshape(len(boxes1), len(boxes2), 20)
    shared = (outline.conj() * np.roll(outline, -1, -1)).imag.sum(-1).clip(0) / 2
    union = (w1 * h1 + w2 * h2)[..., 0, 0] - shared
    return np.where(union > 0, shared / union, 0).astype(boxes1.dtype)


def _regions(input: Any, rois: Array, scale: float) -> Iterator[tuple[int, Array]]:
    """For each region: its image, and its corners as [[top, bottom], [left, right]]."""
    require(input.ndim == 4 and all(input.shape[2:]), "input must be a batch of images")
    require(rois.shape[1:] == (5,), "rois must have shape as Tensor[K, 5]")
    check_floating(rois.dtype, "pooling of regions")
    require(
        np.isfinite(rois).all() and ((rois[:, 0] >= 0) & (rois[:, 0] < len(input))).all(),
        "rois must be finite, and their first column must hold an index into the batch",
    )
    return zip(rois[:, 0].astype(int).tolist(), rois[:, [[2, 4], [1, 3]]] * scale)


def _bin_means(
    ends: Array, size: int, bins: int, samples: int, aligned: bool
) -> tuple[slice, Array]:
    """Along one axis: the pixels that a region reads, and their weight in each bin."""
    start, stop = ends - 0.5 * aligned
    width = (stop - start if aligned else np.maximum(stop - start, 1)) / bins
    samples = samples if samples > 0 else max(math.ceil(width), 0)
    within = (np.arange(samples, dtype=ends.dtype) + 0.5) * width / samples
    points = start + np.arange(bins, dtype=ends.dtype)[:, None] * width + within
    counted, points = (points >= -1) & (points <= size), points.clip(0, size - 1)
    first, last = math.floor(points.min(initial=size)), math.ceil(points.max(initial=0))
    distances = np.abs(points[..., None] - np.arange(first, last + 1, dtype=ends.dtype))
    weights = (np.maximum(1 - distances, 0) * counted[..., None]).sum(1) / max(samples, 1)
    return slice(first, last + 1), weights


def _aligned(
    input: Any, rois: Array, scale: float, height: int, width: int, samples: int, aligned: bool
) -> Iterator[Any]:
    """Bilinear sampling is separable, so each region is two small matrix products."""
    for image, (vertical, horizontal) in _regions(input, rois, scale):
        rows, down = _bin_means(vertical, input.shape[2], height, samples, aligned)
        columns, across = _bin_means(horizontal, input.shape[3], width, samples, aligned)
        yield down @ input[image, :, rows, columns] @ across.T


def _roi_align_decomposed(
    input: Tensor, rois: Tensor, scale: float, height: int, width: int, samples: int, aligned: bool
) -> Tensor:
    regions = list(_aligned(input, rois._array, scale, height, width, samples, aligned))
    return aten.stack(regions) if regions else input[:0, :, :1, :1].repeat(1, 1, height, width)


@op(
    f"torchvision::roi_align({_REGIONS}, int sampling_ratio, bool aligned) -> Tensor",
    autocast=Cast.FLOAT32,
    decomposition=_roi_align_decomposed,
)
def roi_align(
    input: Array, rois: Array, scale: float, height: int, width: int, samples: int, aligned: bool
) -> Array:
    require(input.dtype == rois.dtype, "input and rois should have the same type")
    if input.dtype in NARROW:
        return in_float32(roi_align, input, rois, scale, height, width, samples, aligned)
    result = np.empty((*rois.shape[:1], *input.shape[1:2], height, width), input.dtype)
    for at, region in enumerate(_aligned(input, rois, scale, height, width, samples, aligned)):
        result[at] = region
    return result


def _bin_pixels(ends: Array, size: int, bins: int) -> tuple[Array, Array]:
    """Along one axis: each bin's pixels, with its last one repeated, and which bins are empty."""
    start, stop = np.trunc(ends + np.copysign(0.5, ends))
    edges = np.arange(bins + 1, dtype=ends.dtype) * (np.maximum(stop - start + 1, 1) / bins)
    firsts = (np.floor(edges[:-1]) + start).clip(0, size).astype(int)[:, None]
    stops = (np.ceil(edges[1:]) + start).clip(0, size).astype(int)[:, None]
    pixels = np.minimum(firsts + np.arange((stops - firsts).max(initial=1)), stops - 1)
    return pixels.clip(0), stops <= firsts


def _roi_pool_grad(
    grad: Tensor, results: list[Tensor], rois: Tensor, input_shape: list[int]
) -> Tensor:
    places, (batch, channels, height, width) = results[1].long(), input_shape
    planes = rois[:, :1].long() * channels + aten.arange(channels)
    targets = planes[..., None, None] * (height * width) + places.clamp_min(0)
    total = grad.new_zeros([batch * channels * height * width])
    return total.index_add(0, targets.flatten(), (grad * (places >= 0)).flatten()).view(input_shape)


@op(
    f"torchvision::roi_pool({_REGIONS}) -> (Tensor, Tensor)",
    autocast=Cast.FLOAT32,
    grads={"input": _roi_pool_grad},
)
def roi_pool(
    input: Array, rois: Array, scale: float, height: int, width: int
) -> tuple[Array, Array]:
    """Each bin's maximum, and its place in the flattened image."""
    regions = _regions(input, rois, scale)
    channels, shape = input.shape[1], (len(rois), input.shape[1], height, width)
    maxima, places = np.empty(shape, input.dtype), np.empty(shape, np.int32)
    for at, (image, (vertical, horizontal)) in enumerate(regions):
        rows, no_rows = _bin_pixels(vertical, input.shape[2], height)
        columns, no_columns = _bin_pixels(horizontal, input.shape[3], width)
        pixels = rows[:, None, :, None] * input.shape[3] + columns[:, None, :]
        pixels = pixels.reshape(1, height, width, -1)
        values = input[image].reshape(channels, -1).take(pixels[0], 1)
        best, empty = values.argmax(-1, keepdims=True), no_rows | no_columns.T
        maxima[at] = np.where(empty, 0, np.take_along_axis(values, best, -1)[..., 0])
        places[at] = np.where(empty, -1, np.take_along_axis(pixels, best, -1)[..., 0])
    return maxima, places


def _tap_places(taps: int, dilation: int, windows: int, stride: int, padding: int) -> Tensor:
    return aten.arange(taps).unsqueeze(1) * dilation + aten.arange(windows) * stride - padding


@composite(
    "torchvision::deform_conv2d(Tensor input, Tensor weight, Tensor offset, Tensor mask, "
    "Tensor bias, SymInt stride_h, SymInt stride_w, SymInt pad_h, SymInt pad_w, SymInt dilation_h, "
    "SymInt dilation_w, SymInt groups, SymInt offset_groups, bool use_mask) -> Tensor",
    autocast=Cast.FLOAT32,
)
def deform_conv2d(
    input: Tensor,
    weight: Tensor,
    offset: Tensor,
    mask: Tensor,
    bias: Tensor,
    stride_h: int,
    stride_w: int,
    pad_h: int,
    pad_w: int,
    dilation_h: int,
    dilation_w: int,
    groups: int,
    offset_groups: int,
    use_mask: bool,
) -> Tensor:
    """Sample each tap where its offset says; what remains is a 1x1 convolution."""
    require(input.ndim == weight.ndim == 4, "deform_conv2d needs 4D input and weight")
    require(min(stride_h, stride_w, offset_groups) > 0, "strides and groups must be positive")
    (batch, channels, height, width), (taps_h, taps_w) = input.shape, weight.shape[2:]
    rows = (height + 2 * pad_h - dilation_h * (taps_h - 1) - 1) // stride_h + 1
    columns = (width + 2 * pad_w - dilation_w * (taps_w - 1) - 1) // stride_w + 1
    images, taps = batch * offset_groups, taps_h * taps_w
    wanted = (batch, offset_groups * 2 * taps, rows, columns)
    require(offset.shape == wanted, f"offset has size {list(offset.shape)}, not {list(wanted)}")

    down, across = offset.reshape(images, taps_h, taps_w, 2, rows, columns).unbind(3)
    down = down + _tap_places(taps_h, dilation_h, rows, stride_h, pad_h)[:, None, :, None]
    across = across + _tap_places(taps_w, dilation_w, columns, stride_w, pad_w)[:, None, :]
    grid = aten.stack([(2 * across + 1) / width - 1, (2 * down + 1) / height - 1], -1)
    grouped = input.reshape(images, channels // offset_groups, height, width)
    sampled = aten.grid_sampler(grouped, grid.reshape(images, taps, rows * columns, 2), 0, 0, False)
    if use_mask:
        sampled = sampled * mask.reshape(images, 1, taps, rows * columns)
    stacked = sampled.reshape(batch, channels * taps, rows, columns)
    return aten.conv2d(stacked, weight.flatten(1)[..., None, None], bias, groups=groups)

"""One-dimensional filters: which elements each resized element reads, and with what weights."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from embervm.ops.core.dtypes import Array, NumpyDtype
from embervm.ops.core.tensor import Values
from embervm.ops.kernels.nn.pooling import adaptive_bounds
from embervm.ops.kernels.nn.windows import per_geometry
from embervm.ops.symbolic.indexing import Places
from embervm.ops.symbolic.loops import Expr, Iota, as_expr


class Filter(NamedTuple):
    reads: Array  # (tap, output), all within range
    weights: Array | None  # of the same shape; None copies the one tap


def cubic_weights(offset: Values, a: float = -0.75) -> list[Values]:
    """Keys' weights for the four elements around a point that is `offset` past the second."""
    near: list[Values] = [((a + 2) * x - (a + 3)) * x * x + 1 for x in (offset, 1 - offset)]
    far = [((a * x - 5 * a) * x + 8 * a) * x - 4 * a for x in (offset + 1, 2 - offset)]
    return [far[0], near[0], near[1], far[1]]


def _triangle(x: Array) -> Array:
    return np.maximum(1 - x, 0)


def _cubic(x: Array) -> Array:
    far, near = cubic_weights(x % 1, -0.5)[:2]
    return np.select([x < 1, x < 2], [near, far], 0)


def _lanczos(x: Array) -> Array:
    return np.where(x < 3, np.sinc(x) * np.sinc(x / 3), 0)


# Each with the distance beyond which it is zero.
_SMOOTHING: dict[str, tuple[Callable[[Array], Array], int]] = {
    "antialiased bilinear": (_triangle, 1),
    "antialiased bicubic": (_cubic, 2),
    "antialiased lanczos": (_lanczos, 3),
}


@per_geometry
def resizing(
    mode: str, size: int, count: int, scale: float | None, align_corners: bool, element: NumpyDtype
) -> Filter:
    """Positions are computed in the precision that PyTorch uses, since they are rounded down."""
    nearest = mode.startswith("nearest")
    real = np.float32 if nearest else element.type
    if align_corners:
        step = real(size - 1) / real(count - 1) if count > 1 else real(0)
    else:
        step = real(1 / scale) if scale and scale > 0 else real(size) / real(count)
    outputs = np.arange(count, dtype=real)
    centres = (outputs + 0.5) * step
    if nearest:
        reads = (outputs * step if mode == "nearest" else centres).astype(np.int64)
        return Filter(np.minimum(reads, size - 1)[None], None)
    if count == size and mode != "bicubic":
        return _clamped(outputs, np.ones((1, count), real), size)
    if mode in _SMOOTHING:
        return _smoothing(*_SMOOTHING[mode], centres, np.maximum(step, real(1)), size)
    points = outputs * step if align_corners else centres - 0.5
    if mode == "bicubic":
        before = np.floor(points)
        return _clamped(before - 1, np.array(cubic_weights(points - before)), size)
    points = np.maximum(points, 0)
    before = np.minimum(np.floor(points), size - 1)
    offset = np.minimum(points - before, 1)
    return _clamped(before, np.array([1 - offset, offset]), size)


def resized_along(
    image: Expr, dim: int, mode: str, count: int, scale: float | None, align_corners: bool
) -> Expr:
    """As a formula, for sizes that change: the nearest and the linear filters of `resizing`."""
    size, nearest = image.shape[dim], mode.startswith("nearest")
    real = np.dtype(np.float32) if nearest else image.dtype

    def take(places: Expr) -> Expr:
        return Places.slices(image.shape, {dim: as_expr(np.minimum(places, size - 1))}).gather(
            image
        )

    if align_corners:
        step = as_expr(size - 1, real) / as_expr(count - 1, real) if count > 1 else as_expr(0, real)
    else:
        step = (
            as_expr(1 / scale, real)
            if scale and scale > 0
            else as_expr(size, real) / as_expr(count, real)
        )
    outputs = Iota(count).astype(real)
    if nearest:
        return take(((outputs if mode == "nearest" else outputs + 0.5) * step).astype(np.int64))
    if count == size:
        return image
    points = np.maximum(outputs * step if align_corners else (outputs + 0.5) * step - 0.5, 0)
    before = np.minimum(np.floor(points), size - 1)
    offset = np.minimum(points - before, 1)[(..., *[None] * (image.ndim - 1 - dim))]
    first = before.astype(np.int64)
    return take(first) * (1 - offset) + take(first + 1) * offset


def _clamped(first: Array, weights: Array, size: int) -> Filter:
    reads = first.astype(np.int64) + np.arange(len(weights))[:, None]
    return Filter(reads.clip(0, size - 1), weights)


def _smoothing(
    curve: Callable[[Array], Array], reach: int, centres: Array, stretch: Array, size: int
) -> Filter:
    """When shrinking, the curve is stretched to cover all that falls into an output."""
    first = np.maximum(np.trunc(centres - reach * stretch + 0.5), 0)
    end = np.minimum(np.trunc(centres + reach * stretch + 0.5), size)
    places = first + np.arange(max((end - first).max(), 1), dtype=first.dtype)[:, None]
    weights = curve(np.abs((places - centres + 0.5) / stretch)) * (places < end)
    total = weights.sum(0)
    return _clamped(first, (weights / np.where(total == 0, 1, total)).astype(centres.dtype), size)


@per_geometry
def area(size: int, count: int, element: NumpyDtype) -> Filter:
    """The mean over each adaptive window. Shorter ones repeat their last element, and share it."""
    starts, ends = (bound.T for bound in adaptive_bounds(size, count))
    taps = int((ends - starts).max(initial=1))
    reads = np.minimum(starts + np.arange(taps)[:, None], ends - 1)
    repeats = np.where(reads == ends - 1, taps - (ends - starts) + 1, 1)
    return Filter(reads, (1 / (repeats * (ends - starts))).astype(element))

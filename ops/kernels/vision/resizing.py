"""Resizing and adaptive averaging, one axis at a time from the filters in `filters.py`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from embervm.ops.core import dtypes, layouts
from embervm.ops.core.dtypes import Array
from embervm.ops.core.errors import require
from embervm.ops.core.tensor import Tensor, box
from embervm.ops.dispatch.functions import aten
from embervm.ops.kernels.nn.pooling import adaptive_size
from embervm.ops.kernels.support.precision import NARROW, check_floating, in_float32, rounds_once
from embervm.ops.kernels.support.reducing import add_up
from embervm.ops.kernels.vision import filters
from embervm.ops.kernels.vision.filters import Filter
from embervm.ops.registry.operator import Cast
from embervm.ops.registry.table import composite, op, synonym
from embervm.ops.symbolic import loops
from embervm.ops.symbolic.dims import is_static
from embervm.ops.symbolic.indexing import Places
from embervm.ops.symbolic.loops import Expr

# The operator for each mode of `interpolate`, by the number of dimensions that it resizes.
_OPERATORS = {
    "nearest": {n: f"upsample_nearest{n}d" for n in (1, 2, 3)},
    "nearest-exact": {n: f"_upsample_nearest_exact{n}d" for n in (1, 2, 3)},
    "linear": {1: "upsample_linear1d"},
    "bilinear": {2: "upsample_bilinear2d"},
    "trilinear": {3: "upsample_trilinear3d"},
    "bicubic": {2: "upsample_bicubic2d"},
    "antialiased bilinear": {2: "_upsample_bilinear2d_aa"},
    "antialiased bicubic": {2: "_upsample_bicubic2d_aa"},
    "antialiased lanczos": {2: "_upsample_lanczos2d_aa"},
}
# Up to this height plus width, PyTorch ignores the scale of an axis that stays or doubles in size.
_SMALL_IMAGE = 128


def _along(array: Array, axis: int, reads: Array, weights: Array | None) -> Array:
    total = array.take(reads[0], axis, mode="clip")
    if weights is not None:
        weights = weights.reshape(weights.shape + (1,) * (-1 - axis))
        total *= weights[0]
        for places, weight in zip(reads[1:], weights[1:]):
            term = array.take(places, axis, mode="clip")
            term *= weight
            total += term
    return total


def _filtered(array: Array, chosen: Sequence[Filter]) -> Array:
    """Rows are taken faster than single elements, so the last axis goes when there are fewest."""
    if array.dtype in NARROW and chosen[0].weights is not None:
        return in_float32(_filtered, array, chosen)
    passes = list(enumerate(chosen, -len(chosen)))
    grows = math.prod(len(f.reads[0]) for f in chosen[:-1]) > math.prod(
        array.shape[-len(chosen) : -1]
    )
    for axis, (reads, weights) in reversed(passes) if grows else passes:
        array = _along(array, axis, reads, weights)
    return array


def _filtered_bytes(array: Array, chosen: Sequence[Filter]) -> Array:
    """As image libraries do it: 16-bit fixed-point weights, and bytes again after each axis."""
    array = array.copy()
    for axis, (reads, weights) in zip((-1, -2), reversed(chosen)):
        if weights is None or reads.shape[1] == array.shape[axis]:
            continue
        weights = weights.copy()
        for tap in range(1, len(reads)):  # taps that the border made one are rounded as one
            moved = weights[tap - 1] * (reads[tap] == reads[tap - 1])
            weights[tap - 1 : tap + 1] += -moved, moved
        bits = next((n for n in range(22) if round(weights.max() * 2 ** (n + 1)) >= 1 << 15), 22)
        fixed = np.trunc(weights * 2**bits + np.copysign(0.5, weights)).astype(np.int32)
        total = _along(array.astype(np.int32), axis, reads, fixed)
        array = ((total + (1 << bits - 1)) >> bits).clip(0, 255).astype(np.uint8)
    return array


@rounds_once
def _filtered_tensor(tensor: Tensor, chosen: Sequence[Filter]) -> Tensor:
    for axis, (reads, weights) in enumerate(chosen, -len(chosen)):
        tensor = tensor.index_select(axis, box(reads.reshape(-1)))
        if weights is not None:
            weight = box(weights.reshape(weights.shape + (1,) * (-1 - axis)))
            tensor = (tensor.unflatten(axis, reads.shape) * weight).sum(axis - 1)
    return tensor


def _scaled_size(size: Sequence[int], scales: Sequence[float]) -> list[int]:
    def scaled(n: int, scale: float) -> int:
        above, below = float(scale).as_integer_ratio()
        return n * above // below if not is_static(n) and below <= 64 else math.floor(n * scale)

    return list(map(scaled, size, scales))


def _declare_upsampling(mode: str, rank: int, name: str) -> None:
    nearest = mode.startswith("nearest")
    scale_names = ["scales"] if rank == 1 else ["scales_d", "scales_h", "scales_w"][-rank:]

    def filters_for(
        shape: Sequence[int],
        element: dtypes.NumpyDtype,
        size: list[int] | None,
        scales: Sequence[float | None] | None,
        align_corners: bool,
    ) -> list[Filter]:
        if len(shape) != rank + 2 or 0 in shape[1:]:
            raise RuntimeError(f"Non-empty {rank + 2}D data tensor expected but got {list(shape)}")
        require(size is not None or scales is not None, "Must specify output_size or scale_factors")
        scales = [None] * rank if scales is None else scales
        size = _scaled_size(shape[2:], [s or 0 for s in scales]) if size is None else size
        if len(size) != rank or len(scales) != rank or min(size) < 1:
            raise RuntimeError(f"expected {rank} output sizes greater than 0, but got {size}")
        if mode == "nearest" and rank == 2 and sum(size) <= _SMALL_IMAGE:
            scales = [None if m in (n, 2 * n) else s for n, m, s in zip(shape[2:], size, scales)]
        working = (
            np.dtype(np.float64) if element == np.uint8 and not nearest else dtypes.widened(element)
        )
        return [
            filters.resizing(mode, *axis, align_corners, working)
            for axis in zip(shape[2:], size, scales)
        ]

    def resized(array: Array, *request: Any) -> Array:
        as_bytes = array.dtype == np.uint8 and (nearest or rank == 2)
        if not as_bytes:
            check_floating(array.dtype, name)
        chosen = filters_for(array.shape, array.dtype, *request)
        return (_filtered_bytes if as_bytes and not nearest else _filtered)(array, chosen)

    def resized_tensor(tensor: Tensor, *request: Any) -> Tensor:
        if not tensor.dtype.is_floating_point:
            return box(resized(tensor._array, *request))
        return _filtered_tensor(tensor, filters_for(tensor.shape, tensor.dtype.numpy, *request))

    def formula(
        input: Expr,
        output_size: list[int] | None,
        scale_factors: Sequence[float | None] | None,
        align_corners: bool,
    ) -> Expr:
        is_plain = nearest or (mode.endswith("linear") and " " not in mode)
        loops.require(nearest or dtypes.is_floating(input.dtype), "interpolating bytes")
        if not is_plain:
            found: Expr = input.astype(dtypes.widened(input.dtype))
            for dim, (reads, weights) in enumerate(
                filters_for(input.shape, input.dtype, output_size, scale_factors, align_corners), 2
            ):
                taps = [
                    Places.slices(found.shape, {dim: loops.as_expr(places)}).gather(found)
                    for places in reads
                ]
                first, *others = (
                    tap * each.reshape(-1, *[1] * (rank + 1 - dim))
                    for tap, each in zip(taps, () if weights is None else weights)
                )
                found = sum(others, first)
            return found.astype(input.dtype)
        scales = list(scale_factors or [None] * rank)
        size = output_size or _scaled_size(input.shape[2:], [s or 0 for s in scales])
        loops.require(all(n > 0 for n in (*size, *input.shape[1:])), "an empty image")
        if (
            mode == "nearest"
            and rank == 2
            and not all(s in (None, 1, 2) for s in scales)
            and sum(size) <= _SMALL_IMAGE
        ):
            scales = [
                None if m in (n, 2 * n) else s for n, m, s in zip(input.shape[2:], size, scales)
            ]
        image = input if nearest else input.astype(dtypes.widened(input.dtype))
        for dim, (count, scale) in enumerate(zip(size, scales), 2):
            image = filters.resized_along(image, dim, mode, count, scale, align_corners)
        return image.astype(input.dtype)

    corners = "" if nearest else "bool align_corners, "

    @op(
        f"aten::{name}.vec(Tensor input, SymInt[]? output_size, {corners}float[]? scale_factors)"
        " -> Tensor",
        decomposition=resized_tensor,
        order=layouts.suggested,
        formula=formula,
    )
    def by_size_or_scale(
        input: Array,
        output_size: list[int] | None,
        scale_factors: list[float] | None,
        align_corners: bool = False,
    ) -> Array:
        require(
            output_size is None or scale_factors is None,
            "Must specify exactly one of output_size and scale_factors",
        )
        return resized(input, output_size, scale_factors, align_corners)

    @op(
        f"aten::{name}(Tensor self, SymInt[{rank}] output_size, {corners}"
        f"{', '.join(f'float? {scale}=None' for scale in scale_names)}) -> Tensor",
        decomposition=lambda self, output_size, align_corners, *scales: resized_tensor(
            self, output_size, scales[-rank:] if rank > 1 else scales[:1], align_corners
        ),
        order=layouts.suggested,
        formula=lambda self, output_size, align_corners, scales, scales_d, scales_h, scales_w: (
            formula(
                self,
                output_size,
                [scales] if rank == 1 else [scales_d, scales_h, scales_w][-rank:],
                align_corners,
            )
        ),
    )
    def by_size(
        self: Array,
        output_size: list[int],
        align_corners: bool = False,
        scales: float | None = None,
        scales_d: float | None = None,
        scales_h: float | None = None,
        scales_w: float | None = None,
    ) -> Array:
        given = [scales] if rank == 1 else [scales_d, scales_h, scales_w][-rank:]
        return resized(self, output_size, given, align_corners)


def _declare_adaptive_average(rank: int) -> None:
    def parts(self: Tensor, output_size: list[int]) -> Tensor:
        counts, size = adaptive_size(self.shape, output_size, rank), self.shape[-rank:]
        if set(counts) == {1}:
            return self.mean(list(range(-rank, 0)), True)
        working = dtypes.widened(self.dtype.numpy)
        return _filtered_tensor(self, [filters.area(*axis, working) for axis in zip(size, counts)])

    @op(
        f"aten::adaptive_avg_pool{rank}d(Tensor self, SymInt[{rank}] output_size) -> Tensor",
        autocast=Cast.FLOAT32 if rank == 3 else None,
        decomposition=parts,
        order=layouts.suggested_for(rank) if rank < 3 else layouts.row_major,
    )
    def adaptive_avg_pool(self: Array, output_size: list[int]) -> Array:
        if self.dtype in NARROW:
            return in_float32(adaptive_avg_pool, self, output_size)
        check_floating(self.dtype, "adaptive_avg_pool")
        counts, size = adaptive_size(self.shape, output_size, rank), self.shape[-rank:]
        if set(counts) == {1}:
            return add_up(self, tuple(range(self.ndim - rank, self.ndim)), True) / math.prod(size)
        return _filtered(self, [filters.area(*axis, self.dtype) for axis in zip(size, counts)])

    if rank > 1:
        synonym(f"aten::adaptive_avg_pool{rank}d", f"aten::_adaptive_avg_pool{rank}d")


for _mode, _names in _OPERATORS.items():
    for _rank, _name in _names.items():
        _declare_upsampling(_mode, _rank, _name)
for _rank in (1, 2, 3):
    _declare_adaptive_average(_rank)


@composite(
    *(
        f"aten::__interpolate{overload}(Tensor input, {size}? size=None, "
        f"{scale}? scale_factor=None, "
        'str mode="nearest", bool? align_corners=None, bool? recompute_scale_factor=None, '
        "bool antialias=False) -> Tensor"
        for overload, size, scale in [
            (".size_list_scale_list", "int[]", "float[]"),
            (".size_list", "int[]", "float"),
            (".scale_list", "int", "float[]"),
            ("", "int", "float"),
        ]
    )
)
def interpolate(
    input: Tensor,
    size: Any,
    scale_factor: Any,
    mode: str,
    align_corners: bool | None,
    recompute_scale_factor: bool | None,
    antialias: bool,
) -> Tensor:
    """What old archives call. Unlike `F.interpolate`, it recomputes scales unless told not to."""
    rank = input.ndim - 2
    require(not antialias, "__interpolate does not support antialias")
    require(
        (size is None) != (scale_factor is None),
        "exactly one of size or scale_factor should be defined",
    )
    size, scales = (
        [value] * rank if isinstance(value, int | float) else value
        for value in (size, scale_factor)
    )
    if size is None and (recompute_scale_factor is not False or mode == "area"):
        size, scales = _scaled_size(input.shape[2:], scales), None
    if mode == "area" and 1 <= rank <= 3:
        return getattr(aten, f"adaptive_avg_pool{rank}d")(input, size)
    require(rank in _OPERATORS.get(mode, ()), f"mode '{mode}' does not resize {input.ndim}D input")
    corners = [] if mode.startswith("nearest") else [bool(align_corners)]
    return getattr(aten, _OPERATORS[mode][rank]).vec(input, size, *corners, scales)

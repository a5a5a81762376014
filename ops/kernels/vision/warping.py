"""Sampling images at a grid of points, and the grids of affine maps."""

from __future__ import annotations

import itertools
import math
from functools import reduce

from embervm.ops.core.errors import ArgumentValueError, require
from embervm.ops.core.tensor import Tensor
from embervm.ops.dispatch.functions import aten
from embervm.ops.kernels.support.precision import check_floating, rounds_once
from embervm.ops.kernels.vision.filters import cubic_weights
from embervm.ops.registry.operator import Cast
from embervm.ops.registry.table import composite, synonym

_LINEAR, _NEAREST, _CUBIC = range(3)
_ZEROS, _BORDER, _REFLECTION = range(3)


def _brought_inside(points: Tensor, size: int, padding_mode: int, align_corners: bool) -> Tensor:
    if padding_mode == _ZEROS:
        return points
    low, span = (0.0, size - 1) if align_corners else (-0.5, size)
    if padding_mode == _REFLECTION and span:
        points = (points - low).abs().remainder(2 * span)
        points = aten.where(points > span, 2 * span - points, points) + low
    inside = (points > 0) & (points < size - 1)  # the border itself passes no gradient
    return aten.where(inside, points, points.detach().nan_to_num().clamp(0, size - 1))


def _taps(
    coordinates: Tensor, size: int, mode: int, padding_mode: int, align_corners: bool
) -> list[tuple[Tensor, Tensor]]:
    """Along one axis: the places that each point reads, with their weights."""
    points = (coordinates + 1) * ((size - 1) / 2 if align_corners else size / 2)
    points = points if align_corners else points - 0.5
    if mode != _CUBIC:
        points = _brought_inside(points, size, padding_mode, align_corners)
    if mode == _NEAREST:
        return [(points.detach().round(), points.round().nan_to_num() * 0 + 1)]
    before = points.detach().floor()
    offset = points - before
    if mode == _LINEAR:
        return [(before, 1 - offset), (before + 1, offset)]
    places = [_brought_inside(before + i, size, padding_mode, align_corners) for i in range(-1, 3)]
    return list(zip(places, cubic_weights(offset)))


@composite(
    "aten::grid_sampler(Tensor input, Tensor grid, int interpolation_mode, int padding_mode, "
    "bool align_corners) -> Tensor",
    autocast=Cast.FLOAT32,
)
@rounds_once
def grid_sampler(
    input: Tensor, grid: Tensor, interpolation_mode: int, padding_mode: int, align_corners: bool
) -> Tensor:
    check_floating(input.dtype.numpy, "grid_sampler")
    rank, size = input.ndim - 2, input.shape[2:]
    require(
        rank in (2, 3)
        and grid.ndim == input.ndim
        and (len(grid), grid.shape[-1]) == (len(input), rank)
        and all(size),
        f"grid_sampler(): a grid of size {list(grid.shape)} does not fit input {list(input.shape)}",
    )
    require(input.dtype is grid.dtype, "grid_sampler(): expected input and grid to have same dtype")
    require(
        interpolation_mode in range(3 if rank == 2 else 2),
        "grid_sampler(): unknown interpolation mode; bicubic only supports 4D input",
    )
    require(padding_mode in range(3), "grid_sampler(): unknown padding mode")

    # Whatever lies outside reads a frame of zeros around the image.
    framed = aten.constant_pad_nd(input, [1, 1] * rank)
    by_axis = []
    for axis, coordinates in enumerate(reversed(grid.flatten(1, -2).unbind(2))):
        taps = _taps(coordinates, size[axis], interpolation_mode, padding_mode, align_corners)
        pitch = math.prod(framed.shape[axis + 3 :])
        by_axis.append(
            [
                ((place.nan_to_num(-1).clamp(-1, size[axis]).long() + 1) * pitch, weight)
                for place, weight in taps
            ]
        )
    # With the channels last, each point reads whole rows.
    pixels = framed.movedim(1, -1).flatten(0, -2).contiguous()
    images = aten.arange(len(input)).unsqueeze(1) * math.prod(framed.shape[2:])
    terms = []
    for corner in itertools.product(*by_axis):
        places, weights = zip(*corner)
        weight = reduce(aten.mul, weights)
        terms.append(aten.embedding(pixels, reduce(aten.add, places, images)) * weight.unsqueeze(2))
    result = reduce(aten.add, terms).transpose(1, 2).contiguous()
    return result.reshape(*input.shape[:2], *grid.shape[1:-1])


synonym("aten::grid_sampler", "aten::grid_sampler_2d", "aten::grid_sampler_3d")


@composite("aten::affine_grid_generator(Tensor theta, SymInt[] size, bool align_corners) -> Tensor")
def affine_grid_generator(theta: Tensor, size: list[int], align_corners: bool) -> Tensor:
    rank = len(size) - 2
    if rank not in (2, 3) or theta.shape != (size[0], rank, rank + 1) or min(size) < 1:
        raise ArgumentValueError(
            "Expected a batch of affine matrices of shape Nx2x3 or Nx3x4 and a positive size, "
            f"but got {list(theta.shape)} for size {size}"
        )
    if not theta.dtype.is_floating_point:
        raise ArgumentValueError(
            f"Expected theta to have floating point type, but got {theta.dtype}"
        )
    axes = []
    for axis, n in enumerate(size[2:]):
        reach = 0 if n == 1 else 1 if align_corners else (n - 1) / n
        line = aten.linspace(-1, 1, n, dtype=theta.dtype) * reach
        axes.append(line.reshape([n] + [1] * (rank - 1 - axis)).expand(size[2:]))
    points = aten.stack([*reversed(axes), theta.new_ones(size[2:])], -1)
    return (points.flatten(0, -2) @ theta.transpose(1, 2)).reshape(size[0], *size[2:], rank)

"""Resizing, warping, and cutting images into blocks."""

from __future__ import annotations

from embervm.nn.functional._arguments import Floats, Ints, floats, ints
from embervm.ops.functions import aten
from embervm.ops.tensor import Tensor

__all__ = [
    "affine_grid", "fold", "grid_sample", "interpolate", "unfold", "upsample", "upsample_bilinear",
    "upsample_nearest",
]  # fmt: skip


def interpolate(
    input: Tensor,
    size: Ints | None = None,
    scale_factor: Floats | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    sizes = None if size is None else ints(size, input.dim() - 2)
    scales = None if scale_factor is None else floats(scale_factor, input.dim() - 2)
    return aten.__interpolate(
        input, sizes, scales, mode, align_corners, recompute_scale_factor, antialias
    )


upsample = interpolate


def upsample_nearest(
    input: Tensor, size: Ints | None = None, scale_factor: Floats | None = None
) -> Tensor:
    return interpolate(input, size, scale_factor, "nearest")


def upsample_bilinear(
    input: Tensor, size: Ints | None = None, scale_factor: Floats | None = None
) -> Tensor:
    return interpolate(input, size, scale_factor, "bilinear", True)


def _choice(argument: str, given: str, options: list[str]) -> int:
    if given not in options:
        raise ValueError(f"expected {argument} to be one of {options}, but got '{given}'")
    return options.index(given)


def grid_sample(
    input: Tensor,
    grid: Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> Tensor:
    interpolation = _choice("mode", mode, ["bilinear", "nearest", "bicubic"])
    padding = _choice("padding_mode", padding_mode, ["zeros", "border", "reflection"])
    aligned = align_corners is not None and align_corners
    return aten.grid_sampler(input, grid, interpolation, padding, aligned)


def affine_grid(theta: Tensor, size: list[int], align_corners: bool | None = None) -> Tensor:
    return aten.affine_grid_generator(theta, size, align_corners is not None and align_corners)


def unfold(
    input: Tensor, kernel_size: Ints, dilation: Ints = 1, padding: Ints = 0, stride: Ints = 1
) -> Tensor:
    return aten.im2col(input, kernel_size, dilation, padding, stride)


def fold(
    input: Tensor,
    output_size: Ints,
    kernel_size: Ints,
    dilation: Ints = 1,
    padding: Ints = 0,
    stride: Ints = 1,
) -> Tensor:
    return aten.col2im(input, output_size, kernel_size, dilation, padding, stride)

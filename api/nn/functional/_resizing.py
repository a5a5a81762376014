"""Resizing, warping, and cutting images into blocks."""

from __future__ import annotations

from embervm.nn.functional._arguments import Floats, Ints, floats, ints, to_int
from embervm.ops.core.tensor import Tensor
from embervm.ops.dispatch.functions import aten

__all__ = [
    "affine_grid", "fold", "grid_sample", "interpolate", "unfold", "upsample", "upsample_bilinear",
    "upsample_nearest",
]  # fmt: skip


def _nearest(input: Tensor, sizes: list[int] | None, scales: list[float] | None) -> Tensor:
    if input.dim() == 3:
        return aten.upsample_nearest1d(input, sizes, scales)
    if input.dim() == 4:
        return aten.upsample_nearest2d(input, sizes, scales)
    return aten.upsample_nearest3d(input, sizes, scales)


def _nearest_exact(input: Tensor, sizes: list[int] | None, scales: list[float] | None) -> Tensor:
    if input.dim() == 3:
        return aten._upsample_nearest_exact1d(input, sizes, scales)
    if input.dim() == 4:
        return aten._upsample_nearest_exact2d(input, sizes, scales)
    return aten._upsample_nearest_exact3d(input, sizes, scales)


def _area(input: Tensor, sizes: list[int]) -> Tensor:
    if input.dim() == 3:
        return aten.adaptive_avg_pool1d(input, sizes)
    if input.dim() == 4:
        return aten.adaptive_avg_pool2d(input, sizes)
    return aten.adaptive_avg_pool3d(input, sizes)


def _antialiased(
    input: Tensor, sizes: list[int] | None, scales: list[float] | None, mode: str, aligned: bool
) -> Tensor:
    if mode == "bilinear" and input.dim() == 4:
        return aten._upsample_bilinear2d_aa(input, sizes, aligned, scales)
    if mode == "bicubic" and input.dim() == 4:
        return aten._upsample_bicubic2d_aa(input, sizes, aligned, scales)
    if mode == "lanczos" and input.dim() == 4 and not aligned:
        return aten._upsample_lanczos2d_aa(input, sizes, aligned, scales)
    raise ValueError(
        "Anti-alias option is restricted to a 4-D input in bilinear or bicubic mode, "
        "or in lanczos mode without align_corners"
    )


def _resized(
    input: Tensor, sizes: list[int] | None, scales: list[float] | None, mode: str, aligned: bool
) -> Tensor:
    if mode == "nearest":
        return _nearest(input, sizes, scales)
    if mode == "nearest-exact":
        return _nearest_exact(input, sizes, scales)
    if mode == "area" and sizes is not None:
        return _area(input, sizes)
    if mode == "linear" and input.dim() == 3:
        return aten.upsample_linear1d(input, sizes, aligned, scales)
    if mode == "bilinear" and input.dim() == 4:
        return aten.upsample_bilinear2d(input, sizes, aligned, scales)
    if mode == "bicubic" and input.dim() == 4:
        return aten.upsample_bicubic2d(input, sizes, aligned, scales)
    if mode == "trilinear" and input.dim() == 5:
        return aten.upsample_trilinear3d(input, sizes, aligned, scales)
    if mode == "lanczos":
        raise ValueError("Lanczos mode requires antialias=True")
    raise NotImplementedError(f"Got {input.dim()}D input, which mode '{mode}' does not resize")


def _check_count(name: str, count: int, rank: int) -> None:
    if count != rank:
        raise ValueError(
            f"Input and {name} must have the same number of spatial dimensions, "
            f"but got {rank} and {count}"
        )


def interpolate(
    input: Tensor,
    size: Ints | None = None,
    scale_factor: Floats | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    rank = input.dim() - 2
    recomputes = recompute_scale_factor is not None and recompute_scale_factor
    if not 1 <= rank <= 3:
        raise NotImplementedError(f"Only 3D, 4D and 5D input is supported (got {input.dim()}D)")
    if align_corners is not None and mode in ["nearest", "nearest-exact", "area"]:
        raise ValueError("align_corners option can only be set with the interpolating modes")
    sizes: list[int] | None = None
    scales: list[float] | None = None
    if size is not None:
        if scale_factor is not None or recomputes:
            raise ValueError("scale_factor and recompute_scale_factor do not go with a size")
        sizes = ints(size, rank)
        _check_count("size", len(sizes), rank)
    elif scale_factor is not None:
        factors = floats(scale_factor, rank)
        _check_count("scale_factor", len(factors), rank)
        if recomputes or mode == "area":
            sizes = [to_int(input.size(i + 2) * factors[i]) for i in range(rank)]
        else:
            scales = factors
    else:
        raise ValueError("either size or scale_factor should be defined")
    aligned = align_corners is not None and align_corners
    if antialias:
        return _antialiased(input, sizes, scales, mode, aligned)
    return _resized(input, sizes, scales, mode, aligned)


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

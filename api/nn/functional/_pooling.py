"""Pooling and unpooling."""

from __future__ import annotations

import math
from typing import TypeAlias

from embervm.nn.functional._arguments import Floats, Ints, floats, ints, to_int
from embervm.ops.core.tensor import AnyTensor, Tensor
from embervm.ops.dispatch.functions import aten

__all__ = [
    "adaptive_avg_pool1d", "adaptive_avg_pool2d", "adaptive_avg_pool3d", "adaptive_max_pool1d",
    "adaptive_max_pool1d_with_indices", "adaptive_max_pool2d", "adaptive_max_pool2d_with_indices",
    "adaptive_max_pool3d", "adaptive_max_pool3d_with_indices", "avg_pool1d", "avg_pool2d",
    "avg_pool3d", "fractional_max_pool2d", "fractional_max_pool3d", "lp_pool1d", "lp_pool2d",
    "lp_pool3d", "max_pool1d", "max_pool1d_with_indices", "max_pool2d", "max_pool2d_with_indices",
    "max_pool3d", "max_pool3d_with_indices", "max_unpool1d", "max_unpool2d", "max_unpool3d",
]  # fmt: skip

OutputSize: TypeAlias = Ints | list[int | None] | tuple[int | None, ...]

adaptive_avg_pool1d = aten.adaptive_avg_pool1d


def avg_pool1d(
    input: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    step = kernel_size if stride is None else stride
    return aten.avg_pool1d(input, kernel_size, step, padding, ceil_mode, count_include_pad)


def avg_pool2d(
    input: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    step = kernel_size if stride is None else stride
    return aten.avg_pool2d(
        input, kernel_size, step, padding, ceil_mode, count_include_pad, divisor_override
    )


def avg_pool3d(
    input: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    step = kernel_size if stride is None else stride
    return aten.avg_pool3d(
        input, kernel_size, step, padding, ceil_mode, count_include_pad, divisor_override
    )


def max_pool1d(
    input: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> AnyTensor:
    step = kernel_size if stride is None else stride
    if return_indices:
        return aten.max_pool1d_with_indices(input, kernel_size, step, padding, dilation, ceil_mode)
    return aten.max_pool1d(input, kernel_size, step, padding, dilation, ceil_mode)


def max_pool2d(
    input: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> AnyTensor:
    step = kernel_size if stride is None else stride
    if return_indices:
        return aten.max_pool2d_with_indices(input, kernel_size, step, padding, dilation, ceil_mode)
    return aten.max_pool2d(input, kernel_size, step, padding, dilation, ceil_mode)


def max_pool3d(
    input: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> AnyTensor:
    step = kernel_size if stride is None else stride
    if return_indices:
        return aten.max_pool3d_with_indices(input, kernel_size, step, padding, dilation, ceil_mode)
    return aten.max_pool3d(input, kernel_size, step, padding, dilation, ceil_mode)


max_pool1d_with_indices = aten.max_pool1d_with_indices
max_pool2d_with_indices = aten.max_pool2d_with_indices
max_pool3d_with_indices = aten.max_pool3d_with_indices


def _output_size(input: Tensor, size: OutputSize, count: int) -> list[int]:
    """The size for adaptive pooling, where None keeps a dimension as it is."""
    if not isinstance(size, list | tuple):
        return ints(size, count)
    if input.dim() <= len(size):
        raise ValueError(f"Input dimension should be at least {len(size) + 1}")
    sizes: list[int] = []
    for wanted in size:
        sizes.append(input.size(len(sizes) - len(size)) if wanted is None else wanted)
    return sizes


def adaptive_avg_pool2d(input: Tensor, output_size: OutputSize) -> Tensor:
    return aten.adaptive_avg_pool2d(input, _output_size(input, output_size, 2))


def adaptive_avg_pool3d(input: Tensor, output_size: OutputSize) -> Tensor:
    return aten.adaptive_avg_pool3d(input, _output_size(input, output_size, 3))


def adaptive_max_pool1d(
    input: Tensor, output_size: OutputSize, return_indices: bool = False
) -> AnyTensor:
    found = aten.adaptive_max_pool1d(input, _output_size(input, output_size, 1))
    return found if return_indices else found[0]


def adaptive_max_pool2d(
    input: Tensor, output_size: OutputSize, return_indices: bool = False
) -> AnyTensor:
    found = aten.adaptive_max_pool2d(input, _output_size(input, output_size, 2))
    return found if return_indices else found[0]


def adaptive_max_pool3d(
    input: Tensor, output_size: OutputSize, return_indices: bool = False
) -> AnyTensor:
    found = aten.adaptive_max_pool3d(input, _output_size(input, output_size, 3))
    return found if return_indices else found[0]


adaptive_max_pool1d_with_indices = aten.adaptive_max_pool1d
adaptive_max_pool2d_with_indices = aten.adaptive_max_pool2d
adaptive_max_pool3d_with_indices = aten.adaptive_max_pool3d


def _fraction_size(input: Tensor, size: Ints | None, ratio: Floats | None, count: int) -> list[int]:
    if size is not None:
        return ints(size, count)
    if ratio is None:
        raise ValueError("fractional max pooling needs either an output_size or an output_ratio")
    ratios = floats(ratio, count)
    return [to_int(input.size(i - count) * ratios[i]) for i in range(count)]


def _fraction_samples(input: Tensor, samples: Tensor | None, count: int) -> Tensor:
    if samples is not None:
        return samples
    batch = input.size(0) if input.dim() == count + 2 else 1
    return aten.rand([batch, input.size(-count - 1), count], dtype=input.dtype)


def fractional_max_pool2d(
    input: Tensor,
    kernel_size: Ints,
    output_size: Ints | None = None,
    output_ratio: Floats | None = None,
    return_indices: bool = False,
    _random_samples: Tensor | None = None,
) -> AnyTensor:
    size = _fraction_size(input, output_size, output_ratio, 2)
    samples = _fraction_samples(input, _random_samples, 2)
    found = aten.fractional_max_pool2d(input, kernel_size, size, samples)
    return found if return_indices else found[0]


def fractional_max_pool3d(
    input: Tensor,
    kernel_size: Ints,
    output_size: Ints | None = None,
    output_ratio: Floats | None = None,
    return_indices: bool = False,
    _random_samples: Tensor | None = None,
) -> AnyTensor:
    size = _fraction_size(input, output_size, output_ratio, 3)
    samples = _fraction_samples(input, _random_samples, 3)
    found = aten.fractional_max_pool3d(input, kernel_size, size, samples)
    return found if return_indices else found[0]


def _unpooled_size(
    input: Tensor,
    kernel_size: Ints,
    stride: Ints | None,
    padding: Ints,
    size: Ints | None,
    count: int,
) -> list[int]:
    kernel, pads = ints(kernel_size, count), ints(padding, count)
    steps = kernel if stride is None else ints(stride, count)
    least = [(input.size(i - count) - 1) * steps[i] + kernel[i] - 2 * pads[i] for i in range(count)]
    if size is None:
        return least
    wanted = ints(size, count)
    if len(wanted) not in [count, count + 2]:
        raise ValueError(f"output_size should have {count} or {count + 2} elements")
    wanted = wanted[-count:]
    for i in range(count):
        if abs(wanted[i] - least[i]) >= steps[i]:
            raise ValueError(f"invalid output_size {wanted}: it must be within a stride of {least}")
    return wanted


def max_unpool1d(
    input: Tensor,
    indices: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    output_size: Ints | None = None,
) -> Tensor:
    size = _unpooled_size(input, kernel_size, stride, padding, output_size, 1)
    return aten.max_unpool2d(input.unsqueeze(-1), indices.unsqueeze(-1), size + [1]).squeeze(-1)


def max_unpool2d(
    input: Tensor,
    indices: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    output_size: Ints | None = None,
) -> Tensor:
    size = _unpooled_size(input, kernel_size, stride, padding, output_size, 2)
    return aten.max_unpool2d(input, indices, size)


def max_unpool3d(
    input: Tensor,
    indices: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    output_size: Ints | None = None,
) -> Tensor:
    size = _unpooled_size(input, kernel_size, stride, padding, output_size, 3)
    return aten.max_unpool3d(
        input, indices, size, kernel_size if stride is None else stride, padding
    )


def _root_of_sum(mean: Tensor, kernel: list[int], norm_type: float) -> Tensor:
    total = mean.sign() * mean.abs().relu()  # the same value, with no gradient where it is zero
    for size in kernel:
        total = total * size
    return total.pow(1.0 / norm_type)


def lp_pool1d(
    input: Tensor,
    norm_type: float,
    kernel_size: Ints,
    stride: Ints | None = None,
    ceil_mode: bool = False,
) -> Tensor:
    if norm_type == math.inf:
        return max_pool1d(input.abs(), kernel_size, stride, 0, 1, ceil_mode)
    mean = avg_pool1d(input.pow(norm_type), kernel_size, stride, 0, ceil_mode)
    return _root_of_sum(mean, ints(kernel_size, 1), norm_type)


def lp_pool2d(
    input: Tensor,
    norm_type: float,
    kernel_size: Ints,
    stride: Ints | None = None,
    ceil_mode: bool = False,
) -> Tensor:
    if norm_type == math.inf:
        return max_pool2d(input.abs(), kernel_size, stride, 0, 1, ceil_mode)
    mean = avg_pool2d(input.pow(norm_type), kernel_size, stride, 0, ceil_mode)
    return _root_of_sum(mean, ints(kernel_size, 2), norm_type)


def lp_pool3d(
    input: Tensor,
    norm_type: float,
    kernel_size: Ints,
    stride: Ints | None = None,
    ceil_mode: bool = False,
) -> Tensor:
    if norm_type == math.inf:
        return max_pool3d(input.abs(), kernel_size, stride, 0, 1, ceil_mode)
    mean = avg_pool3d(input.pow(norm_type), kernel_size, stride, 0, ceil_mode)
    return _root_of_sum(mean, ints(kernel_size, 3), norm_type)

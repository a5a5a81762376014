"""PT2E quantization: plain integer tensors around operators on floats."""

from __future__ import annotations

from embervm.ops.core import dtypes
from embervm.ops.core.errors import require
from embervm.ops.core.tensor import Tensor
from embervm.ops.dispatch.functions import aten
from embervm.ops.registry.table import composite

_NAMESPACE = "quantized_decomposed::"
_RANGE = "int quant_min, int quant_max"
_CHOSEN = "ScalarType dtype) -> (Tensor, Tensor)"
_OUT = "ScalarType dtype, *, ScalarType? out_dtype=None) -> Tensor"
_PER_TENSOR = {
    "": f"Tensor input, float scale, int zero_point, {_RANGE}",
    ".tensor": f"Tensor input, Tensor scale, Tensor zero_point, {_RANGE}",
    ".tensor2": "Tensor input, Tensor scale, Tensor zero_point, Tensor quant_min, Tensor quant_max",
}
_SCALES = "Tensor input, Tensor scales, Tensor zero_points"
_MAYBE_SYMMETRIC = "Tensor input, Tensor scales, Tensor? zero_points"
_FLOAT32_EPSILON = 2.0**-23


def _widened(input: Tensor) -> Tensor:
    return input.float() if input.itemsize == 2 else input


def _single(parameter: Tensor | float) -> Tensor | float:
    """Without dimensions, a tensor is promoted as a number is."""
    return parameter.reshape([]) if isinstance(parameter, Tensor) else parameter


def _along(parameters: Tensor, axis: int, like: Tensor) -> Tensor:
    require(-like.ndim <= axis < like.ndim, f"the axis {axis} is out of range")
    return parameters.reshape([-1, *[1] * (like.ndim - 1 - axis % like.ndim)])


@composite(
    *(
        f"{_NAMESPACE}quantize_per_tensor{overload}({given}, ScalarType dtype) -> Tensor"
        for overload, given in _PER_TENSOR.items()
    )
)
def quantize_per_tensor(
    input: Tensor,
    scale: Tensor | float,
    zero_point: Tensor | int,
    quant_min: Tensor | int,
    quant_max: Tensor | int,
    dtype: int,
) -> Tensor:
    inverse = _single(scale.double().reciprocal()) if isinstance(scale, Tensor) else 1 / scale
    steps = (_widened(input) * inverse).round() + _single(zero_point)
    return steps.clamp(_single(quant_min), _single(quant_max)).to(dtype)


@composite(
    *(
        f"{_NAMESPACE}dequantize_per_tensor{overload}({given}, {_OUT}"
        for overload, given in _PER_TENSOR.items()
    )
)
def dequantize_per_tensor(
    input: Tensor,
    scale: Tensor | float,
    zero_point: Tensor | int,
    quant_min: Tensor | int,
    quant_max: Tensor | int,
    dtype: int,
    out_dtype: int | None,
) -> Tensor:
    numbers = input.float() if out_dtype is None else input.to(out_dtype)
    return (numbers - _single(zero_point)) * _single(scale)


def _levels(
    input: Tensor, scales: Tensor, zero_points: Tensor, axis: int, lowest: int, highest: int
) -> Tensor:
    steps = (_widened(input) * _along(scales, axis, input).reciprocal()).round()
    return (steps + _along(zero_points, axis, input)).clamp(lowest, highest)


@composite(
    f"{_NAMESPACE}quantize_per_channel({_SCALES}, int axis, {_RANGE}, ScalarType dtype) -> Tensor"
)
def quantize_per_channel(
    input: Tensor,
    scales: Tensor,
    zero_points: Tensor,
    axis: int,
    quant_min: int,
    quant_max: int,
    dtype: int,
) -> Tensor:
    return _levels(input, scales, zero_points, axis, quant_min, quant_max).to(dtype)


@composite(f"{_NAMESPACE}dequantize_per_channel({_MAYBE_SYMMETRIC}, int axis, {_RANGE}, {_OUT}")
def dequantize_per_channel(
    input: Tensor,
    scales: Tensor,
    zero_points: Tensor | None,
    axis: int,
    quant_min: int,
    quant_max: int,
    dtype: int,
    out_dtype: int | None,
) -> Tensor:
    steps = input if zero_points is None else input - _along(zero_points, axis, input)
    numbers = steps * _along(scales, axis, input)
    return numbers.to(dtypes.float32 if out_dtype is None else out_dtype)


@composite(f"{_NAMESPACE}fake_quant_per_channel({_SCALES}, int axis, {_RANGE}) -> Tensor")
def fake_quant_per_channel(
    input: Tensor, scales: Tensor, zero_points: Tensor, axis: int, quant_min: int, quant_max: int
) -> Tensor:
    """The gradient passes straight through, wherever the input is in range."""
    fixed, scales, zero_points = input.detach(), scales.detach().float(), zero_points.int()
    levels = _levels(fixed, scales, zero_points, axis, quant_min - 1, quant_max + 1)
    clamped = levels.clamp(quant_min, quant_max)
    numbers = (clamped - _along(zero_points, axis, input)) * _along(scales, axis, input)
    return numbers + aten.where(levels == clamped, input - fixed, 0)


def _grouped(tensor: Tensor, scales: Tensor, group_size: int | None) -> Tensor:
    """With a last dimension for the elements that share a scale. One group may be a short row."""
    if group_size is None or scales.size(-1) == 1:
        return tensor.unsqueeze(-2)
    return tensor.unflatten(-1, [-1, group_size])


def _for_groups(parameters: Tensor, groups: Tensor) -> Tensor:
    return parameters.reshape([*groups.shape[:-1], 1])


@composite(
    f"{_NAMESPACE}quantize_per_token({_SCALES}, {_RANGE}, ScalarType dtype) -> Tensor",
    f"{_NAMESPACE}quantize_per_channel_group({_SCALES}, {_RANGE}, ScalarType dtype, "
    "int group_size) -> Tensor",
)
def quantize_groups(
    input: Tensor,
    scales: Tensor,
    zero_points: Tensor,
    quant_min: int,
    quant_max: int,
    dtype: int,
    group_size: int | None = None,
) -> Tensor:
    """Here the zero point need not be whole, so it is added before rounding."""
    groups = _grouped(input, scales, group_size)
    steps = groups * _for_groups(scales, groups).reciprocal() + _for_groups(zero_points, groups)
    return steps.round().clamp(quant_min, quant_max).to(dtype).flatten(-2)


@composite(
    f"{_NAMESPACE}dequantize_per_token({_SCALES}, {_RANGE}, ScalarType dtype, "
    "ScalarType output_dtype) -> Tensor",
    f"{_NAMESPACE}dequantize_per_channel_group({_MAYBE_SYMMETRIC}, {_RANGE}, ScalarType dtype, "
    "int group_size, ScalarType output_dtype) -> Tensor",
)
def dequantize_groups(
    input: Tensor,
    scales: Tensor,
    zero_points: Tensor | None,
    quant_min: int,
    quant_max: int,
    dtype: int,
    output_dtype: int,
    group_size: int | None = None,
) -> Tensor:
    groups = _grouped(input, scales, group_size)
    steps = groups if zero_points is None else groups - _for_groups(zero_points, groups)
    return (steps * _for_groups(scales, groups)).to(output_dtype).flatten(-2)


@composite(f"{_NAMESPACE}choose_qparams.tensor(Tensor input, {_RANGE}, float eps, {_CHOSEN}")
def choose_qparams(
    input: Tensor, quant_min: int, quant_max: int, eps: float, dtype: int
) -> tuple[Tensor, Tensor]:
    low, high = input.min().clamp(max=0).reshape([1]), input.max().clamp(min=0)
    scale = ((high - low) / (quant_max - quant_min)).float().clamp(min=eps)
    zero_point = (quant_min - (low / scale).round()).clamp(quant_min, quant_max)
    return scale.double(), zero_point.long()


@composite(
    f"{_NAMESPACE}choose_qparams_symmetric.tensor(Tensor input, {_RANGE}, float eps, {_CHOSEN}"
)
def choose_qparams_symmetric(
    input: Tensor, quant_min: int, quant_max: int, eps: float, dtype: int
) -> tuple[Tensor, Tensor]:
    scale = (input.abs().max() / ((quant_max - quant_min) / 2)).float().clamp(min=eps).reshape([1])
    middle = 128 if dtype == dtypes.uint8 else 0
    return scale.double(), aten.full([1], middle, dtype=dtypes.int64)


@composite(f"{_NAMESPACE}choose_qparams_per_token(Tensor input, {_CHOSEN}")
def choose_qparams_per_token(input: Tensor, dtype: int) -> tuple[Tensor, Tensor]:
    largest = input.abs().amax(-1, True)
    scales = (largest.float() if input.dtype is dtypes.float16 else largest).clamp(min=1e-5) / 127
    return scales, aten.zeros_like(scales)


@composite(
    f"{_NAMESPACE}choose_qparams_per_token_asymmetric(Tensor input, {_CHOSEN}",
    f"{_NAMESPACE}_choose_qparams_per_token_asymmetric_impl(Tensor input, {_CHOSEN}",
)
def choose_qparams_per_token_asymmetric(input: Tensor, dtype: int) -> tuple[Tensor, Tensor]:
    """For int8. The zero point is measured from whichever end gives the smaller error."""
    low, high = input.amin(-1, True).clamp(max=0), input.amax(-1, True).clamp(min=0)
    scales = ((high - low) / 255).clamp(min=_FLOAT32_EPSILON)
    below, above = low / scales, high / scales
    zero_points = aten.where((below - 128) + (above + 127) > 0, -128 - below, 127 - above)
    return scales.double(), zero_points.clamp(-128, 127).round().long()


@composite(f"{_NAMESPACE}convert_element_type.no_fuse(Tensor input, ScalarType dtype) -> Tensor")
def convert_element_type(input: Tensor, dtype: int) -> Tensor:
    return input.to(dtype, copy=True)

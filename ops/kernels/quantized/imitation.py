"""Fake quantization: rounding in floating point, as training for a quantized model does."""

from __future__ import annotations

import math

import numpy as np

from embervm.ops.core.dtypes import Array
from embervm.ops.core.errors import require
from embervm.ops.core.quantizer import covering
from embervm.ops.core.tensor import Tensor
from embervm.ops.dispatch.functions import Namespace, aten
from embervm.ops.kernels.support.axes import existing_axis
from embervm.ops.kernels.support.precision import check_floating
from embervm.ops.registry.table import composite, op

_internal = Namespace("embervm")
_RANGE = "int quant_min, int quant_max"
_NUMBERS = "Tensor self, float scale, int zero_point"
_TENSORS = "Tensor self, Tensor scale, Tensor zero_point"
_MASKED = "(Tensor output, Tensor mask)"


def _channel_shape(shape: tuple[int, ...], axis: int | None) -> list[int]:
    at = None if axis is None else existing_axis(axis, len(shape))
    return [size if dim == at else 1 for dim, size in enumerate(shape)]


@op(
    f"aten::fake_quantize_per_tensor_affine_cachemask({_NUMBERS}, {_RANGE}) -> {_MASKED}",
    f"embervm::fake_quantize({_TENSORS}, {_RANGE}, int? axis) -> {_MASKED}",
    f"aten::fake_quantize_per_channel_affine_cachemask({_TENSORS}, int axis, {_RANGE})"
    f" -> {_MASKED}",
    grads={"self": lambda grad, results: grad * results[1]},
)
def rounded_and_kept(
    self: Array,
    scale: Array | float,
    zero_point: Array | int,
    quant_min: int,
    quant_max: int,
    axis: int | None = None,
) -> tuple[Array, Array]:
    """The values after a round trip through integers, and which of them were not clamped."""
    check_floating(self.dtype, "fake_quantize")
    require(quant_min <= quant_max, "`quant_min` should be less than or equal to `quant_max`.")
    shape = _channel_shape(self.shape, axis)
    step, zero = (np.asarray(v, np.float32).reshape(shape) for v in (scale, zero_point))
    require(
        ((quant_min <= zero) & (zero <= quant_max)).all(),
        "`zero_point` must be between `quant_min` and `quant_max`.",
    )
    integers = np.rint(self.astype(np.float32) * (1 / step)) + zero
    clamped = integers.clip(quant_min, quant_max)
    return ((clamped - zero) * step).astype(self.dtype), np.asarray(clamped == integers)


def _imitated(
    self: Tensor,
    scale: Tensor | float,
    zero_point: Tensor | int,
    low: int,
    high: int,
    axis: int | None,
) -> tuple[Tensor, Tensor]:
    if isinstance(scale, Tensor) and isinstance(zero_point, Tensor):
        found = _internal.fake_quantize(self, scale.detach(), zero_point.detach(), low, high, axis)
    else:
        found = aten.fake_quantize_per_tensor_affine_cachemask(self, scale, zero_point, low, high)
    return found[0], found[1]


@composite(
    f"aten::fake_quantize_per_tensor_affine({_NUMBERS}, {_RANGE}) -> Tensor",
    f"aten::fake_quantize_per_tensor_affine.tensor_qparams({_TENSORS}, {_RANGE}) -> Tensor",
    f"aten::fake_quantize_per_channel_affine({_TENSORS}, int axis, {_RANGE}) -> Tensor",
)
def fake_quantize(
    self: Tensor,
    scale: Tensor | float,
    zero_point: Tensor | int,
    quant_min: int,
    quant_max: int,
    axis: int | None = None,
) -> Tensor:
    return _imitated(self, scale, zero_point, quant_min, quant_max, axis)[0]


@composite(
    f"aten::_fake_quantize_per_tensor_affine_cachemask_tensor_qparams({_TENSORS}, "
    f"Tensor fake_quant_enabled, {_RANGE}) -> {_MASKED}"
)
def fake_quantize_if(
    self: Tensor,
    scale: Tensor,
    zero_point: Tensor,
    fake_quant_enabled: Tensor,
    quant_min: int,
    quant_max: int,
    axis: int | None = None,
) -> tuple[Tensor, Tensor]:
    if fake_quant_enabled:
        return _imitated(self, scale, zero_point, quant_min, quant_max, axis)
    return self.clone(), aten.ones_like(self).bool()


@composite(
    *(
        f"aten::_fake_quantize_learnable_per_{unit}_affine({_TENSORS}, {axis}{_RANGE}, "
        "float grad_factor=1.) -> Tensor"
        for unit, axis in (("tensor", ""), ("channel", "int axis, "))
    )
)
def fake_quantize_learnable(
    self: Tensor,
    scale: Tensor,
    zero_point: Tensor,
    quant_min: int,
    quant_max: int,
    grad_factor: float,
    axis: int | None = None,
) -> Tensor:
    """The scale and the zero point get the gradients that they would have without the rounding."""
    whole = zero_point.detach().round().clamp(quant_min, quant_max)
    result, kept = _imitated(self, scale, whole, quant_min, quant_max, axis)
    step, zero = (v.reshape(_channel_shape(self.shape, axis)) for v in (scale, zero_point))
    by_step = ((result - self.masked_fill(~kept, 0)) / step).detach()
    by_zero = -step.detach() * ~kept
    nothing = (step - step.detach()) * by_step + (zero - zero.detach()) * by_zero
    return result + (nothing * grad_factor).to(self.dtype)


def _parameters(least: float, most: float, low: int, high: int, symmetric: bool) -> Array:
    if symmetric and least < 0 < most:
        half = (high - low) // 2
        scale = max(-least / (half + 1), most / half)
        return np.array([scale * (2 * half + 1) / (high - low), round((low + high) / 2)])
    return np.array(covering(np.array([least, most]), low, high, False))


@op(
    f"embervm::observed_qparams(Tensor least, Tensor most, {_RANGE}, bool symmetric) -> Tensor",
    grads={},
)
def observed_parameters(
    least: Array, most: Array, quant_min: int, quant_max: int, symmetric: bool
) -> Array:
    """A scale and a zero point for each range."""
    ranges = zip(least.ravel().tolist(), most.ravel().tolist())
    return np.array([_parameters(*ends, quant_min, quant_max, symmetric) for ends in ranges])


_OBSERVING = (
    "Tensor self, Tensor observer_on, Tensor fake_quant_on, Tensor(a!) running_min, "
    "Tensor(b!) running_max, Tensor(c!) scale, Tensor(d!) zero_point, float averaging_const, "
    f"{_RANGE}, int ch_axis, bool per_row_fake_quant=False, bool symmetric_quant=False"
)


@composite(f"aten::_fused_moving_avg_obs_fq_helper({_OBSERVING}) -> {_MASKED}")
def observe_and_quantize(
    self: Tensor,
    observer_on: Tensor,
    fake_quant_on: Tensor,
    running_min: Tensor,
    running_max: Tensor,
    scale: Tensor,
    zero_point: Tensor,
    averaging_const: float,
    quant_min: int,
    quant_max: int,
    ch_axis: int,
    per_row_fake_quant: bool,
    symmetric_quant: bool,
) -> tuple[Tensor, Tensor]:
    axis = ch_axis if per_row_fake_quant else None
    rows = self.detach().unsqueeze(0) if axis is None else self.detach().movedim(axis, 0)
    if axis is not None and not running_min.numel():
        starts = (running_min, math.inf), (running_max, -math.inf), (scale, 1), (zero_point, 0)
        for state, value in starts:
            state.resize_([len(rows)]).fill_(value)
    if observer_on:
        for running, seen in zip(
            (running_min, running_max), rows.reshape(len(rows), -1).aminmax(dim=1)
        ):
            seen = seen.reshape(running.shape)
            moved = running + averaging_const * (seen - running)
            running.copy_(aten.where(running.isinf(), seen, moved))
    if fake_quant_on:
        found = _internal.observed_qparams(
            running_min, running_max, quant_min, quant_max, symmetric_quant
        )
        for state, values in zip((scale, zero_point), found.unbind(1)):
            state.copy_(values.reshape(state.shape))
    return fake_quantize_if(self, scale, zero_point, fake_quant_on, quant_min, quant_max, axis)


composite(f"aten::fused_moving_avg_obs_fake_quant({_OBSERVING}) -> Tensor", adapted=True)(
    lambda *args: observe_and_quantize(*args)[0]
)

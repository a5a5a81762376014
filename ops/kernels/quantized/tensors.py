"""Making quantized tensors, and reading them."""

from __future__ import annotations

import numpy as np

from embervm.ops.core import dtypes, quantizer
from embervm.ops.core.dtypes import Array
from embervm.ops.core.errors import require
from embervm.ops.core.quantizer import (
    LIMITS,
    Quantizer,
    covering,
    integers_of,
    is_quantized,
    per_channel,
    per_tensor,
    quantizer_of,
    uniform_quantizer_of,
)
from embervm.ops.core.tensor import item
from embervm.ops.registry.table import op
from embervm.ops.symbolic.loops import Expr

_BY_INTEGER = {dtype.numpy[0]: dtype for dtype in (dtypes.qint8, dtypes.quint8, dtypes.qint32)}


def _quantized_dtype(code: int) -> dtypes.dtype:
    found: dtypes.dtype = dtypes.dtype.by_code.get(code, code)
    if found not in LIMITS:
        raise RuntimeError(f"expected a quantized dtype, but got {found}")
    return found


def _dtype_holding(integers: Array) -> dtypes.dtype:
    require(integers.dtype in _BY_INTEGER, "a quantized tensor holds uint8, int8 or int32")
    return _BY_INTEGER[integers.dtype]


def _number(value: Expr | float) -> object:
    return value.item() if isinstance(value, Expr) else value


@op(
    "aten::quantize_per_tensor(Tensor self, float scale, int zero_point, ScalarType dtype)"
    " -> Tensor",
    "aten::quantize_per_tensor.tensor_qparams(Tensor self, Tensor scale, Tensor zero_point, "
    "ScalarType dtype) -> Tensor",
    grads={},
    formula=lambda self, scale, zero_point, dtype: quantize_per_tensor(  # type: ignore[has-type]
        self, *map(_number, (scale, zero_point)), dtype
    ),
)
def quantize_per_tensor(
    self: Array, scale: Array | float, zero_point: Array | int, dtype: int
) -> Array:
    numbers = float(item(np.asarray(scale))), int(item(np.asarray(zero_point)))
    return per_tensor(_quantized_dtype(dtype), *numbers).quantize(self)


@op(
    "aten::quantize_per_tensor.tensors(Tensor[] tensors, Tensor scales, Tensor zero_points, "
    "ScalarType dtype) -> Tensor[]",
    grads={},
)
def quantize_each(
    tensors: list[Array], scales: Array, zero_points: Array, dtype: int
) -> list[Array]:
    return [quantize_per_tensor(t, scales[i], zero_points[i], dtype) for i, t in enumerate(tensors)]


@op(
    "aten::quantize_per_tensor_dynamic(Tensor self, ScalarType dtype, bool reduce_range) -> Tensor",
    grads={},
)
def quantize_dynamically(self: Array, dtype: int, reduce_range: bool) -> Array:
    if dtype == dtypes.float16:
        return self.astype(np.float16)
    limits = LIMITS[_quantized_dtype(dtype)]
    return quantize_per_tensor(self, *covering(self, *limits, reduce_range), dtype)


@op("aten::_choose_qparams_per_tensor(Tensor self, bool reduce_range=False) -> (float, int)")
def choose_parameters(self: Array, reduce_range: bool) -> tuple[float, int]:
    return covering(self, *LIMITS[dtypes.quint8], reduce_range)


@op(
    "aten::quantize_per_channel(Tensor self, Tensor scales, Tensor zero_points, int axis, "
    "ScalarType dtype) -> Tensor",
    grads={},
)
def quantize_per_channel(
    self: Array, scales: Array, zero_points: Array, axis: int, dtype: int
) -> Array:
    chosen = per_channel(_quantized_dtype(dtype), scales, zero_points, axis, self.shape)
    return chosen.quantize(self)


@op("aten::_make_per_tensor_quantized_tensor(Tensor self, float scale, int zero_point) -> Tensor")
def from_integers(self: Array, scale: float, zero_point: int) -> Array:
    return per_tensor(_dtype_holding(self), scale, zero_point).holding(self)


@op(
    "aten::_make_per_channel_quantized_tensor(Tensor self, Tensor scale, Tensor zero_point, "
    "int axis) -> Tensor"
)
def from_integers_per_channel(self: Array, scale: Array, zero_point: Array, axis: int) -> Array:
    chosen = per_channel(_dtype_holding(self), scale, zero_point, axis, self.shape)
    return chosen.holding(self)


@op(
    "aten::_empty_affine_quantized(SymInt[] size, *, ScalarType? dtype=None, Layout? layout=None, "
    "Device? device=None, bool? pin_memory=None, float scale=1., int zero_point=0, "
    "MemoryFormat? memory_format=0) -> Tensor"
)
def empty_quantized(size: list[int], dtype: int, scale: float, zero_point: int) -> Array:
    return per_tensor(_quantized_dtype(dtype), scale, zero_point).holding(np.zeros(size, np.uint8))


@op(
    "aten::dequantize.self(Tensor self) -> Tensor",
    grads={"self": lambda grad: grad},
    formula=lambda self: dequantize(self),  # type: ignore[has-type]
)
def dequantize(self: Array) -> Array:
    return quantizer.dequantize(self) if is_quantized(self) else self.astype(np.float32)


@op("aten::dequantize.tensors(Tensor[] tensors) -> Tensor[]", grads={})
def dequantize_each(tensors: list[Array]) -> list[Array]:
    return [dequantize(tensor) for tensor in tensors]


@op("aten::int_repr(Tensor self) -> Tensor")
def int_repr(self: Array) -> Array:
    if quantizer_of(self).dtype is dtypes.quint4x2:
        return quantizer.pack_bits(integers_of(self).ravel(), 4)
    return integers_of(self).copy()


@op("aten::qscheme(Tensor self) -> int")
def qscheme(self: Array) -> int:
    return quantizer_of(self).scheme


@op("aten::q_scale(Tensor self) -> float")
def q_scale(self: Array) -> float:
    return float(uniform_quantizer_of(self).scale)


@op("aten::q_zero_point(Tensor self) -> int")
def q_zero_point(self: Array) -> int:
    return int(uniform_quantizer_of(self).zero_point)


def _channels_of(array: Array) -> Quantizer:
    found = quantizer_of(array)
    require(found.is_per_channel, "expected a tensor that is quantized per channel")
    return found


@op("aten::q_per_channel_axis(Tensor self) -> int")
def q_per_channel_axis(self: Array) -> int:
    return _channels_of(self).axis


@op("aten::q_per_channel_scales(Tensor self) -> Tensor")
def q_per_channel_scales(self: Array) -> Array:
    return _channels_of(self).channel_arrays()[0]


@op("aten::q_per_channel_zero_points(Tensor self) -> Tensor")
def q_per_channel_zero_points(self: Array) -> Array:
    return _channels_of(self).channel_arrays()[1]

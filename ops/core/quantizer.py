"""How an array holds a quantized tensor.

Its NumPy type is a record around one integer, and the title of that field is the `Quantizer`. So
the scale and zero point follow the data through every view and copy, and NumPy itself refuses to
do arithmetic on the integers, to cast them, or to mix those of different scales.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from embervm.ops.core import dtypes
from embervm.ops.core.dtypes import Array, NumpyDtype
from embervm.ops.core.errors import QUANTIZED_OPERAND, require

LIMITS = {
    dtypes.qint8: (-128, 127),
    dtypes.quint8: (0, 255),
    dtypes.qint32: (-(2**31), 2**31 - 1),
    dtypes.quint4x2: (0, 15),
}
LARGEST_FLOAT = float(np.finfo(np.float32).max)
SMALLEST_SCALE = float(np.float32(6.1e-5))

# What an ordinary operator does to a quantized first argument: `rule(kernel, *args)`, by name.
RULES: dict[str, Callable[..., Any]] = {}
# NumPy 2.5 deprecates the assignment, and keeps it under this name.
_set_dtype = getattr(np.ndarray, "_set_dtype", vars(np.ndarray)["dtype"].__set__)


@dataclass(frozen=True)
class Quantizer:
    """The integer q stands for (q - zero_point) * scale."""

    dtype: dtypes.dtype
    scale: Any  # per channel, these two are tuples
    zero_point: Any
    scheme: dtypes.qscheme = dtypes.per_tensor_affine
    axis: int = 0
    shape: tuple[int, ...] = ()  # per channel, of the tensor that `axis` belongs to

    def __post_init__(self) -> None:
        low, high = LIMITS[self.dtype]
        if not self.is_per_channel and not low <= self.zero_point <= high:
            raise RuntimeError(f"zero_point {self.zero_point} is out of range for {self.dtype}")

    @property
    def is_per_channel(self) -> bool:
        return self.scheme is not dtypes.per_tensor_affine

    @property
    def element(self) -> NumpyDtype:
        """Not kept here: it refers back, and the collector cannot see a cycle through a dtype."""
        return (_element if self.is_per_channel else _recent_element)(self)

    @cached_property
    def broadcast(self) -> tuple[Array, Array]:
        """The scale and the zero point in float32, shaped to combine with the tensor."""
        shape = [-1 if axis == self.axis else 1 for axis in range(len(self.shape))]
        scale, zero_point = np.array([self.scale, self.zero_point], np.float32)
        return scale.reshape(shape), zero_point.reshape(shape)

    @cached_property
    def _bounds(self) -> list[Array]:
        """In a floating-point type that holds each of the integers."""
        wide = np.float64 if self.dtype is dtypes.qint32 else np.float32
        return [np.array(limit, wide) for limit in LIMITS[self.dtype]]

    def channel_arrays(self) -> tuple[Array, Array]:
        """The scales and zero points, in the types that PyTorch gives them."""
        is_float = self.scheme is dtypes.per_channel_affine_float_qparams
        scales = np.array(self.scale, np.float32 if is_float else np.float64)
        return scales, np.array(self.zero_point, np.float32 if is_float else np.int64)

    def holding(self, integers: Array) -> Array:
        """A fresh quantized array of these whole numbers."""
        if not isinstance(integers, np.ndarray | np.generic):  # in a formula
            return integers.astype(self.dtype.numpy[0]).view(self.element)
        array = np.empty_like(integers, self.element, "C" if self.is_per_channel else "K")
        integers_of(array)[...] = integers
        return array

    def rounded(self, steps: Array, relu: bool = False) -> Array:
        """The quantized array for values that are measured in units of the scale."""
        (low, high), zero_point = self._bounds, self.broadcast[1]
        if self.scheme is dtypes.per_channel_affine_float_qparams:
            integers = np.rint((steps + zero_point).astype(low.dtype, copy=False))
        else:
            integers = np.rint(steps.astype(low.dtype, copy=False))
            integers += zero_point
        return self.holding(np.minimum(np.maximum(integers, zero_point if relu else low), high))

    def quantize(self, values: Array, relu: bool = False) -> Array:
        if values.dtype != np.float32:
            raise RuntimeError(
                f"Quantize only works on Float Tensor, got {dtypes.dtype_of(values)}"
            )
        return self.rounded(values * (1 / self.broadcast[0]), relu)


def _element(quantizer: Quantizer) -> NumpyDtype:
    return dtypes.quantized_element(quantizer.dtype.name, quantizer.dtype.numpy[0], quantizer)


_recent_element = lru_cache(maxsize=4096)(_element)


@lru_cache(maxsize=4096)
def per_tensor(dtype: dtypes.dtype, scale: float, zero_point: int) -> Quantizer:
    """A model asks for the same few at every call."""
    return Quantizer(dtype, scale, zero_point)


def per_channel(
    dtype: dtypes.dtype, scales: Array, zero_points: Array, axis: int, shape: tuple[int, ...]
) -> Quantizer:
    require(0 <= axis < len(shape), "Channel axis out of range in per channel affine quantization")
    require(
        scales.shape == zero_points.shape == (shape[axis],),
        f"length of scales and of zero_points must equal to channel, which is {shape[axis]}",
    )
    is_float = dtypes.is_floating(zero_points.dtype)
    scheme = dtypes.per_channel_affine_float_qparams if is_float else dtypes.per_channel_affine
    return Quantizer(
        dtype, tuple(scales.tolist()), tuple(zero_points.tolist()), scheme, axis, shape
    )


def covering(values: Array, low: int, high: int, reduce_range: bool) -> tuple[float, int]:
    """The scale and zero point that spread `values`, and zero, from `low` to `high`."""
    least = min(values.item(values.argmin()), 0.0) if values.size else 0.0
    most = max(values.item(values.argmax()), 0.0) if values.size else 0.0
    require(math.isfinite(most - least), "cannot choose a scale for values that are not finite")
    if reduce_range:
        low, high = low // 2, high // 2
    scale = (most - least) / (high - low)
    if scale * LARGEST_FLOAT < 1:  # its reciprocal would be infinite
        scale = 0.1
    # PyTorch works from the end that is further from zero, which settles ties.
    from_low = abs(low) + least / scale < abs(high) - most / scale
    zero_point = low - least / scale if from_low else high - most / scale
    return max(scale, SMALLEST_SCALE), min(max(round(zero_point), low), high)


def is_quantized(value: Any) -> bool:
    return isinstance(element := getattr(value, "dtype", None), np.dtype) and bool(element.names)


def quantizer_of(array: Array) -> Quantizer:
    names, fields = array.dtype.names, array.dtype.fields
    found = fields[names[0]][-1] if names and fields else None
    if not isinstance(found, Quantizer):
        raise NotImplementedError(f"expected a quantized tensor, but got {dtypes.dtype_of(array)}")
    if found.is_per_channel and not (array.shape == found.shape and array.flags.c_contiguous):
        raise NotImplementedError("a tensor that is quantized per channel cannot be rearranged")
    return found


def uniform_quantizer_of(array: Array) -> Quantizer:
    found = quantizer_of(array)
    require(not found.is_per_channel, "expected a tensor that is quantized per tensor")
    return found


def integers_of(array: Array) -> Array:
    return array.view(array.dtype[0])


def steps_of(array: Array) -> Array:
    """Its values in units of the scale."""
    zero_point, steps = quantizer_of(array).broadcast[1], integers_of(array).astype(np.float32)
    steps -= zero_point
    return steps


def dequantize(array: Array) -> Array:
    values = steps_of(array)
    values *= quantizer_of(array).broadcast[0]
    return values


def pack_bits(integers: Array, bits: int) -> Array:
    """Fit narrow integers into bytes along the last axis, the first one lowest."""
    count = 8 // bits
    packed = np.zeros((*integers.shape[:-1], -(-integers.shape[-1] // count)), np.uint8)
    for at in range(count):
        part = integers[..., at::count]
        packed[..., : part.shape[-1]] |= part << at * bits
    return packed


def unpack_bits(packed: Array, bits: int) -> Array:
    parts = packed[..., None] >> np.arange(0, 8, bits, dtype=np.uint8) & 2**bits - 1
    return parts.reshape(*packed.shape[:-1], packed.shape[-1] * 8 // bits)


def overwrite(target: Array, source: Array) -> Array:
    """A whole tensor takes on the scale of `source`, as in PyTorch; a part of one cannot."""
    require(
        dtypes.dtype_of(target) is dtypes.dtype_of(source),
        "a quantized tensor can only be overwritten by one of the same dtype",
    )
    is_part = isinstance(target.base, np.ndarray) and target.base.nbytes != target.nbytes
    if target.dtype != source.dtype and is_part:
        source = quantizer_of(target).quantize(dequantize(source))
    np.copyto(integers_of(target), integers_of(source))
    if target.dtype != source.dtype:  # in place, since compiled code may hold the array alone
        _set_dtype(target, source.dtype)
    return target


def rule_for(name: str, first: object) -> Callable[..., Any]:
    return RULES.get(name, refuse) if is_quantized(first) else refuse


def following_rule(name: str, kernel: Callable[..., Any]) -> Callable[..., Any]:
    """`kernel`, but for calls whose first argument is quantized or is a list that starts so."""
    rule = RULES[name]
    if rule is refuse:
        return lambda *args: refuse(kernel) if any(map(is_quantized, args)) else kernel(*args)

    def run(*args: Any) -> Any:
        first = args[0]
        if type(first) is list and first:
            first = first[0]
        is_plain = type(first) is not np.ndarray or first.dtype.names is None
        return kernel(*args) if is_plain else rule(kernel, *args)

    return run


def refuse(kernel: Callable[..., Any], *args: Any) -> Any:
    """The rule where there is no other. Like NumPy's errors, it gets the operator's name later."""
    raise TypeError(QUANTIZED_OPERAND)

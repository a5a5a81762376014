"""Linear layers with 8-bit or 16-bit weights, and what convolutions share with them."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from embervm.ops.core import dtypes
from embervm.ops.core.dtypes import Array
from embervm.ops.core.errors import require
from embervm.ops.core.quantizer import (
    LARGEST_FLOAT,
    LIMITS,
    SMALLEST_SCALE,
    covering,
    integers_of,
    is_quantized,
    per_tensor,
    quantizer_of,
    steps_of,
    uniform_quantizer_of,
)
from embervm.ops.kernels.linalg.products import linear, linear_formula
from embervm.ops.registry.opaque import Opaque
from embervm.ops.registry.table import op
from embervm.ops.symbolic import loops
from embervm.ops.symbolic.loops import Check, Constant, Expr, Pad, as_expr, where

_EXACT_IN_FLOAT32 = 2**24
_LARGEST_HALF = float(np.finfo(np.float16).max)


def evened(values: Expr, dim: int) -> Expr:
    """With a zero after an odd number of elements, since integers are multiplied in pairs."""
    widths = [(0, int(d == dim % values.ndim)) for d in range(values.ndim)]
    return Pad(values, widths, 0) if values.shape[dim] % 2 else values


class Weights(Opaque):
    """A layer's weight and bias. Products of integers go through BLAS, in a type that is exact."""

    weight: Array
    bias: Array | None
    output_axis = 0
    _latest_rescaling: tuple[object, tuple[Array | None, Array]] = None, (None, np.ones(0))

    def check_weight(self) -> None:
        found = quantizer_of(self.weight)
        require(found.dtype is dtypes.qint8, f"expected a qint8 weight, but got {found.dtype}")
        require(
            not found.is_per_channel or found.axis == self.output_axis,
            "a weight can only be quantized per output channel",
        )

    @cached_property
    def exact_type(self) -> type:
        rows = np.moveaxis(steps_of(self.weight), self.output_axis, 0)
        others = tuple(range(1, rows.ndim))
        # An input spans 255 steps around zero, so no partial sum exceeds 255 of these.
        heaviest = (np.abs(rows).sum(others, np.float64) + np.abs(rows.sum(others, np.float64))) / 2
        return np.float32 if heaviest.max(initial=0) * 255 < _EXACT_IN_FLOAT32 else np.float64

    def float_steps(self) -> Array:
        return steps_of(self.weight).astype(self.exact_type, copy=False)

    @cached_property
    def steps(self) -> Array:
        """Kept for layers that use each weight too seldom to repay converting it in every call."""
        return self.float_steps()

    @cached_property
    def scales(self) -> Array:
        return quantizer_of(self.weight).broadcast[0].ravel()

    def sums(self, steps: Array) -> Array:
        """The layer without its bias, on the input's and the weight's steps."""
        raise NotImplementedError

    @cached_property
    def key(self) -> object:
        """By which variants share what they pack of it."""
        return object()

    @cached_property
    def integers(self) -> Constant:
        """The weight's steps, for formulas."""
        is_centred = not quantizer_of(self.weight).broadcast[1].any()
        return Constant(
            integers_of(self.weight) if is_centred else steps_of(self.weight).astype(np.int16),
            self.key,
        )

    def trim(self) -> None:
        vars(self).pop("steps", None)

    def integer_sums(self, steps: Expr, weight: Expr) -> Expr:
        """`sums` as a formula, from int16 to int32."""
        raise NotImplementedError

    def exact_sums(self, steps: Array) -> Array:
        if isinstance(steps, Expr):
            depth = self.weight.size // self.weight.shape[self.output_axis]
            loops.require(4 * depth * 255 * 255 < 2**32, "sums that overflow")
            return self.integer_sums(steps.astype(np.int16), self.integers).astype(np.float32)
        return self.sums(steps.astype(self.exact_type, copy=False)).astype(np.float32, copy=False)

    def _rescaling(self, before: float, after: float, rank: int) -> tuple[Array | None, Array]:
        """The bias in units of the sums, and those units in steps of the result."""
        scales, found = self._latest_rescaling
        if scales != (before, after):
            units, bias, shape = self.scales * np.float32(before), self.bias, (-1, *[1] * rank)
            if bias is not None:
                bias = (bias / units if len(units) > 1 else bias * (1 / units)).reshape(shape)
            found = bias, (units / np.float32(after)).reshape(shape)
            self._latest_rescaling = (before, after), found
        return found

    def apply(
        self, input: Array, scale: float, zero_point: int, relu: bool, rank: int = 0
    ) -> Array:
        """From a quantized input to a quantized result, whose channels precede `rank` axes."""
        given = uniform_quantizer_of(input)
        if given.dtype is not dtypes.quint8:
            raise RuntimeError(f"expected a quint8 input, but got {given.dtype}")
        sums = self.exact_sums(steps_of(input))
        offsets, factors = self._rescaling(given.scale, scale, rank)
        if offsets is not None:
            sums += offsets
        sums *= factors
        return per_tensor(dtypes.quint8, scale, zero_point).rounded(sums, relu)


class PackedLinear(Weights, name="quantized.LinearPackedParamsBase"):
    """A weight that is not quantized is held to the precision of float16."""

    state_text = "(Tensor, Tensor?)"

    def restore(self, weight: Array, bias: Array | None) -> None:
        require(weight.ndim == 2, "a linear layer's weight must have 2 dimensions")
        require(bias is None or bias.shape == weight.shape[:1], "bias should have N elements")
        self.weight, self.bias = weight, bias
        if is_quantized(weight):
            self.check_weight()
        else:
            halves = weight.clip(-_LARGEST_HALF, _LARGEST_HALF).astype(np.float16)
            self.weight = halves.astype(np.float32)

    def state(self) -> tuple[object, ...]:
        return self.weight, self.bias

    def sums(self, steps: Array) -> Array:
        return linear(steps, self.steps, None)

    def integer_sums(self, steps: Expr, weight: Expr) -> Expr:
        return evened(steps, -1) @ evened(weight, 1).T

    def formula_on_floats(self, input: Expr, reduce_range: bool) -> Expr:
        """`apply_to_floats`, with `covering`."""
        bias = None if self.bias is None else as_expr(self.bias)
        if not is_quantized(self.weight):
            return linear_formula(input, Constant(self.weight, self.key), bias)
        high = LIMITS[dtypes.quint8][1]
        top, ends = high // 2 if reduce_range else high, (input.min(), input.max())
        least, most = (
            clamp(end, 0).astype(np.float64) for clamp, end in zip((np.minimum, np.maximum), ends)
        )
        step = Check(span := as_expr(most - least), as_expr(np.isfinite(span))) / top
        step = where(step * LARGEST_FLOAT < 1, 0.1, step)
        zero_point = where(least / step < top - most / step, 0 - least / step, top - most / step)
        zero_point = as_expr(np.minimum(np.maximum(np.rint(zero_point), 0), top))
        scale = np.maximum(step, SMALLEST_SCALE).astype(np.float32)
        fused = input.astype(np.float64) * (1 / scale).astype(np.float64) + zero_point
        steps = np.minimum(np.maximum(np.rint(fused.astype(np.float32)), 0), high)
        result = self.exact_sums(steps - zero_point.astype(np.float32)) * (self.scales * scale)
        return result if bias is None else result + bias

    def apply_to_floats(self, input: Array, reduce_range: bool) -> Array:
        """Quantize the input over its own range, and give floats."""
        if input.dtype != np.float32 or input.ndim < 2:
            raise RuntimeError("a dynamically quantized layer needs float32 input of 2D or more")
        if not is_quantized(self.weight):
            return linear(input, self.weight, self.bias)
        low, high = LIMITS[dtypes.quint8]
        chosen, zero_point = covering(input, low, high, reduce_range)
        scale = np.float32(chosen)
        # The engine's fused multiply-add rounds once, so this goes by way of float64.
        fused = np.multiply(input, 1 / scale, dtype=np.float64)
        fused += zero_point
        steps = np.rint(fused, dtype=np.float32)
        np.minimum(steps, high, out=steps)
        np.maximum(steps, low, out=steps)
        steps -= zero_point
        result = self.exact_sums(steps)
        result *= self.scales * scale
        if self.bias is not None:
            result += self.bias
        return result


LINEAR = PackedLinear.qualified_name


@op(f"quantized::linear_prepack(Tensor W, Tensor? B=None) -> {LINEAR}")
def prepack(weight: Array, bias: Array | None) -> PackedLinear:
    quantizer_of(weight)
    return PackedLinear(weight, bias)


@op(f"quantized::linear_prepack_fp16(Tensor W, Tensor? B=None) -> {LINEAR}")
def prepack_fp16(weight: Array, bias: Array | None) -> PackedLinear:
    return PackedLinear(weight.astype(np.float32, copy=False), bias)


@op(f"embervm::packed_weight({LINEAR} packed) -> Tensor")
def weight_of(packed: Weights) -> Array:
    return packed.weight.copy()


@op(f"embervm::packed_bias({LINEAR} packed) -> Tensor?")
def bias_of(packed: Weights) -> Array | None:
    return None if packed.bias is None else packed.bias.copy()


@op(
    f"quantized::linear_unpack({LINEAR} W_prepack) -> (Tensor, Tensor?)",
    f"quantized::linear_unpack_fp16({LINEAR} W_prepack) -> (Tensor, Tensor?)",
)
def unpack(packed: Weights) -> tuple[Array, Array | None]:
    return weight_of(packed), bias_of(packed)


PackedLinear.script_type.methods.update(
    unpack="quantized::linear_unpack", bias="embervm::packed_bias"
)


def _declare(name: str, relu: bool) -> None:
    operands = f"Tensor X, {LINEAR} W_prepack"

    def formula(input: Expr, packed: PackedLinear, reduce_range: bool) -> Expr:
        result = packed.formula_on_floats(input, reduce_range)
        return as_expr(np.maximum(result, 0)) if relu else result

    @op(
        f"quantized::{name}({operands}, float Y_scale_i, int Y_zero_point_i) -> Tensor",
        formula=lambda input, packed, scale, zero_point: packed.apply(
            input, scale, zero_point, relu
        ),
    )
    def static(input: Array, packed: PackedLinear, scale: float, zero_point: int) -> Array:
        return packed.apply(input, scale, zero_point, relu)

    @op(
        f"quantized::{name}_dynamic({operands}, bool reduce_range=False) -> Tensor",
        f"quantized::{name}_dynamic_fp16({operands}) -> Tensor",
        formula=formula,
    )
    def dynamic(input: Array, packed: PackedLinear, reduce_range: bool = False) -> Array:
        result = packed.apply_to_floats(input, reduce_range)
        return np.maximum(result, 0, out=result) if relu else result


_declare("linear", relu=False)
_declare("linear_relu", relu=True)

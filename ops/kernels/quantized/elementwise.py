"""Arithmetic, activations and norms from quantized tensors to quantized tensors."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np

from embervm.ops.core.dtypes import Array, Number
from embervm.ops.core.errors import require
from embervm.ops.core.quantizer import (
    LIMITS,
    Quantizer,
    dequantize,
    integers_of,
    per_tensor,
    steps_of,
    uniform_quantizer_of,
)
from embervm.ops.core.tensor import Tensor, item
from embervm.ops.dispatch.functions import aten
from embervm.ops.registry import table
from embervm.ops.registry.operator import Kernel, Operator, Tag
from embervm.ops.registry.table import composite, op, synonym

_OUTPUT = "float output_scale, int output_zero_point"
_AFFINE = "Tensor? weight, Tensor? bias"


@cache
def _aten(name: str) -> Kernel:
    return table.lookup(f"aten::{name}").run


def _like(array: Array, scale: float, zero_point: int) -> Quantizer:
    return per_tensor(uniform_quantizer_of(array).dtype, scale, zero_point)


def _fused_values(array: Array) -> Array:
    """As the engine's vector code dequantizes: one multiply-add, with one rounding."""
    scale, zero_point = uniform_quantizer_of(array).broadcast
    values = integers_of(array).astype(np.float64) * scale
    values -= scale * zero_point
    return values.astype(np.float32)


def _sum(a: Array, b: Array, output: Quantizer, relu: bool) -> Array:
    return output.quantize(_fused_values(a) + _fused_values(b), relu)


def _product(a: Array, b: Array, output: Quantizer, relu: bool) -> Array:
    scale_a, scale_b = (uniform_quantizer_of(factor).broadcast[0] for factor in (a, b))
    units = scale_a * scale_b * (1 / output.broadcast[0])
    return output.rounded(steps_of(a) * steps_of(b) * units, relu)


def _shifted(array: Array, amount: float, relu: bool) -> Array:
    """Move the zero point, and widen the scale where it would leave the integers' range."""
    given = uniform_quantizer_of(array)
    (low, high), shift = LIMITS[given.dtype], round(amount / given.scale)
    moved = given.zero_point - shift
    widening = max(high - moved, moved - low, high - low) / (high - low)
    output = _like(array, widening * given.scale, min(max(moved, low), high))
    return output.rounded((steps_of(array) + shift) * np.float32(1 / widening), relu)


def _scaled(array: Array, factor: float, relu: bool) -> Array:
    """Change the scale, and mirror the integers for a negative factor."""
    given = uniform_quantizer_of(array)
    zero_point = given.zero_point if factor > 0 else sum(LIMITS[given.dtype]) - given.zero_point
    output = _like(array, abs(factor) * given.scale, zero_point) if factor else _like(array, 1.0, 0)
    return output.rounded(steps_of(array) * float(np.sign(factor)), relu)


def _declare_arithmetic(name: str, of_tensors: Kernel, with_number: Kernel, relu: bool) -> None:
    plain, scalar = (f"quantized::{name}{form}{'_relu' * relu}" for form in ("", "_scalar"))

    @op(
        f"{plain}(Tensor qa, Tensor qb, float scale, int zero_point) -> Tensor",
        formula=lambda qa, qb, scale, zero_point: of_tensors(
            qa, qb, _like(qa, scale, zero_point), relu
        ),
    )
    def tensors(qa: Array, qb: Array, scale: float, zero_point: int) -> Array:
        output = _like(qa, scale, zero_point)
        require(uniform_quantizer_of(qb).dtype is output.dtype, "operands must have the same dtype")
        return of_tensors(qa, qb, output, relu)

    @op(
        f"{plain}.Scalar(Tensor qa, Scalar b) -> Tensor",
        f"{plain}.Scalar2(Scalar b, Tensor qa) -> Tensor",
        f"{scalar}(Tensor qa, Scalar b) -> Tensor",
        f"{scalar}.Tensor(Tensor qa, Tensor b) -> Tensor",
    )
    def number(qa: Array, b: Array | Number) -> Array:
        return with_number(qa, item(np.asarray(b)), relu)


def _declare_cat(relu: bool) -> None:
    name = "cat_relu" if relu else "cat"

    @op(f"quantized::{name}(Tensor[] qx, int dim, float? scale, int? zero_point) -> Tensor")
    def cat(qx: list[Array], dim: int, scale: float | None, zero_point: int | None) -> Array:
        values = _aten("cat")([dequantize(part) for part in qx], dim)
        first = uniform_quantizer_of(qx[0])
        scale = first.scale if scale is None else scale
        zero_point = first.zero_point if zero_point is None else zero_point
        return per_tensor(first.dtype, scale, zero_point).quantize(values, relu)


for _relu in (False, True):
    _declare_arithmetic("add", _sum, _shifted, _relu)
    _declare_arithmetic("mul", _product, _scaled, _relu)
    _declare_cat(_relu)


def _through_floats(name: str, before: str, function: Kernel, after: str = "") -> None:
    """Declare `function` of the input's values and the parameters around the output's."""
    at = before.count(",")

    def kernel(input: Array, *args: Any) -> Array:
        values = function(dequantize(input), *args[:at], *args[at + 2 :])
        return _like(input, *args[at : at + 2]).quantize(values, name.endswith("d_relu"))

    parameters = ", ".join(filter(None, (before, _OUTPUT, after)))
    table.add(Operator(f"quantized::{name}({parameters}) -> Tensor", kernel, adapted=True))


def _batch_norm(x: Array, weight: Array, bias: Array, mean: Array, var: Array, eps: float) -> Array:
    return _aten("batch_norm")(x, weight, bias, mean, var, False, 0.0, eps, False)


def _prelu(x: Array, weight: Array) -> Array:
    """The slope above zero is what 1 becomes on the weight's scale."""
    one = dequantize(uniform_quantizer_of(weight).quantize(np.ones((), np.float32)))
    return _aten("prelu")(np.where(x > 0, x * one, x), dequantize(weight))


for _rank in (1, 2, 3):
    for _suffix in ("", "_relu"):
        _through_floats(
            f"batch_norm{_rank}d{_suffix}",
            f"Tensor qx, {_AFFINE}, Tensor mean, Tensor var, float eps",
            _batch_norm,
        )
synonym("quantized::batch_norm2d", "quantized::batch_norm")
synonym("quantized::batch_norm2d_relu", "quantized::batch_norm_relu")
_through_floats(
    "layer_norm",
    f"Tensor input, int[] normalized_shape, {_AFFINE}, float eps",
    lambda *args: _aten("layer_norm")(*args, False),
)
_through_floats(
    "group_norm",
    f"Tensor input, int num_groups, {_AFFINE}, float eps",
    lambda *args: _aten("group_norm")(*args, False),
)
_through_floats(
    "instance_norm",
    f"Tensor input, {_AFFINE}, float eps",
    lambda x, *rest: _aten("group_norm")(x, x.shape[1], *rest, False),
)
_through_floats("hardswish", "Tensor input", lambda x: x * (x + 3).clip(0, 6) / 6)
_through_floats("sigmoid", "Tensor qx", lambda x: _aten("sigmoid")(x))
_through_floats("softmax", "Tensor qx, int dim", lambda x, dim: _aten("softmax.int")(x, dim, None))
_through_floats("matmul", "Tensor qa, Tensor qb", lambda a, b: _aten("matmul")(a, dequantize(b)))
_through_floats("prelu", "Tensor qx, Tensor weight", _prelu)
_through_floats(
    "leaky_relu",
    "Tensor qx, Scalar negative_slope, bool inplace",
    lambda x, slope, inplace: _aten("leaky_relu")(x, slope),
)
_through_floats(
    "elu",
    "Tensor self",
    lambda *args: _aten("elu")(*args),
    "Scalar alpha=1, Scalar scale=1, Scalar input_scale=1",
)
_through_floats("celu", "Tensor self", lambda *args: _aten("celu")(*args), "Scalar alpha=1")


@composite(
    "quantized::relu6(Tensor qx, bool inplace=False) -> Tensor",
    mutates=("qx",),
    aliases="qx",
    active=lambda inplace: inplace,
    tags={Tag.may_return_input},
)
def relu6(qx: Tensor, inplace: bool) -> Tensor:
    return aten.hardtanh_(qx, 0, 6) if inplace else aten.hardtanh(qx, 0, 6)


synonym("aten::clamp", "quantized::clamp")
synonym("aten::threshold", "quantized::threshold")
for _rank in (1, 2, 3):
    _pool = f"max_pool{_rank}d"
    synonym(f"aten::{_pool}", f"aten::quantized_{_pool}", f"quantized::{_pool}")

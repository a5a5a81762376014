"""Elementwise arithmetic: sums, products, quotients and powers."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from embervm.ops.core import dtypes, layouts
from embervm.ops.core.dtypes import Array, Number
from embervm.ops.core.tensor import AnyTensor, Tensor
from embervm.ops.dispatch.functions import aten
from embervm.ops.registry.operator import Tag
from embervm.ops.registry.pointwise import (
    ONE,
    Domain,
    Promotion,
    binary,
    cast,
    check_same_dtype,
    conjugate,
    of_two,
    pointwise,
    unary,
)
from embervm.ops.registry.table import composite, synonym
from embervm.ops.symbolic import loops


def _with_alpha(name: str) -> tuple[str, ...]:
    return (
        f"aten::{name}.Tensor(Tensor self, Tensor other, *, Scalar alpha=1) -> Tensor",
        f"aten::{name}.Scalar(Tensor self, Scalar other, Scalar alpha=1) -> Tensor",
        f"aten::{name}.Scalar_Tensor(Scalar self, Tensor other, *, Scalar alpha=1) -> Tensor",
    )


def _scaled(term: Array, alpha: Number) -> Array:
    if not isinstance(alpha, int) and not dtypes.can_cast(dtypes.number_dtype(alpha), term.dtype):
        kind = "complex" if isinstance(alpha, complex) else "floating point"
        raise RuntimeError(f"For {term.dtype} tensors, argument alpha must not be a {kind} number.")
    return term * cast(alpha, term.dtype)


def _refuse_masks(*operands: Array) -> None:
    if any(np.result_type(operand) == np.bool_ for operand in operands):
        raise RuntimeError(
            "Subtraction, the `-` operator, with a bool tensor is not supported. "
            "To invert a mask, use `~` or `logical_not()`."
        )


def _unchanged(grad: Tensor) -> Tensor:
    return grad


def _times_alpha(grad: Tensor, alpha: Number) -> Tensor:
    return grad if alpha == 1 else grad * conjugate(alpha)


def _times_minus_alpha(grad: Tensor, alpha: Number) -> Tensor:
    return grad * -conjugate(alpha)


@pointwise(*_with_alpha("add"), operands=2, grads={"self": _unchanged, "other": _times_alpha})
def add(self: Array, other: Array, alpha: Number, *, out: Array | None = None) -> Array:
    return np.add(self, other if alpha == 1 else _scaled(other, alpha), out)


@pointwise(
    *_with_alpha("sub"),
    operands=2,
    check=_refuse_masks,
    grads={"self": _unchanged, "other": _times_minus_alpha},
)
def sub(self: Array, other: Array, alpha: Number, *, out: Array | None = None) -> Array:
    return np.subtract(self, other if alpha == 1 else _scaled(other, alpha), out)


@pointwise(
    *_with_alpha("rsub")[:2],
    operands=2,
    check=_refuse_masks,
    inplace=False,
    grads={"self": _times_minus_alpha, "other": _unchanged},
    order=lambda shape, self, other: layouts.elementwise(shape, other, self),
)
def rsub(self: Array, other: Array, alpha: Number) -> Array:
    return other - (self if alpha == 1 else _scaled(self, alpha))


@pointwise(
    "aten::mul.Tensor(Tensor self, Tensor other) -> Tensor",
    operands=2,
    numbers="either",
    slopes={"self": lambda other: other, "other": lambda self: self},
)
def mul(self: Array, other: Array, *, out: Array | None = None) -> Array:
    return np.multiply(self, other, out)


@pointwise(
    "aten::div.Tensor(Tensor self, Tensor other) -> Tensor",
    operands=2,
    promotion=Promotion.FLOAT,
    numbers="either",
    grads={
        "self": lambda grad, other: grad / conjugate(other),
        "other": lambda grad, self, other: -grad * conjugate(self / other / other),
    },
)
def div(self: Array, other: Array, *, out: Array | None = None) -> Array:
    return np.divide(self, other, out)


def _divisor(other: Array) -> Array:
    if other.dtype.kind not in "iu":
        return other
    if isinstance(other, loops.Expr) and not isinstance(other, loops.Constant | loops.Number):
        return loops.Check(other, other != 0)
    if not other.all():
        raise RuntimeError("ZeroDivisionError")
    return other


def flat(grad: Tensor) -> Tensor:
    """The derivative of a step function."""
    return aten.zeros_like(grad)


def _truncated_quotient(self: Array, other: Array) -> Array:
    if self.dtype.kind == "f":
        return np.trunc(self / other)
    return (self - np.fmod(self, _divisor(other))) // other


_DIVISION: dict[str, Any] = {"domain": Domain.REAL, "numbers": "either"}
_STEPS = {"self": flat, "other": flat}

binary("floor_divide", lambda self, other: self // _divisor(other), grads=_STEPS, **_DIVISION)
binary("_trunc_divide", _truncated_quotient, grads=_STEPS, inplace=False, **_DIVISION)
binary(
    "remainder.Tensor",
    lambda self, other: self % _divisor(other),
    grads={"self": _unchanged, "other": lambda grad, self, other: -grad * (self // other)},
    **_DIVISION,
)
binary(
    "fmod.Tensor",
    lambda self, other: np.fmod(self, _divisor(other)),
    grads={"self": _unchanged, "other": lambda grad, self, other: -grad * (self / other).trunc()},
    domain=Domain.REAL,
    numbers="right",
)


@composite(
    "aten::div.Tensor_mode(Tensor self, Tensor other, *, str? rounding_mode) -> Tensor",
    "aten::div.Scalar_mode(Tensor self, Scalar other, *, str? rounding_mode) -> Tensor",
    "aten::div.Scalar_Tensor_mode(Scalar self, Tensor other, *, str? rounding_mode) -> Tensor",
    inplace=True,
)
def rounded_div(self: AnyTensor, other: AnyTensor, rounding_mode: str | None) -> Tensor:
    if rounding_mode is None:
        return aten.div(self, other)
    if rounding_mode == "floor":
        return aten.floor_divide(self, other)
    if rounding_mode == "trunc":
        return aten._trunc_divide(self, other)
    raise RuntimeError(
        "div expected rounding_mode to be one of None, 'trunc', or 'floor' "
        f"but found '{rounding_mode}'"
    )


unary("neg", lambda self: -self, grads={"self": lambda grad: -grad}, domain=Domain.NUMERIC)


@composite("aten::square(Tensor self) -> Tensor", inplace=True)
def square(self: Tensor) -> Tensor:
    return self**2


unary(
    "reciprocal",
    lambda self: ONE[self.dtype] / self,
    lambda result: -result * result,
    promotion=Promotion.FLOAT,
)


@composite("aten::positive(Tensor(a) self) -> Tensor(a)", tags={Tag.may_return_input})
def positive(self: Tensor) -> Tensor:
    if self.dtype is dtypes.bool_:
        raise RuntimeError("The `+` operator, on a bool tensor is not supported.")
    return self


def _integer_power(base: Array, exponent: Array) -> Array:
    """A negative power truncates to zero, unless the base is 1 or -1."""
    negative = exponent < 0
    power = np.power(base, np.where(negative, exponent & 1, exponent))
    return power * (~negative | (abs(base) == 1))


def _slope_in_base(self: Tensor, exponent: Tensor | Number) -> Tensor | int:
    if isinstance(exponent, Tensor):
        return aten.where(exponent == 0, 0, exponent * self ** (exponent - 1 * (exponent != 0)))
    return exponent * self ** (exponent - 1) if exponent else 0


def _slope_in_exponent(self: AnyTensor, exponent: Tensor, result: Tensor) -> Tensor:
    base = self.to(result.dtype) if isinstance(self, Tensor) else result.new_full([], self)
    vanishes = (base == 0) & (exponent.real >= 0)
    return aten.where(vanishes, 0, result * aten.where(vanishes, 1, base).log())


@pointwise(
    "aten::pow.Tensor_Tensor(Tensor self, Tensor exponent) -> Tensor",
    "aten::pow.Scalar(Scalar self, Tensor exponent) -> Tensor",
    operands=2,
    domain=Domain.NUMERIC,
    slopes={"self": _slope_in_base, "exponent": _slope_in_exponent},
)
def power(self: Array, exponent: Array) -> Array:
    return _integer_power(self, exponent) if self.dtype.kind == "i" else np.power(self, exponent)


# NumPy's `power` takes many times as long as these.
_CHEAP_POWERS: dict[Number, Callable[[Array], Array]] = {
    0: np.ones_like,
    1: np.copy,
    2: lambda x: x * x,
    3: lambda x: x * x * x,
    0.5: np.sqrt,
    -0.5: lambda x: ONE[x.dtype] / np.sqrt(x),
    -1: lambda x: ONE[x.dtype] / x,
    -2: lambda x: ONE[x.dtype] / (x * x),
}


@pointwise(
    "aten::pow.Tensor_Scalar(Tensor self, Scalar exponent) -> Tensor",
    scalars=1,
    slopes={"self": _slope_in_base},
)
def power_by_number(self: Array, exponent: Any) -> Array:
    if type(exponent) is complex:
        return np.power(self, exponent)
    if exponent < 0 and self.dtype.kind in "iu":
        raise RuntimeError("Integers to negative integer powers are not allowed.")
    cheap = _CHEAP_POWERS.get(exponent)
    return cheap(self) if cheap else np.power(self, exponent)


@composite(
    "aten::float_power.Tensor_Tensor(Tensor self, Tensor exponent) -> Tensor",
    "aten::float_power.Tensor_Scalar(Tensor self, Scalar exponent) -> Tensor",
    "aten::float_power.Scalar(Scalar self, Tensor exponent) -> Tensor",
)
def float_power(self: AnyTensor, exponent: AnyTensor) -> Tensor:
    pair = self, exponent
    is_complex = any(x.dtype.is_complex if isinstance(x, Tensor) else x.imag for x in pair)
    wide = dtypes.complex128 if is_complex else dtypes.float64
    return aten.pow(*(x.to(wide) if isinstance(x, Tensor) else x for x in pair))


@composite(
    "aten::float_power_.Tensor(Tensor(a!) self, Tensor exponent) -> Tensor(a!)",
    "aten::float_power_.Scalar(Tensor(a!) self, Scalar exponent) -> Tensor(a!)",
)
def float_power_(self: Tensor, exponent: AnyTensor) -> Tensor:
    result = float_power(self.clone(), exponent)
    if result.dtype is not self.dtype:
        raise RuntimeError(
            f"the base given to float_power_ has dtype {self.dtype.title} "
            f"but the operation's result requires dtype {result.dtype.title}"
        )
    return self.copy_(result)


@pointwise(
    "aten::ldexp.Tensor(Tensor self, Tensor other) -> Tensor",
    operands=2,
    promotion=Promotion.FLOAT,
    slopes={
        "self": lambda other, result_dtype: other.to(result_dtype).exp2(),
        "other": lambda result: result * math.log(2),
    },
)
def ldexp(self: Array, other: Array) -> Array:
    return self * np.exp2(other)


@pointwise(
    "aten::addcmul(Tensor self, Tensor tensor1, Tensor tensor2, *, Scalar value=1) -> Tensor",
    operands=3,
    domain=Domain.NUMERIC,
    slopes={
        "self": lambda: 1,
        "tensor1": lambda tensor2, value: tensor2 * value,
        "tensor2": lambda tensor1, value: tensor1 * value,
    },
)
def addcmul(self: Array, tensor1: Array, tensor2: Array, value: Number) -> Array:
    return self + (tensor1 if value == 1 else tensor1 * cast(value, self.dtype)) * tensor2


def _refuse_integer_division(self: Array, tensor1: Array, tensor2: Array) -> None:
    if not (dtypes.is_inexact(tensor1.dtype) or dtypes.is_inexact(tensor2.dtype)):
        raise RuntimeError("Integer division with addcdiv is no longer supported")


@pointwise(
    "aten::addcdiv(Tensor self, Tensor tensor1, Tensor tensor2, *, Scalar value=1) -> Tensor",
    operands=3,
    domain=Domain.INEXACT,
    check=_refuse_integer_division,
    slopes={
        "self": lambda: 1,
        "tensor1": lambda tensor2, value: value / tensor2,
        "tensor2": lambda tensor1, tensor2, value: -value * tensor1 / (tensor2 * tensor2),
    },
)
def addcdiv(self: Array, tensor1: Array, tensor2: Array, value: Number) -> Array:
    return self + tensor1 * cast(value, self.dtype) / tensor2


@pointwise(
    "aten::lerp.Tensor(Tensor self, Tensor end, Tensor weight) -> Tensor",
    "aten::lerp.Scalar(Tensor self, Tensor end, Scalar weight) -> Tensor",
    operands=3,
    domain=Domain.INEXACT,
    check=lambda self, end, weight: check_same_dtype(self, end, weight if np.ndim(weight) else 0),
    slopes={
        "self": lambda weight: 1 - weight,
        "end": lambda weight: weight,
        "weight": lambda self, end: end - self,
    },
)
def lerp(self: Array, end: Array, weight: Array) -> Array:
    # Going from the nearer end makes both ends exact.
    span = end - self
    return np.where(abs(weight) < 0.5, self + weight * span, end - span * (1 - weight))


binary("gcd", of_two(np.gcd), domain=Domain.INTEGER)
binary("lcm", of_two(np.lcm), domain=Domain.INTEGER)

synonym("aten::sub", "aten::subtract")
synonym("aten::mul", "aten::multiply")
synonym("aten::div", "aten::divide", "aten::true_divide")
synonym("aten::floor_divide", "aten::floordiv")
synonym("aten::neg", "aten::negative")

"""Elementary functions: roots, exponentials, logarithms, and circular and hyperbolic functions."""

from __future__ import annotations

import math

import numpy as np

from embervm.ops.core.dtypes import Array
from embervm.ops.core.tensor import AnyTensor, Tensor
from embervm.ops.dispatch.functions import aten
from embervm.ops.kernels.pointwise.selection import passed
from embervm.ops.kernels.support.approximation import REAL_FLOAT
from embervm.ops.registry.operator import Kernel
from embervm.ops.registry.pointwise import ONE, Domain, Promotion, binary, of_two, pointwise, unary
from embervm.ops.registry.table import synonym

_LN2, _LN10 = math.log(2), math.log(10)


def _function(name: str, ufunc: np.ufunc, slope: Kernel, *synonyms: str) -> None:
    unary(name, lambda self: ufunc(self), slope, promotion=Promotion.FLOAT)
    synonym(f"aten::{name}", *(f"aten::{other}" for other in synonyms))


_function("sqrt", np.sqrt, lambda result: 0.5 / result)
_function("exp", np.exp, lambda result: result)
_function("exp2", np.exp2, lambda result: result * _LN2, "special_exp2")
_function("expm1", np.expm1, lambda result: result + 1, "special_expm1")
_function("log", np.log, lambda self: 1 / self)
_function("log2", np.log2, lambda self: 1 / (self * _LN2))
_function("log10", np.log10, lambda self: 1 / (self * _LN10))
_function("log1p", np.log1p, lambda self: 1 / (self + 1), "special_log1p")
_function("sin", np.sin, lambda self: self.cos())
_function("cos", np.cos, lambda self: -self.sin())
_function("tan", np.tan, lambda result: 1 + result * result)
_function("asin", np.arcsin, lambda self: (1 - self * self).rsqrt(), "arcsin")
_function("acos", np.arccos, lambda self: -(1 - self * self).rsqrt(), "arccos")
_function("atan", np.arctan, lambda self: 1 / (1 + self * self), "arctan")
_function("sinh", np.sinh, lambda self: self.cosh())
_function("cosh", np.cosh, lambda self: self.sinh())
_function("tanh", np.tanh, lambda result: 1 - result * result)
_function("asinh", np.arcsinh, lambda self: (self * self + 1).rsqrt(), "arcsinh")
_function("acosh", np.arccosh, lambda self: (self + 1).rsqrt() * (self - 1).rsqrt(), "arccosh")
_function("atanh", np.arctanh, lambda self: 1 / (1 - self * self), "arctanh")


unary(
    "rsqrt",
    lambda self: ONE[self.dtype] / np.sqrt(self),
    lambda result: -0.5 * result**3,
    promotion=Promotion.FLOAT,
)
unary("deg2rad", lambda self: self * (math.pi / 180), lambda: math.pi / 180, **REAL_FLOAT)
unary("rad2deg", lambda self: self * (180 / math.pi), lambda: 180 / math.pi, **REAL_FLOAT)


def sine_ratio(x: Array) -> Array:
    return np.where(x == 0, 1, np.sin(x) / x)


def _sinc_slope(self: Tensor, result: Tensor) -> Tensor:
    return aten.where(self == 0, 0, ((math.pi * self).cos() - result) / self)


unary("sinc", lambda self: sine_ratio(math.pi * self), _sinc_slope, promotion=Promotion.FLOAT)
synonym("aten::sinc", "aten::special_sinc")


def _over_squared_radius(part: Tensor, self: Tensor, other: Tensor) -> Tensor:
    squared = self * self + other * other
    return aten.where(squared == 0, 0, part / squared)


binary(
    "atan2",
    of_two(np.arctan2),
    slopes={
        "self": lambda self, other: _over_squared_radius(other, self, other),
        "other": lambda self, other: _over_squared_radius(-self, self, other),
    },
    **REAL_FLOAT,
)
synonym("aten::atan2", "aten::arctan2")
binary(
    "hypot",
    of_two(np.hypot),
    domain=Domain.FLOAT,
    slopes={
        "self": lambda self, result: self / result,
        "other": lambda other, result: other / result,
    },
)


def _logaddexp(self: Array, other: Array) -> Array:
    if self.dtype.kind != "c":
        return np.logaddexp(self, other)
    ordered = self.real > other.real
    high, low = np.where(ordered, self, other), np.where(ordered, other, self)
    return high + np.log1p(np.exp(low - high))


def _sum_of_powers(name: str, formula: Kernel, log_base: float, domain: Domain) -> None:
    slopes: dict[str, Kernel] = {
        "self": lambda self, other: ((self - other) * log_base).sigmoid(),
        "other": lambda self, other: ((other - self) * log_base).sigmoid(),
    }
    binary(name, formula, domain=domain, inplace=False, slopes=slopes)


_sum_of_powers("logaddexp", _logaddexp, 1, Domain.INEXACT)
_sum_of_powers("logaddexp2", of_two(np.logaddexp2), _LN2, Domain.FLOAT)


def _weighted_logarithm(name: str, logarithm: np.ufunc, shift: int, inplace: bool) -> None:
    """Declare `self * log(other + shift)`, taken as zero where `self` is."""

    def formula(self: Array, other: Array) -> Array:
        return np.where((self == 0) & ~np.isnan(other), 0, self * logarithm(other))

    def to_self(grad: Tensor, self: Tensor, other: AnyTensor) -> Tensor:
        product = getattr(aten, name)(grad, other)
        return product.masked_fill((self == 0) & (other <= -shift), 0)

    grads = {"self": to_self, "other": lambda grad, self, other: grad * self / (other + shift)}
    binary(f"{name}.Tensor", formula, numbers="either", inplace=inplace, grads=grads, **REAL_FLOAT)


_weighted_logarithm("xlogy", np.log, 0, inplace=True)
_weighted_logarithm("special_xlog1py", np.log1p, 1, inplace=False)
synonym("aten::xlogy", "aten::special_xlogy")

unary(
    "special_entr",
    lambda self: np.where(self < 0, -np.inf, np.where(self == 0, 0, -self * np.log(self))),
    lambda self: -1 - self.log(),
    inplace=False,
    **REAL_FLOAT,
)


def _logit_gradient(grad: Tensor, self: Tensor, eps: float | None) -> Tensor:
    inside, steep = (self >= (eps or 0)) & (self <= 1 - (eps or 0)), grad / (self * (1 - self))
    return aten.where(inside, steep, math.nan) if eps is None else passed(steep, inside)


@pointwise(
    "aten::logit(Tensor self, float? eps=None) -> Tensor",
    grads={"self": _logit_gradient},
    **REAL_FLOAT,
)
def logit(self: Array, eps: float | None) -> Array:
    if eps is not None and eps >= 0:
        self = np.where(self < eps, eps, np.minimum(self, 1 - eps))
    return np.log(self / (1 - self))


synonym("aten::logit", "aten::special_logit")

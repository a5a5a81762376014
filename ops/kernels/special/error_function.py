"""The error function, its relatives and inverses, and the normal distribution."""

from __future__ import annotations

import math

import numpy as np

from embervm.ops.core.dtypes import Array
from embervm.ops.core.tensor import Tensor
from embervm.ops.dispatch.functions import aten
from embervm.ops.kernels.support.approximation import (
    REAL_FLOAT,
    either,
    in_double,
    polynomial,
    special,
)
from embervm.ops.registry.pointwise import unary
from embervm.ops.registry.table import synonym

_ROOT_PI, _ROOT_2 = math.sqrt(math.pi), math.sqrt(2)
_PEAK = 2 / _ROOT_PI  # the slope of erf at zero

# The minimax fit of erf(x) = tanh(x P(x²)), whose relative error is below 1e-7 everywhere.
_SINGLE_FIT = (
    1.12837927,
    0.102769056,
    -1.91830678e-4,
    -6.19784751e-4,
    8.76373572e-5,
    -5.66847976e-6,
    1.41852425e-7,
)
_ERF_FIT = [np.array(c, np.float32) for c in _SINGLE_FIT]
# The same fit, rescaled so that the normal distribution is 1 / (1 + exp(x P(x²))).
NORMAL_FIT = [np.array(-_ROOT_2 * c / 2**k, np.float32) for k, c in enumerate(_SINGLE_FIT)]
_TAYLOR = [_PEAK * (-1) ** k / (math.factorial(k) * (2 * k + 1)) for k in range(13)]
_TAYLOR_LIMIT = 0.5
_STEP = 0.5  # the midpoint rule's error is exp(-(π / step)²)


def _erf_near_zero(x: Array) -> Array:
    return x * polynomial(x * x, _TAYLOR)


def _erfcx_of_positive(x: Array) -> Array:
    """The midpoint rule for 2x/π ∫ exp(-t²) / (x² + t²) dt, and the residue of its pole."""
    near = np.minimum(x, 1e100)  # its square must not overflow
    squared, total = near * near, np.zeros_like(x)
    for k in range(13):
        node = ((k + 0.5) * _STEP) ** 2
        total += math.exp(-node) / (squared + node)
    total *= near * (2 * _STEP / math.pi)
    residue = 2 * np.exp(squared) / (1 + np.exp(x * (2 * math.pi / _STEP)))
    return np.where(x < math.pi / _STEP, total + residue, total * (near / x))


def erfcx(x: Array) -> Array:
    mirrored = _erfcx_of_positive(abs(x))
    return np.where(x < 0, 2 * np.exp(x * x) - mirrored, mirrored)


def erfc(x: Array) -> Array:
    tail = _erfcx_of_positive(abs(x)) * np.exp(-x * x)
    return np.where(x < 0, 2 - tail, tail)


def _erf_of_double(x: Array) -> Array:
    return either(
        abs(x) < _TAYLOR_LIMIT, _erf_near_zero, lambda x: np.copysign(1 - erfc(abs(x)), x), x
    )


def erf(self: Array) -> Array:
    if self.dtype != np.float32:
        return in_double(_erf_of_double, self)
    argument = polynomial(self * self, _ERF_FIT)
    argument *= self
    return np.tanh(argument)


def ndtr(x: Array) -> Array:
    return 0.5 * erfc(-x / _ROOT_2)


def _log_ndtr(x: Array) -> Array:
    t = -x / _ROOT_2
    return np.where(x < -1, np.log(0.5 * erfcx(t)) - t * t, np.log1p(-0.5 * erfc(-t)))


def _inverse_log_erfc(target: Array) -> Array:
    """Newton's method, from the root of log erfc(x) ≈ -2x/√π - x²."""
    x = -target / (1 / _ROOT_PI + np.sqrt(1 / math.pi - target))
    for _ in range(5):
        scaled = _erfcx_of_positive(x)
        value = np.where(x < _TAYLOR_LIMIT, np.log1p(-_erf_near_zero(x)), np.log(scaled) - x * x)
        x += (value - target) * scaled / _PEAK
    return np.where(target == -np.inf, np.inf, x)


def _erfinv(y: Array) -> Array:
    return np.copysign(_inverse_log_erfc(np.log1p(-abs(y))), y)


def _ndtri(p: Array) -> Array:
    return np.copysign(_ROOT_2 * _inverse_log_erfc(np.log(2 * np.minimum(p, 1 - p))), p - 0.5)


def normal_density(self: Tensor) -> Tensor:
    return (-0.5 * self * self).exp() / (_ROOT_2 * _ROOT_PI)


def _log_ndtr_slope(self: Tensor, result: Tensor) -> Tensor:
    return aten.exp(-0.5 * self * self - result) / (_ROOT_2 * _ROOT_PI)


unary("erf", erf, lambda self: _PEAK * (-self * self).exp(), blocked=True, **REAL_FLOAT)
special("erfc", erfc, lambda self: -_PEAK * (-self * self).exp(), inplace=True)
special("erfinv", _erfinv, lambda result: (result * result).exp() / _PEAK, inplace=True)
special("special_erfcx", erfcx, lambda self, result: 2 * self * result - _PEAK)
special("special_ndtr", ndtr, normal_density)
special("special_log_ndtr", _log_ndtr, _log_ndtr_slope)
special("special_ndtri", _ndtri, lambda result: 1 / normal_density(result))

for _name in ("erf", "erfc", "erfinv"):
    synonym(f"aten::{_name}", f"aten::special_{_name}")

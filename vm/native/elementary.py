"""Ufuncs that have no instruction, as expressions over those that do. All are good to a few ulp."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from embervm.vm.native.tensors import DERIVED, Map, Number, Unsupported

_LN2_HIGH = 0.693359375  # has few bits, so its products with whole numbers are exact
_LN2_LOW = math.log(2) - _LN2_HIGH


def _horner(x: Any, coefficients: Sequence[float]) -> Any:
    total: Any = coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        total = x * total + coefficient
    return total


def clip(x: Any, low: Any, high: Any) -> Any:
    for name, bound, unbounded in (("maximum", low, -math.inf), ("minimum", high, math.inf)):
        if not (isinstance(bound, Number) and bound.value == unbounded):
            x = Map(name, x, bound)
    return x


def _split(x: Any, low: float, high: float) -> tuple[Any, Any]:
    """`n` and `e^r - 1`, where `x = n ln 2 + r`."""
    x = clip(x, low, high)
    n = np.rint(x * math.log2(math.e))
    r = x - n * _LN2_HIGH - n * _LN2_LOW
    return n, r * r * _horner(r, [1 / math.factorial(k) for k in range(2, 8)]) + r


def exp(x: Any) -> Any:
    """Results below the smallest normal number become 0."""
    n, rest = _split(x, -87.5, 89.0)
    half = Map("power_of_two", n - 1)  # 2^128 itself would overflow, and 2^-127 gives 0
    return (rest * half + half) * 2


def decay(x: Any) -> Any:
    """`exp` of what is not above zero, which is less work. Softmax needs no more."""
    x = clip(x, -87.7, Number(math.inf))
    n = np.rint(x * math.log2(math.e))
    r = x - n * _LN2_HIGH - n * _LN2_LOW
    return _horner(r, [1 / math.factorial(k) for k in range(7)]) * Map("power_of_two", n)


def expm1(x: Any) -> Any:
    n, rest = _split(x, -30.0, 89.0)
    half = Map("power_of_two", n - 1)
    return np.copysign((rest * half + (half - 0.5)) * 2, x)


def tanh(x: Any) -> Any:
    n, rest = _split(x + x, -20.0, 20.0)
    scale = Map("power_of_two", n)
    below = rest * scale + (scale - 1)
    return np.copysign(below / (below + 2), x)  # for the sake of -0


def log(x: Any) -> Any:
    tiny = x < 1e-30
    normal = np.where(tiny, x * 2.0**64, x)
    n = np.minimum(Map("exponent", normal * math.sqrt(0.5)) + 1, 128)
    mantissa = normal * Map("power_of_two", 2 - n) * 0.25
    s = (mantissa - 1) / (mantissa + 1)
    value = 2 * s * _horner(s * s, [1 / k for k in range(1, 11, 2)])
    value = value + np.where(tiny, n - 64, n) * math.log(2)
    return np.where(x > 0, np.where(x < math.inf, value, x), np.where(x == 0, -math.inf, math.nan))


def log1p(x: Any) -> Any:
    whole = x + 1
    usual = np.where(whole < 1e30, log(whole) * (x / (whole - 1)), log(whole))
    return np.where(whole == 1, x, usual)


def power(x: Any, exponent: Any) -> Any:
    known = getattr(exponent, "value", None)
    if known is None or abs(known) not in (0.5, 1, 2, 3, 4):
        raise Unsupported("a power that is not small")
    value = np.sqrt(x) if abs(known) == 0.5 else math.prod([x] * (int(abs(known)) - 1), start=x)
    return value if known > 0 else 1 / value


DERIVED.update(
    {function.__name__: function for function in (clip, exp, expm1, tanh, log, log1p, power)},
    square=lambda x: x * x,
    reciprocal=lambda x: 1 / x,
    positive=lambda x: x,
    fabs=np.absolute,
    log10=lambda x: log(x) * (1 / math.log(10)),
    log2=lambda x: log(x) * (1 / math.log(2)),
    isnan=lambda x: x != x,
    logical_not=lambda x: x == 0,
    logical_and=lambda a, b: (a != 0) * (b != 0),
    logical_or=lambda a, b: np.maximum(a != 0, b != 0),
)

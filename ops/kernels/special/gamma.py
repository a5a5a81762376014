"""The gamma function's logarithm and its derivatives, the incomplete forms, and Hurwitz's zeta."""

from __future__ import annotations

import math
from typing import NoReturn

import numpy as np

from embervm.ops.core import dtypes, layouts
from embervm.ops.core.dtypes import Array
from embervm.ops.core.limits import checkpoint, paced
from embervm.ops.core.tensor import AnyTensor, Tensor
from embervm.ops.dispatch.functions import aten, wrapper
from embervm.ops.kernels.special.error_function import erfc
from embervm.ops.kernels.support.approximation import (
    REAL_FLOAT,
    either,
    in_double,
    polynomial,
    special,
)
from embervm.ops.registry.operator import Kernel
from embervm.ops.registry.pointwise import Domain, binary, cast, pointwise
from embervm.ops.registry.table import composite, op, synonym
from embervm.ops.registry.variants import check_fits

# Each asymptotic series below needs an argument of about `_SHIFT`, which a recurrence gives it.
_SHIFT = 10
_BERNOULLI = {2: 1 / 6, 4: -1 / 30, 6: 1 / 42, 8: -1 / 30, 10: 5 / 66, 12: -691 / 2730, 14: 7 / 6}
_EPSILON = 2.0**-52
_MANY_EVENTS = 1e5  # beyond this, the iterations for the incomplete gamma function are too long


def _stirling_remainder(x: Array) -> Array:
    return polynomial(1 / (x * x), [b / (k * (k - 1)) for k, b in _BERNOULLI.items()]) / x


def _lgamma_of_positive(x: Array) -> Array:
    small = x < _SHIFT
    rising = np.where(small, math.prod(x + k for k in range(_SHIFT)), 1)
    z = x + _SHIFT * small
    stirling = (z - 0.5) * (np.log(z) - 1) + (math.log(2 * math.pi) - 1) / 2
    return np.where((x == 1) | (x == 2), 0, stirling + _stirling_remainder(z) - np.log(rising))


def lgamma(x: Array) -> Array:
    value = _lgamma_of_positive(abs(x))
    reflected = np.log(math.pi / abs(np.sin(math.pi * (x - np.rint(x))))) - np.log(-x) - value
    return np.where(np.isinf(x), np.inf, np.where(x < 0, reflected, value))


def _digamma(x: Array) -> Array:
    z = np.where(x < 0, 1 - x, x)
    steps, z = 1 / z + sum(1 / (z + k) for k in range(1, _SHIFT)), z + _SHIFT
    series = polynomial(1 / (z * z), [0, *(b / k for k, b in _BERNOULLI.items())])
    value = np.log(z) - 0.5 / z - series - steps
    fraction = x - np.rint(x)
    reflected = np.where(fraction == 0, np.nan, value - math.pi / np.tan(math.pi * fraction))
    return np.where(x < 0, reflected, value)


def _zeta_of_positive(s: Array, q: Array) -> Array:
    """The first terms, and the Euler-Maclaurin formula for the rest."""
    head, z = sum((q + k) ** -s for k in range(2 * _SHIFT)), q + 2 * _SHIFT
    tail, factor = 0.5, s / z
    for k, bernoulli in _BERNOULLI.items():
        tail += bernoulli / math.factorial(k) * factor
        factor = factor * ((s + k - 1) / z) * ((s + k) / z)
    power = z**-s
    return head + z ** (1 - s) / (s - 1) + np.where(power == 0, 0, power * tail)


def _zeta_of_negative(s: Array, q: Array) -> Array:
    """The terms with a negative base are those of two more sums, mirrored."""
    fraction = q - np.floor(q)
    mirrored = _zeta_of_positive(s, np.ceil(q) - q) - _zeta_of_positive(s, 1 - q)
    return np.where(fraction == 0, np.inf, _zeta_of_positive(s, fraction) + (-1.0) ** s * mirrored)


def _zeta(s: Array, q: Array) -> Array:
    value = either(q <= 0, _zeta_of_negative, _zeta_of_positive, s, q)
    return np.where(s == 1, np.inf, np.where(s < 1, np.nan, value))


def _polygamma(n: int, x: Array) -> Array:
    if n == 0:
        return _digamma(x)
    signed_factorial = -np.prod(-np.arange(1.0, n + 1))
    return signed_factorial * _zeta(np.full_like(x, n + 1), x)


special("lgamma", lgamma, lambda self: self.digamma(), inplace=True)
special("digamma", _digamma, lambda self: aten.polygamma(1, self), inplace=True)


@op(
    "aten::polygamma(int n, Tensor self) -> Tensor",
    grads={"self": lambda grad, n, self: grad * aten.polygamma(n + 1, self)},
    order=layouts.elementwise,
)
def polygamma(n: int, self: Array) -> Array:
    if n < 0 or self.dtype.kind == "c":
        raise RuntimeError("polygamma(n, x) does not support negative n or complex x.")
    element = self.dtype if dtypes.is_floating(self.dtype) else dtypes.numpy_dtype(None)
    return in_double(lambda x: _polygamma(n, x), cast(self, element))


@wrapper("polygamma", function=False, method=True)
def polygamma_method(self: Tensor, n: int) -> AnyTensor:
    return aten.polygamma(n, self)


@composite("aten::polygamma_(Tensor(a!) self, int n) -> Tensor(a!)")
def polygamma_(self: Tensor, n: int) -> Tensor:
    result = aten.polygamma(n, self.clone())
    check_fits(result._array, self._array)
    return self.copy_(result)


@pointwise(
    "aten::mvlgamma(Tensor self, int p) -> Tensor",
    slopes={"self": lambda self, p: sum((self - k / 2).digamma() for k in paced(range(p)))},
    order=layouts.row_major,
    **REAL_FLOAT,
)
def mvlgamma(self: Array, p: int) -> Array:
    if p < 1:
        raise RuntimeError("p has to be greater than or equal to 1")
    constant = p * (p - 1) / 4 * math.log(math.pi)
    return in_double(lambda x: constant + sum(lgamma(x - k / 2) for k in paced(range(p))), self)


def _no_derivative() -> NoReturn:
    raise NotImplementedError("the derivative in the first argument is not implemented")


binary(
    "special_zeta",
    lambda self, other: in_double(_zeta, self, other),
    numbers="either",
    inplace=False,
    slopes={
        "self": _no_derivative,
        "other": lambda self, other: -self * aten.special_zeta(self + 1, other),
    },
    **REAL_FLOAT,
)


def _poisson_weight(a: Array, x: Array) -> Array:
    return np.exp(a * np.log(x) - x - lgamma(a))


def _lower_by_series(a: Array, x: Array) -> Array:
    total, term, k = 1 / a, 1 / a, 0
    while (term > _EPSILON * total).any():
        checkpoint()
        k += 1
        term = term * x / (a + k)
        total += term
    return total * _poisson_weight(a, x)


def _upper_by_fraction(a: Array, x: Array) -> Array:
    """Legendre's continued fraction, evaluated from a depth at which it has converged."""
    tail = np.zeros_like(x)
    for k in range(100 + int(4 * math.sqrt(a.max())), 0, -1):
        tail = k * (a - k) / (x - a + 2 * k + 1 + tail)
    return _poisson_weight(a, x) / (x - a + 1 + tail)


def _tail_by_temme(a: Array, x: Array) -> Array:
    """The first terms of the expansion in 1 / a that is uniform in x."""
    excess = (x - a) / a
    side = np.where(x < a + 1, -1, 1)
    eta = np.copysign(np.sqrt(2 * (excess - np.log1p(excess))), excess)
    first = np.where(abs(eta) < 1e-3, eta / 12 - 1 / 3, 1 / excess - 1 / eta)
    correction = first * np.exp(-a * eta * eta / 2) / np.sqrt(2 * math.pi * a)
    return erfc(side * eta * np.sqrt(a / 2)) / 2 + side * correction


def _incomplete_gamma(a: Array, x: Array, upper: bool) -> Array:
    """The smaller of the two parts is computed, and the other is its complement."""
    below, tail = x < a + 1, np.zeros_like(x)
    regular = (a > 0) & (x > 0) & np.isfinite(a) & np.isfinite(x)
    moderate = regular & (a < _MANY_EVENTS)
    for chosen, method in (
        (moderate & below, _lower_by_series),
        (moderate & ~below, _upper_by_fraction),
        (regular & ~moderate, _tail_by_temme),
    ):
        if chosen.any():
            tail[chosen] = method(a[chosen], x[chosen])
    defined = (a >= 0) & (x >= 0) & (regular | (a != x))
    return np.where(defined, np.where((below & (a > 0)) == upper, 1 - tail, tail), np.nan)


def _declare_incomplete(name: str, upper: bool) -> None:
    def density(self: Tensor, other: Tensor) -> Tensor:
        value = ((self - 1) * other.log() - other - self.lgamma()).exp()
        return -value if upper else value

    def formula(self: Array, other: Array) -> Array:
        return in_double(lambda a, x: _incomplete_gamma(a, x, upper), self, other)

    slopes: dict[str, Kernel] = {"self": _no_derivative, "other": density}
    binary(name, formula, domain=Domain.FLOAT, slopes=slopes)


_declare_incomplete("igamma", upper=False)
_declare_incomplete("igammac", upper=True)

synonym("aten::lgamma", "aten::special_gammaln")
synonym("aten::digamma", "aten::special_digamma", "aten::special_psi")
synonym("aten::polygamma", "aten::special_polygamma")
synonym("aten::mvlgamma", "aten::special_multigammaln")
synonym("aten::igamma", "aten::special_gammainc")
synonym("aten::igammac", "aten::special_gammaincc")

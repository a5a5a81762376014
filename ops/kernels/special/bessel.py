"""Bessel functions of orders 0 and 1, and Airy's function.

Each is a power series near zero, and beyond that an integral with a Gaussian weight, for which
the midpoint rule converges geometrically.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial, reduce
from itertools import accumulate

import numpy as np

from embervm.ops.core.dtypes import Array
from embervm.ops.core.tensor import Tensor
from embervm.ops.dispatch.functions import aten
from embervm.ops.kernels.pointwise.elementary import sine_ratio
from embervm.ops.kernels.support.approximation import either, polynomial, special
from embervm.ops.registry.table import synonym

_STEP, _NODES = 0.2, 35
_SERIES_LIMIT = 2  # alternating series lose digits beyond this
_ASYMPTOTIC_LIMIT = 20  # the asymptotic series of I is exact from here


def _gaussian_integral(integrand: Callable[[float], Array]) -> Array:
    """Of exp(-u²) times an even function of u, from zero to infinity."""
    nodes = ((k + 0.5) * _STEP for k in range(_NODES))
    return _STEP * reduce(np.add, (math.exp(-u * u) * integrand(u) for u in nodes))


def _series_terms(order: int, count: int) -> list[float]:
    return [1 / (math.factorial(k) * math.factorial(k + order)) for k in range(count)]


def _i_by_series(order: int, z: Array) -> Array:
    return (z / 2) ** order * polynomial(z * z / 4, _series_terms(order, 36))


def _scaled_i(order: int, x: Array) -> Array:
    def asymptotic(x: Array) -> Array:
        ratios = [((2 * k - 1) ** 2 - 4 * order**2) / (8 * k) for k in range(1, 24)]
        return polynomial(1 / x, np.cumprod([1, *ratios]).tolist()) / np.sqrt(2 * math.pi * x)

    size = abs(x)
    value = either(
        size < _ASYMPTOTIC_LIMIT, lambda x: _i_by_series(order, x) * np.exp(-x), asymptotic, size
    )
    return np.copysign(value, x) if order else value


def _i(order: int, x: Array) -> Array:
    return _scaled_i(order, x) * np.exp(abs(x))


def _k_by_series(order: int, z: Array) -> Array:
    digammas = list(accumulate((1 / k for k in range(1, 16)), initial=-np.euler_gamma))
    terms = [
        t * (digammas[k] + digammas[k + order]) for k, t in enumerate(_series_terms(order, 14))
    ]
    value = (z / 2) ** order / 2 * polynomial(z * z / 4, terms)
    value -= np.log(z / 2) * _i_by_series(order, z)
    return 1 / z - value if order else value


def _scaled_k_by_integral(order: int, z: Array) -> Array:
    def integrand(u: float) -> Array:
        root = np.sqrt(1 + u * u / (2 * z))
        return 2 * u * u * root if order else 1 / root

    return np.sqrt(2 / z) * _gaussian_integral(integrand)


def _scaled_k(order: int, z: Array) -> Array:
    """exp(z) K(z), for real or complex z."""
    value = either(
        abs(z) < _SERIES_LIMIT,
        lambda z: _k_by_series(order, z) * np.exp(z),
        partial(_scaled_k_by_integral, order),
        z,
    )
    return np.where(z == 0, np.inf, value)


def _k(order: int, x: Array) -> Array:
    return _scaled_k(order, x) * np.exp(-x)


def _hankel(order: int, x: Array) -> Array:
    """J(x) + iY(x) for positive x, which is K on the imaginary axis."""
    return 2 / math.pi * (-1j) ** (order + 1) * _k(order, -1j * x)


def _j(order: int, x: Array) -> Array:
    return either(
        abs(x) < _SERIES_LIMIT,
        lambda x: (x / 2) ** order * polynomial(-x * x / 4, _series_terms(order, 14)),
        lambda x: _hankel(order, abs(x)).real * np.sign(x) ** order,
        x,
    )


def _y(order: int, x: Array) -> Array:
    return np.where(x > 0, _hankel(order, x).imag, np.where(x == 0, -np.inf, np.nan))


def _airy_by_series(x: Array) -> Array:
    # Ai'' = x Ai gives each coefficient from the one three places before it.
    terms = [3 ** (-2 / 3) / math.gamma(2 / 3), -(3 ** (-1 / 3)) / math.gamma(1 / 3), 0]
    for k in range(3, 90):
        terms.append(terms[k - 3] / (k * (k - 1)))
    return polynomial(x, terms)


def _airy_by_integral(x: Array) -> Array:
    # Ai(-x) is 2 Re(w Ai(w x)) for w = exp(iπ/3), and the integral converges there.
    turn = np.where(x < 0, np.exp(1j * math.pi / 3), 1)
    root = (turn * abs(x)) ** 0.25
    integral = _gaussian_integral(lambda u: np.cos((u / root) ** 3 / 3))
    value = turn * np.exp(-2 / 3 * (turn * abs(x)) ** 1.5) / (math.pi * root) * integral
    return np.where(x < 0, 2, 1) * value.real


def _airy(x: Array) -> Array:
    return either((x > -7) & (x < _SERIES_LIMIT), _airy_by_series, _airy_by_integral, x)


def _i1_slope(self: Tensor, i0: Tensor, i1: Tensor) -> Tensor:
    return aten.where(self == 0, 0.5, i0 - i1 / self.masked_fill(self == 0, 1))


special("i0", partial(_i, 0), lambda self: aten.special_i1(self), inplace=True)
synonym("aten::i0", "aten::special_i0")
special("special_i1", partial(_i, 1), lambda self, result: _i1_slope(self, self.i0(), result))
special(
    "special_i0e",
    partial(_scaled_i, 0),
    lambda self, result: aten.special_i1e(self) - self.sgn() * result,
)
special(
    "special_i1e",
    partial(_scaled_i, 1),
    lambda self, result: _i1_slope(self, aten.special_i0e(self), result) - self.sgn() * result,
)
special("special_spherical_bessel_j0", lambda x: np.where(np.isinf(x), 0, sine_ratio(x)))
special("special_airy_ai", _airy)

for _order in (0, 1):
    special(f"special_bessel_j{_order}", partial(_j, _order))
    special(f"special_bessel_y{_order}", partial(_y, _order))
    special(f"special_modified_bessel_i{_order}", partial(_i, _order))
    special(f"special_modified_bessel_k{_order}", partial(_k, _order))
    special(f"special_scaled_modified_bessel_k{_order}", partial(_scaled_k, _order))

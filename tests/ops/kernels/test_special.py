"""Special functions against the standard library, tabulated values and their own identities."""

import math
from statistics import NormalDist

import numpy as np
import pytest
from gradients import check_gradients

import embervm as torch
from embervm import special


def at(function, *arguments):
    return function(*(torch.from_numpy(np.array(a, np.float64)) for a in arguments)).numpy()


def assert_close(found, expected, atol=0):
    np.testing.assert_allclose(found, expected, rtol=1e-12, atol=atol)


@pytest.mark.parametrize(
    ("function", "reference", "points"),
    [
        (special.erf, math.erf, [*np.linspace(-7, 7, 99), 1e-200, math.inf]),
        (special.erfc, math.erfc, [*np.linspace(-7, 26, 99), math.inf, -math.inf]),
        (special.gammaln, math.lgamma, [*np.linspace(-9.3, 30, 50), 1, 2, 1e-300, 1e300]),
        (special.ndtri, NormalDist().inv_cdf, [*np.linspace(0.01, 0.99, 30), 1e-300, 0.5]),
    ],
)
def test_agrees_with_the_standard_library(function, reference, points):
    assert_close(at(function, points), [reference(x) for x in points])


@pytest.mark.parametrize(
    ("function", "arguments", "expected"),
    [
        (special.digamma, [1], -np.euler_gamma),
        (special.digamma, [-0.5], 2 - np.euler_gamma - 2 * math.log(2)),
        (lambda x: special.polygamma(1, x), [-0.5], math.pi**2 / 2 + 4),
        (lambda x: special.multigammaln(x, 2), [1.5], math.log(math.pi / 2)),
        (special.zeta, [4, 1], math.pi**4 / 90),
        (special.erfcx, [1e200], 1e-200 / math.sqrt(math.pi)),
        (special.erfinv, [[-1, 2, math.erf(0.7)]], [-math.inf, math.nan, 0.7]),
        (special.log_ndtr, [-20], math.log(math.erfc(20 / math.sqrt(2)) / 2)),
        (special.gammaincc, [2, [0.5, 9]], [1.5 * math.exp(-0.5), 10 * math.exp(-9)]),
        (special.gammainc, [0.5, [0, 2, math.inf]], [0, math.erf(math.sqrt(2)), 1]),
        (special.bessel_j0, [[1, 10]], [0.7651976865579666, -0.2459357644513483]),
        (special.bessel_y0, [[1, 0, -1]], [0.08825696421567696, -math.inf, math.nan]),
        (special.modified_bessel_k0, [1], 0.42102443824070834),
        (special.airy_ai, [[1, -10]], [0.13529241631288141, 0.04024123848644319]),
        (special.chebyshev_polynomial_t, [math.cos(1), [5, 0, -1]], [math.cos(5), 1, 0]),
        (special.shifted_chebyshev_polynomial_u, [2, 2], 35),
        (special.hermite_polynomial_h, [2, 3], 40),
        (special.laguerre_polynomial_l, [1, 2], -0.5),
        (special.legendre_polynomial_p, [2, 3], 17),
    ],
)
def test_known_value(function, arguments, expected):
    assert_close(at(function, *arguments), expected)


def test_bessel_functions_have_their_wronskians():
    x = np.geomspace(0.01, 500, 200)
    j0, j1, y0, y1 = (at(getattr(special, f"bessel_{n}"), x) for n in ("j0", "j1", "y0", "y1"))
    assert_close(j1 * y0 - j0 * y1, 2 / (math.pi * x))
    k0, k1 = at(special.scaled_modified_bessel_k0, x), at(special.scaled_modified_bessel_k1, x)
    assert_close(at(special.i0e, x) * k1 + at(special.i1e, x) * k0, 1 / x)


def test_incomplete_gamma_is_continuous_where_its_method_changes():
    x = 1e5 + np.linspace(-900, 900, 7)
    assert_close(at(special.gammainc, 1e5, x), at(special.gammainc, 1e5 - 1e-9, x), atol=1e-9)


@pytest.mark.parametrize(
    "function",
    [
        *(special.erf, special.erfc, special.erfcx, special.erfinv, special.ndtr, special.ndtri),
        *(special.log_ndtr, special.gammaln, special.digamma, special.logit, special.entr),
        *(special.i0, special.i0e, special.i1, special.i1e),
        lambda x: special.zeta(3, x) + special.xlog1py(x, x) + (x + 1).mvlgamma(2),
        lambda x: special.gammainc(torch.tensor(2.5), x),
    ],
)
def test_gradient(function):
    check_gradients(function, np.array([0.3, 0.7]), second_order=True)

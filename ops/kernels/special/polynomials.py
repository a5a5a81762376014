"""The classical orthogonal polynomials, each from its three-term recurrence."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from embervm.ops.core.dtypes import Array
from embervm.ops.core.limits import paced
from embervm.ops.kernels.support.approximation import REAL_FLOAT, Function, in_double
from embervm.ops.registry.pointwise import pointwise

# The polynomial of degree k + 1, from k, x, and those of degrees k and k - 1.
Recurrence = Callable[[int, Array, Array, Array], Array]


def _family(name: str, first: Function, step: Recurrence, shifted: bool = False) -> None:
    """Declare the family whose polynomials of degrees 0 and 1 are 1 and `first`."""

    def evaluate(x: Array, n: Array) -> Array:
        x, degree = 2 * x - 1 if shifted else x, np.trunc(n)
        previous, current = np.ones_like(x), first(x)
        result = np.where(degree > 0, current, degree == 0)
        for k in paced(range(1, int(degree.max(initial=0, where=np.isfinite(degree))))):
            previous, current = current, step(k, x, current, previous)
            np.copyto(result, current, where=degree > k)
        return result

    schema = f"aten::special_{name}(Tensor x, Tensor n) -> Tensor"
    declare = pointwise(schema, operands=2, numbers="either", inplace=False, grads={}, **REAL_FLOAT)
    declare(lambda x, n: in_double(evaluate, x, n))


def _chebyshev(kind: str, first: Function) -> None:
    for prefix in ("", "shifted_"):
        name = f"{prefix}chebyshev_polynomial_{kind}"
        _family(name, first, lambda k, x, p, q: 2 * x * p - q, shifted=bool(prefix))


_chebyshev("t", lambda x: x)
_chebyshev("u", lambda x: 2 * x)
_chebyshev("v", lambda x: 2 * x - 1)
_chebyshev("w", lambda x: 2 * x + 1)
_family("hermite_polynomial_h", lambda x: 2 * x, lambda k, x, p, q: 2 * (x * p - k * q))
_family("hermite_polynomial_he", lambda x: x, lambda k, x, p, q: x * p - k * q)
_family(
    "laguerre_polynomial_l",
    lambda x: 1 - x,
    lambda k, x, p, q: ((2 * k + 1 - x) * p - k * q) / (k + 1),
)
_family(
    "legendre_polynomial_p", lambda x: x, lambda k, x, p, q: ((2 * k + 1) * x * p - k * q) / (k + 1)
)

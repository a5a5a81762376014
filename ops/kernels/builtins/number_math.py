"""The functions of `math` and `cmath`. Outside its domain, a function gives infinity or NaN."""

from __future__ import annotations

import cmath
import math

from embervm.ops.kernels.builtins.numbers import TOTAL, as_int64, fit, ieee, or_ieee, wrap
from embervm.ops.registry.table import expressions

# Where `math` does not raise, as a test that is cheaper than catching the error.
_FINITE, _ANYWHERE = "a - a == 0.0", ""
_DOMAINS = {
    "sqrt": "a >= 0.0",
    "exp": "a < 709.0",
    "expm1": "a < 709.0",
    "exp2": "a < 1023.0",
    "log": "a > 0.0",
    "log2": "a > 0.0",
    "log10": "a > 0.0",
    "log1p": "a > -1.0",
    "sin": _FINITE,
    "cos": _FINITE,
    "tan": _FINITE,
    "asin": "-1.0 <= a <= 1.0",
    "acos": "-1.0 <= a <= 1.0",
    "sinh": "-709.0 < a < 709.0",
    "cosh": "-709.0 < a < 709.0",
    "acosh": "a >= 1.0",
    "atanh": "-1.0 < a < 1.0",
    **dict.fromkeys(("atan", "tanh", "asinh", "erf", "erfc", "cbrt", "fabs", "ulp"), _ANYWHERE),
    **dict.fromkeys(("degrees", "radians", "gamma", "lgamma"), _ANYWHERE),
}
_ON_COMPLEX = [name for name in _DOMAINS if hasattr(cmath, name)]
_TESTS = ("isnan", "isinf", "isfinite")

# The operator for a function, where that is not `aten::NAME`.
MATH_NAMES = {
    "math.remainder": "aten::mathremainder",
    "cmath.phase": "aten::angle.complex",
    "cmath.rect": "aten::polar.float",
    "cmath.polar": "aten::_to_polar",
    "cmath.log": "aten::_complex_log",
    **{f"cmath.{name}": f"aten::{name}.complex" for name in _ON_COMPLEX if name != "log"},
}


def gamma(a: float) -> float:
    try:
        return math.gamma(a)
    except (ValueError, OverflowError):
        return math.nan if a <= -1 else math.copysign(math.inf, a)


def lgamma(a: float) -> float:
    try:
        return math.lgamma(a)
    except (ValueError, OverflowError):
        return math.inf


def ldexp(x: float, i: int) -> float:
    try:
        return math.ldexp(x, i)
    except OverflowError:
        return math.copysign(math.inf, x)


# Products of this many consecutive ints are multiples of 2 ** 64, so they wrap to zero.
_VANISHING_RUN = 66


def comb(n: int, k: int) -> int:
    return fit(1 << 64 if min(k, n - k) > 64 else math.comb(n, k))


_divide = or_ieee(lambda a, b: a / b, "divide")
_log, _complex_log = or_ieee(math.log, "log"), or_ieee(cmath.log, "log")

expression = expressions(
    {
        **{name: value for name, value in vars(math).items() if not name.startswith("_")},
        **{f"complex_{name}": or_ieee(getattr(cmath, name), name) for name in _ON_COMPLEX},
        **{f"complex_{name}": getattr(cmath, name) for name in (*_TESTS, "isclose", "rect")},
        **{f.__name__: f for f in (gamma, lgamma, ldexp, comb, ieee, wrap, fit)},
        "log_to_base": lambda a, base: _divide(_log(a), _log(base)),
        "complex_log_to_base": lambda a, base: _divide(_complex_log(a), _complex_log(base)),
    }
)

for _name, _domain in _DOMAINS.items():
    _text = f"{_name}(a) if {_domain} else ieee('{_name}', a)" if _domain else f"{_name}(a)"
    expression(f"aten::{_name}.float(float a) -> float", _text, tags=TOTAL)
for _name in _ON_COMPLEX:
    expression(f"aten::{_name}.complex(complex a) -> complex", f"complex_{_name}(a)", tags=TOTAL)
for _name in _TESTS:
    expression(f"aten::{_name}.float(float a) -> bool", f"{_name}(a)", tags=TOTAL)
    expression(f"aten::{_name}.complex(complex a) -> bool", f"complex_{_name}(a)", tags=TOTAL)

for _name in ("floor", "ceil", "trunc"):
    expression(f"aten::{_name}.int(int a) -> int", "a", tags=TOTAL)
    expression(f"aten::{_name}.float(float a) -> int", as_int64(f"{_name}(a)", "fit"))
    expression(f"aten::{_name}.number(Scalar a) -> int", f"fit({_name}(a))")

_TOLERANCES = "*, float rel_tol=1e-09, float abs_tol=0."
_TOTAL_FUNCTIONS = {
    "atan2.float(float a, float b) -> float": "atan2(a, b)",
    "copysign.float(float a, float b) -> float": "copysign(a, b)",
    "nextafter.float(float a, float b) -> float": "nextafter(a, b)",
    "hypot.float(float a, float b) -> float": "hypot(a, b)",
    "hypot.space(float a, float b, float c) -> float": "hypot(a, b, c)",
    "fmod.float(float a, float b) -> float": f"fmod(a, b) if b and {_FINITE} else nan",
    "mathremainder(float a, float b) -> float": f"remainder(a, b) if b and {_FINITE} else nan",
    "log.float_float(float a, float b) -> float": "log_to_base(a, b)",
    "log.complex_complex(complex a, complex b) -> complex": "complex_log_to_base(a, b)",
    "_complex_log(complex a) -> complex": "complex_log(a)",
    "_complex_log.base(complex a, complex b) -> complex": "complex_log_to_base(a, b)",
    "ldexp(float x, int i) -> float": "ldexp(x, i)",
    "frexp(float a) -> (float, int)": "frexp(a)",
    "modf(float a) -> (float, float)": "modf(a)",
    "gcd.int(int a, int b) -> int": "wrap(gcd(a, b))",
    "lcm.int(int a, int b) -> int": "wrap(lcm(a, b))",
    "prod.int(int[] iterable, *, int start=1) -> int": "wrap(prod(iterable, start=start))",
    "prod.float(float[] iterable, *, float start=1.) -> float": "prod(iterable, start=start)",
    "angle.float(float a) -> float": "atan2(0.0, a)",
    "angle.complex(complex a) -> float": "atan2(a.imag, a.real)",
    "_to_polar(complex a) -> (float, float)": "(hypot(a.real, a.imag), atan2(a.imag, a.real))",
}
_PARTIAL_FUNCTIONS = {
    "factorial.int(int a) -> int": f"wrap(factorial(min(a, {_VANISHING_RUN})))",
    "perm(int n, int k) -> int": f"wrap(perm(n, min(k, {_VANISHING_RUN})))",
    "comb(int n, int k) -> int": "comb(n, k)",
    "isqrt(int n) -> int": "isqrt(n)",
    "fsum(float[] seq) -> float": "fsum(seq)",
    "dist.float(float[] p, float[] q) -> float": "dist(p, q)",
    "polar.float(float a, float b) -> complex": "complex_rect(a, b)",
    f"isclose.float(float a, float b, {_TOLERANCES}) -> bool": (
        "isclose(a, b, rel_tol=rel_tol, abs_tol=abs_tol)"
    ),
    f"isclose.complex(complex a, complex b, {_TOLERANCES}) -> bool": (
        "complex_isclose(a, b, rel_tol=rel_tol, abs_tol=abs_tol)"
    ),
}
for _schema, _text in (_TOTAL_FUNCTIONS | _PARTIAL_FUNCTIONS).items():
    expression(f"aten::{_schema}", _text, tags=TOTAL if _schema in _TOTAL_FUNCTIONS else ())

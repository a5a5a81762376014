"""Exponentials and logarithms on vectors of float32 or float64. All are good to a few ulp."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from embervm.vm.native.llvm.assembler import C_INT, FLOAT, INT, SINGLE, Operand, Word


class _Format(NamedTuple):
    integer: str
    fraction: int  # bits
    bias: int
    ln2_high: float  # has few bits, so its products with whole numbers are exact
    ln2_low: float
    exp_terms: int
    log_terms: int


_FORMATS = {
    SINGLE: _Format(C_INT, 23, 127, 0.693359375, math.log(2) - 0.693359375, 7, 5),
    FLOAT: _Format(INT, 52, 1023, 0.6931471803691238, 1.9082149292705877e-10, 13, 11),
}


def fma(a: Word, b: Operand, c: Operand) -> Word:
    return a.intrinsic("fmuladd", b, c)


def _horner(x: Word, coefficients: Sequence[float]) -> Word:
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = fma(x, total, coefficient)
    return total


def _clamped(x: Word, low: float, high: float) -> Word:
    """A NaN passes."""
    x = (x < low).choose(low, x)
    return (x > high).choose(high, x)


def _reduced(x: Word, bias: int) -> tuple[Word, Word]:
    """For `x = n ln 2 + r`: an integer with `n + bias` in its low bits, and `r`."""
    form = _FORMATS[x.element]
    magic = 1.5 * 2.0**form.fraction + bias  # adding it rounds to a whole number
    shifted = fma(x, math.log2(math.e), magic)
    n = shifted - magic
    return shifted.cast("bitcast", form.integer), fma(n, -form.ln2_low, fma(n, -form.ln2_high, x))


def _taylor(r: Word, first: int) -> Word:
    last = _FORMATS[r.element].exp_terms
    return _horner(r, [1 / math.factorial(k) for k in range(first, last + 1)])


def exp(x: Word) -> Word:
    """The power of two comes in two halves, so that results reach down through the subnormals."""
    form = _FORMATS[x.element]
    lowest = -(form.bias + form.fraction + 1) * math.log(2)
    biased, r = _reduced(_clamped(x, lowest, (form.bias + 1.4) * math.log(2)), 2 * form.bias)
    first = (biased >> 1) << form.fraction
    # Underflowing to zero would take some processors a hundred cycles, and masks do it often.
    second = (x < lowest).choose(0, (biased << form.fraction) - first)
    return _taylor(r, 0) * first.cast("bitcast", x.element) * second.cast("bitcast", x.element)


def _half_expm1(x: Word, high: float) -> Word:
    form = _FORMATS[x.element]
    biased, r = _reduced(_clamped(x, -form.fraction, high), form.bias - 1)
    half = (biased << form.fraction).cast("bitcast", x.element)
    return fma(fma(r * r, _taylor(r, 2), r), half, half - 0.5)


def expm1(x: Word) -> Word:
    high = (_FORMATS[x.element].bias + 1.4) * math.log(2)
    return (_half_expm1(x, high) * 2).intrinsic("copysign", x)


def tanh(x: Word) -> Word:
    half = _half_expm1(x + x, _FORMATS[x.element].fraction)
    return (half / (half + 1)).intrinsic("copysign", x)  # for the sake of -0


def _log_parts(x: Word) -> tuple[Word, Word]:
    """For a positive `x = 2^n m`: `n` and `log m`."""
    form, element = _FORMATS[x.element], x.element
    is_tiny = x < 2.0 ** (1 - form.bias)
    bits = is_tiny.choose(x * 2.0**64, x).cast("bitcast", form.integer)
    root_half = (form.bias - 1 << form.fraction) + int((math.sqrt(2) - 1) * 2**form.fraction)
    exponent = (bits - root_half) >> form.fraction
    mantissa = (bits - (exponent << form.fraction)).cast("bitcast", element)
    s = (mantissa - 1) / (mantissa + 1)
    series = _horner(s * s, [2 / (2 * k + 1) for k in range(form.log_terms)])
    n = exponent.cast("trunc", C_INT).cast("sitofp", element)
    return is_tiny.choose(n - 64, n), s * series


def _where_defined(x: Word, value: Word) -> Word:
    return (x > 0).choose(
        (x < math.inf).choose(value, x), x.eq(0).choose(x.like(-math.inf), math.nan)
    )


def log(x: Word) -> Word:
    form, (n, rest) = _FORMATS[x.element], _log_parts(x)
    return _where_defined(x, fma(n, form.ln2_high, fma(n, form.ln2_low, rest)))


def log2(x: Word) -> Word:
    n, rest = _log_parts(x)
    return _where_defined(x, fma(rest, math.log2(math.e), n))


def log1p(x: Word) -> Word:
    """The quotient makes up for the rounding of `1 + x`."""
    whole = x + 1
    correction = (whole < 1e30).choose(x / (whole - 1), 1)
    return whole.eq(1).choose(x, log(whole) * correction)

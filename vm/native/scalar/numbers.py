"""Native lowerings of arithmetic and `math`. Each gives what its kernel in the table gives."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial

from embervm.vm.native.llvm.assembler import FLOAT, INT, Word
from embervm.vm.native.scalar.lowerings import Site, lowers

_REALS, _NUMBERS = "ff|if|fi", "[if][if]"
_COMPARISONS = {"eq": Word.eq, "ne": Word.ne} | {
    name: getattr(operator, name) for name in ("lt", "le", "gt", "ge")
}
_INTRINSICS = "sqrt exp exp2 log log2 log10 sin cos fabs"
_FROM_LIBM = "expm1 log1p tan asin acos atan sinh cosh tanh asinh acosh atanh erf erfc cbrt"


def _total(names: str, operands: str, formula: Callable[..., Word]) -> None:
    """Declare an operator that cannot fail."""
    lowers(names, operands)(lambda site, *args: formula(*args))


def _on_floats(formula: Callable[..., Word]) -> Callable[..., Word]:
    return lambda *args: formula(*(arg.as_float() for arg in args))


def _math(name: str, *args: Word) -> Word:
    floats = [arg.as_float() for arg in args]
    return args[0].code.call(name, *floats, gives=FLOAT, promises="nounwind memory(none)")


def _absolute(a: Word) -> Word:
    return _math("llvm.fabs.f64", a) if a.type == FLOAT else (a < 0).choose(-a, a)


for _name in ("add", "sub", "mul"):
    _total(f"aten::{_name}", "ii", getattr(operator, _name))
    _total(f"aten::{_name}", _REALS, _on_floats(getattr(operator, _name)))
for _name in ("__and__", "__or__", "__xor__"):
    _total(f"aten::{_name}", "ii|bb", getattr(operator, _name))
_total("aten::neg", "[if]", operator.neg)
_total("aten::positive", "[if]", lambda a: a)
_total("prim::abs", "[if]", _absolute)
_total("aten::__not__", "b", operator.invert)
_total("aten::bitwise_not", "i", operator.invert)
_total("aten::bit_count", "i", lambda a: a.code.call("llvm.ctpop.i64", _absolute(a)))
_total("aten::bit_length", "i", lambda a: -a.code.call("llvm.ctlz.i64", _absolute(a), False) + 64)
_total("aten::__derive_index", "iii", lambda index, start, step: start + index * step)


@lowers("aten::__lshift__", "ii")
def _shift_left(site: Site, a: Word, b: Word) -> Word:
    site.require(b >= 0)
    return (b < 64).choose(a << (b & 63), 0)


@lowers("aten::__rshift__", "ii")
def _shift_right(site: Site, a: Word, b: Word) -> Word:
    site.require(b >= 0)
    return a >> b.at_most(63)


# Division


def _disagree(remainder: Word, divisor: Word) -> Word:
    """Whether the machine's remainder has another sign than Python's, which is the divisor's."""
    zero = 0.0 if remainder.type == FLOAT else 0
    return remainder.ne(zero) & ((remainder < zero) ^ (divisor < zero))


@lowers("aten::divmod", "ii")
def _divmod(site: Site, a: Word, b: Word) -> tuple[Word, Word]:
    if b.text.isdigit() and int(b.text).bit_count() == 1:  # LLVM does not find this by itself
        return a >> (int(b.text).bit_length() - 1), a & (b - 1)
    site.require(b.ne(0))
    negates = b.eq(-1)  # the one division that can overflow, which would trap
    divisor = negates.choose(1, b)
    quotient, remainder = negates.choose(-a, a // divisor), a % divisor
    is_off = _disagree(remainder, b)
    return quotient - is_off.bits(), remainder + is_off.choose(b, 0)


def _float_remainder(a: Word, b: Word) -> Word:
    remainder = a % b
    signed = _math("llvm.copysign.f64", remainder, b)
    return _disagree(remainder, b).choose(remainder + b, signed)


lowers("aten::floordiv", "ii")(lambda site, a, b: _divmod(site, a, b)[0])
lowers("aten::remainder", "ii")(lambda site, a, b: _divmod(site, a, b)[1])
_total("aten::div", _NUMBERS, _on_floats(operator.truediv))
_total("aten::floordiv", _REALS, _on_floats(lambda a, b: _math("llvm.floor.f64", a / b)))
_total("aten::remainder", _REALS, _on_floats(_float_remainder))


@lowers("aten::gcd", "ii")
def _gcd(site: Site, a: Word, b: Word) -> Word:
    larger, smaller = site.code.variable(_absolute(a)), site.code.variable(_absolute(b))
    with site.code.repeat(lambda: smaller.get().ne(0)):
        a, b = larger.get(), smaller.get()
        larger.set(b)
        smaller.set(a - a.unsigned_divide(b) * b)
    return larger.get()


# Order


def _compare(test: Callable[..., Word], a: Word, b: Word) -> Word:
    if a.type == b.type:
        return test(a, b) if a.type == FLOAT else test(a.bits(), b.bits())
    return test(_excess(a, b), 0.0) if a.type == INT else test(-_excess(b, a), 0.0)


def _excess(whole: Word, real: Word) -> Word:
    """A float with the sign of `whole - real`, even where `whole` has more than 53 bits."""
    rounded = whole.as_float()
    exact = ((whole & -2048).as_float() - real) + (whole & 2047).as_float()
    return rounded.eq(real).choose(exact, rounded - real)


def _extreme(beats: Callable[..., Word], a: Word, b: Word) -> Word:
    options = (a, b) if a.type == b.type else (a.as_float(), b.as_float())
    return _compare(beats, a, b).choose(*options)


for _name, _test in _COMPARISONS.items():
    _total(f"aten::{_name}", f"{_NUMBERS}|bb", partial(_compare, _test))
_total("prim::min", f"{_NUMBERS}|bb", partial(_extreme, operator.lt))
_total("prim::max", f"{_NUMBERS}|bb", partial(_extreme, operator.gt))

# Conversions


@lowers("aten::Bool", "[ifb]")
def truth(site: Site, a: Word) -> Word:
    return a.ne(0.0 if a.type == FLOAT else 0)


def _whole(rounding: str, site: Site, a: Word) -> Word:
    site.require((a >= -(2.0**63)) & (a < 2.0**63))
    return _math(f"llvm.{rounding}.f64", a).cast("fptosi", INT)


for _name in ("floor", "ceil", "trunc"):
    _total(f"aten::{_name}", "i", lambda a: a)
    lowers(f"aten::{_name}", "f")(partial(_whole, _name))
lowers("aten::Int", "f")(partial(_whole, "trunc"))
_total("aten::Int", "[ib]", Word.bits)
_total("aten::Float", "[ifb]", Word.as_float)
_total("aten::round", "[if]", partial(_math, "llvm.rint.f64"))

# math

for _name in _INTRINSICS.split():
    _total(f"aten::{_name}", "f", partial(_math, f"llvm.{_name}.f64"))
for _name in _FROM_LIBM.split():
    _total(f"aten::{_name}", "f", partial(_math, _name))
for _name in ("atan2", "hypot", "nextafter", "copysign"):
    _total(f"aten::{_name}", "ff", partial(_math, _name))
_total("aten::fmod", "ff", operator.mod)
_total("aten::log", "ff", lambda a, base: _math("llvm.log.f64", a) / _math("llvm.log.f64", base))
_total("aten::degrees", "f", lambda a: a * (180 / math.pi))
_total("aten::radians", "f", lambda a: a * (math.pi / 180))
_total("aten::isnan", "f", lambda a: a.ne(a))
_total("aten::isinf", "f", lambda a: _absolute(a).eq(math.inf))
_total("aten::isfinite", "f", lambda a: _absolute(a) < math.inf)


@lowers("aten::pow", _NUMBERS)
def _power(site: Site, a: Word, b: Word) -> Word:
    site.require(~(a.as_float().eq(0.0) & (b.as_float() < 0.0)))
    return _math("llvm.pow.f64", a, b)

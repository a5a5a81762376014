"""Arithmetic on Python numbers, with the behaviour of int64 and of IEEE doubles.

Each operator is an expression that compiled code inlines. Its usual path is one Python operation;
overflow and division by zero branch off to a function.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from embervm.ops.core.dtypes import Number
from embervm.ops.registry.operator import Tag
from embervm.ops.registry.table import expressions, synonym

TOTAL = frozenset({Tag.never_raises})
ORDERINGS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">="}
EQUALITIES = {"eq": "==", "ne": "!="}

_SIGN_BIT, _ALL_BITS = 1 << 63, (1 << 64) - 1
_ONE_DIGIT = (1 << 30) - 1  # CPython compares ints up to this size fastest
_NOT_HIGH, _NOT_LOW = f"< {_ONE_DIGIT}", f"> -{_ONE_DIGIT}"


def wrap(number: Number) -> Number:
    """An int's low 64 bits as a signed number. Other numbers pass."""
    if type(number) is not int or number.bit_length() < 64:
        return number
    return ((number + _SIGN_BIT) & _ALL_BITS) - _SIGN_BIT


def fit(number: int) -> int:
    if not -_SIGN_BIT <= number < _SIGN_BIT:
        raise OverflowError("the number is too large for a 64-bit int")
    return number


def as_int64(text: str, overflow: str = "wrap") -> str:
    """The expression `text`, with `overflow` applied to a result that may be too large."""
    return f"r if (r := {text}) {_NOT_HIGH} and r {_NOT_LOW} else {overflow}(r)"


# A step by a literal can overflow at one end only.
_INT_ARITHMETIC = {
    "a + b": f"r if (r := a + b) {_NOT_HIGH} and (known(b >= 0) or r {_NOT_LOW}) else wrap(r)",
    "a - b": f"r if (r := a - b) {_NOT_LOW} and (known(b >= 0) or r {_NOT_HIGH}) else wrap(r)",
    "a * b": as_int64("a * b"),
}


def ieee(ufunc: str, *operands: Number) -> Number:
    """NumPy's infinity or NaN, for operands at which Python raises."""
    with np.errstate(all="ignore"):
        return getattr(np, ufunc)(*(operand * 1.0 for operand in operands)).item()


def or_ieee(function: Callable[..., Number], ufunc: str) -> Callable[..., Number]:
    def total(*operands: Number) -> Number:
        try:
            return function(*operands)
        except (ArithmeticError, ValueError):
            return ieee(ufunc, *operands)

    return total


def floor_divide(a: Number, b: Number) -> Number:
    if isinstance(a, int) and isinstance(b, int):
        return wrap(a // b)
    quotient: Any = a / b if b else ieee("divide", a, b)
    return quotient // 1.0 if math.isfinite(quotient) else quotient


def power(a: float, b: float) -> Number:
    if a == 0 and b < 0:
        raise ZeroDivisionError("0.0 cannot be raised to a negative power")
    try:
        return math.pow(a, b)
    except (ArithmeticError, ValueError):
        return ieee("power", a, b)


expression = expressions(
    {
        "wrap": wrap,
        "fit": fit,
        "known": bool,
        "ieee": ieee,
        "nan": math.nan,
        "floor_divide": floor_divide,
        "power": power,
        "complex_power": or_ieee(lambda a, b: pow(complex(a), b), "power"),
        "hypot": math.hypot,
    }
)

Pair = tuple[str, ...]
_INTS, _BOOLS, _SCALARS = [("int", "int")], [("bool", "bool")], [("Scalar", "Scalar")]
_FLOATS, _MIXED = [("float", "float")], [("int", "float"), ("float", "int")]
_REALS = _FLOATS + _MIXED
_COMPLEX = [p for p in itertools.product(("complex", "float", "int"), repeat=2) if "complex" in p]


def _overload(*operands: str) -> str:
    """Tensor operators have taken the overload name "Scalar"."""
    return "_".join(dict.fromkeys(operands)).replace("Scalar", "number")


def _binary(name: str, pairs: Iterable[Pair], result: str, text: str, raises: bool = False) -> None:
    for a, b in pairs:
        schema = f"{name}.{_overload(a, b)}({a} a, {b} b) -> {result}"
        expression(schema, text, tags=() if raises else TOTAL)


def _unary(name: str, operand: str, result: str, text: str, raises: bool = False) -> None:
    schema = f"{name}.{_overload(operand)}({operand} a) -> {result}"
    expression(schema, text, tags=() if raises else TOTAL)


for _name, _text in {"aten::add": "a + b", "aten::sub": "a - b", "aten::mul": "a * b"}.items():
    _binary(_name, _INTS, "int", _INT_ARITHMETIC[_text])
    _binary(_name, _REALS, "float", _text)
    _binary(_name, _COMPLEX, "complex", _text)
    _binary(_name, _SCALARS, "Scalar", f"wrap({_text})")

_QUOTIENT = "a / b if b else ieee('divide', a, b)"
_binary("aten::div", _INTS + _REALS, "float", _QUOTIENT)
_binary("aten::div", _COMPLEX, "complex", _QUOTIENT)
_binary("aten::div", _SCALARS, "float", f"float({_QUOTIENT})", raises=True)

_binary("aten::floordiv", _INTS, "int", "a // b if b != -1 else wrap(-a)", raises=True)
_binary("aten::floordiv", _REALS, "float", "floor_divide(a, b)")
_binary("aten::floordiv", _SCALARS, "Scalar", "floor_divide(a, b)", raises=True)
_binary(
    "aten::__round_to_zero_floordiv",
    _INTS,
    "int",
    "wrap(a // b if (a < 0) == (b < 0) else -(-a // b))",
    raises=True,
)

_binary("aten::remainder", _INTS, "int", "a % b", raises=True)
_binary("aten::remainder", _REALS, "float", "a % b if b else nan")
_binary(
    "aten::remainder",
    _SCALARS,
    "Scalar",
    "a % b if b or type(a + b) is int else nan",
    raises=True,
)
_binary("aten::divmod", _INTS, "(int, int)", "(wrap(a // b), a % b)", raises=True)
_binary("aten::divmod", _REALS, "(float, float)", "divmod(a, b)", raises=True)
_binary("aten::divmod", _SCALARS, "(Scalar, Scalar)", "(wrap(a // b), a % b)", raises=True)

_binary("aten::pow", _INTS + _REALS, "float", "power(a, b)", raises=True)
_binary("aten::pow", _COMPLEX, "complex", "complex_power(a, b)")
_binary("aten::pow", _SCALARS, "float", "power(a, b)", raises=True)
expression("aten::pow.modular(int base, int exp, int mod) -> int", "pow(base, exp, mod)")

for _name, _symbol in {"__and__": "&", "__or__": "|", "__xor__": "^"}.items():
    _binary(f"aten::{_name}", _BOOLS, "bool", f"a {_symbol} b")
    _binary(f"aten::{_name}", _INTS, "int", f"a {_symbol} b")
_binary("aten::__lshift__", _INTS, "int", as_int64("a << b if b < 64 else 0"), raises=True)
_binary("aten::__rshift__", _INTS, "int", "a >> b", raises=True)

for _name, _symbol in (EQUALITIES | ORDERINGS).items():
    _pairs = _INTS + _REALS + _BOOLS + (_COMPLEX if _name in EQUALITIES else [])
    _binary(f"aten::{_name}", _pairs, "bool", f"a {_symbol} b")
    _binary(f"aten::{_name}", _SCALARS, "bool", f"a {_symbol} b", raises=_name in ORDERINGS)

for _name, _text in {"prim::min": "a if a < b else b", "prim::max": "a if a > b else b"}.items():
    _binary(_name, _INTS, "int", _text)
    _binary(_name, _FLOATS, "float", _text)
    _binary(_name, _MIXED, "float", f"float({_text})")
    _binary(_name, _BOOLS, "bool", _text)
    _binary(_name, _SCALARS, "Scalar", _text, raises=True)

_unary("aten::neg", "int", "int", as_int64("-a"))
_unary("aten::neg", "float", "float", "-a")
_unary("aten::neg", "complex", "complex", "-a")
_unary("aten::neg", "Scalar", "Scalar", "wrap(-a)")
_unary("prim::abs", "int", "int", f"a if a >= 0 else -a if a > -{_ONE_DIGIT} else wrap(-a)")
_unary("prim::abs", "float", "float", "abs(a)")
_unary("prim::abs", "complex", "float", "hypot(a.real, a.imag)")
_unary("prim::abs", "Scalar", "Scalar", "wrap(abs(a))", raises=True)
synonym("aten::abs", "prim::abs")  # for tensors
_unary("aten::bitwise_not", "int", "int", "~a")
expression("aten::__not__(bool self) -> bool", "not self", tags=TOTAL)

for _type, _part in {
    "int": "int",
    "float": "float",
    "complex": "float",
    "Scalar": "Scalar",
}.items():
    _unary("aten::positive", _type, _type, "+a")
    _unary("aten::conjugate", _type, _type, "a.conjugate()")
    _unary("aten::real", _type, _part, "a.real")
    _unary("aten::imag", _type, _part, "a.imag")
_unary("aten::bit_length", "int", "int", "a.bit_length()")
_unary("aten::bit_count", "int", "int", "a.bit_count()")
_unary("aten::is_integer", "float", "bool", "a.is_integer()")

_unary("aten::round", "int", "float", "float(a)")
_unary("aten::round", "float", "float", "round(a, 0)")
expression("aten::round.float_digits(float number, int ndigits) -> float", "round(number, ndigits)")
expression(
    "aten::round.int_digits(int number, int ndigits) -> int",
    "wrap(round(number, max(ndigits, -20)))",  # Python would compute 10 ** -ndigits
    tags=TOTAL,
)

for _type in ("int", "bool", "float", "Scalar", "str"):
    _narrows, _parses = _type not in ("int", "bool"), _type in ("Scalar", "str")
    _unary("aten::Int", _type, "int", as_int64("int(a)", "fit") if _narrows else "int(a)", _narrows)
    _unary("aten::Float", _type, "float", "float(a)", _parses)
    _unary("aten::Bool", _type, "bool", "True if a else False")
expression("aten::Int.base(str a, int base) -> int", "fit(int(a, base))")
expression("aten::Bool.any(Any a) -> bool", "bool(a)")
_unary("aten::Complex", "Scalar", "complex", "complex(a)")
_unary("aten::Complex", "str", "complex", "complex(a)", raises=True)
expression(
    "aten::Complex.parts(Scalar real, Scalar imag) -> complex",
    "real + imag * 1j if complex in (type(real), type(imag)) else complex(real, imag)",
    tags=TOTAL,
)

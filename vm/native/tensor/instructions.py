"""The instructions of maps, and each dtype's way between memory and registers.

Narrow types are storage: they widen as they are loaded, and are rounded after each instruction.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial

from embervm.ops.core.dtypes import BFLOAT16, NumpyDtype, is_floating
from embervm.vm.native.llvm.assembler import BOOL, C_INT, FLOAT, INT, SINGLE, Word
from embervm.vm.native.tensor import elementary

_FLOATS = {"e": "half", "f": SINGLE, "d": FLOAT}


def in_memory(dtype: NumpyDtype) -> str:
    return _FLOATS.get(dtype.char) or f"i{8 * dtype.itemsize}"


def in_registers(dtype: NumpyDtype) -> str:
    if is_floating(dtype):
        return FLOAT if dtype.itemsize == 8 else SINGLE
    if dtype.kind == "b":
        return BOOL
    return INT if dtype.itemsize + (dtype.kind == "u") > 4 else C_INT


def widened(stored: Word, dtype: NumpyDtype) -> Word:
    if dtype.kind == "b":
        return stored.ne(0)
    if dtype == BFLOAT16:
        return (stored.cast("zext", C_INT) << 16).cast("bitcast", SINGLE)
    return stored.cast({"f": "fpext", "i": "sext", "u": "zext"}[dtype.kind], in_registers(dtype))


def narrowed(value: Word, dtype: NumpyDtype) -> Word:
    if dtype == BFLOAT16:
        bits = value.cast("bitcast", C_INT)
        nearest = (bits + ((bits >> 16) & 1) + 0x7FFF) >> 16
        return value.eq(value).choose(nearest, 0x7FC0).cast("trunc", "i16")
    return value.cast({"b": "zext", "f": "fptrunc"}.get(dtype.kind, "trunc"), in_memory(dtype))


def rounded(value: Word, dtype: NumpyDtype) -> Word:
    return value if dtype.kind == "b" else widened(narrowed(value, dtype), dtype)


def converted(value: Word, dtype: NumpyDtype) -> Word:
    element = in_registers(dtype)
    if element == BOOL:
        return value if value.element == BOOL else value.ne(0)
    if value.element == BOOL:
        return value.cast("uitofp" if is_floating(dtype) else "zext", element)
    if value.is_float and not is_floating(dtype):
        whole = value.cast("fptosi", element)
        value = value.code.emit(whole.type, f"freeze {whole}")  # out of range, it is any number
    elif value.is_float:
        value = value.cast("fpext" if element == FLOAT else "fptrunc", element)
    elif is_floating(dtype):
        value = value.cast("sitofp", element)
    else:
        value = value.cast("sext" if element == INT else "trunc", element)
    return rounded(value, dtype)


def _extreme(beats: Callable[[Word, Word], Word], a: Word, b: Word) -> Word:
    """A NaN on either side wins."""
    picked = beats(b, a).choose(b, a)
    may_be_nan = b.is_float and (b.text.startswith("%") or b.text[3:6] == "ff8")
    return b.ne(b).choose(b, picked) if may_be_nan else picked


def _greater(a: Word, b: Word) -> Word:
    return a & ~b if a.element == BOOL else a > b


def _at_least(a: Word, b: Word) -> Word:
    return a | ~b if a.element == BOOL else a >= b


maximum = partial(_extreme, _greater)
minimum = partial(_extreme, lambda a, b: _greater(b, a))


def _absolute(x: Word) -> Word:
    return x.intrinsic("fabs") if x.is_float else (x < 0).choose(-x, x)


def _quotient(a: Word, b: Word, divide: Callable[[Word, Word], Word]) -> Word:
    """The processor would trap on the lowest number over -1, and on a lane that holds 0."""
    return b.eq(-1).choose(-a, divide(a, (b.eq(0) | b.eq(-1)).choose(1, b)))


def _floor_divide(a: Word, b: Word) -> Word:
    return _quotient(a, b, Word.floor_divide)


def _from_libm(name: str, *args: Word) -> Word:
    code, element = args[0].code, args[0].element
    lanes = zip(*(word.each_lane() for word in code.matched(*args)))
    name += "f" * (element == SINGLE)
    return code.joined(
        [code.call(name, *lane, gives=element, promises="nounwind") for lane in lanes]
    )


def _fmod(a: Word, b: Word) -> Word:
    return _from_libm("fmod", a, b) if a.is_float else a - _quotient(a, b, operator.floordiv) * b


def _remainder(a: Word, b: Word) -> Word:
    """It has the divisor's sign."""
    rest = _fmod(a, b)
    moved = ((rest < 0) ^ (b < 0)).choose(rest + b, rest)
    return rest.eq(0).choose(rest.intrinsic("copysign", b) if a.is_float else rest, moved)


def _intrinsic(name: str) -> Callable[..., Word]:
    return lambda first, *others: first.intrinsic(name, *others)


_LIBM = {"power": "pow", "arcsin": "asin", "arccos": "acos", "arctan": "atan", "arctan2": "atan2"}
_LIBM |= {name: name for name in ("exp2", "sin", "cos", "tan", "sinh", "cosh", "hypot")}
_BITS = {"and": operator.and_, "or": operator.or_, "xor": operator.xor}

INSTRUCTIONS: dict[str, Callable[..., Word]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "multiply_add": lambda a, b, c: elementary.fma(a, b, c) if a.is_float else a * b + c,
    "floor_divide": _floor_divide,
    "remainder": _remainder,
    "fmod": _fmod,
    "shift_right": operator.rshift,
    "negative": operator.neg,
    "positive": lambda x: x,
    "absolute": _absolute,
    "fabs": _absolute,
    "square": lambda x: x * x,
    "reciprocal": lambda x: 1 / x,
    "sign": lambda x: (x > 0).choose(x.like(1), (x < 0).choose(x.like(-1), x.eq(0).choose(0, x))),
    "maximum": maximum,
    "minimum": minimum,
    "clip": lambda x, low, high: minimum(maximum(x, low), high),
    "where": Word.choose,
    "equal": Word.eq,
    "not_equal": Word.ne,
    "greater": _greater,
    "less": lambda a, b: _greater(b, a),
    "greater_equal": _at_least,
    "less_equal": lambda a, b: _at_least(b, a),
    "isnan": lambda x: x.ne(x),
    "isinf": lambda x: _absolute(x).eq(math.inf),
    "isfinite": lambda x: _absolute(x) < math.inf,
    "invert": operator.invert,
    "logical_not": operator.invert,
    **{f"{kind}_{name}": apply for name, apply in _BITS.items() for kind in ("bitwise", "logical")},
    **{name: _intrinsic(name) for name in ("sqrt", "floor", "ceil", "rint", "trunc", "copysign")},
    **{name: partial(_from_libm, function) for name, function in _LIBM.items()},
    "exp": elementary.exp,
    "expm1": elementary.expm1,
    "tanh": elementary.tanh,
    "log": elementary.log,
    "log2": elementary.log2,
    "log10": lambda x: elementary.log(x) * math.log10(math.e),
    "log1p": elementary.log1p,
}

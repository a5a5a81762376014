"""Element types, their promotion, and the other constants that describe a tensor."""

from __future__ import annotations

import builtins
from functools import cache
from typing import Any, ClassVar, Self, TypeAlias

import ml_dtypes
import numpy as np

from embervm.ops.core.errors import QUANTIZED_OPERAND

Array: TypeAlias = np.ndarray
NumpyDtype: TypeAlias = np.dtype
Number: TypeAlias = int | float | complex


class Code(int):
    """A named constant. TorchScript, and so every kernel, sees only its number."""

    by_code: ClassVar[dict[int, Any]]
    name: str

    def __init_subclass__(cls) -> None:
        cls.by_code = {}

    def __new__(cls, code: int, name: str, *details: object) -> Self:
        constant = cls.by_code[code] = super().__new__(cls, code)
        constant.name = name
        CONSTANTS[name] = constant
        return constant

    def __repr__(self) -> str:
        return f"torch.{self.name}"

    def __format__(self, spec: str) -> str:
        return format(repr(self), spec)

    def __bool__(self) -> builtins.bool:
        return True

    def __reduce__(self) -> tuple[object, ...]:
        return constant_named, (self.name,)


CONSTANTS: dict[str, Code] = {}


def constant_named(name: str) -> Code:
    return CONSTANTS[name]


class layout(Code):
    pass


class memory_format(Code):
    pass


class qscheme(Code):
    pass


class dtype(Code):
    def __init__(
        self, code: int, name: str, title: str, element: type | NumpyDtype, *synonyms: str
    ) -> None:
        self.title = title  # as in FloatTensor and FloatStorage
        self.numpy: NumpyDtype = np.dtype(element)
        self.itemsize = self.numpy.itemsize
        self.is_floating_point = is_floating(self.numpy)
        self.is_complex = self.numpy.kind == "c"
        self.is_signed = self.numpy.kind not in "ub" and name != "float8_e8m0fnu"
        _FROM_NUMPY.setdefault(self.numpy, self)
        CONSTANTS.update(dict.fromkeys(synonyms, self))


_FROM_NUMPY: dict[NumpyDtype, dtype] = {}
BFLOAT16: NumpyDtype = np.dtype(ml_dtypes.bfloat16)
_FLOAT8_CODES = {"e5m2": 23, "e4m3fn": 24, "e5m2fnuz": 25, "e4m3fnuz": 26, "e8m0fnu": 44}
FLOAT8 = frozenset(np.dtype(getattr(ml_dtypes, f"float8_{form}")) for form in _FLOAT8_CODES)
EXTENDED = FLOAT8 | {BFLOAT16}  # the floats that NumPy itself lacks


def is_floating(element: NumpyDtype) -> builtins.bool:
    return element.kind == "f" or element in EXTENDED


def is_inexact(element: NumpyDtype) -> builtins.bool:
    return element.kind in "fc" or element in EXTENDED


def quantized_element(
    name: str, integer: type | NumpyDtype, quantizer: object = None
) -> NumpyDtype:
    """See `quantizer.py`. NumPy would cast a record of one field, hence the empty second."""
    return np.dtype([((quantizer, name), integer), ("uncastable", "V0")])


uint8 = dtype(0, "uint8", "Byte", np.uint8)
int8 = dtype(1, "int8", "Char", np.int8)
int16 = dtype(2, "int16", "Short", np.int16, "short")
int32 = dtype(3, "int32", "Int", np.int32, "int")
int64 = dtype(4, "int64", "Long", np.int64, "long")
float16 = dtype(5, "float16", "Half", np.float16, "half")
float32 = dtype(6, "float32", "Float", np.float32, "float")
float64 = dtype(7, "float64", "Double", np.float64, "double")
complex64 = dtype(9, "complex64", "ComplexFloat", np.complex64, "cfloat")
complex128 = dtype(10, "complex128", "ComplexDouble", np.complex128, "cdouble")
bool_ = dtype(11, "bool", "Bool", np.bool_)
bfloat16 = dtype(15, "bfloat16", "BFloat16", BFLOAT16)
uint16 = dtype(27, "uint16", "UInt16", np.uint16)
uint32 = dtype(28, "uint32", "UInt32", np.uint32)
uint64 = dtype(29, "uint64", "UInt64", np.uint64)
for _form, _code in _FLOAT8_CODES.items():
    dtype(_code, f"float8_{_form}", f"Float8_{_form}", getattr(ml_dtypes, f"float8_{_form}"))
qint8 = dtype(12, "qint8", "QInt8", quantized_element("qint8", np.int8))
quint8 = dtype(13, "quint8", "QUInt8", quantized_element("quint8", np.uint8))
qint32 = dtype(14, "qint32", "QInt32", quantized_element("qint32", np.int32))
quint4x2 = dtype(16, "quint4x2", "QUInt4x2", quantized_element("quint4x2", np.uint8))

per_tensor_affine = qscheme(0, "per_tensor_affine")
per_channel_affine = qscheme(1, "per_channel_affine")
per_channel_affine_float_qparams = qscheme(4, "per_channel_affine_float_qparams")

strided = layout(0, "strided")
sparse_coo = layout(1, "sparse_coo")  # only to compare with: no tensor has it
contiguous_format = memory_format(0, "contiguous_format")
preserve_format = memory_format(1, "preserve_format")
channels_last = memory_format(2, "channels_last")
channels_last_3d = memory_format(3, "channels_last_3d")


class device:
    """A device's name. Every tensor lives on the CPU, whichever device was asked for."""

    __slots__ = ("index", "type")
    type: str
    index: int | None

    def __init__(self, type: str | device, index: int | None = None) -> None:
        self.type, _, number = str(type).partition(":")
        if not self.type.isalpha() or (number and not number.isdecimal()):
            raise RuntimeError(f"Invalid device string: {type!r}")
        self.index = int(number) if number else index

    def __str__(self) -> str:
        return self.type if self.index is None else f"{self.type}:{self.index}"

    def __repr__(self) -> str:
        index = "" if self.index is None else f", index={self.index}"
        return f"device(type={self.type!r}{index})"

    def __eq__(self, other: object) -> builtins.bool:
        return isinstance(other, device) and str(self) == str(other)

    def __hash__(self) -> int:
        return hash(str(self))


CPU = device("cpu")
_default = float32


def get_default_dtype() -> dtype:
    return _default


def set_default_dtype(d: dtype) -> None:
    global _default
    if not (isinstance(d, dtype) and d.is_floating_point):
        raise TypeError("only floating-point types are supported as the default type")
    _default = d


def dtype_of(array: Array) -> dtype:
    return from_numpy_dtype(array.dtype)


def from_numpy_dtype(element: NumpyDtype) -> dtype:
    try:
        return _FROM_NUMPY[element]
    except KeyError:
        if element.names and isinstance(quantized := CONSTANTS.get(element.names[0]), dtype):
            return quantized
        raise TypeError(f"a tensor cannot hold NumPy's {element}") from None


def numpy_dtype(code: int | None, otherwise: NumpyDtype | None = None) -> NumpyDtype:
    """The NumPy type for a `ScalarType?` argument: `otherwise`, or the default, for None."""
    if code is None:
        return _default.numpy if otherwise is None else otherwise
    if code not in dtype.by_code:
        raise RuntimeError(f"dtype number {code} is not supported")
    found: dtype = dtype.by_code[code]
    if found.numpy.names:
        raise RuntimeError(f"a tensor of {found} needs a scale; use quantize_per_tensor()")
    return found.numpy


def category(element: NumpyDtype) -> int:
    """0 for bool, 1 for integers, 2 for floats, 3 for complex numbers."""
    return "bifc".find("i" if element.kind == "u" else "f" if element.kind == "V" else element.kind)


def can_cast(source: NumpyDtype, target: NumpyDtype) -> builtins.bool:
    return category(source) <= category(target)


def widened(element: NumpyDtype) -> NumpyDtype:
    """The type to compute in: narrow floats compute in float32 and round once."""
    return float32.numpy if element.itemsize <= 2 and is_floating(element) else element


@cache
def promote_types(a: NumpyDtype, b: NumpyDtype) -> NumpyDtype:
    if a == b:
        return a
    if a in FLOAT8 or b in FLOAT8:
        raise RuntimeError(f"Promotion for Float8 Types is not supported, but got {a} and {b}")
    low, high = sorted((a, b), key=category)
    if category(low) < 2 <= category(high):
        return high
    return np.promote_types(widened(a), widened(b))


def number_dtype(number: Number) -> NumpyDtype:
    """The type of the tensor that a Python number becomes."""
    if isinstance(number, float):
        return _default.numpy
    if isinstance(number, complex):
        return promote_types(_default.numpy, complex64.numpy)
    return bool_.numpy if isinstance(number, builtins.bool) else int64.numpy


def result_type(*operands: Array | Number | None) -> NumpyDtype:
    """PyTorch's promotion: 0-d arrays, then numbers, count only by raising the category."""
    tiers: list[NumpyDtype | None] = [None, None, None]
    for operand in operands:
        if isinstance(operand, np.ndarray | np.generic):
            tier, element = (0 if operand.ndim else 1), operand.dtype
        elif operand is not None:
            tier, element = 2, number_dtype(operand)
        else:
            continue
        known = tiers[tier]
        tiers[tier] = element if known is None else promote_types(known, element)
    result, *weaker = (element for element in tiers if element is not None)
    if result.names:
        raise TypeError(QUANTIZED_OPERAND)
    for element in weaker:
        if category(element) > category(result):
            keeps_precision = category(result) == 2
            result = promote_types(result, complex64.numpy) if keeps_precision else element
    return result

"""Taking numbers apart and putting them together: signs, whole parts, exponents, polar forms."""

from __future__ import annotations

import math

import numpy as np

from embervm.ops.core import dtypes, layouts
from embervm.ops.core.dtypes import Array
from embervm.ops.core.tensor import Tensor
from embervm.ops.kernels.pointwise.arithmetic import flat
from embervm.ops.kernels.pointwise.selection import passed
from embervm.ops.registry.operator import Cast, Kernel, Tag
from embervm.ops.registry.pointwise import (
    Domain,
    Promotion,
    binary,
    cast,
    check_same_dtype,
    conjugate,
    of_two,
    pointwise,
    unary,
)
from embervm.ops.registry.table import composite, op, synonym


def _rounding(name: str, ufunc: np.ufunc) -> None:
    def formula(self: Array) -> Array:
        return ufunc(self) if self.dtype.kind == "f" else +self

    unary(name, formula, domain=Domain.REAL, grads={"self": flat})


_rounding("floor", np.floor)
_rounding("ceil", np.ceil)
_rounding("trunc", np.trunc)
_rounding("round", np.rint)
unary("frac", lambda self: self - np.trunc(self), lambda: 1, domain=Domain.FLOAT)
synonym("aten::trunc", "aten::fix")
synonym("aten::round", "aten::special_round")


@pointwise(
    "aten::round.decimals(Tensor self, *, int decimals) -> Tensor",
    domain=Domain.REAL,
    grads={"self": flat},
)
def round_to_decimals(self: Array, decimals: int) -> Array:
    if self.dtype.kind != "f":
        if decimals:
            raise RuntimeError("rounding to decimals is not implemented for integer tensors")
        return +self
    scale = 10.0 ** abs(decimals)
    return np.rint(self * scale) / scale if decimals >= 0 else np.rint(self / scale) * scale


unary(
    "abs",
    lambda self: abs(self),
    domain=Domain.NUMERIC,
    grads={"self": lambda grad, self: grad * self.sgn()},
)
synonym("aten::abs", "aten::absolute")


def _sign(self: Array) -> Array:
    if self.dtype.kind == "c":
        return np.where(self == 0, 0, self / abs(self))
    return self & self if self.dtype.kind == "b" else np.where(np.isnan(self), 0, np.sign(self))


def _direction_gradient(grad: Tensor, self: Tensor, result: Tensor) -> Tensor:
    if not self.dtype.is_complex:
        return flat(grad)
    return passed((grad - result * result * conjugate(grad)) / (2 * self.abs()), self != 0)


unary("sign", _sign, domain=Domain.ORDERED, grads={"self": flat})
unary("sgn", _sign, grads={"self": _direction_gradient})
binary(
    "copysign.Tensor",
    of_two(np.copysign),
    promotion=Promotion.FLOAT,
    domain=Domain.ORDERED,
    numbers="right",
    slopes={"self": lambda self, result: passed(result / self, self != 0), "other": lambda: 0},
)
binary(
    "nextafter",
    of_two(np.nextafter),
    promotion=Promotion.EXACT,
    domain=Domain.FLOAT,
    slopes={"self": lambda self, other: self != other, "other": lambda: 0},
)


@pointwise(
    "aten::heaviside(Tensor self, Tensor values) -> Tensor",
    operands=2,
    domain=Domain.ORDERED,
    check=check_same_dtype,
)
def heaviside(self: Array, values: Array) -> Array:
    return np.where(self == 0, values, self > 0)


@op(
    "aten::frexp.Tensor(Tensor self) -> (Tensor mantissa, Tensor exponent)",
    grads={"self": lambda grad, results: grad / results[1].to(grad.dtype).exp2()},
    order=layouts.elementwise,
)
def frexp(self: Array) -> tuple[Array, Array]:
    if not dtypes.is_floating(self.dtype):
        raise RuntimeError("torch.frexp() only supports floating-point dtypes")
    mantissa, exponent = np.frexp(cast(self, dtypes.widened(self.dtype)))
    return cast(mantissa, self.dtype), exponent


def _angle(self: Array) -> Array:
    if self.dtype.kind == "c":
        return np.arctan2(self.imag, self.real)
    return np.where(self < 0, math.pi, np.where(np.isnan(self), self, 0))


def _angle_gradient(grad: Tensor, self: Tensor) -> Tensor:
    return passed(grad * 1j / conjugate(self), self != 0) if self.dtype.is_complex else flat(grad)


unary("angle", _angle, promotion=Promotion.FLOAT, inplace=False, grads={"self": _angle_gradient})


@composite(
    "aten::conj_physical(Tensor self) -> Tensor",
    aliases="self",
    tags={Tag.may_return_input},
    inplace=True,
)
def conj_physical(self: Tensor) -> Tensor:
    return self.conj()


def _from_parts(real: Array, imag: Array) -> Array:
    if real.dtype not in (np.float32, np.float64):
        raise RuntimeError(f"Expected both inputs to be Float or Double tensors, not {real.dtype}")
    result = np.empty(np.broadcast(real, imag).shape, np.promote_types(real.dtype, np.complex64))
    result.real, result.imag = real, imag
    return result


@op(
    "aten::complex(Tensor real, Tensor imag) -> Tensor",
    tags={Tag.exact_out},
    grads={"real": lambda grad: grad.real, "imag": lambda grad: grad.imag},
    order=layouts.elementwise,
)
def complex_(real: Array, imag: Array) -> Array:
    check_same_dtype(real, imag)
    return _from_parts(real, imag)


_POLAR_GRADS: dict[str, Kernel] = {
    "abs": lambda grad, result: (conjugate(grad) * result.sgn()).real,
    "angle": lambda grad, result: -(conjugate(grad) * result).imag,
}


@op(
    "aten::polar(Tensor abs, Tensor angle) -> Tensor",
    grads=_POLAR_GRADS,
    autocast=Cast.FLOAT32,
    order=layouts.elementwise,
)
def polar(abs: Array, angle: Array) -> Array:
    check_same_dtype(abs, angle)
    return _from_parts(abs * np.cos(angle), abs * np.sin(angle))

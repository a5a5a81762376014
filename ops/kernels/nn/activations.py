"""The activation functions of neural networks.

`np.where` mispredicts a branch for each element, so the common ones are written with `clip`.
"""

from __future__ import annotations

import math

import numpy as np

from embervm.ops.core import dtypes, layouts
from embervm.ops.core.dtypes import Array
from embervm.ops.core.tensor import Tensor
from embervm.ops.dispatch.functions import aten
from embervm.ops.kernels.pointwise.selection import clip, passed
from embervm.ops.kernels.special.error_function import NORMAL_FIT, ndtr, normal_density
from embervm.ops.kernels.support.approximation import in_double, polynomial
from embervm.ops.kernels.support.axes import axis
from embervm.ops.registry.operator import Cast
from embervm.ops.registry.pointwise import (
    HALF,
    HIGHEST,
    LOWEST,
    ONE,
    ZERO,
    Constant,
    Domain,
    Promotion,
    cast,
    check_same_dtype,
    pointwise,
)
from embervm.ops.registry.table import op, synonym

_THREE, _SIX = Constant(3), Constant(6)
_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805
_GELU_LINEAR = math.sqrt(2 / math.pi)
_GELU_CUBIC = 0.044715 * _GELU_LINEAR
_GELU_TANH = Constant(-2 * _GELU_LINEAR), Constant(-2 * _GELU_CUBIC)


@pointwise(
    "aten::relu(Tensor self) -> Tensor",
    domain=Domain.REAL,
    grads={"self": lambda grad, result: grad.masked_fill(result <= 0, 0)},
)
def relu(self: Array, *, out: Array | None = None) -> Array:
    element = self.dtype
    return clip(self, ZERO[element], HIGHEST[element], out)


@pointwise(
    "aten::relu6(Tensor self) -> Tensor",
    domain=Domain.REAL,
    grads={"self": lambda grad, self: passed(grad, (self > 0) & (self < 6))},
)
def relu6(self: Array, *, out: Array | None = None) -> Array:
    element = self.dtype
    return clip(self, ZERO[element], _SIX[element], out)


def _hardtanh_gradient(grad: Tensor, self: Tensor, min_val: float, max_val: float) -> Tensor:
    return grad.masked_fill((self <= min_val) | (self >= max_val), 0)


@pointwise(
    "aten::hardtanh(Tensor self, Scalar min_val=-1, Scalar max_val=1) -> Tensor",
    domain=Domain.REAL,
    grads={"self": _hardtanh_gradient},
)
def hardtanh(self: Array, min_val: float, max_val: float, *, out: Array | None = None) -> Array:
    if self.dtype.kind != "f":
        if self.dtype.kind == "u" and min(min_val, max_val) < 0:
            raise RuntimeError("cannot do hardtanh on an unsigned type with negative limits")
        min_val, max_val = int(min_val), int(max_val)
    return clip(self, min_val, max_val, out)


@pointwise(
    "aten::threshold(Tensor self, Scalar threshold, Scalar value) -> Tensor",
    domain=Domain.REAL,
    grads={"self": lambda grad, self, threshold: grad.masked_fill(self <= threshold, 0)},
)
def threshold(self: Array, threshold: float, value: float) -> Array:
    return np.where(self <= cast(threshold, self.dtype), cast(value, self.dtype), self)


@pointwise(
    "aten::leaky_relu(Tensor self, Scalar negative_slope=0.01) -> Tensor",
    domain=Domain.FLOAT,
    blocked=True,
    grads={"self": lambda grad, self, negative_slope: grad.where(self > 0, grad * negative_slope)},
)
def leaky_relu(self: Array, negative_slope: float) -> Array:
    if 0 < negative_slope <= 1:
        return np.maximum(self, self * negative_slope)
    return np.where(self > 0, self, self * negative_slope)


def _negative_part(x: Array) -> Array:
    return clip(x, LOWEST[x.dtype], ZERO[x.dtype])


def _positive_part(x: Array) -> Array:
    return clip(x, ZERO[x.dtype], HIGHEST[x.dtype])


@pointwise(
    "aten::_prelu_kernel(Tensor self, Tensor weight) -> Tensor",
    operands=2,
    domain=Domain.FLOAT,
    check=check_same_dtype,
    inplace=False,
    grads={
        "self": lambda grad, self, weight: grad.where(self > 0, grad * weight),
        "weight": lambda grad, self: (grad * self).masked_fill(self > 0, 0),
    },
)
def _prelu(self: Array, weight: Array) -> Array:
    result = _negative_part(self) * weight
    result += _positive_part(self)
    return result


def _per_channel(self: Array, weight: Array) -> Array:
    """The weights of `prelu`, shaped to broadcast. Arrays and Tensors both do."""
    channels, count = self.shape[1] if self.ndim > 1 else 1, math.prod(weight.shape)
    if weight.ndim > 1 or count not in (1, channels):
        raise RuntimeError(
            "Mismatch of parameter numbers and input channel size. "
            f"Found parameters of shape {list(weight.shape)} and channel size = {channels}."
        )
    return weight.reshape([count if dim == 1 else 1 for dim in range(self.ndim)])


@op(
    "aten::prelu(Tensor self, Tensor weight) -> Tensor",
    autocast=Cast.LOWER,
    decomposition=lambda self, weight: aten._prelu_kernel(self, _per_channel(self, weight)),
)
def prelu(self: Array, weight: Array) -> Array:
    return _prelu(self, _per_channel(self, weight))


def _expm1_of_negative(x: Array) -> Array:
    if x.size < 256:
        return np.expm1(x)
    # NumPy vectorises tanh but not expm1, and 2t / (1 - t) is as accurate on this side of zero.
    half = HALF[x.dtype]
    t = np.tanh(x * half)
    t /= half - t * half
    return t


def _elu(self: Array, alpha: float, scale: float, input_scale: float) -> Array:
    below = _negative_part(self)
    result = _expm1_of_negative(below) if input_scale == 1 else np.expm1(below * input_scale)
    if alpha == input_scale == scale == 1:
        return np.maximum(result, self)  # e^x - 1 is never below x
    if alpha != 1:
        result *= alpha
    result += _positive_part(self)
    if scale != 1:
        result *= scale
    return result


def _elu_slope(self: Tensor, alpha: float, scale: float, input_scale: float) -> Tensor:
    below = alpha * scale * input_scale * (self.masked_fill(self > 0, 0) * input_scale).exp()
    return aten.where(self > 0, scale, below)


pointwise(
    "aten::elu(Tensor self, Scalar alpha=1, Scalar scale=1, Scalar input_scale=1) -> Tensor",
    domain=Domain.FLOAT,
    blocked=True,
    slopes={"self": _elu_slope},
)(_elu)


@pointwise(
    "aten::selu(Tensor self) -> Tensor",
    domain=Domain.FLOAT,
    blocked=True,
    slopes={"self": lambda self: _elu_slope(self, _SELU_ALPHA, _SELU_SCALE, 1)},
)
def selu(self: Array) -> Array:
    return _elu(self, _SELU_ALPHA, _SELU_SCALE, 1)


@pointwise(
    "aten::celu(Tensor self, Scalar alpha=1.) -> Tensor",
    domain=Domain.FLOAT,
    blocked=True,
    slopes={"self": lambda self, alpha: _elu_slope(self, alpha, 1, 1 / alpha)},
)
def celu(self: Array, alpha: float) -> Array:
    if not alpha:
        raise RuntimeError("ZeroDivisionError: alpha cannot be 0 for CELU")
    return _elu(self, alpha, 1, 1 / alpha)


def _over_one_plus_exp(numerator: Array, exponent: Array) -> Array:
    denominator = np.exp(exponent)
    denominator += ONE[exponent.dtype]
    return numerator / denominator


@pointwise(
    "aten::sigmoid(Tensor self) -> Tensor",
    promotion=Promotion.FLOAT,
    blocked=True,
    slopes={"self": lambda result: (1 - result) * result},
)
def sigmoid(self: Array) -> Array:
    one, denominator = ONE[self.dtype], np.exp(-self)
    denominator += one
    return one / denominator


synonym("aten::sigmoid", "aten::special_expit")


def _silu_slope(self: Tensor) -> Tensor:
    gate = self.sigmoid()
    return gate * (1 + self * (1 - gate))


@pointwise(
    "aten::silu(Tensor self) -> Tensor",
    domain=Domain.INEXACT,
    blocked=True,
    slopes={"self": _silu_slope},
)
def silu(self: Array) -> Array:
    return _over_one_plus_exp(self, -self)


def _gelu_slope(self: Tensor, approximate: str) -> Tensor:
    if approximate == "none":
        return aten.special_ndtr(self) + self * normal_density(self)
    squared = self * self
    gate = (2 * self * (_GELU_LINEAR + _GELU_CUBIC * squared)).sigmoid()
    return gate + 2 * self * gate * (1 - gate) * (_GELU_LINEAR + 3 * _GELU_CUBIC * squared)


@pointwise(
    "aten::gelu(Tensor self, *, str approximate='none') -> Tensor",
    domain=Domain.FLOAT,
    blocked=True,
    slopes={"self": _gelu_slope},
)
def gelu(self: Array, approximate: str) -> Array:
    element = self.dtype
    if approximate == "tanh":
        exponent = polynomial(self * self, (_GELU_TANH[0][element], _GELU_TANH[1][element]))
    elif approximate != "none":
        raise RuntimeError("approximate argument must be either none or tanh.")
    elif element == dtypes.float32.numpy:
        exponent = polynomial(self * self, NORMAL_FIT)
    else:
        return self * in_double(ndtr, self)
    exponent *= self
    return _over_one_plus_exp(self, exponent)


def _mish_slope(self: Tensor) -> Tensor:
    gate = aten.softplus(self, 1, 40).tanh()
    return gate + self * self.sigmoid() * (1 - gate * gate)


@pointwise(
    "aten::mish(Tensor self) -> Tensor",
    domain=Domain.FLOAT,
    blocked=True,
    slopes={"self": _mish_slope},
)
def mish(self: Array) -> Array:
    # tanh(log(1 + e)) is n / (n + 2) for n = e (e + 2), and is 1 long before e overflows.
    e = np.exp(clip(self, LOWEST[self.dtype], 20))
    n = e * (e + 2)
    return self * (n / (n + 2))


def _softplus_slope(self: Tensor, beta: float, threshold: float) -> Tensor:
    return aten.where(self * beta > threshold, 1, (self * beta).sigmoid())


@pointwise(
    "aten::softplus(Tensor self, Scalar beta=1, Scalar threshold=20) -> Tensor",
    domain=Domain.FLOAT,
    blocked=True,
    inplace=False,
    slopes={"self": _softplus_slope},
)
def softplus(self: Array, beta: float, threshold: float) -> Array:
    scaled = self * beta
    return np.where(scaled > threshold, self, np.log1p(np.exp(scaled)) / beta)


@pointwise(
    "aten::log_sigmoid(Tensor self) -> Tensor",
    domain=Domain.FLOAT,
    blocked=True,
    inplace=False,
    slopes={"self": lambda self: (-self).sigmoid()},
    order=layouts.row_major,
)
def log_sigmoid(self: Array) -> Array:
    return _negative_part(self) - np.log1p(np.exp(-abs(self)))


def _hard_gate(x: Array) -> Array:
    element = x.dtype
    gate = clip(x + _THREE[element], ZERO[element], _SIX[element])
    gate /= _SIX[element]
    return gate


@pointwise(
    "aten::hardsigmoid(Tensor self) -> Tensor",
    domain=Domain.FLOAT,
    blocked=True,
    grads={"self": lambda grad, self: passed(grad / 6, self.abs() < 3)},
)
def hardsigmoid(self: Array) -> Array:
    return _hard_gate(self)


@pointwise(
    "aten::hardswish(Tensor self) -> Tensor",
    domain=Domain.FLOAT,
    blocked=True,
    slopes={"self": lambda self: aten.where(self.abs() < 3, self / 3 + 0.5, self > 0)},
)
def hardswish(self: Array) -> Array:
    result = _hard_gate(self)
    result *= self
    return result


def _shrink_gradient(grad: Tensor, self: Tensor, lambd: float) -> Tensor:
    return grad.masked_fill(self.abs() <= lambd, 0)


@pointwise(
    "aten::hardshrink(Tensor self, Scalar lambd=0.5) -> Tensor",
    domain=Domain.FLOAT,
    inplace=False,
    grads={"self": _shrink_gradient},
)
def hardshrink(self: Array, lambd: float) -> Array:
    return np.where(abs(self) <= lambd, 0, self)


@pointwise(
    "aten::softshrink(Tensor self, Scalar lambd=0.5) -> Tensor",
    domain=Domain.FLOAT,
    inplace=False,
    grads={"self": _shrink_gradient},
)
def softshrink(self: Array, lambd: float) -> Array:
    if not 0 <= lambd <= float(np.finfo(self.dtype).max):
        raise RuntimeError(f"lambda must be finite and at least 0, but found {lambd}")
    return self - clip(self, -lambd, lambd)


def _halves(self: Array | Tensor, dim: int) -> tuple[int, int]:
    """The axis along which `glu` splits, and where."""
    if not self.ndim:
        raise RuntimeError("glu does not support 0-dimensional tensors")
    along = axis(dim, self.ndim)
    size = self.shape[along]
    if size % 2:
        raise RuntimeError(f"Halving dimension must be even, but dimension {along} is size {size}")
    return along, size // 2


def _glu_decomposed(self: Tensor, dim: int) -> Tensor:
    along, half = _halves(self, dim)
    return self.narrow(along, 0, half) * self.narrow(along, half, half).sigmoid()


@op(
    "aten::glu(Tensor self, int dim=-1) -> Tensor",
    decomposition=_glu_decomposed,
    order=layouts.preserved,
)
def glu(self: Array, dim: int) -> Array:
    along, half = _halves(self, dim)
    if not dtypes.is_floating(self.dtype):
        raise RuntimeError(f"\"glu\" not implemented for '{dtypes.dtype_of(self).title}'")
    wide, before = cast(self, dtypes.widened(self.dtype)), (slice(None),) * along
    value, gate = wide[(*before, slice(half))], wide[(*before, slice(half, None))]
    return cast(_over_one_plus_exp(value, -gate), self.dtype)

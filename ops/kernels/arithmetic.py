"""Elementwise arithmetic."""

from __future__ import annotations

from embervm.ops.dtypes import Array, Number
from embervm.ops.pointwise import pointwise


@pointwise(
    "aten::add.Tensor(Tensor self, Tensor other, *, Scalar alpha=1) -> Tensor",
    "aten::add.Scalar(Tensor self, Scalar other, Scalar alpha=1) -> Tensor",
    "aten::add.Scalar_Tensor(Scalar self, Tensor other, *, Scalar alpha=1) -> Tensor",
    operands=2,
    inplace=True,
    grads={"self": lambda grad: grad, "other": lambda grad, alpha: grad * alpha},
)
def add(self: Array, other: Array, alpha: Number) -> Array:
    return self + other if alpha == 1 else self + alpha * other


@pointwise(
    "aten::mul.Tensor(Tensor self, Tensor other) -> Tensor",
    operands=2,
    numbers=True,
    inplace=True,
    grads={"self": lambda grad, other: grad * other, "other": lambda grad, self: grad * self},
)
def mul(self: Array, other: Array) -> Array:
    return self * other

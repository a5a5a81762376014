"""Products of matrices and vectors."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NoReturn

import numpy as np

from embervm.ops.core import layouts
from embervm.ops.core.dtypes import Array, bool_, is_inexact, widened
from embervm.ops.core.errors import require
from embervm.ops.core.tensor import Tensor
from embervm.ops.dispatch.functions import aten
from embervm.ops.kernels.support.reducing import FLOAT32, require_one_dtype, working
from embervm.ops.registry.operator import Cast, Kernel, Tag
from embervm.ops.registry.pointwise import check_broadcast, conjugate
from embervm.ops.registry.table import composite, op, synonym
from embervm.ops.symbolic.loops import Expr

# `dot` is quicker to call than `matmul`, but clears its result first and copies strided operands.
_SMALL = 16384


def _refuse_shapes(left: Array, right: Array) -> NoReturn:
    require(left.ndim and right.ndim, "both arguments to matmul need to be at least 1D")
    check_broadcast(*(np.empty(operand.shape[:-2], bool) for operand in (left, right)))
    sizes = " and ".join("x".join(map(str, operand.shape)) for operand in (left, right))
    raise RuntimeError(f"mat1 and mat2 shapes cannot be multiplied ({sizes})") from None


def _multiply(left: Array, right: Array) -> Array:
    """The product of two arrays of one type, by `matmul`'s rules."""
    try:
        if right.ndim > 2 or not (right.ndim and left.ndim):
            return np.matmul(left, right, order="C")
        if left.ndim <= 2:
            return left.dot(right) if left.size + right.size < _SMALL else left @ right
        shape = left.shape
        rows = left.reshape(-1 if left.size else math.prod(shape[:-1]), shape[-1])
        product = rows.dot(right) if rows.size + right.size < _SMALL else rows @ right
        return product.reshape(shape[:-1] + right.shape[1:])
    except ValueError:
        _refuse_shapes(left, right)


def _left_grad(grad: Tensor, right: Tensor, left_shape: Sequence[int]) -> Tensor:
    if right.ndim == 1:
        return grad.unsqueeze(-1) * conjugate(right)
    return (grad.unsqueeze(-2) if len(left_shape) == 1 else grad) @ conjugate(right).mT


def _right_grad(grad: Tensor, left: Tensor, right_shape: Sequence[int]) -> Tensor:
    if len(right_shape) == 1:
        return grad.unsqueeze(-1) * conjugate(left)
    if left.ndim == 1:
        return conjugate(left).unsqueeze(-1) * grad.unsqueeze(-2)
    if len(right_shape) == 2 < left.ndim:
        left, grad = left.flatten(0, -2), grad.flatten(0, -2)
    return conjugate(left).mT @ grad


_PRODUCT_GRADS = {
    "self": lambda grad, other, self_shape: _left_grad(grad, other, self_shape),
    "other": lambda grad, self, other_shape: _right_grad(grad, self, other_shape),
}


def _product(self: Expr, other: Expr) -> Expr:
    """The right side stays narrow: it is mostly a weight, and is widened as it is read."""
    return (working(self) @ other).astype(self.dtype)


@op(
    "aten::matmul(Tensor self, Tensor other) -> Tensor",
    grads=_PRODUCT_GRADS,
    autocast=Cast.LOWER,
    formula=_product,
)
def matmul(self: Array, other: Array) -> Array:
    if self.dtype is other.dtype is FLOAT32:
        return _multiply(self, other)
    _check_dtypes("matmul", self, other)
    return _multiply(working(self), working(other)).astype(self.dtype, copy=False)


def _check_dtypes(name: str, first: Array, *others: Array) -> None:
    require_one_dtype(name, first, *others)
    if first.dtype.kind == "b":
        raise RuntimeError(f"{name} is not implemented for 'Bool'")


def _refuse_ranks(name: str, ranks: tuple[int, int], left: Array, right: Array) -> NoReturn:
    batched = " with equal batch sizes" * (ranks[0] == 3)
    raise RuntimeError(
        f"{name}: expected a {ranks[0]}D and a {ranks[1]}D tensor{batched}, "
        f"but got shapes {list(left.shape)} and {list(right.shape)}"
    )


def _declare_product(name: str, second: str, ranks: tuple[int, int], cast: Cast | None) -> None:
    """Declare `matmul` for operands of fixed ranks."""
    left_rank, right_rank = ranks

    @op(
        f"aten::{name}(Tensor self, Tensor {second}) -> Tensor",
        grads=_PRODUCT_GRADS,
        autocast=cast,
        formula=_product,
    )
    def product(self: Array, other: Array) -> Array:
        ranks_fit = self.ndim == left_rank and other.ndim == right_rank
        if not ranks_fit or (left_rank == 3 and len(self) != len(other)):
            _refuse_ranks(name, ranks, self, other)
        return (
            _multiply(self, other) if self.dtype is other.dtype is FLOAT32 else matmul(self, other)
        )


_declare_product("mm", "mat2", (2, 2), Cast.LOWER)
_declare_product("bmm", "mat2", (3, 3), Cast.LOWER)
_declare_product("mv", "vec", (2, 1), None)
_declare_product("dot", "tensor", (1, 1), None)
synonym("aten::matmul", "aten::linalg_matmul")


def _scaled(tensor: Tensor, factor: complex) -> Tensor:
    return tensor if factor == 1 else tensor * factor.conjugate()


def _accumulate(product: Array, self: Array, beta: complex, alpha: complex) -> Array:
    """`beta * self + alpha * product`, in the product's memory. A zero `beta` hides NaNs too."""
    if alpha != 1:
        product *= alpha
    try:
        product += self if beta == 1 else self * beta if beta else np.zeros_like(self)
    except ValueError:
        raise RuntimeError(
            f"The expanded size of the tensor {list(product.shape)} must match "
            f"the existing size {list(self.shape)}"
        ) from None
    return product


def _declare_sum(
    name: str, operands: str, ranks: tuple[int, int], cast: Cast | None, multiply: Kernel
) -> None:
    """Declare the sum of a tensor and a product of fixed ranks."""
    left_rank, right_rank = ranks

    def formula(self: Expr, left: Expr, right: Expr, beta: float, alpha: float) -> Expr:
        total = working(left) @ right
        total = total if multiply is _multiply else total.sum(0)
        total = total if alpha == 1 else total * alpha
        addend = working(self).broadcast_to(total.shape)
        return (total + (addend if beta == 1 else addend * beta) if beta else total).astype(
            self.dtype
        )

    @op(
        f"aten::{name}(Tensor self, {operands}, *, Scalar beta=1, Scalar alpha=1) -> Tensor",
        inplace=multiply is _multiply,
        autocast=cast,
        grads={
            "self": lambda grad, beta: _scaled(grad, beta),
            "left": lambda grad, right, left_shape, alpha: _left_grad(
                _scaled(grad, alpha), right, left_shape
            ),
            "right": lambda grad, left, right_shape, alpha: _right_grad(
                _scaled(grad, alpha), left, right_shape
            ),
        },
        formula=formula,
    )
    def add_product(self: Array, left: Array, right: Array, beta: complex, alpha: complex) -> Array:
        ranks_fit = left.ndim == left_rank and right.ndim == right_rank
        if not ranks_fit or (left_rank == 3 and len(left) != len(right)):
            _refuse_ranks(name, ranks, left, right)
        if self.dtype is left.dtype is right.dtype is FLOAT32:
            return _accumulate(multiply(left, right), self, beta, alpha)
        _check_dtypes(name, self, left, right)
        if not is_inexact(self.dtype):
            beta, alpha = int(beta.real), int(alpha.real)
        total = _accumulate(multiply(working(left), working(right)), working(self), beta, alpha)
        return total.astype(self.dtype, copy=False)


def _sum_of_products(left: Array, right: Array) -> Array:
    return np.add.reduce(_multiply(left, right), 0, left.dtype)


_declare_sum("addmm", "Tensor mat1, Tensor mat2", (2, 2), Cast.LOWER, _multiply)
_declare_sum("addmv", "Tensor mat, Tensor vec", (2, 1), None, _multiply)
_declare_sum("baddbmm", "Tensor batch1, Tensor batch2", (3, 3), Cast.LOWER, _multiply)
_declare_sum("addbmm", "Tensor batch1, Tensor batch2", (3, 3), Cast.LOWER, _sum_of_products)


@composite(
    "aten::addbmm_(Tensor(a!) self, Tensor batch1, Tensor batch2, *, Scalar beta=1, Scalar alpha=1)"
    " -> Tensor(a!)",
    tags={Tag.inplace_view},
)
def addbmm_(self: Tensor, batch1: Tensor, batch2: Tensor, beta: complex, alpha: complex) -> Tensor:
    """Alone among these, it lets `self` grow to the size that it broadcasts to."""
    result = aten.addbmm(self.clone(), batch1, batch2, beta=beta, alpha=alpha)
    return (self if self.shape == result.shape else self.resize_(result.shape)).copy_(result)


def _weight_grad(grad: Tensor, input: Tensor, weight_shape: Sequence[int]) -> Tensor:
    if len(weight_shape) == 1 or input.ndim == 1:
        return grad.unsqueeze(-1) * input.conj()
    return grad.flatten(0, -2).mT @ input.flatten(0, -2).conj()


def linear_formula(input: Expr, weight: Expr, bias: Expr | None) -> Expr:
    total = working(input) @ weight.T
    return (total if bias is None else total + working(bias)).astype(input.dtype)


@op(
    "aten::linear(Tensor input, Tensor weight, Tensor? bias=None) -> Tensor",
    autocast=Cast.LOWER,
    grads={
        "input": lambda grad, weight, input_shape: _left_grad(grad, weight.t(), input_shape),
        "weight": _weight_grad,
        "bias": lambda grad: grad,
    },
    formula=linear_formula,
)
def linear(input: Array, weight: Array, bias: Array | None = None) -> Array:
    element = input.dtype
    if not (element is weight.dtype is FLOAT32 and (bias is None or bias.dtype is element)):
        operands = [input, weight] if bias is None else [input, weight, bias]
        _check_dtypes("linear", *operands)
        if widened(element) != element:
            return linear(*map(working, operands)).astype(element)
    if (
        weight.ndim == 2
        and input.shape == (1, weight.shape[1])
        and bias is not None
        and bias.ndim == 1
    ):
        row = weight.dot(input[0])
        row += bias  # between vectors, which spares NumPy the cost of broadcasting
        return row[None]
    if weight.ndim > 2:
        raise RuntimeError(f"linear: expected a weight of 1 or 2 dimensions, not {weight.ndim}")
    result = _multiply(input, weight.T)
    if bias is not None:
        result += bias
    return result


@composite("aten::vdot(Tensor self, Tensor other) -> Tensor")
def vdot(self: Tensor, other: Tensor) -> Tensor:
    return self.conj().dot(other)


@composite("aten::linalg_vecdot(Tensor x, Tensor y, *, int dim=-1) -> Tensor", autocast=Cast.LOWER)
def vecdot(x: Tensor, y: Tensor, dim: int) -> Tensor:
    require_one_dtype("linalg.vecdot", x._array, y._array)
    return (x.conj() * y).sum(dim)


@composite("aten::outer(Tensor self, Tensor vec2) -> Tensor")
def outer(self: Tensor, vec2: Tensor) -> Tensor:
    if not self.ndim == vec2.ndim == 1:
        _refuse_ranks("outer", (1, 1), self._array, vec2._array)
    return self.unsqueeze(1) * vec2


synonym("aten::outer", "aten::ger")


@composite(
    "aten::addr(Tensor self, Tensor vec1, Tensor vec2, *, Scalar beta=1, Scalar alpha=1) -> Tensor",
    inplace=True,
    order=lambda shape, self: layouts.elementwise(shape, self),
)
def addr(self: Tensor, vec1: Tensor, vec2: Tensor, beta: complex, alpha: complex) -> Tensor:
    product = outer(vec1, vec2)
    self = self.expand(product.shape)
    if self.dtype is product.dtype is bool_:
        beta, alpha = bool(beta), bool(alpha)
    product = product if alpha == 1 else product * alpha
    return product + (self if beta == 1 else self * beta if beta else self.new_zeros(self.shape))


@composite("aten::kron(Tensor self, Tensor other) -> Tensor")
def kron(self: Tensor, other: Tensor) -> Tensor:
    rank = max(self.ndim, other.ndim)
    left, right = ((1,) * (rank - factor.ndim) + tuple(factor.shape) for factor in (self, other))
    blocks = self.reshape([n for size in left for n in (size, 1)])
    within = other.reshape([n for size in right for n in (1, size)])
    return (blocks * within).reshape([a * b for a, b in zip(left, right)])


@composite(
    "aten::linalg_cross(Tensor self, Tensor other, *, int dim=-1) -> Tensor",
    "aten::cross(Tensor self, Tensor other, int? dim=None) -> Tensor",
)
def cross(self: Tensor, other: Tensor, dim: int | None) -> Tensor:
    if dim is None:
        require(3 in self.shape, "no dimension of size 3 in input")
        dim = self.shape.index(3)
    require_one_dtype("cross", self._array, other._array)
    require(self.ndim == other.ndim, "cross: inputs must have the same number of dimensions.")
    require(self.size(dim) == other.size(dim) == 3, f"cross: dimension {dim} must have length 3.")
    (a, b, c), (x, y, z) = self.unbind(dim), other.unbind(dim)
    return aten.stack([b * z - c * y, c * x - a * z, a * y - b * x], dim)

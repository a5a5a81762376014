"""Linear systems, inverses, determinants and functions of square matrices."""

from __future__ import annotations

import math

import numpy as np

from embervm.ops.core import layouts
from embervm.ops.core.dtypes import Array
from embervm.ops.core.errors import require
from embervm.ops.core.tensor import Tensor
from embervm.ops.dispatch.functions import Namespace, aten
from embervm.ops.kernels.linalg.lu import factorise
from embervm.ops.kernels.linalg.matrices import (
    check_matrices,
    check_system,
    identity_like,
    raise_failures,
)
from embervm.ops.kernels.reduction.sums import products_before, products_of_others
from embervm.ops.kernels.support.axes import axes
from embervm.ops.kernels.support.reducing import working
from embervm.ops.registry.operator import Cast
from embervm.ops.registry.table import composite, op, synonym

prim = Namespace("prim")

_TAYLOR_TERMS = 18  # enough for double precision where the norm is at most 1


def _solve(name: str, matrices: Array, sides: Array, check_errors: bool) -> tuple[Array, Array]:
    try:
        return np.linalg.solve(matrices, sides), np.zeros(matrices.shape[:-2], np.int32)
    except np.linalg.LinAlgError:
        singular = np.linalg.slogdet(matrices).sign == 0
    # NumPy says neither which matrix failed nor at which step, and withholds the other results.
    steps = factorise(matrices)[2]
    info = np.where(singular & (steps == 0), matrices.shape[-1], steps * singular).astype(np.int32)
    if check_errors:
        raise_failures(name, info, "The diagonal element {} is zero, the input matrix is singular.")
    singular = singular[..., None, None]
    regular = np.where(singular, np.eye(matrices.shape[-1], dtype=matrices.dtype), matrices)
    return np.where(singular, math.nan, np.linalg.solve(regular, sides)), info


@op(
    "aten::linalg_inv_ex(Tensor A, *, bool check_errors=False) -> (Tensor inverse, Tensor info)",
    grads={"A": lambda grad, result: -(result.mH @ grad @ result.mH)},
    autocast=Cast.FLOAT32,
    order=(layouts.column_major, None),
)
def inv_ex(A: Array, check_errors: bool) -> tuple[Array, Array]:
    check_matrices("linalg.inv", A, square=True)
    return _solve("linalg.inv", A, np.eye(A.shape[-1], dtype=A.dtype), check_errors)


@composite("aten::linalg_inv(Tensor A) -> Tensor", "aten::inverse(Tensor self) -> Tensor")
def inv(A: Tensor) -> Tensor:
    return aten.linalg_inv_ex(A, check_errors=True)[0]


@op(
    "prim::solve(Tensor A, Tensor B, bool check_errors) -> (Tensor, Tensor)",
    grads={
        "A": lambda grad, A, result: -(prim.solve(A.mH, grad, False)[0] @ result.mH),
        "B": lambda grad, A: prim.solve(A.mH, grad, False)[0],
    },
    order=(layouts.column_major, None),
)
def solve_matrices(A: Array, B: Array, check_errors: bool) -> tuple[Array, Array]:
    """`linalg.solve` without its guess at whether B holds vectors."""
    check_system("linalg.solve", A, B)
    return _solve("linalg.solve", A, B, check_errors)


def holds_vectors(matrices: Tensor, sides: Tensor) -> bool:
    return sides.ndim == 1 or sides.shape == matrices.shape[:-1]


@composite(
    "aten::linalg_solve_ex(Tensor A, Tensor B, *, bool left=True, bool check_errors=False) "
    "-> (Tensor result, Tensor info)",
    autocast=Cast.FLOAT32,
)
def solve_ex(A: Tensor, B: Tensor, left: bool, check_errors: bool) -> tuple[Tensor, Tensor]:
    vectors = holds_vectors(A, B)
    if not left:
        require(not vectors, "linalg.solve: vectors in B are not supported for left=False")
        solution, info = prim.solve(A.mT, B.mT, check_errors)
        return solution.mT, info
    solution, info = prim.solve(A, B.unsqueeze(-1) if vectors else B, check_errors)
    return solution.squeeze(-1) if vectors else solution, info


@composite(
    "aten::linalg_solve(Tensor A, Tensor B, *, bool left=True) -> Tensor", autocast=Cast.FLOAT32
)
def solve(A: Tensor, B: Tensor, left: bool = True) -> Tensor:
    return solve_ex(A, B, left, check_errors=True)[0]


@composite("aten::linalg_tensorinv(Tensor self, int ind=2) -> Tensor")
def tensorinv(self: Tensor, ind: int) -> Tensor:
    require(ind > 0, f"Expected a strictly positive integer for 'ind', but got {ind}")
    rows, columns = self.shape[:ind], self.shape[ind:]
    return inv(self.reshape(math.prod(rows), math.prod(columns))).reshape(columns + rows)


@composite("aten::linalg_tensorsolve(Tensor self, Tensor other, int[]? dims=None) -> Tensor")
def tensorsolve(self: Tensor, other: Tensor, dims: list[int] | None) -> Tensor:
    if dims:
        self = self.movedim(axes(dims, self.ndim), list(range(-len(dims), 0)))
    shape = self.shape[other.ndim :]
    return solve(self.reshape(other.numel(), math.prod(shape)), other.flatten()).reshape(shape)


def _det_grad(grad: Tensor, A: Tensor, result: Tensor) -> Tensor:
    if (result != 0).all():
        return (grad * result.conj())[..., None, None] * aten.linalg_inv_ex(A)[0].mH
    # A singular matrix has no inverse, but its singular values still give its cofactors.
    left, values, right = aten.linalg_svd(A)
    signed = grad * (left.det() * right.det()).conj()
    return left * (signed.unsqueeze(-1) * products_of_others(values, -1)).unsqueeze(-2) @ right


@op(
    "aten::linalg_det(Tensor A) -> Tensor",
    "aten::det(Tensor self) -> Tensor",
    grads={"A": _det_grad},
)
def det(A: Array) -> Array:
    check_matrices("linalg.det", A, square=True)
    return np.linalg.det(A)


def _slogdet_grad(grads: list[Tensor], A: Tensor, result: Tensor) -> Tensor:
    turn = 1j * (grads[0] * result.conj()).imag if A.is_complex() else 0
    return (grads[1] + turn)[..., None, None] * aten.linalg_inv_ex(A)[0].mH


@op(
    "aten::linalg_slogdet(Tensor A) -> (Tensor sign, Tensor logabsdet)",
    "aten::slogdet(Tensor self) -> (Tensor sign, Tensor logabsdet)",
    grads={"A": _slogdet_grad},
)
def slogdet(A: Array) -> tuple[Array, Array]:
    check_matrices("linalg.slogdet", A, square=True)
    sign, logarithm = np.linalg.slogdet(A)
    return sign, logarithm


@composite("aten::logdet(Tensor self) -> Tensor")
def logdet(self: Tensor) -> Tensor:
    sign, logarithm = self.slogdet()
    return (
        sign.log() + logarithm if self.is_complex() else logarithm.masked_fill(sign < 0, math.nan)
    )


@composite("aten::linalg_matrix_power(Tensor self, int n) -> Tensor")
def matrix_power(self: Tensor, n: int) -> Tensor:
    require(self.ndim >= 2 and self.size(-1) == self.size(-2), "matrix_power needs square matrices")
    if n < 0:
        return inv(self) if n == -1 else matrix_power(inv(self), -n)
    if n <= 1:
        power = self.clone(memory_format=0)
        return power if n else power.copy_(identity_like(self, self.size(-1)))
    root = matrix_power(self, n // 2)
    return root @ root @ self if n % 2 else root @ root


def _matrix_exp_grad(grad: Tensor, self: Tensor) -> Tensor:
    """The derivative in the direction E is the top right block of exp([[A, E], [0, A]])."""
    top, bottom = aten.cat([self.mH, grad], -1), aten.cat([aten.zeros_like(self), self.mH], -1)
    size = self.size(-1)
    return aten.cat([top, bottom], -2).matrix_exp()[..., :size, size:]


@op("aten::linalg_matrix_exp(Tensor self) -> Tensor", grads={"self": _matrix_exp_grad})
def matrix_exp(self: Array) -> Array:
    """Halve each matrix until Taylor's series converges quickly, then square as often."""
    check_matrices("linalg.matrix_exp", working(self), square=True)
    matrices = self.astype(np.complex128 if self.dtype.kind == "c" else np.float64)
    norms = np.abs(matrices).sum(-2, keepdims=True).max(-1, keepdims=True, initial=0)
    halvings = np.maximum(np.frexp(norms)[1], 0)
    matrices *= 0.5**halvings
    result = identity = np.eye(self.shape[-1])
    for k in range(_TAYLOR_TERMS, 0, -1):
        result = identity + matrices @ result / k
    for done in range(halvings.max(initial=0)):
        result = np.where(done < halvings, result @ result, result)
    return result.astype(self.dtype)


synonym("aten::linalg_matrix_power", "aten::matrix_power")
synonym("aten::linalg_matrix_exp", "aten::matrix_exp")


@composite("aten::linalg_vander(Tensor x, *, SymInt? N=None) -> Tensor")
def linalg_vander(x: Tensor, N: int | None) -> Tensor:
    x = x if x.ndim else x.unsqueeze(0)
    return products_before(x.unsqueeze(-1).expand(*x.shape, x.size(-1) if N is None else N), -1)


@composite("aten::vander(Tensor x, int? N=None, bool increasing=False) -> Tensor")
def vander(x: Tensor, N: int | None, increasing: bool) -> Tensor:
    require(x.ndim == 1, "x must be a one-dimensional tensor.")
    powers = linalg_vander(x, N)
    return powers if increasing else powers.flip(-1)

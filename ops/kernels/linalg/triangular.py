"""Triangular systems, and Cholesky's factorisation."""

from __future__ import annotations

import numpy as np

from embervm.ops.core import layouts
from embervm.ops.core.dtypes import Array
from embervm.ops.core.tensor import Tensor
from embervm.ops.dispatch.functions import aten
from embervm.ops.kernels.linalg.matrices import (
    adjoint,
    check_matrices,
    check_system,
    diagonals,
    first_failures,
    identity_like,
    raise_failures,
)
from embervm.ops.registry.operator import Cast
from embervm.ops.registry.table import composite, op


def _substitute(lower: Array, sides: Array, unit: bool) -> None:
    """Forward substitution in place, by halves so that matrix products do the work."""
    half = lower.shape[-1] // 2
    if half:
        _substitute(lower[..., :half, :half], sides[..., :half, :], unit)
        sides[..., half:, :] -= lower[..., half:, :half] @ sides[..., :half, :]
        _substitute(lower[..., half:, half:], sides[..., half:, :], unit)
    elif sides.size and not unit:
        sides /= lower


def solve_triangle(triangle: Array, sides: Array, upper: bool, unit: bool = False) -> Array:
    batch = np.broadcast_shapes(triangle.shape[:-2], sides.shape[:-2])
    if upper:  # which is lower with the unknowns in reverse order
        triangle, sides = triangle[..., ::-1, ::-1].copy(), sides[..., ::-1, :]
    solution = np.broadcast_to(sides, batch + sides.shape[-2:]).copy()
    _substitute(triangle, solution, unit)
    return solution[..., ::-1, :].copy() if upper else solution


def _sides_grad(grad: Tensor, self: Tensor, upper: bool, left: bool, unitriangular: bool) -> Tensor:
    return aten.linalg_solve_triangular(
        self.mH, grad, upper=not upper, left=left, unitriangular=unitriangular
    )


def _triangle_grad(
    grad: Tensor, self: Tensor, result: Tensor, upper: bool, left: bool, unitriangular: bool
) -> Tensor:
    sides = _sides_grad(grad, self, upper, left, unitriangular)
    full = -(sides @ result.mH if left else result.mH @ sides)
    return full.triu(int(unitriangular)) if upper else full.tril(-unitriangular)


@op(
    "aten::linalg_solve_triangular(Tensor self, Tensor B, *, bool upper, bool left=True, "
    "bool unitriangular=False) -> Tensor",
    grads={"self": _triangle_grad, "B": _sides_grad},
    order=layouts.column_major,
)
def solve_triangular(self: Array, B: Array, upper: bool, left: bool, unitriangular: bool) -> Array:
    check_system("linalg.solve_triangular", self, B, left)
    if left:
        return solve_triangle(self, B, upper, unitriangular)
    return solve_triangle(self.mT, B.mT, not upper, unitriangular).mT


def divide_left(triangle: Tensor, sides: Tensor, upper: bool, unit: bool = False) -> Tensor:
    """The inverse of `triangle` times `sides`."""
    return aten.linalg_solve_triangular(triangle, sides, upper=upper, unitriangular=unit)


def divide_right(sides: Tensor, triangle: Tensor, upper: bool) -> Tensor:
    """`sides` times the inverse of `triangle`."""
    return aten.linalg_solve_triangular(triangle, sides, upper=upper, left=False)


@composite(
    "aten::triangular_solve(Tensor self, Tensor A, bool upper=True, bool transpose=False, "
    "bool unitriangular=False) -> (Tensor solution, Tensor cloned_coefficient)",
    autocast=Cast.FLOAT32,
    order=layouts.column_major,
)
def triangular_solve(
    self: Tensor, A: Tensor, upper: bool, transpose: bool, unitriangular: bool
) -> tuple[Tensor, Tensor]:
    solution = divide_left(A.mT if transpose else A, self, upper != transpose, unitriangular)
    return solution, A.expand(solution.shape[:-2] + A.shape[-2:]).clone()


def _cholesky_by_columns(matrices: Array) -> tuple[Array, Array]:
    """Slower than LAPACK, but it tells where each matrix fails."""
    factor = np.tril(matrices)
    for k in range(factor.shape[-1]):
        column = factor[..., k:, k : k + 1]
        column -= factor[..., k:, :k] @ adjoint(factor[..., k : k + 1, :k])
        column /= np.sqrt(column[..., :1, :].real)
    return factor, first_failures(~(diagonals(factor).real > 0))


def _cholesky_grad(grad: Tensor, result: Tensor, upper: bool) -> Tensor:
    lower, grad = (result.mH, grad.mH) if upper else (result, grad)
    middle = (lower.mH @ grad).tril()
    middle = (middle + middle.tril(-1).mH) / 2
    return divide_right(divide_left(lower.mH, middle, upper=True), lower, upper=False)


@op(
    "aten::linalg_cholesky_ex(Tensor self, *, bool upper=False, bool check_errors=False) "
    "-> (Tensor L, Tensor info)",
    grads={"self": _cholesky_grad},
    autocast=Cast.FLOAT32,
    order=(layouts.column_major, None),
)
def cholesky_ex(self: Array, upper: bool, check_errors: bool) -> tuple[Array, Array]:
    check_matrices("linalg.cholesky", self, square=True)
    matrices = adjoint(self) if upper else self
    try:
        lower = np.linalg.cholesky(matrices)
        info = first_failures(np.isnan(diagonals(lower)))
    except np.linalg.LinAlgError:
        lower, info = _cholesky_by_columns(matrices)
    if check_errors:
        reason = "the input is not positive-definite (the leading minor of order {} is not)."
        raise_failures("linalg.cholesky", info, reason)
    return adjoint(lower) if upper else lower, info


@composite(
    "aten::linalg_cholesky(Tensor self, *, bool upper=False) -> Tensor",
    "aten::cholesky(Tensor self, bool upper=False) -> Tensor",
)
def cholesky(self: Tensor, upper: bool) -> Tensor:
    return aten.linalg_cholesky_ex(self, upper=upper, check_errors=True)[0]


def _factor_grad(grad: Tensor, input2: Tensor, result: Tensor, upper: bool) -> Tensor:
    half = grad.cholesky_solve(input2, upper) @ result.mH
    return -(input2 @ (half + half.mH) if upper else (half + half.mH) @ input2)


@op(
    "aten::cholesky_solve(Tensor self, Tensor input2, bool upper=False) -> Tensor",
    grads={
        "self": lambda grad, input2, upper: grad.cholesky_solve(input2, upper),
        "input2": _factor_grad,
    },
    autocast=Cast.FLOAT32,
    order=layouts.column_major,
)
def cholesky_solve(self: Array, input2: Array, upper: bool) -> Array:
    check_system("cholesky_solve", input2, self)
    lower = adjoint(input2) if upper else input2
    return solve_triangle(adjoint(lower), solve_triangle(lower, self, upper=False), upper=True)


@composite(
    "aten::cholesky_inverse(Tensor self, bool upper=False) -> Tensor", order=layouts.column_major
)
def cholesky_inverse(self: Tensor, upper: bool) -> Tensor:
    check_matrices("cholesky_inverse", self._array, square=True)
    return identity_like(self, self.size(-1)).cholesky_solve(self, upper)

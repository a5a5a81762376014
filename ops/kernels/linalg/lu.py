"""The LU factorisation with partial pivoting, in LAPACK's packed form."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from embervm.ops.core import layouts
from embervm.ops.core.dtypes import Array
from embervm.ops.core.errors import require
from embervm.ops.core.tensor import Tensor, box
from embervm.ops.dispatch.functions import aten, wrapper
from embervm.ops.kernels.linalg.matrices import (
    check_matrices,
    check_system,
    diagonals,
    first_failures,
    identity_like,
    pivot_sizes,
)
from embervm.ops.kernels.linalg.triangular import divide_left, divide_right
from embervm.ops.registry.operator import Cast
from embervm.ops.registry.table import composite, op

_PACKED = "-> (Tensor LU, Tensor pivots, Tensor info)"
_UNPACKED = "-> (Tensor P, Tensor L, Tensor U)"


def factorise(matrices: Array) -> tuple[Array, Array, Array]:
    """Crout's order: step k finishes column k and row k of all matrices at once."""
    *batch, rows, columns = matrices.shape
    packed = matrices.reshape(math.prod(batch), rows, columns).copy()
    each, steps = np.arange(len(packed)), min(rows, columns)
    pivots = np.empty((len(packed), steps), np.int32)
    for k in range(steps):
        packed[:, k:, k] -= (packed[:, k:, :k] @ packed[:, :k, k, None])[..., 0]
        best = k + pivot_sizes(packed[:, k:, k]).argmax(1)
        packed[each, k], packed[each, best] = packed[each, best], packed[each, k]
        pivots[:, k], pivot = best + 1, packed[:, k, k, None]
        packed[:, k + 1 :, k] /= np.where(pivot == 0, 1, pivot)
        packed[:, k, k + 1 :] -= (packed[:, k, None, :k] @ packed[:, :k, k + 1 :])[:, 0]
    factors = packed.reshape(matrices.shape)
    return factors, pivots.reshape(*batch, steps), first_failures(diagonals(factors) == 0)


def _factors_grad(grad: Tensor, results: list[Tensor]) -> Tensor:
    """The leading square is differentiated; what lies beside or below it is a triangular solve."""
    permutation, lower, upper = aten.lu_unpack(*results[:2])
    k = lower.size(-1)
    square_lower, square_upper = lower[..., :k, :], upper[..., :k]
    beside = divide_left(square_lower.mH, grad[..., :k, k:], upper=True)
    below = divide_right(grad[..., k:, :k], square_upper.mH, upper=False)
    lower_grad = (grad[..., :k, :k] - beside @ upper[..., k:].mH).tril(-1)
    upper_grad = (grad[..., :k, :k] - lower[..., k:, :].mH @ below).triu()
    middle = (square_lower.mH @ lower_grad).tril(-1) + (upper_grad @ square_upper.mH).triu()
    square = divide_left(square_lower.mH, middle, upper=True)
    square = divide_right(square, square_upper.mH, upper=False)
    return permutation @ (
        aten.cat([square, below], -2) if lower.size(-2) > k else aten.cat([square, beside], -1)
    )


@op(
    f"aten::linalg_lu_factor_ex(Tensor A, *, bool pivot=True, bool check_errors=False) {_PACKED}",
    f"aten::_lu_with_info(Tensor self, bool pivot=True, bool check_errors=True) {_PACKED}",
    grads={"A": _factors_grad},
    autocast=Cast.FLOAT32,
    order=(layouts.column_major, None, None),
)
def lu_factor_ex(A: Array, pivot: bool, check_errors: bool) -> tuple[Array, Array, Array]:
    check_matrices("linalg.lu_factor", A)
    require(pivot, "linalg.lu_factor: LU without pivoting is not implemented on the CPU")
    packed, pivots, info = factorise(A)
    require(not (check_errors and info.any()), "linalg.lu_factor: U has a zero on its diagonal")
    return packed, pivots, info


@composite("aten::linalg_lu_factor(Tensor A, *, bool pivot=True) -> (Tensor LU, Tensor pivots)")
def lu_factor(A: Tensor, pivot: bool) -> tuple[Tensor, Tensor]:
    packed, pivots, _ = aten.linalg_lu_factor_ex(A, pivot=pivot, check_errors=True)
    return packed, pivots


@wrapper("lu", method=True)
def lu_function(A: Tensor, pivot: bool = True, get_infos: bool = False) -> Any:
    packed, pivots, info = aten._lu_with_info(A, pivot, False)
    return (packed, pivots, info) if get_infos else (packed, pivots)


def _permutation(packed: Tensor, pivots: Tensor) -> Tensor:
    """The matrices that undo the row exchanges."""
    rows, exchanges = packed.size(-2), pivots._array
    fits = exchanges.shape == (*packed.shape[:-2], min(packed.shape[-2:]))
    require(fits and exchanges.dtype == np.int32, "LU pivots must be int32, one for each step")
    require(((exchanges >= 1) & (exchanges <= rows)).all(), "LU pivots must be between 1 and n")
    exchanges = exchanges.reshape(math.prod(exchanges.shape[:-1]), exchanges.shape[-1]) - 1
    each, order = np.arange(len(exchanges)), np.tile(np.arange(rows), (len(exchanges), 1))
    for k, other in enumerate(exchanges.T):
        order[each, k], order[each, other] = order[each, other], order[each, k]
    matrices = np.eye(rows, dtype=packed._array.dtype)[order].mT
    return box(matrices.reshape(*packed.shape[:-2], rows, rows))


@composite(
    "aten::lu_unpack(Tensor LU_data, Tensor LU_pivots, bool unpack_data=True, "
    f"bool unpack_pivots=True) {_UNPACKED}",
    order=layouts.row_major,
)
def lu_unpack(
    LU_data: Tensor, LU_pivots: Tensor, unpack_data: bool = True, unpack_pivots: bool = True
) -> tuple[Tensor, Tensor, Tensor]:
    check_matrices("lu_unpack", LU_data._array)
    permutation = _permutation(LU_data, LU_pivots) if unpack_pivots else LU_data.new_empty(0)
    if not unpack_data:
        return permutation, LU_data.new_empty(0), LU_data.new_empty(0)
    k = min(LU_data.shape[-2:])
    lower = LU_data[..., :k].tril(-1) + identity_like(LU_data, LU_data.size(-2), k)
    return permutation, lower, LU_data[..., :k, :].triu()


@composite(f"aten::linalg_lu(Tensor A, *, bool pivot=True) {_UNPACKED}", order=layouts.row_major)
def lu(A: Tensor, pivot: bool) -> tuple[Tensor, Tensor, Tensor]:
    return lu_unpack(*aten.linalg_lu_factor_ex(A, pivot=pivot)[:2])


@composite(
    "aten::linalg_lu_solve(Tensor LU, Tensor pivots, Tensor B, *, bool left=True, "
    "bool adjoint=False) -> Tensor",
    order=lambda shape, LU, pivots, B, left: (
        layouts.column_major(shape) if left else layouts.row_major(shape)
    ),
)
def lu_solve(LU: Tensor, pivots: Tensor, B: Tensor, left: bool, adjoint: bool) -> Tensor:
    check_system("linalg.lu_solve", LU._array, B._array, left)
    if not left:
        return lu_solve(LU, pivots, B.mH, True, not adjoint).mH
    permutation = _permutation(LU, pivots)
    if adjoint:
        halfway = divide_left(LU.mH, B, upper=False)
        return permutation @ divide_left(LU.mH, halfway, upper=True, unit=True)
    return divide_left(LU, divide_left(LU, permutation.mT @ B, upper=False, unit=True), upper=True)


@composite(
    "aten::lu_solve(Tensor self, Tensor LU_data, Tensor LU_pivots) -> Tensor",
    autocast=Cast.FLOAT32,
    order=layouts.column_major,
)
def lu_solve_sides_first(self: Tensor, LU_data: Tensor, LU_pivots: Tensor) -> Tensor:
    return lu_solve(LU_data, LU_pivots, self, left=True, adjoint=False)

"""Bunch and Kaufman's factorisation of symmetric indefinite matrices, in LAPACK's packed form.

A positive pivot names the row that was exchanged with a 1x1 block of the diagonal. A 2x2 block
has two equal negative ones, which name the row that was exchanged with its second.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from embervm.ops.core import layouts
from embervm.ops.core.dtypes import Array
from embervm.ops.core.errors import require
from embervm.ops.core.tensor import Tensor
from embervm.ops.dispatch.functions import aten
from embervm.ops.kernels.linalg.matrices import (
    check_matrices,
    check_system,
    diagonals,
    first_failures,
    pivot_sizes,
)
from embervm.ops.registry.table import composite, op

_GROWTH_BOUND = (1 + math.sqrt(17)) / 8


def _mirrored(matrix: Array, hermitian: bool) -> Array:
    return matrix.conj().T if hermitian else matrix.T


def _from_lower(matrix: Array, hermitian: bool) -> Array:
    return np.tril(matrix) + _mirrored(np.tril(matrix, -1), hermitian)


def _choose_pivot(rest: Array) -> tuple[int, int]:
    """The width of the next block, and the row to exchange with its last."""
    column = pivot_sizes(rest[:, 0])
    if column[0] >= _GROWTH_BOUND * column[1:].max(initial=0) or np.isnan(column).any():
        return 1, 0
    rival = 1 + int(column[1:].argmax())
    row = pivot_sizes(rest[rival])
    largest = np.delete(row, rival).max()
    if column[0] * largest >= _GROWTH_BOUND * column[rival] ** 2:
        return 1, 0
    return (1 if row[rival] >= _GROWTH_BOUND * largest else 2), rival


def _factorise(matrix: Array, pivots: Array, hermitian: bool) -> Array:
    packed, k = _from_lower(matrix, hermitian), 0
    while k < len(packed):
        rest = packed[k:, k:]
        width, other = _choose_pivot(rest)
        for lines in (rest, rest.T):
            lines[[width - 1, other]] = lines[[other, width - 1]]
        if rest[:width, :width].any():
            rest[width:, :width] = rest[width:, :width] @ np.linalg.inv(rest[:width, :width])
            rest[width:, width:] -= rest[width:, :width] @ rest[:width, width:]
        pivots[k : k + width] = (k + other + 1) * (1 if width == 1 else -1)
        k += width
    return np.tril(packed)


@op(
    "aten::linalg_ldl_factor_ex(Tensor self, *, bool hermitian=False, bool check_errors=False) "
    "-> (Tensor LD, Tensor pivots, Tensor info)",
    order=(layouts.column_major, None, None),
)
def ldl_factor_ex(self: Array, hermitian: bool, check_errors: bool) -> tuple[Array, Array, Array]:
    check_matrices("linalg.ldl_factor", self, square=True)
    packed, pivots = np.empty(self.shape, self.dtype), np.empty(self.shape[:-1], np.int32)
    for i in np.ndindex(self.shape[:-2]):
        packed[i] = _factorise(self[i], pivots[i], hermitian)
    info = first_failures((diagonals(packed) == 0) & (pivots > 0))
    require(not (check_errors and info.any()), "linalg.ldl_factor: the matrix is singular")
    return packed, pivots, info


@composite(
    "aten::linalg_ldl_factor(Tensor self, *, bool hermitian=False) -> (Tensor LD, Tensor pivots)"
)
def ldl_factor(self: Tensor, hermitian: bool) -> tuple[Tensor, Tensor]:
    packed, pivots, _ = aten.linalg_ldl_factor_ex(self, hermitian=hermitian, check_errors=True)
    return packed, pivots


def _blocks(pivots: Array) -> Iterator[tuple[slice, slice, list[int]]]:
    """Each block's rows, the rows after it, and the two rows that were exchanged for it."""
    k = 0
    while k < len(pivots):
        end = k + (1 if pivots[k] > 0 else 2)
        yield slice(k, end), slice(end, None), [end - 1, abs(pivots[k]) - 1]
        k = end


def _solve_in_place(packed: Array, pivots: Array, sides: Array, hermitian: bool) -> None:
    blocks = list(_blocks(pivots))
    for block, after, pair in blocks:
        sides[pair] = sides[pair[::-1]]
        sides[after] -= packed[after, block] @ sides[block]
        sides[block] = np.linalg.solve(_from_lower(packed[block, block], hermitian), sides[block])
    for block, after, pair in reversed(blocks):
        sides[block] -= _mirrored(packed[after, block], hermitian) @ sides[after]
        sides[pair] = sides[pair[::-1]]


@op(
    "aten::linalg_ldl_solve(Tensor LD, Tensor pivots, Tensor B, *, bool hermitian=False) -> Tensor",
    order=layouts.column_major,
)
def ldl_solve(LD: Array, pivots: Array, B: Array, hermitian: bool) -> Array:
    check_system("linalg.ldl_solve", LD, B)
    fits = pivots.shape == LD.shape[:-1] and pivots.dtype.kind == "i"
    require(fits, "linalg.ldl_solve: expected one integer pivot for each row of LD")
    batch = np.broadcast_shapes(LD.shape[:-2], B.shape[:-2])
    packed = np.broadcast_to(LD, batch + LD.shape[-2:])
    pivots = np.broadcast_to(pivots, packed.shape[:-1])
    solution = np.broadcast_to(B, batch + B.shape[-2:]).copy()
    for i in np.ndindex(batch):
        _solve_in_place(packed[i], pivots[i], solution[i], hermitian)
    return solution

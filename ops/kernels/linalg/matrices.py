"""What linear algebra shares: checks of operands, and reports of failure."""

from __future__ import annotations

import numpy as np

from embervm.ops.core.dtypes import Array, dtype_of
from embervm.ops.core.errors import LinAlgError
from embervm.ops.core.tensor import Tensor
from embervm.ops.kernels.support.reducing import require_one_dtype


def check_matrices(name: str, matrices: Array, square: bool = False) -> None:
    if matrices.ndim < 2:
        raise RuntimeError(f"{name}: The input tensor A must have at least 2 dimensions.")
    if square and matrices.shape[-2] != matrices.shape[-1]:
        raise RuntimeError(
            f"{name}: A must be batches of square matrices, "
            f"but they are {matrices.shape[-2]} by {matrices.shape[-1]} matrices"
        )
    if matrices.dtype.char not in "fdFD":
        raise RuntimeError(
            f"{name}: Expected a floating point or complex tensor of 32 bits or more as input. "
            f"Got {dtype_of(matrices).title}"
        )


def check_system(name: str, coefficients: Array, sides: Array, left: bool = True) -> None:
    check_matrices(name, coefficients, square=True)
    require_one_dtype(name, coefficients, sides)
    if sides.ndim < 2 or sides.shape[-2 if left else -1] != coefficients.shape[-1]:
        raise RuntimeError(
            f"{name}: Incompatible shapes of A and B for the equation {'AX' if left else 'XA'} = B "
            f"({list(coefficients.shape)} and {list(sides.shape)})"
        )


def adjoint(matrices: Array) -> Array:
    return matrices.conj().mT if matrices.dtype.kind == "c" else matrices.mT


def diagonals(matrices: Array) -> Array:
    return matrices.diagonal(0, -2, -1)


def first_failures(failed: Array) -> Array:
    """LAPACK's `info`: for each matrix the first step that failed, counted from 1, or else 0."""
    if not failed.shape[-1]:
        return np.zeros(failed.shape[:-1], np.int32)
    return np.where(failed.any(-1), failed.argmax(-1) + 1, 0).astype(np.int32)


def raise_failures(name: str, info: Array, reason: str) -> None:
    """`reason` has a `{}` for the step that failed."""
    if info.any():
        first = np.flatnonzero(info)[0]
        where = f"(Batch element {first}): " if info.ndim else ""
        raise LinAlgError(f"{name}: {where}{reason.format(info.flat[first])}")


def identity_like(matrices: Tensor, rows: int, columns: int | None = None) -> Tensor:
    """Identity matrices of the same dtype and batch shape."""
    shape = [*matrices.shape[:-2], rows, rows if columns is None else columns]
    identity = matrices.new_zeros(shape)
    identity.diagonal(0, -2, -1).fill_(1)
    return identity


def pivot_sizes(values: Array) -> Array:
    """The measure by which LAPACK chooses pivots."""
    return np.abs(values.real) + np.abs(values.imag) if values.dtype.kind == "c" else np.abs(values)

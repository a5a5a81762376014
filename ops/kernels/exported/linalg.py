"""The factorisations as decomposed graphs call them: with results that only backward would read."""

from __future__ import annotations

from embervm.ops.core.tensor import Tensor
from embervm.ops.dispatch.functions import aten
from embervm.ops.registry.table import composite

_FACTORS = "Tensor LU, Tensor pivots"


def _factors(A: Tensor) -> tuple[Tensor, Tensor]:
    LU, pivots, _ = aten.linalg_lu_factor_ex(A.detach())
    return LU, pivots


@composite(f"aten::_linalg_det(Tensor A) -> (Tensor result, {_FACTORS})")
def det(A: Tensor) -> tuple[Tensor, ...]:
    return aten.linalg_det(A), *_factors(A)


@composite(f"aten::_linalg_slogdet(Tensor A) -> (Tensor sign, Tensor logabsdet, {_FACTORS})")
def slogdet(A: Tensor) -> tuple[Tensor, ...]:
    return *aten.linalg_slogdet(A), *_factors(A)


@composite(
    "aten::_linalg_solve_ex(Tensor A, Tensor B, *, bool left=True, bool check_errors=False) "
    f"-> (Tensor result, {_FACTORS}, Tensor info)"
)
def solve(A: Tensor, B: Tensor, left: bool, check_errors: bool) -> tuple[Tensor, ...]:
    result, info = aten.linalg_solve_ex(A, B, left=left, check_errors=check_errors)
    return result, *_factors(A), info


@composite(
    'aten::_linalg_eigh(Tensor A, str UPLO="L", bool compute_v=True) '
    "-> (Tensor eigenvalues, Tensor eigenvectors)"
)
def eigh(A: Tensor, UPLO: str, compute_v: bool) -> tuple[Tensor, ...]:
    if compute_v:
        return tuple(aten.linalg_eigh(A, UPLO))
    return aten.linalg_eigvalsh(A, UPLO), A.new_zeros([0])


@composite(
    "aten::_linalg_svd(Tensor A, bool full_matrices=False, bool compute_uv=True, *, "
    "str? driver=None) -> (Tensor U, Tensor S, Tensor Vh)"
)
def svd(A: Tensor, full_matrices: bool, compute_uv: bool, driver: str | None) -> tuple[Tensor, ...]:
    if compute_uv:
        return tuple(aten.linalg_svd(A, full_matrices))
    return A.new_zeros([0]), aten.linalg_svdvals(A), A.new_zeros([0])

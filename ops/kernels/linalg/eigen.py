"""Eigenvalues and singular values, and what is computed from them."""

from __future__ import annotations

import math
from typing import Literal

import numpy as np

from embervm.ops.core import layouts
from embervm.ops.core.dtypes import Array
from embervm.ops.core.errors import LinAlgError, require
from embervm.ops.core.tensor import Tensor
from embervm.ops.dispatch.functions import aten, wrapper
from embervm.ops.kernels.linalg.inverses import holds_vectors
from embervm.ops.kernels.linalg.matrices import adjoint, check_matrices
from embervm.ops.kernels.support.reducing import require_one_dtype
from embervm.ops.registry.operator import Cast
from embervm.ops.registry.table import composite, op

_EIGENPAIRS = "-> (Tensor eigenvalues, Tensor eigenvectors)"
Tolerance = Array | float | None


def _over_gaps(couplings: Tensor, values: Tensor) -> Tensor:
    """Divide each element (i, j) off the diagonal by `values[j] - values[i]`."""
    gaps = values.unsqueeze(-2) - values.unsqueeze(-1)
    couplings = couplings.triu(1) + couplings.tril(-1)
    # Equal values do no harm as long as their vectors have no gradient.
    return couplings / gaps.masked_fill((gaps == 0) & (couplings == 0), 1)


def _skew(matrices: Tensor) -> Tensor:
    return matrices - matrices.mH


def _eigh_grad(grads: list[Tensor], results: list[Tensor]) -> Tensor:
    values, vectors = results
    middle = _over_gaps(_skew(vectors.mH @ grads[1]) / 2, values) + grads[0].diag_embed()
    return vectors @ middle @ vectors.mH


def _triangle(name: str, self: Array, UPLO: str) -> Literal["L", "U"]:
    check_matrices(name, self, square=True)
    require(UPLO.upper() in ("L", "U"), f"Expected UPLO argument to be 'L' or 'U', but got {UPLO}")
    return "L" if UPLO.upper() == "L" else "U"


@op(
    f'aten::linalg_eigh(Tensor self, str UPLO="L") {_EIGENPAIRS}',
    grads={"self": _eigh_grad},
    autocast=Cast.FLOAT32,
    order=(None, layouts.column_major),
)
def eigh(self: Array, UPLO: str) -> tuple[Array, Array]:
    values, vectors = np.linalg.eigh(self, _triangle("linalg.eigh", self, UPLO))
    return values, vectors


@op(
    'aten::linalg_eigvalsh(Tensor self, str UPLO="L") -> Tensor',
    decomposition=lambda self, UPLO: aten.linalg_eigh(self, UPLO)[0],
    autocast=Cast.FLOAT32,
)
def eigvalsh(self: Array, UPLO: str) -> Array:
    return np.linalg.eigvalsh(self, _triangle("linalg.eigvalsh", self, UPLO))


def _eig_grad(grads: list[Tensor], results: list[Tensor]) -> Tensor:
    values, vectors = results
    couplings = vectors.mH @ grads[1]
    # The vectors have unit length, so a gradient along one of them has no effect.
    couplings = couplings - vectors.mH @ vectors * couplings.diagonal(0, -2, -1).real.unsqueeze(-2)
    middle = _over_gaps(couplings, values.conj()) + grads[0].diag_embed()
    return aten.linalg_solve(vectors.mH, middle @ vectors.mH)


@op(
    f"aten::linalg_eig(Tensor self) {_EIGENPAIRS}",
    grads={"self": _eig_grad},
    autocast=Cast.FLOAT32,
    order=(None, layouts.column_major),
)
def eig(self: Array) -> tuple[Array, Array]:
    check_matrices("linalg.eig", self, square=True)
    values, vectors = np.linalg.eig(self)
    element = np.promote_types(self.dtype, np.complex64)
    return values.astype(element), vectors.astype(element)


@composite("aten::linalg_eigvals(Tensor self) -> Tensor")
def eigvals(self: Tensor) -> Tensor:
    return aten.linalg_eig(self)[0]


def _svd_grad(grads: list[Tensor], results: list[Tensor]) -> Tensor:
    values, k = results[1], results[1].size(-1)
    u, u_grad = results[0][..., :k], grads[0][..., :k]
    v, v_grad = results[2][..., :k, :].mH, grads[2][..., :k, :].mH
    across, down = values.unsqueeze(-2), values.unsqueeze(-1)

    def over_values(columns: Tensor) -> Tensor:
        return columns / across.masked_fill((across == 0) & (columns == 0), 1)

    u_part, v_part = u.mH @ u_grad, v.mH @ v_grad
    middle = _over_gaps(_skew(u_part) * across + down * _skew(v_part), values * values)
    middle = middle + grads[1].diag_embed()
    if u.is_complex():
        middle = middle + over_values(_skew(u_part).diagonal(0, -2, -1).diag_embed()) / 2
    # Where the vectors do not span their space, they can also turn out of their span.
    if u.size(-2) > k:
        return (u @ middle + over_values(u_grad - u @ u_part)) @ v.mH
    if v.size(-2) > k:
        return u @ (v @ middle.mH + over_values(v_grad - v @ v_part)).mH
    return u @ middle @ v.mH


def _check_finite(name: str, matrices: Array) -> None:
    check_matrices(name, matrices)
    if not np.isfinite(matrices).all():
        raise LinAlgError(f"{name}: failed to converge because the input has non-finite values.")


@op(
    "aten::linalg_svd(Tensor A, bool full_matrices=True, *, str? driver=None) "
    "-> (Tensor U, Tensor S, Tensor Vh)",
    grads={"A": _svd_grad},
    autocast=Cast.FLOAT32,
    order=(layouts.column_major, None, layouts.column_major),
)
def linalg_svd(
    A: Array, full_matrices: bool, driver: str | None = None
) -> tuple[Array, Array, Array]:
    _check_finite("linalg.svd", A)
    u, values, vh = np.linalg.svd(A, full_matrices)
    return u, values, vh


@op(
    "aten::linalg_svdvals(Tensor A, *, str? driver=None) -> Tensor",
    decomposition=lambda A, driver: aten.linalg_svd(A, False)[1],
    autocast=Cast.FLOAT32,
)
def svdvals(A: Array, driver: str | None = None) -> Array:
    _check_finite("linalg.svdvals", A)
    return np.linalg.svdvals(A)


@composite(
    "aten::svd(Tensor self, bool some=True, bool compute_uv=True) -> (Tensor U, Tensor S, Tensor V)"
)
def svd(self: Tensor, some: bool, compute_uv: bool) -> tuple[Tensor, Tensor, Tensor]:
    if compute_uv:
        u, values, vh = aten.linalg_svd(self, not some)
        return u, values, vh.mH
    values = aten.linalg_svdvals(self)
    u, v = (self.new_zeros([*self.shape[:-2], size, size]) for size in self.shape[-2:])
    return u, values, v


def _significant(sizes: Array, shape: tuple[int, ...], atol: Tolerance, rtol: Tolerance) -> Array:
    """Which singular values of matrices of this shape count as other than zero."""
    absolute = np.asarray(0 if atol is None else atol)
    if rtol is None:
        rtol = np.where(absolute > 0, 0, np.finfo(sizes.dtype).eps * max(shape[-2:]))
    return sizes > np.maximum(absolute, rtol * sizes.max(-1, initial=0))[..., None]


def _tolerance_schemas(name: str) -> list[str]:
    return [
        f"aten::linalg_{name}.atol_rtol_{kind.lower()}(Tensor self, *, {kind}? atol=None, "
        f"{kind}? rtol=None, bool hermitian=False) -> Tensor"
        for kind in ("float", "Tensor")
    ]


@op(
    *_tolerance_schemas("matrix_rank"),
    "aten::linalg_matrix_rank(Tensor self, float tol, bool hermitian=False) -> Tensor",
    "aten::linalg_matrix_rank.tol_tensor(Tensor self, Tensor tol, bool hermitian=False) -> Tensor",
    grads={},
    autocast=Cast.FLOAT32,
)
def matrix_rank(
    self: Array,
    hermitian: bool,
    atol: Tolerance = None,
    rtol: Tolerance = None,
    tol: Tolerance = None,
) -> Array:
    sizes = np.abs(eigvalsh(self, "L")) if hermitian else svdvals(self)
    atol, rtol = (atol, rtol) if tol is None else (tol, 0)
    return _significant(sizes, self.shape, atol, rtol).sum(-1)


def _pinv_grad(grad: Tensor, self: Tensor, result: Tensor) -> Tensor:
    """It holds where the rank does not change."""
    tall, wide = grad.mH @ result @ result.mH, result.mH @ result @ grad.mH
    beyond_range = tall - self @ (result @ tall) + wide - wide @ result @ self
    return beyond_range - result.mH @ grad @ result.mH


@op(
    *_tolerance_schemas("pinv"),
    "aten::linalg_pinv(Tensor self, float rcond, bool hermitian=False) -> Tensor",
    "aten::linalg_pinv.rcond_tensor(Tensor self, Tensor rcond, bool hermitian=False) -> Tensor",
    "aten::pinverse(Tensor self, float rcond=1e-15) -> Tensor",
    grads={"self": _pinv_grad},
    autocast=Cast.FLOAT32,
)
def pinv(
    self: Array,
    hermitian: bool = False,
    atol: Tolerance = None,
    rtol: Tolerance = None,
    rcond: Tolerance = None,
) -> Array:
    if hermitian:
        values, u = eigh(self, "L")
        vh = adjoint(u)
    else:
        u, values, vh = linalg_svd(self, False)
    significant = _significant(np.abs(values), self.shape, atol, rtol if rcond is None else rcond)
    return adjoint(vh) * np.where(significant, 1 / values, 0)[..., None, :] @ adjoint(u)


@composite(
    "aten::linalg_lstsq(Tensor self, Tensor b, float? rcond=None, *, str? driver=None) "
    "-> (Tensor solution, Tensor residuals, Tensor rank, Tensor singular_values)",
    autocast=Cast.FLOAT32,
    order=(layouts.column_major, None, None, None),
)
def lstsq(
    self: Tensor, b: Tensor, rcond: float | None, driver: str | None
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """One method serves all drivers, which differ here only in the results that they give."""
    driver = (driver or "gelsy").lower()
    require(driver in ("gels", "gelsy", "gelsd", "gelss"), f"linalg.lstsq: no driver {driver}")
    check_matrices("linalg.lstsq", self._array)
    require_one_dtype("linalg.lstsq", self._array, b._array)
    vectors = holds_vectors(self, b)
    sides = b.unsqueeze(-1) if vectors else b
    fits = sides.ndim == self.ndim and sides.size(-2) == self.size(-2)
    require(fits, "linalg.lstsq: input and other must agree in their dimensions and rows")
    rcond = 0.0 if driver == "gels" else None if rcond is None or rcond < 0 else rcond
    solution = aten.linalg_pinv(self, rtol=rcond) @ sides
    matrices = self.detach().expand(solution.shape[:-2] + self.shape[-2:])
    rank, values = aten.linalg_matrix_rank(matrices, rtol=rcond), aten.linalg_svdvals(matrices)
    residuals = solution.real.flatten()[:0].clone()  # none, but part of the graph all the same
    if driver != "gelsy" and self.size(-2) > self.size(-1) and (rank == self.size(-1)).all():
        residuals = (self @ solution - sides).abs().square().sum(-2)
    return (
        solution.squeeze(-1) if vectors else solution,
        residuals,
        rank.new_empty(0) if driver == "gels" else rank,
        values if driver in ("gelsd", "gelss") else values.new_empty(0),
    )


@composite(
    "aten::linalg_cond(Tensor self, Scalar? p=None) -> Tensor",
    "aten::linalg_cond.p_str(Tensor self, str p) -> Tensor",
    autocast=Cast.FLOAT32,
)
def cond(self: Tensor, p: float | str | None) -> Tensor:
    check_matrices("linalg.cond", self._array)
    if not self.numel():
        return self.real.new_zeros(self.shape[:-2])
    if p in (None, 2, -2):
        values = aten.linalg_svdvals(self)
        return values[..., -1] / values[..., 0] if p == -2 else values[..., 0] / values[..., -1]
    inverse, info = aten.linalg_inv_ex(self)
    inverse = inverse.masked_fill(info[..., None, None] > 0, 0)
    product = aten.linalg_matrix_norm(self, p) * aten.linalg_matrix_norm(inverse, p)
    return product.masked_fill(info > 0, math.inf)


@wrapper("svd_lowrank")
def svd_lowrank(
    A: Tensor, q: int | None = 6, niter: int | None = 2, M: Tensor | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    """The SVD within a random subspace that power iteration has turned towards A's range."""
    centred = A if M is None else A - M
    is_wide = A.size(-2) < A.size(-1)
    tall = centred.mH if is_wide else centred
    probes = aten.randn([tall.size(-1), 6 if q is None else q], dtype=A.dtype)
    basis = aten.linalg_qr(tall @ probes)[0]
    for _ in range(2 if niter is None else niter):
        basis = aten.linalg_qr(tall @ aten.linalg_qr(tall.mH @ basis)[0])[0]
    u, values, vh = aten.linalg_svd(basis.mH @ tall, False)
    return (vh.mH, values, basis @ u) if is_wide else (basis @ u, values, vh.mH)


@wrapper("pca_lowrank")
def pca_lowrank(
    A: Tensor, q: int | None = None, center: bool = True, niter: int = 2
) -> tuple[Tensor, Tensor, Tensor]:
    most = min(A.size(-2), A.size(-1))
    rank = min(6, most) if q is None else q
    if rank < 0 or rank > most or niter < 0:
        raise ValueError("pca_lowrank expects 0 <= q <= min(m, n) and niter >= 0")
    return svd_lowrank(A - A.mean(-2, True) if center else A, rank, niter)

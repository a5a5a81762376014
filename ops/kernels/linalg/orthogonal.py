"""The QR factorisation, and the Householder reflections of which it consists."""

from __future__ import annotations

import numpy as np

from embervm.ops.core import layouts
from embervm.ops.core.dtypes import Array
from embervm.ops.core.errors import require
from embervm.ops.core.tensor import Tensor
from embervm.ops.dispatch.functions import aten
from embervm.ops.kernels.linalg.matrices import check_matrices, identity_like
from embervm.ops.kernels.linalg.triangular import divide_left, divide_right
from embervm.ops.registry.operator import Cast
from embervm.ops.registry.table import composite, op


def _qr_grad(grads: list[Tensor], results: list[Tensor], A: Tensor, mode: str) -> Tensor:
    (q, r), (q_grad, r_grad), k = results, grads, min(A.shape[-2:])
    require(mode != "r", "The derivative of linalg.qr depends on Q; use mode='reduced'")
    require(q.size(-1) == k, "linalg.qr is not differentiable for tall A with mode='complete'")
    # The columns beyond the leading square enter only through R = Q^H A.
    beside = r_grad[..., k:]
    q_grad, r, r_grad = q_grad + A[..., k:] @ beside.mH, r[..., :k], r_grad[..., :k]
    middle = r_grad @ r.mH - q.mH @ q_grad
    middle = middle.triu(1) + middle.triu(1).mH + middle.diagonal(0, -2, -1).real.diag_embed()
    return aten.cat([divide_right(q @ middle + q_grad, r.mH, upper=False), q @ beside], -1)


@op(
    'aten::linalg_qr(Tensor A, str mode="reduced") -> (Tensor Q, Tensor R)',
    grads={"A": _qr_grad},
    autocast=Cast.FLOAT32,
    order=layouts.column_major,
)
def linalg_qr(A: Array, mode: str) -> tuple[Array, Array]:
    check_matrices("linalg.qr", A)
    if mode == "r":
        return np.empty(0, A.dtype), np.asarray(np.linalg.qr(A, "r"))
    require(mode in ("reduced", "complete"), f"qr received unrecognized mode '{mode}'")
    q, r = np.linalg.qr(A, "reduced" if mode == "reduced" else "complete")
    return q, r


@composite("aten::qr(Tensor self, bool some=True) -> (Tensor Q, Tensor R)")
def qr(self: Tensor, some: bool) -> tuple[Tensor, Tensor]:
    q, r = aten.linalg_qr(self, "reduced" if some else "complete")
    return q, r


@op(
    "aten::geqrf(Tensor self) -> (Tensor a, Tensor tau)",
    autocast=Cast.FLOAT32,
    order=(layouts.column_major, layouts.row_major),
)
def geqrf(self: Array) -> tuple[Array, Array]:
    check_matrices("geqrf", self)
    transposed, tau = np.linalg.qr(self, "raw")
    return transposed.mT, tau


def _reflect(packed: Tensor, tau: Tensor, target: Tensor, adjoint: bool) -> Tensor:
    """Multiply `target` by the reflections whose vectors lie below the diagonal of `packed`."""
    check_matrices("householder_product", packed._array)
    fits = (
        tau.ndim and tau.shape[:-1] == packed.shape[:-2] and tau.size(-1) <= min(packed.shape[-2:])
    )
    require(fits, "tau must have the input's batch shape, and at most one number for each column")
    count = tau.size(-1)
    vectors = packed[..., :count].tril(-1) + identity_like(packed, packed.size(-2), count)
    # Together they are I - V T V^H, for a triangular T that follows from how the vectors overlap.
    overlaps = tau.unsqueeze(-1) * (vectors.mH @ vectors)
    mixing = divide_left(overlaps, tau.diag_embed(), upper=True, unit=True)
    return target - vectors @ ((mixing.mH if adjoint else mixing) @ (vectors.mH @ target))


@composite(
    "aten::linalg_householder_product(Tensor input, Tensor tau) -> Tensor",
    "aten::orgqr(Tensor self, Tensor input2) -> Tensor",
    autocast=Cast.FLOAT32,
    order=layouts.column_major,
)
def householder_product(input: Tensor, tau: Tensor) -> Tensor:
    tall = input.ndim >= 2 and input.size(-2) >= input.size(-1)
    require(tall, "householder_product: input must have at least as many rows as columns")
    return _reflect(input, tau, identity_like(input, *input.shape[-2:]), adjoint=False)


@composite(
    "aten::ormqr(Tensor self, Tensor input2, Tensor input3, bool left=True, bool transpose=False) "
    "-> Tensor",
    autocast=Cast.FLOAT32,
    order=layouts.column_major,
)
def ormqr(self: Tensor, input2: Tensor, input3: Tensor, left: bool, transpose: bool) -> Tensor:
    check_matrices("ormqr", input3._array)
    target = input3 if left else input3.mH
    require(target.shape[:-1] == self.shape[:-1], "ormqr: other does not fit the reflectors' shape")
    product = _reflect(self, input2, target, adjoint=transpose == left)
    return product if left else product.mH

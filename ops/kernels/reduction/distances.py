"""Distances between vectors."""

from __future__ import annotations

from embervm.ops.core.errors import require
from embervm.ops.core.tensor import AnyTensor, Tensor
from embervm.ops.dispatch.functions import aten, wrapper
from embervm.ops.kernels.support.reducing import require_inexact, require_one_dtype
from embervm.ops.registry.operator import Cast
from embervm.ops.registry.table import composite

_FEW_POINTS = 25  # up to which PyTorch subtracts the points, where it has the choice
_MOST_DIFFERENCES = 1 << 20  # elements held at a time


@composite("aten::dist(Tensor self, Tensor other, Scalar p=2) -> Tensor")
def dist(self: Tensor, other: Tensor, p: float) -> Tensor:
    return aten.linalg_vector_norm(self - other, p)


def _euclidean_by_product(x1: Tensor, x2: Tensor) -> Tensor:
    squares = (x1 * x1).sum(-1, True) + (x2 * x2).sum(-1).unsqueeze(-2) - (2 * x1) @ x2.mT
    touching = squares <= 0  # where the root would have no derivative
    return squares.masked_fill(touching, 1).sqrt().masked_fill(touching, 0)


@composite(
    "aten::cdist(Tensor x1, Tensor x2, float p=2., int? compute_mode=None) -> Tensor",
    autocast=Cast.FLOAT32,
)
def cdist(x1: Tensor, x2: Tensor, p: float, compute_mode: int | None) -> Tensor:
    require(x1.ndim >= 2 and x2.ndim >= 2, "cdist only supports at least 2D tensors")
    require(x1.size(-1) == x2.size(-1), "X1 and X2 must have the same number of columns.")
    require(p >= 0, "cdist only supports non-negative p values")
    require_inexact("cdist", x1._array)
    require_one_dtype("cdist", x1._array, x2._array)
    many = max(x1.size(-2), x2.size(-2)) > _FEW_POINTS
    if p == 2 and (compute_mode == 1 or (many and not compute_mode)):
        return _euclidean_by_product(x1, x2)
    blocks = x1.unsqueeze(-2).split(_MOST_DIFFERENCES // max(x2.numel(), 1) + 1, -3)
    p = p if x1.size(-1) else 1  # any distance between points without coordinates is zero
    return aten.cat([aten.linalg_vector_norm(b - x2.unsqueeze(-3), p, -1) for b in blocks], -2)


@wrapper("cdist")
def cdist_function(
    x1: Tensor,
    x2: Tensor,
    p: float = 2.0,
    compute_mode: str = "use_mm_for_euclid_dist_if_necessary",
) -> AnyTensor:
    if compute_mode == "use_mm_for_euclid_dist_if_necessary":
        return aten.cdist(x1, x2, p, None)
    if compute_mode == "use_mm_for_euclid_dist":
        return aten.cdist(x1, x2, p, 1)
    if compute_mode == "donot_use_mm_for_euclid_dist":
        return aten.cdist(x1, x2, p, 2)
    raise ValueError(compute_mode + " is not a valid value for compute_mode")


@composite("aten::pdist(Tensor self, float p=2.) -> Tensor")
def pdist(self: Tensor, p: float) -> Tensor:
    require(self.ndim == 2, f"pdist only supports 2D tensors, got: {self.ndim}D")
    rows, columns = aten.triu_indices(len(self), len(self), 1)
    return cdist(self, self, p, 2).take(rows * len(self) + columns)

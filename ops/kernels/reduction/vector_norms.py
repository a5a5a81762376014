"""Norms of vectors and matrices."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from embervm.ops.core import layouts
from embervm.ops.core.dtypes import Array, numpy_dtype, promote_types
from embervm.ops.core.errors import require
from embervm.ops.core.tensor import Tensor
from embervm.ops.dispatch.functions import aten, wrapper
from embervm.ops.kernels.support.axes import axes, axis
from embervm.ops.kernels.support.reducing import (
    NATIVE,
    add_up,
    converted,
    count_along,
    greatest,
    kept,
    least,
    real_dtype,
    require_inexact,
    total,
    working,
)
from embervm.ops.registry.table import composite, reduction
from embervm.ops.symbolic.loops import Expr, as_expr

_OPTIONS = "bool keepdim=False, *, ScalarType? dtype=None) -> Tensor"


def _vector_norm_grad(
    grad: Tensor, self: Tensor, result: Tensor, ord: float, dim: list[int] | None
) -> Tensor | None:
    if ord == 0:
        return None
    grad, norm = kept(grad, dim, self.shape), kept(result, dim, self.shape)
    if ord == 1:
        return grad * self.sgn()
    if math.isinf(ord):
        ties = (self.abs() == norm) | self.isnan()
        return grad / ties.sum(dim, True) * ties * self.sgn()
    # Where there is no derivative, zero is the subgradient.
    vanishes = norm == 0
    grad, norm = grad.masked_fill(vanishes, 0), norm.masked_fill(vanishes, 1)
    if ord == 2:
        return self * (grad / norm)
    return grad * self.sgn() * (self.abs().masked_fill(self == 0, 1) / norm) ** (ord - 1)


def _norm_along(values: Array, ord: float, along: tuple[int, ...], keepdim: bool) -> Array:
    if ord == 2 and values.dtype in NATIVE:
        return np.sqrt(add_up(values * values, along, keepdim))
    sizes = np.abs(values)
    if ord == math.inf:
        return greatest(sizes, along, None, None, keepdim)
    if ord == -math.inf:
        return least(sizes, along, None, None, keepdim)
    if ord == 0:
        return total(sizes != 0, along, sizes.dtype, None, keepdim)
    if ord == 1:
        return add_up(sizes, along, keepdim)
    return add_up(sizes**ord, along, keepdim) ** (1 / ord)


def _norm_formula(
    self: Expr, ord: float, dim: list[int] | None, keepdim: bool, dtype: int | None
) -> Expr:
    along, x = axes(dim, self.ndim), working(self := converted(self, dtype))
    if ord == 2:
        norm = as_expr(np.sqrt((x * x).sum(along, keepdim)))
    elif math.isinf(ord):
        norm = abs(x).reduce(np.maximum if ord > 0 else np.minimum, along, keepdim)
    elif ord in (0, 1):
        norm = (abs(x) if ord else (x != 0).astype(x.dtype)).sum(along, keepdim)
    else:
        norm = (abs(x) ** ord).sum(along, keepdim) ** (1 / ord)
    return norm.astype(self.dtype)


@reduction(
    f"aten::linalg_vector_norm(Tensor self, Scalar ord=2, int[1]? dim=None, {_OPTIONS}",
    grads={"self": _vector_norm_grad},
    formula=_norm_formula,
)
def vector_norm(
    self: Array, ord: float, dim: list[int] | None, keepdim: bool, dtype: int | None = None
) -> Array:
    along = axes(dim, self.ndim)
    if dtype is None and self.dtype in NATIVE and self.size:
        return _norm_along(self, ord, along, keepdim)
    require_inexact("linalg.vector_norm", self)
    wanted = numpy_dtype(dtype, self.dtype)
    require(
        promote_types(self.dtype, wanted) == wanted
        and (wanted.kind == "c") == (self.dtype.kind == "c"),
        "linalg.vector_norm: the input must be convertible without narrowing to the given dtype",
    )
    require(
        count_along(self.shape, along) or 0 <= ord < math.inf,
        f"linalg.vector_norm cannot compute the {ord} norm on an empty dimension",
    )
    norm = _norm_along(working(converted(self, dtype)), ord, along, keepdim)
    return norm.astype(real_dtype(wanted), copy=False)


@composite(
    "aten::norm.Scalar(Tensor self, Scalar p=2) -> Tensor",
    "aten::norm.ScalarOpt_dim(Tensor self, Scalar? p, int[1] dim, bool keepdim=False) -> Tensor",
    "aten::norm.ScalarOpt_dtype(Tensor self, Scalar? p, *, ScalarType dtype) -> Tensor",
    "aten::norm.ScalarOpt_dim_dtype(Tensor self, Scalar? p, int[1] dim, bool keepdim, *, "
    "ScalarType dtype) -> Tensor",
    "aten::frobenius_norm.dim(Tensor self, int[1] dim, bool keepdim=False) -> Tensor",
)
def norm(
    self: Tensor,
    p: float | None = None,
    dim: list[int] | None = None,
    keepdim: bool = False,
    dtype: int | None = None,
) -> Tensor:
    self = self if dtype is None else self.to(dtype)
    return aten.linalg_vector_norm(self, 2 if p is None else p, dim, keepdim)


@composite(
    f"aten::linalg_matrix_norm(Tensor self, Scalar ord, int[] dim=[-2, -1], {_OPTIONS}",
    f'aten::linalg_matrix_norm.str_ord(Tensor self, str ord="fro", int[] dim=[-2, -1], {_OPTIONS}',
    "aten::nuclear_norm(Tensor self, bool keepdim=False) -> Tensor",
    "aten::nuclear_norm.dim(Tensor self, int[2] dim, bool keepdim=False) -> Tensor",
)
def matrix_norm(
    self: Tensor,
    ord: float | str = "nuc",
    dim: list[int] | None = None,
    keepdim: bool = False,
    dtype: int | None = None,
) -> Tensor:
    dim = [-2, -1] if dim is None else dim
    require(
        self.ndim >= 2, "linalg.matrix_norm: The input tensor A must have at least 2 dimensions."
    )
    require(len(dim) == 2, f"linalg.matrix_norm: dim must be a 2-tuple. Got {dim}")
    require_inexact("linalg.matrix_norm", self._array)
    rows, columns = axes(dim, self.ndim)
    if ord == "fro":
        return aten.linalg_vector_norm(self, 2, dim, keepdim, dtype=dtype)
    matrices = (self if dtype is None else self.to(dtype)).movedim([rows, columns], [-2, -1])
    if ord in ("nuc", 2, -2):
        sizes = aten.linalg_svdvals(matrices)
    elif ord in (1, -1, math.inf, -math.inf):
        sizes = aten.linalg_vector_norm(matrices, 1, -2 if ord in (1, -1) else -1)
    else:
        raise RuntimeError(f"linalg.matrix_norm: Order {ord} not supported.")
    if isinstance(ord, str) or (ord > 0 and not sizes.size(-1)):
        result = sizes.sum(-1)
    else:
        result = sizes.amax(-1) if ord > 0 else sizes.amin(-1)
    return kept(result, dim, self.shape) if keepdim else result


@composite(
    f"aten::linalg_norm(Tensor self, Scalar? ord=None, int[1]? dim=None, {_OPTIONS}",
    f"aten::linalg_norm.ord_str(Tensor self, str ord, int[1]? dim=None, {_OPTIONS}",
)
def linalg_norm(
    self: Tensor, ord: float | str | None, dim: list[int] | None, keepdim: bool, dtype: int | None
) -> Tensor:
    rank = self.ndim if dim is None else len(dim)
    if rank not in (1, 2) and (dim is not None or ord is not None):
        raise RuntimeError(f"linalg.norm: expected a norm over 1 or 2 dimensions, not {rank}")
    if isinstance(ord, str) or (ord is not None and rank == 2):
        return matrix_norm(self, ord, dim, keepdim, dtype)
    return aten.linalg_vector_norm(self, 2 if ord is None else ord, dim, keepdim, dtype=dtype)


@wrapper("norm", method=True)
def norm_function(
    input: Tensor,
    p: float | str | None = "fro",
    dim: int | list[int] | None = None,
    keepdim: bool = False,
    out: Tensor | None = None,
    dtype: Any = None,
) -> Tensor:
    if p is None:
        result = aten.linalg_vector_norm(input, 2, dim, keepdim, dtype=dtype)
    elif not isinstance(p, str):
        result = aten.linalg_vector_norm(input, p, dim, keepdim, dtype=dtype)
    elif p == "fro":
        result = aten.linalg_vector_norm(input, 2, dim, keepdim, dtype=dtype)
    else:
        result = aten.linalg_norm(input, p, dim, keepdim, dtype=dtype)
    return result if out is None else out.resize_(result.size()).copy_(result)


@composite(
    "aten::renorm(Tensor self, Scalar p, int dim, Scalar maxnorm) -> Tensor",
    inplace=True,
    order=layouts.row_major,
)
def renorm(self: Tensor, p: float, dim: int, maxnorm: float) -> Tensor:
    require(not isinstance(p, complex) and p > 0, "renorm: non-positive-norm not supported")
    require(not isinstance(maxnorm, complex) and maxnorm >= 0, "renorm: expected maxnorm >= 0")
    require(self.ndim > 1, f"renorm: input needs at least 2 dimensions, got {self.ndim}")
    others = [i for i in range(self.ndim) if i != axis(dim, self.ndim)]
    norms = aten.linalg_vector_norm(self, p, others, True)
    return self * (maxnorm / (norms + 1e-7)).masked_fill(norms <= maxnorm, 1)

"""Sums, means, products and counts over dimensions."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from embervm.ops.core.dtypes import Array, is_inexact, numpy_dtype
from embervm.ops.core.errors import require
from embervm.ops.core.tensor import Tensor
from embervm.ops.dispatch.functions import aten
from embervm.ops.kernels.support.axes import axes
from embervm.ops.kernels.support.reducing import (
    NATIVE,
    Dims,
    accumulable,
    add_up,
    converted,
    count_along,
    kept,
    reduced,
    reduced_axes,
    require_inexact,
    total,
    working,
)
from embervm.ops.registry.operator import Cast
from embervm.ops.registry.table import composite, reduction
from embervm.ops.symbolic.loops import Expr

_OVER_DIMS = "bool keepdim=False, *, ScalarType? dtype=None) -> Tensor"


@reduction(
    "aten::sum(Tensor self, *, ScalarType? dtype=None) -> Tensor",
    f"aten::sum.dim_IntList(Tensor self, int[1]? dim, {_OVER_DIMS}",
    grads={"self": lambda grad, dim, self_shape: kept(grad, dim, self_shape)},
    formula=lambda self, dim, keepdim, dtype: reduced(
        np.add, accumulable(self, dtype), dim, keepdim
    ),
)
def sum_(
    self: Array, dim: list[int] | None = None, keepdim: bool = False, dtype: int | None = None
) -> Array:
    along = axes(dim, self.ndim)
    if dtype is None and self.dtype in NATIVE:
        return add_up(self, along, keepdim)
    self = converted(self, dtype)
    if is_inexact(self.dtype):
        return add_up(working(self), along, keepdim).astype(self.dtype, copy=False)
    return total(self, along, numpy_dtype(dtype, np.dtype(np.int64)), None, keepdim)


def _mean_grad(grad: Tensor, dim: Dims, self_shape: Sequence[int]) -> Tensor:
    count = count_along(self_shape, reduced_axes(dim, len(self_shape)))
    return kept(grad, dim, self_shape) / count


def _mean(self: Expr, dim: list[int] | None, keepdim: bool, dtype: int | None) -> Expr:
    self, along = converted(self, dtype), axes(dim, self.ndim)
    return (working(self).sum(along, keepdim) / count_along(self.shape, along)).astype(self.dtype)


@reduction(
    "aten::mean(Tensor self, *, ScalarType? dtype=None) -> Tensor",
    f"aten::mean.dim(Tensor self, int[1]? dim, {_OVER_DIMS}",
    grads={"self": _mean_grad},
    formula=_mean,
)
def mean(
    self: Array, dim: list[int] | None = None, keepdim: bool = False, dtype: int | None = None
) -> Array:
    along = axes(dim, self.ndim)
    count = count_along(self.shape, along)
    if dtype is None and self.dtype in NATIVE:
        return add_up(self, along, keepdim) / count
    self = converted(self, dtype)
    require_inexact("mean", self)
    return (add_up(working(self), along, keepdim) / count).astype(self.dtype, copy=False)


@composite(f"aten::nansum(Tensor self, int[1]? dim=None, {_OVER_DIMS}")
def nansum(self: Tensor, dim: list[int] | None, keepdim: bool, dtype: int | None) -> Tensor:
    return self.masked_fill(self.isnan(), 0).sum(dim, keepdim, dtype=dtype)


@composite(f"aten::nanmean(Tensor self, int[1]? dim=None, {_OVER_DIMS}")
def nanmean(self: Tensor, dim: list[int] | None, keepdim: bool, dtype: int | None) -> Tensor:
    require_inexact("nanmean", self._array)
    sums = self.nansum(dim, keepdim, dtype=dtype)
    require_inexact("nanmean", sums._array)
    return sums / (~self.isnan()).sum(dim, keepdim)


def products_before(factors: Tensor, dim: int) -> Tensor:
    """For each element, the product of those that stand before it along `dim`."""
    size = factors.size(dim)
    if not size:
        return factors.cumprod(dim)
    first = factors.new_ones(factors.narrow(dim, 0, 1).shape)
    return aten.cat([first, factors.narrow(dim, 0, size - 1)], dim).cumprod(dim)


def products_of_others(factors: Tensor, dim: int) -> Tensor:
    """The derivative of a product, found without dividing, so that it holds at zeros too."""
    return products_before(factors, dim) * products_before(factors.flip(dim), dim).flip(dim)


def _prod_grad(grad: Tensor, self: Tensor, dim: int | None) -> Tensor:
    if dim is None or not self.ndim:
        return grad * products_of_others(self.flatten(), 0).reshape(self.shape).conj()
    return kept(grad, dim, self.shape) * products_of_others(self, dim).conj()


@reduction(
    "aten::prod(Tensor self, *, ScalarType? dtype=None) -> Tensor",
    f"aten::prod.dim_int(Tensor self, int dim, {_OVER_DIMS}",
    grads={"self": _prod_grad},
    autocast=Cast.FLOAT32,
    formula=lambda self, dim, keepdim, dtype: reduced(
        np.multiply, accumulable(self, dtype), dim, keepdim
    ),
)
def prod(
    self: Array, dim: int | None = None, keepdim: bool = False, dtype: int | None = None
) -> Array:
    self = accumulable(self, dtype)
    product = working(self).prod(reduced_axes(dim, self.ndim), keepdims=keepdim)
    return product.astype(self.dtype, copy=False)


def _declare_truth(name: str, reduce: Callable[..., Array], extreme: np.ufunc) -> None:
    def formula(self: Expr, dim: Dims, keepdim: bool) -> Expr:
        along = () if dim == [] else reduced_axes(dim, self.ndim)
        return (
            self.astype(bool)
            .reduce(extreme, along, keepdim)
            .astype(np.uint8 if self.dtype.char == "B" else bool)
        )

    @reduction(
        f"aten::{name}(Tensor self) -> Tensor",
        f"aten::{name}.dim(Tensor self, int dim, bool keepdim=False) -> Tensor",
        f"aten::{name}.dims(Tensor self, int[]? dim=None, bool keepdim=False) -> Tensor",
        grads={},
        formula=formula,
    )
    def truth(self: Array, dim: Dims = None, keepdim: bool = False) -> Array:
        along = () if dim == [] else None if dim is None else reduced_axes(dim, self.ndim)
        found = reduce(self.astype(bool, copy=False), along, None, None, keepdim)
        return found.astype(np.uint8) if self.dtype.char == "B" else found


_declare_truth("any", np.logical_or.reduce, np.maximum)
_declare_truth("all", np.logical_and.reduce, np.minimum)


@reduction(
    "aten::count_nonzero(Tensor self, int? dim=None) -> Tensor",
    "aten::count_nonzero.dim_IntList(Tensor self, int[] dim) -> Tensor",
    grads={},
    formula=lambda self, dim: reduced(np.add, self.astype(bool).astype(np.int64), dim, False),
)
def count_nonzero(self: Array, dim: Dims) -> Array:
    return total(self.astype(bool, copy=False), reduced_axes(dim, self.ndim), np.int64)


@composite("aten::trace(Tensor self) -> Tensor", autocast=Cast.FLOAT32)
def trace(self: Tensor) -> Tensor:
    require(self.ndim == 2, f"trace: expected a matrix, but got tensor with dim {self.ndim}")
    return self.diagonal().sum()

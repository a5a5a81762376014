"""Running sums, products and extremes along one dimension."""

from __future__ import annotations

import numpy as np

from embervm.ops.core import layouts
from embervm.ops.core.dtypes import Array, NumpyDtype, is_inexact
from embervm.ops.core.tensor import Tensor
from embervm.ops.dispatch.functions import aten
from embervm.ops.kernels.reduction.sums import products_before
from embervm.ops.kernels.support.axes import axis
from embervm.ops.kernels.support.reducing import (
    SELECTION_GRADS,
    accumulable,
    require_inexact,
    require_real,
    working,
)
from embervm.ops.registry.table import op

_SCAN = "(Tensor self, int dim, *, ScalarType? dtype=None) -> Tensor"


def _scan(combine: np.ufunc, self: Array, dim: int) -> Array:
    along = axis(dim, self.ndim)
    if not self.ndim:
        return self.copy()
    scanned = combine.accumulate(working(self), along, _running_dtype(self.dtype))
    return scanned.astype(self.dtype, copy=False)


def _running_dtype(element: NumpyDtype) -> NumpyDtype:
    """A scan cannot add in pairs, so it keeps its error small with double precision."""
    if not is_inexact(element):
        return element
    return np.dtype(np.complex128 if element.kind == "c" else np.float64)


def _discounted_sums(terms: Tensor, links: Tensor, dim: int) -> Tensor:
    """Solve `sums[k] = terms[k] + links[k] * sums[k + 1]`, doubling the reach at each step."""
    size, reach = terms.size(dim), 1
    while reach < size:
        count, rest = size - reach, max(size - 2 * reach, 0)
        head = terms.narrow(dim, 0, count) + links * terms.narrow(dim, reach, count)
        terms = aten.cat([head, terms.narrow(dim, count, reach)], dim)
        links = links.narrow(dim, 0, rest) * links.narrow(dim, count - rest, rest)
        reach *= 2
    return terms


@op(
    f"aten::cumsum{_SCAN}",
    inplace=True,
    grads={"self": lambda grad, dim: grad.flip(dim).cumsum(dim).flip(dim)},
    order=layouts.row_major,
)
def cumsum(self: Array, dim: int, dtype: int | None) -> Array:
    return _scan(np.add, accumulable(self, dtype), dim)


def _cumprod_grad(grad: Tensor, self: Tensor, dim: int) -> Tensor:
    if self.numel() <= 1:
        return grad
    factors = self.conj()
    later = factors.narrow(dim, 1, self.size(dim) - 1)
    return products_before(factors, dim) * _discounted_sums(grad, later, dim)


@op(f"aten::cumprod{_SCAN}", inplace=True, grads={"self": _cumprod_grad}, order=layouts.row_major)
def cumprod(self: Array, dim: int, dtype: int | None) -> Array:
    return _scan(np.multiply, accumulable(self, dtype), dim)


def _logcumsumexp_grad(grad: Tensor, self: Tensor, result: Tensor, dim: int) -> Tensor:
    if self.numel() <= 1:
        return grad
    return (self - result).exp() * _discounted_sums(grad, (-result.diff(1, dim)).exp(), dim)


@op(
    "aten::logcumsumexp(Tensor self, int dim) -> Tensor",
    grads={"self": _logcumsumexp_grad},
    order=layouts.row_major,
)
def logcumsumexp(self: Array, dim: int) -> Array:
    require_inexact("logcumsumexp", self)
    require_real("logcumsumexp", self)
    return _scan(np.logaddexp, self, dim)


def _declare_running_extreme(name: str, combine: np.ufunc) -> None:
    @op(
        f"aten::{name}(Tensor self, int dim) -> (Tensor values, Tensor indices)",
        grads=SELECTION_GRADS,
        order=layouts.row_major,
    )
    def running_extreme(self: Array, dim: int) -> tuple[Array, Array]:
        require_real(name, self)
        values = _scan(combine, self, dim)
        positions = np.indices(self.shape, np.int64, sparse=True)[dim] if self.ndim else np.int64(0)
        leads = (self == values) | (self != self)
        return values, _scan(np.maximum, positions * leads, dim)


_declare_running_extreme("cummax", np.maximum)
_declare_running_extreme("cummin", np.minimum)

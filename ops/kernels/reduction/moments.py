"""Variance, standard deviation, covariance and correlation."""

from __future__ import annotations

import numpy as np

from embervm.ops.core.dtypes import Array
from embervm.ops.core.errors import require
from embervm.ops.core.tensor import Tensor
from embervm.ops.kernels.support.axes import axes
from embervm.ops.kernels.support.reducing import (
    add_up,
    count_along,
    kept,
    real_dtype,
    require_inexact,
    total,
    working,
)
from embervm.ops.registry.operator import Kernel
from embervm.ops.registry.table import composite, reduction
from embervm.ops.symbolic.loops import Expr


def _schemas(name: str, results: str) -> tuple[str, ...]:
    return (
        f"aten::{name}(Tensor self, bool unbiased=True) -> {results}",
        f"aten::{name}.dim(Tensor self, int[1]? dim, bool unbiased=True, bool keepdim=False) "
        f"-> {results}",
        f"aten::{name}.correction(Tensor self, int[1]? dim=None, *, Scalar? correction=None, "
        f"bool keepdim=False) -> {results}",
    )


def _freedom(count: int, unbiased: bool, correction: float | None) -> float:
    return max(count - (unbiased if correction is None else correction), 0)


def _variance_grad(
    grad: Tensor, self: Tensor, dim: list[int] | None, unbiased: bool, correction: float | None
) -> Tensor:
    freedom = _freedom(count_along(self.shape, axes(dim, self.ndim)), unbiased, correction)
    return kept(grad, dim, self.shape) * 2 / freedom * (self - self.mean(dim, True))


def _deviation_grad(
    grad: Tensor,
    self: Tensor,
    result: Tensor,
    dim: list[int] | None,
    unbiased: bool,
    correction: float | None,
) -> Tensor:
    grad = (grad / (2 * result)).masked_fill(result == 0, 0)
    return _variance_grad(grad, self, dim, unbiased, correction)


def _declare_spread(name: str, takes_root: bool, grad: Kernel) -> None:
    def formula(
        self: Expr, dim: list[int] | None, unbiased: bool, keepdim: bool, correction: float | None
    ) -> Expr:
        along, values = axes(dim, self.ndim), working(self)
        count = count_along(self.shape, along)
        mean = (values.astype(np.float64).sum(along, True) / count).astype(values.dtype)
        variance = np.square(values - mean).sum(along, keepdim) / _freedom(
            count, unbiased, correction
        )
        return (np.sqrt(variance) if takes_root else variance).astype(self.dtype)

    @reduction(*_schemas(name, "Tensor"), grads={"self": grad}, formula=formula)
    def spread(
        self: Array,
        dim: list[int] | None = None,
        unbiased: bool = True,
        keepdim: bool = False,
        correction: float | None = None,
    ) -> Array:
        require_inexact(name, self)
        along, values = axes(dim, self.ndim), working(self)
        count, is_complex = count_along(self.shape, along), self.dtype.kind == "c"
        # In double precision the mean of equal numbers is exact, and their variance zero.
        mean = total(values, along, np.complex128 if is_complex else np.float64, None, True) / count
        squares = values - mean.astype(values.dtype)
        squares = np.abs(squares) if is_complex else squares
        squares *= squares
        variance = add_up(squares, along, keepdim) / _freedom(count, unbiased, correction)
        result = np.sqrt(variance) if takes_root else variance
        return result.astype(real_dtype(self.dtype), copy=False)

    @composite(*_schemas(f"{name}_mean", "(Tensor, Tensor)"))
    def spread_and_mean(
        self: Tensor,
        dim: list[int] | None = None,
        unbiased: bool = True,
        keepdim: bool = False,
        correction: float | None = None,
    ) -> tuple[Tensor, Tensor]:
        correction = int(unbiased) if correction is None else correction
        found = getattr(self, name)(dim, correction=correction, keepdim=keepdim)
        return found, self.mean(dim, keepdim)


_declare_spread("var", False, _variance_grad)
_declare_spread("std", True, _deviation_grad)


def _check_weights(name: str, weights: Tensor, observations: int, floating: bool) -> None:
    kind = "floating point" if floating else "integral"
    require(weights.is_floating_point() == floating, f"cov(): expected {name} to have {kind} dtype")
    fits = weights.ndim <= 1 and weights.numel() == observations
    require(fits, f"cov(): expected {name} to have one number for each observation")
    require(not (weights < 0).any(), f"cov(): {name} cannot be negative")


@composite(
    "aten::cov(Tensor self, *, int correction=1, Tensor? fweights=None, Tensor? aweights=None) "
    "-> Tensor"
)
def cov(
    self: Tensor,
    correction: int = 1,
    fweights: Tensor | None = None,
    aweights: Tensor | None = None,
) -> Tensor:
    require(self.ndim <= 2, f"cov(): expected two or fewer dimensions, but got {self.ndim}")
    require(self._array.dtype.kind != "b", "cov(): bool dtype is not supported for input")
    rows = self if self.ndim == 2 else self.reshape(1, self.numel())
    weights = rows.new_ones(rows.size(1))
    for name, given in (("fweights", fweights), ("aweights", aweights)):
        if given is not None:
            _check_weights(name, given, rows.size(1), floating=name == "aweights")
            weights = weights * given
    weight = weights.sum()
    require(weight != 0 or not rows.size(1), "cov(): weights sum to zero, can't be normalized")
    centred = rows - (rows * weights).sum(1, True) / weight
    lost = correction if aweights is None else correction * (weights * aweights).sum() / weight
    freedom = (weight - lost).real.clamp_min(0)
    return (centred @ (centred * weights).mH / freedom).squeeze()


@composite("aten::corrcoef(Tensor self) -> Tensor")
def corrcoef(self: Tensor) -> Tensor:
    covariance = cov(self)
    if not covariance.ndim:
        return covariance / covariance
    deviations = covariance.diagonal().real.sqrt()
    found = covariance / deviations.unsqueeze(1) / deviations
    if found.is_complex():
        return found.real.clamp(-1, 1) + 1j * found.imag.clamp(-1, 1)
    return found.clamp(-1, 1)

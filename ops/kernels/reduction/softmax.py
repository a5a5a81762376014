"""Softmax and its logarithmic relatives."""

from __future__ import annotations

import math

import numpy as np

from embervm.ops.core.dtypes import Array, dtype_of, is_floating, is_inexact, numpy_dtype
from embervm.ops.core.tensor import Tensor
from embervm.ops.kernels.support.axes import axes, axis
from embervm.ops.kernels.support.reducing import NATIVE, add_up, converted, greatest, kept, working
from embervm.ops.registry.operator import Kernel
from embervm.ops.registry.table import composite, op, reduction, synonym
from embervm.ops.symbolic.loops import Expr, where


def are_sound(sums: Array) -> bool:
    """Whether no sum of exponentials has overflowed, or lost a term that matters."""
    return bool(sums.item(sums.argmin()) > 1e-7 and sums.item(sums.argmax()) < 1e30)


def _keeps_small_terms(logits: Array, sums: Array) -> bool:
    """Dividing by less than 1 would bring terms back into range that have lost digits below it."""
    if sums.item(sums.argmin()) >= 1:
        return True
    least = math.log(np.finfo(logits.dtype).tiny)
    return not ((logits < least) & (logits > least - 64)).any()  # lower ones are 0 either way


def _in_any_form(kernel: Kernel, self: Array, dim: int, dtype: int | None) -> Array:
    """Apply a kernel that needs a float32 or float64 array with a dimension and an element."""
    axis(dim, self.ndim)
    self = converted(self, dtype)
    if not self.size:
        return self.copy()
    if not is_floating(self.dtype):
        raise RuntimeError(f"{kernel.__name__} is not implemented for '{dtype_of(self).title}'")
    result = kernel(np.atleast_1d(working(self)), dim, None)
    return result.astype(self.dtype, copy=False).reshape(self.shape)


def _softmax_formula(self: Expr, dim: int, dtype: int | None) -> Expr:
    x = working(self := converted(self, dtype))
    powers = np.exp(x - x.max(dim, True))
    return (powers / powers.sum(dim, True)).astype(self.dtype)


@op(
    "aten::softmax.int(Tensor self, int dim, ScalarType? dtype=None) -> Tensor",
    grads={"self": lambda grad, result, dim: result * (grad - (grad * result).sum(dim, True))},
    formula=_softmax_formula,
)
def softmax(self: Array, dim: int, dtype: int | None = None) -> Array:
    ndim = self.ndim
    if not (dtype is None and self.dtype in NATIVE and self.size and -ndim <= dim < ndim):
        return _in_any_form(softmax, self, dim, dtype)
    # Finding and subtracting each row's maximum would be half the work, and is seldom needed.
    powers, along = np.exp(self, order="C"), (dim % ndim,)
    sums = add_up(powers, along, True)
    if not (are_sound(sums) and _keeps_small_terms(self, sums)):
        np.exp(np.subtract(self, greatest(self, dim, None, None, True), powers), powers)
        sums = add_up(powers, along, True)
    powers /= sums
    return powers


def _log_softmax_formula(self: Expr, dim: int, dtype: int | None) -> Expr:
    x = working(self := converted(self, dtype))
    largest = x.max(dim, True)
    return (x - largest - np.log(np.exp(x - largest).sum(dim, True))).astype(self.dtype)


@op(
    "aten::log_softmax.int(Tensor self, int dim, ScalarType? dtype=None) -> Tensor",
    "aten::special_log_softmax(Tensor self, int dim, *, ScalarType? dtype=None) -> Tensor",
    grads={"self": lambda grad, result, dim: grad - result.exp() * grad.sum(dim, True)},
    formula=_log_softmax_formula,
)
def log_softmax(self: Array, dim: int, dtype: int | None = None) -> Array:
    ndim = self.ndim
    if not (dtype is None and self.dtype in NATIVE and self.size and -ndim <= dim < ndim):
        return _in_any_form(log_softmax, self, dim, dtype)
    shifted = np.subtract(self, greatest(self, dim, None, None, True), order="C")
    shifted -= np.log(add_up(np.exp(shifted), (dim % ndim,), True))
    return shifted


@composite("aten::_softmax(Tensor self, int dim, bool half_to_float) -> Tensor")
def _softmax(self: Tensor, dim: int, half_to_float: bool) -> Tensor:
    return (self.float() if half_to_float else self).softmax(dim)


@composite("aten::_log_softmax(Tensor self, int dim, bool half_to_float) -> Tensor")
def _log_softmax(self: Tensor, dim: int, half_to_float: bool) -> Tensor:
    return (self.float() if half_to_float else self).log_softmax(dim)


@composite("aten::_safe_softmax(Tensor self, int dim, ScalarType? dtype=None) -> Tensor")
def _safe_softmax(self: Tensor, dim: int, dtype: int | None) -> Tensor:
    """Softmax, with zeros in place of NaN for a row that is masked out entirely."""
    masked = (self == -math.inf).all(dim, True)
    return self.masked_fill(masked, 0).softmax(dim, dtype).masked_fill(masked, 0)


def _logsumexp_grad(grad: Tensor, self: Tensor, result: Tensor, dim: list[int]) -> Tensor:
    return kept(grad, dim, self.shape) * (self - kept(result, dim, self.shape)).exp().conj()


def _logsumexp_formula(self: Expr, dim: list[int], keepdim: bool) -> Expr:
    element = self.dtype if is_inexact(self.dtype) else numpy_dtype(None)
    along, values = axes(dim, self.ndim), working(self.astype(element))
    shift = where(np.isinf(largest := values.max(along, True)), 0, largest)
    result = (np.log(np.exp(values - shift).sum(along, True)) + shift).astype(element)
    return result if keepdim else result.squeeze(along)


@reduction(
    "aten::logsumexp(Tensor self, int[1] dim, bool keepdim=False) -> Tensor",
    grads={"self": _logsumexp_grad},
    formula=_logsumexp_formula,
)
def logsumexp(self: Array, dim: list[int], keepdim: bool) -> Array:
    element = self.dtype if is_inexact(self.dtype) else numpy_dtype(None)
    along, values = axes(dim, self.ndim), working(self.astype(element, copy=False))
    shift = greatest(values.real, along, None, None, True, -math.inf)
    shift = np.where(np.isinf(shift), 0, shift)
    sums = add_up(np.exp(values - shift), along, keepdim)
    return (np.log(sums) + shift.reshape(sums.shape)).astype(element, copy=False)


synonym("aten::softmax", "aten::special_softmax")
synonym("aten::logsumexp", "aten::special_logsumexp")

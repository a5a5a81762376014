"""The largest and smallest elements, and where they are. A NaN counts as both."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from embervm.ops.core.dtypes import BFLOAT16, Array
from embervm.ops.core.tensor import Tensor
from embervm.ops.kernels.support.reducing import (
    SELECTION_GRADS,
    Dims,
    kept,
    reduced,
    reduced_axes,
    require_real,
    working,
)
from embervm.ops.registry.table import composite, reduction
from embervm.ops.symbolic.loops import Expr, Iota, where

Pair = tuple[Array, Array]


def ordered_axes(name: str, self: Array, dim: Dims) -> tuple[int, ...]:
    """The axes from which to select an element, each of which must have one."""
    require_real(name, self)
    along = reduced_axes(dim, self.ndim)
    if not self.size:
        if dim is None or dim == []:
            kind = IndexError if name.startswith("arg") else RuntimeError
            raise kind(f"{name}(): Expected reduction dim to be specified for input.numel() == 0.")
        for i in along:
            if not self.shape[i]:
                raise IndexError(f"{name}(): Expected reduction dim {i} to have non-zero size.")
    return along


def shared_among_ties(grad: Tensor, self: Tensor, result: Tensor, dim: Dims) -> Tensor:
    result = kept(result, dim, self.shape)
    ties: Tensor = (self == result) | (self.isnan() & result.isnan())
    return kept(grad, dim, self.shape) / ties.sum(dim, True) * ties


def first_where(values: Expr, best: Expr, places: Expr, dims: Sequence[int], keepdim: bool) -> Expr:
    """The least of the places at which the values are the best, or are NaN."""
    is_best = (values == best) | (values != values)
    return where(is_best, places, np.iinfo(np.int64).max).min(dims, keepdim)


def _declare(name: str, ufunc: np.ufunc, locate: Callable[..., Array]) -> None:
    def located(self: Expr, dim: int | None, keepdim: bool) -> tuple[Expr, Expr]:
        along = reduced_axes(dim, self.ndim)
        shape = [n if d in along else 1 for d, n in enumerate(self.shape)]
        best = reduced(ufunc, self, dim, True)
        found = first_where(self, best, Iota(math.prod(shape)).reshape(shape), along, keepdim)
        return best if keepdim else best.squeeze(along), found

    @reduction(
        f"aten::{name}(Tensor self) -> Tensor",
        f"aten::a{name}(Tensor self, int[1] dim=[], bool keepdim=False) -> Tensor",
        grads={"self": shared_among_ties},
        formula=lambda self, dim, keepdim: reduced(ufunc, self, dim, keepdim),
    )
    def extreme(self: Array, dim: Dims = None, keepdim: bool = False) -> Array:
        along = ordered_axes(name, self, dim)
        if self.dtype == BFLOAT16:
            return extreme(working(self), dim, keepdim).astype(BFLOAT16)
        return ufunc.reduce(self, along, keepdims=keepdim)

    position_name = f"arg{name}"

    @reduction(
        f"aten::{position_name}(Tensor self, int? dim=None, bool keepdim=False) -> Tensor",
        grads={},
        formula=lambda self, dim, keepdim: located(self, dim, keepdim)[1],
    )
    def position(self: Array, dim: int | None, keepdim: bool) -> Array:
        ordered_axes(position_name, self, dim)
        if self.dtype.kind == "b":
            raise RuntimeError(f"{position_name}(): does not support bool input")
        return locate(working(self), dim if self.ndim else None, keepdims=keepdim)

    @reduction(
        f"aten::{name}.dim(Tensor self, int dim, bool keepdim=False) "
        "-> (Tensor values, Tensor indices)",
        grads=SELECTION_GRADS,
        formula=located,
    )
    def extreme_and_position(self: Array, dim: int, keepdim: bool) -> Pair:
        values = extreme(self, dim, keepdim)
        return values, locate(working(self), dim if self.ndim else None, keepdims=keepdim)


_declare("max", np.maximum, np.ndarray.argmax)
_declare("min", np.minimum, np.ndarray.argmin)


@composite(
    "aten::aminmax(Tensor self, *, int? dim=None, bool keepdim=False) -> (Tensor min, Tensor max)"
)
def aminmax(self: Tensor, dim: int | None, keepdim: bool) -> tuple[Tensor, Tensor]:
    dims = [] if dim is None else [dim]
    return self.amin(dims, keepdim), self.amax(dims, keepdim)

"""Operators whose result lies over the memory of their input."""

from __future__ import annotations

import numpy as np

from embervm.ops.dtypes import Array
from embervm.ops.kernels.axes import axis
from embervm.ops.operator import Tag
from embervm.ops.table import view


@view("aten::alias(Tensor(a) self) -> Tensor(a)", grads={"self": lambda grad: grad})
def alias(self: Array) -> Array:
    return self


view("aten::detach(Tensor(a) self) -> Tensor(a)", grads={})(alias)


@view(
    "aten::reshape(Tensor(a) self, SymInt[] shape) -> Tensor(a)",
    tags={Tag.may_copy},
    grads={"self": lambda grad, self_shape: grad.reshape(self_shape)},
)
def reshape(self: Array, shape: list[int]) -> Array:
    return self.reshape(shape)


@view(
    "aten::transpose.int(Tensor(a) self, int dim0, int dim1) -> Tensor(a)",
    grads={"self": lambda grad, dim0, dim1: grad.transpose(dim0, dim1)},
)
def transpose(self: Array, dim0: int, dim1: int) -> Array:
    first, second = axis(dim0, self.ndim), axis(dim1, self.ndim)
    return self.swapaxes(first, second) if self.ndim else self


@view("aten::expand(Tensor(a) self, SymInt[] size) -> Tensor(a)", grads={"self": lambda grad: grad})
def expand(self: Array, size: list[int]) -> Array:
    return np.broadcast_to(self, size)

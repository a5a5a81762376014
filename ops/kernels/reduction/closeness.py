"""Whether two tensors are equal, exactly or within a tolerance."""

from __future__ import annotations

import numpy as np

from embervm.ops.core import layouts
from embervm.ops.core.dtypes import Array, is_inexact, numpy_dtype, promote_types
from embervm.ops.core.errors import require
from embervm.ops.kernels.support.axes import axes
from embervm.ops.kernels.support.reducing import require_one_dtype, require_real, working
from embervm.ops.registry.table import op, reduction

_TOLERANCES = "float rtol=1e-05, float atol=1e-08, bool equal_nan=False"


@op("aten::equal(Tensor self, Tensor other) -> bool")
def equal(self: Array, other: Array) -> bool:
    common = promote_types(self.dtype, other.dtype)
    return np.array_equal(self.astype(common, copy=False), other.astype(common, copy=False))


@op(
    f"aten::isclose(Tensor self, Tensor other, {_TOLERANCES}) -> Tensor",
    grads={},
    order=layouts.elementwise,
)
def isclose(self: Array, other: Array, rtol: float, atol: float, equal_nan: bool) -> Array:
    require_one_dtype("isclose", self, other)
    require(rtol >= 0 and atol >= 0, "rtol and atol must be greater than or equal to zero")
    close = self == other
    if equal_nan:
        close = close | ((self != self) & (other != other))
    if not (rtol or atol):
        return close
    if not is_inexact(self.dtype):
        self, other = self.astype(numpy_dtype(None)), other.astype(numpy_dtype(None))
    error = np.abs(working(self) - working(other))
    return close | (np.isfinite(error) & (error <= atol + rtol * np.abs(working(other))))


@op(f"aten::allclose(Tensor self, Tensor other, {_TOLERANCES}) -> bool")
def allclose(self: Array, other: Array, rtol: float, atol: float, equal_nan: bool) -> bool:
    return bool(isclose(self, other, rtol, atol, equal_nan).all())


@reduction(
    "aten::hash_tensor(Tensor self, int[1] dim=[], *, bool keepdim=False, int mode=0) -> Tensor",
    grads={},
)
def hash_tensor(self: Array, dim: list[int], keepdim: bool, mode: int) -> Array:
    """The exclusive or of the elements' bits, each widened to 64."""
    require_real("hash_tensor", self)
    require(mode == 0, f"Unknown hash_tensor mode: {mode}")
    bits = self.astype(np.float64 if is_inexact(self.dtype) else np.int64).view(np.uint64)
    hashes = np.bitwise_xor.reduce(bits, axes(dim, self.ndim), keepdims=True)
    return hashes if keepdim else hashes.squeeze(axes(dim, self.ndim))

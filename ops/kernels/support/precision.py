"""Running a layer's kernel on 16-bit floats: in float32, with one rounding at the end."""

from __future__ import annotations

from functools import wraps
from typing import Any, TypeVar, cast

import numpy as np

from embervm.ops.core import dtypes
from embervm.ops.core.dtypes import Array, NumpyDtype
from embervm.ops.core.tensor import Tensor, box, map_tensors, tensors_in, unbox
from embervm.ops.kernels.support.reducing import working
from embervm.ops.registry.operator import Kernel

F = TypeVar("F", bound=Kernel)
NARROW = dtypes.EXTENDED | {dtypes.float16.numpy}
_NARROW_DTYPES = frozenset(map(dtypes.from_numpy_dtype, NARROW))


def in_float32(kernel: Kernel, first: Array, *others: object) -> Any:
    """Call an array kernel whose first argument is narrow, and round its results to that type."""

    def narrow(array: Array) -> Array:
        return array.astype(first.dtype) if array.dtype == np.float32 else array

    results = kernel(*map_tensors((first, *others), working, np.ndarray))
    return map_tensors(results, narrow, np.ndarray | np.generic)


def widen(tensor: Tensor) -> Tensor:
    return tensor.float() if tensor.dtype in _NARROW_DTYPES else tensor


def rounds_once(composite: F) -> F:
    """The same for a composite, which rounds if all of its floating-point operands are narrow."""

    @wraps(composite)
    def rounding(*args: object) -> Any:
        kinds = {arg.dtype for arg in args if isinstance(arg, Tensor)}
        if kinds.isdisjoint(_NARROW_DTYPES):
            return composite(*args)
        results = composite(*map_tensors(args, widen))
        kind, *others = {t.dtype for t in tensors_in(args) if t.dtype.is_floating_point}
        if others:
            return results
        return map_tensors(results, lambda t: t.to(kind) if t.dtype is dtypes.float32 else t)

    return cast(F, rounding)


def on_arrays(composite: Kernel, *args: object) -> Any:
    """Call a composite from an array kernel, for a case that is too rare to write twice."""
    return unbox(composite(*map_tensors(args, box, np.ndarray)))


def check_floating(element: NumpyDtype, operator: str) -> None:
    if not dtypes.is_floating(element):
        raise RuntimeError(
            f"{operator} is not implemented for '{dtypes.from_numpy_dtype(element).title}'"
        )

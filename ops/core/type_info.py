"""The limits of element types: `finfo` and `iinfo`."""

from __future__ import annotations

import ml_dtypes
import numpy as np

from embervm.ops.core import dtypes


class _Limits:
    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Limits) and vars(self) == vars(other)

    def __repr__(self) -> str:
        shown = {name: value for name, value in vars(self).items() if name != "bits"}
        fields = (f"{k}={v:g}" if isinstance(v, float) else f"{k}={v}" for k, v in shown.items())
        return f"{type(self).__name__}({', '.join(fields)})"


class finfo(_Limits):
    """The limits of a floating-point type, or of the parts of a complex one."""

    def __init__(self, type: dtypes.dtype | None = None) -> None:
        element = dtypes.numpy_dtype(type)
        if not dtypes.is_inexact(element):
            raise TypeError("finfo() requires a floating point input type. Use iinfo instead")
        info = ml_dtypes.finfo(element)  # type: ignore[no-untyped-call]
        self.bits = info.bits
        self.resolution = 10.0**-info.precision
        self.min, self.max, self.eps = float(info.min), float(info.max), float(info.eps)
        self.smallest_normal = self.tiny = float(info.tiny)
        self.dtype = str(info.dtype)


class iinfo(_Limits):
    """The limits of an integer type."""

    def __init__(self, type: dtypes.dtype) -> None:
        element = dtypes.numpy_dtype(type)
        if element.kind not in "iu":
            raise TypeError("iinfo() requires an integer input type. Use finfo instead")
        info = np.iinfo(element)
        self.bits, self.min, self.max, self.dtype = info.bits, info.min, info.max, str(element)

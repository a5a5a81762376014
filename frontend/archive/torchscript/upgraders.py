"""What operators meant in old archives. These functions are compiled in place of the calls."""

from __future__ import annotations

from typing import Any

from embervm.ops.core.tensor import Tensor
from embervm.ops.dispatch.functions import aten

NEWEST_VERSION = 10


def _is_floating(operand: Any) -> Any:
    if isinstance(operand, Tensor):
        return operand.is_floating_point() or operand.is_complex()
    return isinstance(operand, float | complex)


def div(self: Any, other: Any, rounding_mode: Any = None, out: Any = None) -> Any:
    """Integer tensors divided toward zero."""
    if not (isinstance(self, Tensor) or isinstance(other, Tensor)):
        return aten.div(self, other)
    if rounding_mode is not None or _is_floating(self) or _is_floating(other) or _is_floating(out):
        return aten.div(self, other, rounding_mode=rounding_mode, out=out)
    return aten.div(self, other, rounding_mode="trunc", out=out)


def div_(self: Any, other: Any, rounding_mode: Any = None) -> Any:
    if rounding_mode is not None or _is_floating(self) or _is_floating(other):
        return aten.div_(self, other, rounding_mode=rounding_mode)
    return aten.div_(self, other, rounding_mode="trunc")


def full(
    size: Any,
    fill_value: Any,
    dtype: Any = None,
    layout: Any = None,
    device: Any = None,
    pin_memory: Any = None,
    out: Any = None,
) -> Any:
    """Without a dtype, the result was floating."""
    if dtype is None and out is None:
        return aten.full(size, float(fill_value))
    return aten.full(size, fill_value, dtype=dtype, out=out)


def linspace(
    start: Any,
    end: Any,
    steps: Any = None,
    dtype: Any = None,
    layout: Any = None,
    device: Any = None,
    pin_memory: Any = None,
    out: Any = None,
) -> Any:
    return aten.linspace(start, end, 100 if steps is None else steps, dtype=dtype, out=out)


def logspace(
    start: Any,
    end: Any,
    steps: Any = None,
    base: Any = 10.0,
    dtype: Any = None,
    layout: Any = None,
    device: Any = None,
    pin_memory: Any = None,
    out: Any = None,
) -> Any:
    return aten.logspace(start, end, 100 if steps is None else steps, base, dtype=dtype, out=out)


# Each applies below its version. (Version 10 only gave `gelu` an argument that has a default.)
_UPGRADERS = {
    f"aten::{function.__name__}": (version, function)
    for version, function in [(4, div), (4, div_), (5, full), (8, linspace), (9, logspace)]
}


def upgrader(name: str, version: int) -> Any:
    below, function = _UPGRADERS.get(name, (0, None))
    return function if version < below else None

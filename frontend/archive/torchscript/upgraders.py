"""What operators meant in old archives. These functions are compiled in place of the calls."""

from __future__ import annotations

from collections.abc import Callable

from embervm.ops.core.tensor import Tensor
from embervm.ops.dispatch.functions import aten

NEWEST_VERSION = 10


def _is_floating(operand: object) -> bool:
    if isinstance(operand, Tensor):
        return bool(operand.is_floating_point() or operand.is_complex())
    return isinstance(operand, float | complex)


def div(
    self: Tensor | complex,
    other: Tensor | complex,
    rounding_mode: str | None = None,
    out: Tensor | None = None,
) -> object:
    """Integer tensors divided toward zero."""
    if not (isinstance(self, Tensor) or isinstance(other, Tensor)):
        return aten.div(self, other)
    if rounding_mode is not None or _is_floating(self) or _is_floating(other) or _is_floating(out):
        return aten.div(self, other, rounding_mode=rounding_mode, out=out)
    return aten.div(self, other, rounding_mode="trunc", out=out)


def div_(self: Tensor, other: Tensor | complex, rounding_mode: str | None = None) -> object:
    if rounding_mode is not None or _is_floating(self) or _is_floating(other):
        return aten.div_(self, other, rounding_mode=rounding_mode)
    return aten.div_(self, other, rounding_mode="trunc")


def full(
    size: list[int],
    fill_value: float,
    dtype: int | None = None,
    layout: Tensor | None = None,
    device: object = None,
    pin_memory: bool | None = None,
    out: Tensor | None = None,
) -> object:
    """Without a dtype, the result was floating."""
    if dtype is None and out is None:
        return aten.full(size, float(fill_value))
    return aten.full(size, fill_value, dtype=dtype, out=out)


def linspace(
    start: complex,
    end: complex,
    steps: int | None = None,
    dtype: int | None = None,
    layout: Tensor | None = None,
    device: object = None,
    pin_memory: bool | None = None,
    out: Tensor | None = None,
) -> object:
    return aten.linspace(start, end, 100 if steps is None else steps, dtype=dtype, out=out)


def logspace(
    start: complex,
    end: complex,
    steps: int | None = None,
    base: float = 10.0,
    dtype: int | None = None,
    layout: Tensor | None = None,
    device: object = None,
    pin_memory: bool | None = None,
    out: Tensor | None = None,
) -> object:
    return aten.logspace(start, end, 100 if steps is None else steps, base, dtype=dtype, out=out)


# Each applies below its version. (Version 10 only gave `gelu` an argument that has a default.)
_UPGRADERS: dict[str, tuple[int, Callable[..., object]]] = {
    "aten::div": (4, div),
    "aten::div_": (4, div_),
    "aten::full": (5, full),
    "aten::linspace": (8, linspace),
    "aten::logspace": (9, logspace),
}


def upgrader(name: str, version: int) -> Callable[..., object] | None:
    below, function = _UPGRADERS.get(name, (0, None))
    return function if version < below else None

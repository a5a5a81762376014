"""Arguments that give one number for all dimensions, or one for each."""

from __future__ import annotations

from typing import Any, TypeAlias

from embervm.ops.dispatch.functions import aten

Ints: TypeAlias = int | list[int] | tuple[int, ...]
Floats: TypeAlias = float | list[float] | tuple[float, ...]

# Unlike `int`, the operator lets a trace follow a size.
to_int: Any = aten.Int


def ints(value: Ints, count: int) -> list[int]:
    if isinstance(value, list | tuple):
        return [to_int(item) for item in value]
    return [to_int(value)] * count


def floats(value: Floats, count: int) -> list[float]:
    if isinstance(value, list | tuple):
        return [float(item) for item in value]
    return [float(value)] * count

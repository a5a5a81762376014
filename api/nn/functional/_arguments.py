"""Arguments that give one number for all dimensions, or one for each."""

from __future__ import annotations

from typing import TypeAlias

Ints: TypeAlias = int | list[int] | tuple[int, ...]
Floats: TypeAlias = float | list[float] | tuple[float, ...]


def ints(value: Ints, count: int) -> list[int]:
    if isinstance(value, list | tuple):
        return [int(item) for item in value]
    return [int(value)] * count


def floats(value: Floats, count: int) -> list[float]:
    if isinstance(value, list | tuple):
        return [float(item) for item in value]
    return [float(value)] * count

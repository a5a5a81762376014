"""The operations on text and containers whose result can be far larger than their operands.

Python makes such a result in one step, so under limits its size is worked out beforehand.
"""

from __future__ import annotations

import re
import string
from collections.abc import Iterable
from typing import Any, TypeVar

from embervm.ops.core.limits import checkpoint, paced, reserve
from embervm.ops.core.modes import state
from embervm.ops.kernels.support.extents import extent

T = TypeVar("T")

_POINTER = 8
_NUMBER = re.compile(r"\d{1,18}")
_PERCENT_FIELD = re.compile(r"%(?:\([^)]*\))?([-#0 +*.\d]*)")


def _bytes_each(*texts: object) -> int:
    return 1 if all(text.isascii() for text in texts if isinstance(text, str)) else 4


def times(items: str | list[object], count: int) -> int:
    """The count, once there is room to repeat the items that often."""
    if state.budgets:
        reserve(len(items) * count * (_bytes_each(items) if isinstance(items, str) else _POINTER))
    return count


def wide(text: str, width: int, fill: str = " ") -> int:
    """The width, once there is room to pad the text to it."""
    reserve(width * _bytes_each(text, fill))
    return width


def tab_size(text: str, size: int) -> int:
    reserve(text.count("\t") * size * _bytes_each(text))
    return size


def replacement(text: str, old: str, new: str) -> str:
    if state.budgets:
        reserve(text.count(old) * (len(new) - len(old)) * _bytes_each(text, new))
    return new


def translation(text: str, table: dict[int, object]) -> dict[int, object]:
    if state.budgets:
        longest = max((len(new) for new in table.values() if isinstance(new, str)), default=1)
        reserve(len(text) * longest * _bytes_each(text, *table.values()))
    return table


def parts(separator: str, values: Iterable[str]) -> Iterable[str]:
    """The values, once there is room to join them."""
    if state.budgets:
        values = values if isinstance(values, str | list) else [*paced(values)]
        length = sum(map(len, values)) + len(separator) * len(values)
        reserve(length * (_bytes_each(separator) if all(map(str.isascii, values)) else 4))
    return values


def spelled(value: T) -> T:
    """The value, once there is room for its text."""
    if state.budgets:
        reserve(extent([value], per_character=1))
    return value


def format_spec(spec: str) -> str:
    """The specification, once there is room for the width and the precision that it asks for."""
    if state.budgets:
        reserve(sum(map(int, _NUMBER.findall(spec))) * _bytes_each(spec))
    return spec


class _Formatter(string.Formatter):
    def convert_field(self, value: object, conversion: str | None) -> object:
        return super().convert_field(spelled(value), conversion)

    def format_field(self, value: object, format_spec_: str) -> str:
        checkpoint(text := format(value, format_spec(format_spec_)))
        return text


def formatted(template: str, values: Any, named: dict[str, object]) -> str:
    if state.budgets:
        return _Formatter().vformat(template, values, named)
    return template.format(*values, **named)


def percent_formatted(template: str, values: Any) -> str:
    if state.budgets:
        specs = _PERCENT_FIELD.findall(template)
        starred = isinstance(values, tuple) and any("*" in spec for spec in specs)
        widths = [str(abs(value)) for value in values if type(value) is int] if starred else []
        format_spec(" ".join(specs + widths))
        spelled([values] * (len(specs) if isinstance(values, dict) else 1))
    result: str = template % values
    return result

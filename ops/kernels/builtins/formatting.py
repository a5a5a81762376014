"""Values as text, as Python spells them, and output."""

from __future__ import annotations

import string
import warnings
from functools import lru_cache

from embervm.ops.kernels.builtins.growth import format_spec, formatted, percent_formatted, spelled
from embervm.ops.registry.operator import Heap
from embervm.ops.registry.table import expressions, primitive

expression = expressions({"format_spec": format_spec, "spelled": spelled})
for _name in ("str", "repr", "ascii"):
    expression(f"aten::{_name}(Any elem) -> str", f"{_name}(spelled(elem))")
expression(
    'aten::format_value(Any value, str spec="") -> str', "format(spelled(value), format_spec(spec))"
)


@lru_cache(maxsize=1024)
def _check_fields(template: str) -> None:
    """A field such as `{0.__class__}` would lead a script out of its own values."""
    for _, field, spec, _ in string.Formatter().parse(template):
        if field and ("." in field or "[" in field):
            raise ValueError(f"the format field {{{field}}} may not name an attribute or an item")
        if spec and "{" in spec:
            _check_fields(spec)


@primitive("aten::format(str self, ...) -> str")
def format_fields(self: str, *values: object) -> str:
    _check_fields(self)
    return formatted(self, values, {})


@primitive("aten::_format_all(str self, t[] values, Dict(k, v) named) -> str")
def format_all_fields(self: str, values: list[object], named: dict[str, object]) -> str:
    _check_fields(self)
    return formatted(self, values, named)


@primitive("aten::percentFormat(str self, ...) -> str")
def percent_format(self: str, *values: object) -> str:
    is_mapping = len(values) == 1 and isinstance(values[0], dict)
    return percent_formatted(self, values[0] if is_mapping else values)


@primitive("prim::Print(...) -> ()", writes={Heap.OUTSIDE})
def print_values(*values: object) -> None:
    print(*spelled(values))


@primitive(
    "prim::print_with(t[] values, *, str? sep=None, str? end=None, bool flush=False) -> ()",
    writes={Heap.OUTSIDE},
)
def print_with(values: list[object], sep: str | None, end: str | None, flush: bool) -> None:
    print(*spelled(values), sep=sep, end=end, flush=flush)


@primitive("aten::warn(str message, int stacklevel=2) -> ()", writes={Heap.OUTSIDE})
def warn(message: str, stacklevel: int) -> None:
    warnings.warn(str(message), stacklevel=1)  # the script's frames are not Python's

"""Values as text, as Python spells them, and output."""

from __future__ import annotations

import string
import warnings
from functools import lru_cache

from embervm.ops.operator import Heap
from embervm.ops.table import expressions, primitive

expression = expressions({})
expression("aten::str(Any elem) -> str", "str(elem)")
expression("aten::repr(Any elem) -> str", "repr(elem)")
expression("aten::ascii(Any elem) -> str", "ascii(elem)")
expression('aten::format_value(Any value, str spec="") -> str', "format(value, spec)")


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
    return self.format(*values)


@primitive("aten::percentFormat(str self, ...) -> str")
def percent_format(self: str, *values: object) -> str:
    is_mapping = len(values) == 1 and isinstance(values[0], dict)
    return self % (values[0] if is_mapping else values)


@primitive("prim::Print(...) -> ()", writes={Heap.OUTSIDE})
def print_values(*values: object) -> None:
    print(*values)


@primitive("aten::warn(str message, int stacklevel=2) -> ()", writes={Heap.OUTSIDE})
def warn(message: str, stacklevel: int) -> None:
    warnings.warn(message, stacklevel=1)  # the script's frames are not Python's

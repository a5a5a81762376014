"""The text operators whose meaning in an archive is not Python's.

For `aten::NAME`, an archive's code tries the overloads of `aten::_NAME_as_torchscript` first.
"""

from __future__ import annotations

from enum import Enum

from embervm.ops.core.dtypes import Code
from embervm.ops.kernels.builtins.growth import percent_formatted, spelled
from embervm.ops.registry.operator import Heap, Operator
from embervm.ops.registry.table import expressions, overloads, primitive

AS_IN_PYTHON = "python "  # before a name, asks for the ordinary overloads alone


def _torchscript_overloads(name: str) -> list[Operator]:
    return overloads(name.replace("::", "::_") + "_as_torchscript")


def has_two_meanings(name: str) -> bool:
    return bool(_torchscript_overloads(name))


def archive_overloads(name: str) -> list[Operator]:
    """The operators that `name`, such as "aten::find", stands for in an archive."""
    return _torchscript_overloads(name) + overloads(name.removeprefix(AS_IN_PYTHON))


@primitive("aten::_str_as_torchscript(Any elem) -> str")
def as_text(elem: object) -> str:
    return spell(spelled(elem))


def spell(elem: object) -> str:
    match elem:
        case float() if elem.is_integer() and abs(elem) < 2**63:
            return f"{int(elem)}."
        case float():
            return f"{elem:.17g}"
        case complex():
            return f"{spell(elem.real)}{'+' if elem.imag >= 0 else '-'}{spell(abs(elem.imag))}j"
        case list():
            return f"[{', '.join(map(spell, elem))}]"
        case tuple():
            return f"({', '.join(map(spell, elem))}{',' * (len(elem) == 1)})"
        case dict():
            return "{" + ", ".join(f"{spell(k)}: {spell(v)}" for k, v in elem.items()) + "}"
        case Code():
            return str(int(elem))
        case Enum():
            return f"Enum<{type(elem).__name__}.{elem.name}>"
    return str(elem)


@primitive("aten::_format_as_torchscript(str self, ...) -> str")
def fill_braces(self: str, *values: object) -> str:
    first, *pieces = self.split("{}")
    if len(values) < len(pieces):
        raise RuntimeError(f"Too few arguments for format string: {self}")
    return first + "".join(spell(value) + piece for value, piece in zip(spelled(values), pieces))


@primitive("aten::_percentFormat_as_torchscript(str self, ...) -> str")
def fill_percents(self: str, *values: object) -> str:
    """Several fields arrive as one tuple."""
    return percent_formatted(self, values[0] if len(values) == 1 else values)


@primitive("prim::_Print_as_torchscript(...) -> ()", writes={Heap.OUTSIDE})
def print_spelled(*values: object) -> None:
    print(*map(spell, spelled(values)))


expression = expressions({})

# A negative `end` counts from one past the end, so that -1 takes in the last character.
for _name in ("find", "rfind", "index", "rindex", "count", "startswith", "endswith"):
    expression(
        f"aten::_{_name}_as_torchscript(str self, str substr, int start=0, int end=-1)"
        f" -> {'bool' if _name.endswith('with') else 'int'}",
        f"self.{_name}(substr, start, end if end >= 0 else end + 1 or None)",
    )
expression(
    'aten::_rsplit_as_torchscript(str self, str separator=" ", int max=-1) -> str[]',
    "self.rsplit(separator, max)",
)

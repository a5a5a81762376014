"""The operators on text and containers whose meaning in an archive is not Python's.

For `aten::NAME`, an archive's code tries the overloads of `aten::_NAME_as_torchscript` first.
"""

from __future__ import annotations

import re
from enum import Enum
from typing import TypeVar

from embervm.ops.core.dtypes import Code
from embervm.ops.kernels.builtins.growth import percent_formatted, spelled, tab_size, wide
from embervm.ops.registry.operator import Heap, Operator
from embervm.ops.registry.table import expressions, overloads, primitive

K = TypeVar("K")
V = TypeVar("V")

AS_IN_PYTHON = "python "  # before a name, asks for the ordinary overloads alone
# For the others, the archives of embervm 0.1 mean Python's operator by `torch.NAME` too.
ALWAYS_TORCHSCRIPTS = {
    f"aten::{name}"
    for names in ("str format percentFormat", "find rfind index rindex", "count rsplit")
    for name in names.split()
} | {"aten::startswith", "aten::endswith"}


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


_BLANKS = " \n\t\f\v"
_ENDS = r"\n\r\v\f\x1c-\x1e\x85\u2028\u2029"
_LINE_END, _WORD = re.compile(f"([{_ENDS}])"), re.compile(f"[^ \t{_ENDS}]+")


def _utf8(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def _text(data: bytes) -> str:
    return data.decode(errors="surrogatepass")


expression = expressions({"utf8": _utf8, "text": _text, "blanks": _BLANKS, "wide": wide})


def _method(name: str, parameters: str, result: str, text: str) -> None:
    expression(f"aten::_{name}_as_torchscript(str self{parameters}) -> {result}", text)


# Only ASCII has letters, digits and case, as for Python's bytes.
for _name in ("lower", "upper", "swapcase", "capitalize", "title"):
    _method(_name, "", "str", f"text(utf8(self).{_name}())")
for _name in ("alnum", "alpha", "digit", "lower", "upper", "space", "title"):
    _method(f"is{_name}", "", "bool", f"utf8(self).is{_name}()")
for _name in ("isdecimal", "isnumeric"):
    _method(_name, "", "bool", "utf8(self).isdigit()")
_method("isprintable", "", "bool", "self.isascii() and self.isprintable()")
_method("isidentifier", "", "bool", "utf8(self).isalnum() and not self[0].isdigit()")

for _name in ("strip", "lstrip", "rstrip"):
    _method(_name, ", str? chars=None", "str", f"self.{_name}(blanks if chars is None else chars)")
_method("zfill", ", int width", "str", "self.rjust(wide(self, width), '0')")
for _name, _whole in {"partition": "'', '', self", "rpartition": "self, '', ''"}.items():
    _call = f"self.{_name}(separator) if separator else ({_whole})"
    _method(_name, ", str separator", "(str, str, str)", _call)


@primitive("aten::_split_as_torchscript(str self, str? separator=None, int max=-1) -> str[]")
def split(self: str, separator: str | None, max: int) -> list[str]:
    """Without a separator, there is no limit either."""
    return _WORD.findall(self) if separator is None else self.split(separator, max)


@primitive("aten::_count_as_torchscript(str self, str substr, int start=0, int end=-1) -> int")
def count(self: str, substr: str, start: int, end: int) -> int:
    """A match has only to start before the end."""
    end = end if end >= 0 else max(len(self) + end + 1, 0)
    return self.count(substr, start, end + max(len(substr) - 1, 0))


@primitive("aten::_splitlines_as_torchscript(str self, bool keepends=False) -> str[]")
def split_lines(self: str, keepends: bool) -> list[str]:
    """Each character of "\\r\\n" ends a line, and an end that is kept is an item of its own."""
    pieces = _LINE_END.split(self)[:: 1 if keepends else 2]
    return pieces if pieces[-1] else pieces[:-1]


@primitive("aten::_expandtabs_as_torchscript(str self, int tabsize=8) -> str")
def expand_tabs(self: str, tabsize: int) -> str:
    """Columns are counted on through the ends of lines."""
    *fields, last = self.split("\t")
    size = tab_size(self, tabsize)
    return "".join(f + " " * (size - len(f) % size if size > 0 else 0) for f in fields) + last


@primitive("aten::_popitem_as_torchscript(Dict(k, v)(a!) self) -> ((k, v))")
def pop_oldest(self: dict[K, V]) -> tuple[K, V]:
    for key in self:
        return key, self.pop(key)
    raise KeyError("popitem(): dictionary is empty")


# A negative `end` counts from one past the end, so that -1 takes in the last character.
for _name in ("find", "rfind", "index", "rindex", "startswith", "endswith"):
    expression(
        f"aten::_{_name}_as_torchscript(str self, str substr, int start=0, int end=-1)"
        f" -> {'bool' if _name.endswith('with') else 'int'}",
        f"self.{_name}(substr, start, end if end >= 0 else end + 1 or None)",
    )
expression(
    'aten::_rsplit_as_torchscript(str self, str separator=" ", int max=-1) -> str[]',
    "self.rsplit(separator, max)",
)

"""Operators on `str`. Its methods have Python's parameters and meaning."""

from __future__ import annotations

import re

from embervm.ops.kernels.builtins.growth import (
    parts,
    replacement,
    tab_size,
    times,
    translation,
    wide,
)
from embervm.ops.kernels.builtins.numbers import TOTAL
from embervm.ops.registry.table import expressions

expression = expressions(
    {f.__name__: f for f in (parts, replacement, tab_size, times, translation, wide)}
)

_CLASSES = "alnum alpha ascii decimal digit identifier lower numeric printable space title upper"
_RANGE = "int? start=None, int? end=None"

# Names, the parameters after `self`, and the result.
_TOTAL_METHODS = [
    (" ".join(f"is{name}" for name in _CLASSES.split()), "", "bool"),
    ("capitalize casefold lower swapcase title upper", "", "str"),
    ("strip lstrip rstrip", "str? chars=None", "str"),
    ("removeprefix", "str prefix", "str"),
    ("removesuffix", "str suffix", "str"),
    ("replace", "str old, str new, int count=-1", "str"),
    ("splitlines", "bool keepends=False", "str[]"),
    ("join", "str[] values", "str"),
    ("find rfind count", f"str sub, {_RANGE}", "int"),
    ("startswith endswith", f"str sub, {_RANGE}", "bool"),
]
_PARTIAL_METHODS = [
    ("index rindex", f"str sub, {_RANGE}", "int"),
    ("split rsplit", "str? sep=None, int maxsplit=-1", "str[]"),
    ("partition rpartition", "str sep", "(str, str, str)"),
    ("center ljust rjust", 'int width, str fillchar=" "', "str"),
    ("zfill", "int width", "str"),
    ("expandtabs", "int tabsize=8", "str"),
]
# The arguments of the methods that can make a long text from short ones.
_GROWING = {
    "replace": "old, replacement(self, old, new), count",
    "join": "parts(self, values)",
    **dict.fromkeys(("center", "ljust", "rjust"), "wide(self, width, fillchar), fillchar"),
    "zfill": "wide(self, width)",
    "expandtabs": "tab_size(self, tabsize)",
}

for _methods, _tags in ((_TOTAL_METHODS, TOTAL), (_PARTIAL_METHODS, frozenset())):
    for _names, _parameters, _result in _methods:
        _arguments = ", ".join(re.findall(r"(?:^|, )\S+ (\w+)", _parameters))
        _all = f"str self, {_parameters}".removesuffix(", ")
        for _name in _names.split():
            _schema = f"aten::{_name}.str({_all}) -> {_result}"
            expression(_schema, f"self.{_name}({_GROWING.get(_name, _arguments)})", tags=_tags)

for _name in ("startswith", "endswith"):
    _schema = f"aten::{_name}.any(str self, str[] options, {_RANGE}) -> bool"
    expression(_schema, f"self.{_name}((*options,), start, end)", tags=TOTAL)

_JOIN = "self.join(parts(self, values))"
_TOTAL_OPERATORS = {
    "aten::len.str(str s) -> int": "len(s)",
    "aten::add.str(str a, str b) -> str": "a + b",
    "aten::list.str(str s) -> str[]": "[*s]",
    "aten::__contains__.str(str self, str sub) -> bool": "sub in self",
    "aten::join.str_characters(str self, str values) -> str": _JOIN,
    **{f"aten::{name}(int i) -> str": f"{name}(i)" for name in ("bin", "oct", "hex")},
}
_PARTIAL_OPERATORS = {
    "aten::__getitem__.str(str s, int index) -> str": "s[index]",
    "prim::StringIndex(str string, int index) -> str": "string[index]",
    "aten::slice.str(str string, int? start=None, int? end=None, int step=1) -> str": (
        "string[start:end:step]"
    ),
    "aten::mul.left_str(str s, int n) -> str": "s * times(s, n)",
    "aten::mul.right_str(int n, str s) -> str": "s * times(s, n)",
    "aten::join.iterable(str self, Iterable(str) values) -> str": _JOIN,
    "aten::translate(str self, Dict(int, v) table) -> str": (
        "self.translate(translation(self, table))"
    ),
    "aten::ord(str string) -> int": "ord(string)",
    "aten::chr(int i) -> str": "chr(i)",
}
for _schema, _text in (_TOTAL_OPERATORS | _PARTIAL_OPERATORS).items():
    expression(_schema, _text, tags=TOTAL if _schema in _TOTAL_OPERATORS else ())

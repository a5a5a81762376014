"""Names and literals, spelled so that both PyTorch's parser and embervm's read them."""

from __future__ import annotations

import keyword
import math
import re
from collections.abc import Iterable

INDENT = "  "

_KEYWORDS = {*keyword.kwlist, "NoneType", "Ellipsis"}
_ESCAPES = {code: f"\\{code:03o}" for code in [*range(32), 127]}
_ESCAPES |= str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n", "\t": "\\t"})


def is_plain(name: str) -> bool:
    return name.isascii() and name.isidentifier() and name not in _KEYWORDS


def plain(name: str) -> str:
    """The nearest name that `is_plain`."""
    name = re.sub(r"\W", "_", name, flags=re.ASCII)
    return name if is_plain(name) else f"_{name}"


def quoted(text: str) -> str:
    return f'"{text.translate(_ESCAPES)}"'


def is_quotable(text: str) -> bool:
    """TorchScript has no escapes beyond ASCII, so other characters must stand for themselves."""
    return text.isascii() or all(c.isascii() or c.isprintable() for c in text)


def number(value: float) -> str | None:
    """None for the few that have no literal."""
    if isinstance(value, float):
        return repr(value) if math.isfinite(value) else str(value)
    return str(int(value)) if value > -(2**63) else None


def tuple_text(items: Iterable[str]) -> str:
    listed = list(items)
    return f"({', '.join(listed)}{',' * (len(listed) == 1)})"


def indented(lines: Iterable[str]) -> list[str]:
    return [INDENT + line for line in lines] or [INDENT + "pass"]


def names_in(text: str) -> list[str]:
    return re.findall(r"\w+", text)

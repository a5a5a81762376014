"""Source text, places in it, and the error that points at one."""

from __future__ import annotations

import re
import unicodedata
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple


@dataclass(frozen=True)
class Source:
    """A piece of a file, which begins on line `first_line` of it."""

    text: str = field(repr=False)
    filename: str
    first_line: int = 1
    # For generated text, such as an archive's: where the code at an offset came from.
    origin: Callable[[int], Position | None] | None = field(default=None, repr=False, compare=False)

    @cached_property
    def _line_starts(self) -> list[int]:
        return [0, *(newline.end() for newline in re.finditer(r"\r\n?|\n", self.text))]

    def line_number(self, offset: int) -> int:
        """The line of the file that holds the character at `offset`."""
        return self.first_line + bisect_right(self._line_starts, offset) - 1

    def line_span(self, offset: int) -> tuple[int, int]:
        """Where the line that holds `offset` starts and ends, its newline included."""
        starts = self._line_starts
        after = bisect_right(starts, offset)
        return starts[after - 1], starts[after] if after < len(starts) else len(self.text)


class Position(NamedTuple):
    """The characters `source.text[start:end]`; `caller` is the call site of inlined code."""

    source: Source
    start: int
    end: int
    function: str = ""
    caller: Position | None = None
    submodule: str = ""  # at a call of a module's method: the path to that module from `self`

    @property
    def line(self) -> int:
        return self.source.line_number(self.start)

    def called_from(self, call: Position | None) -> Position:
        """The same place, in code that is inlined at `call`."""
        if call is None:
            return self
        return self._replace(caller=self.caller.called_from(call) if self.caller else call)

    @property
    def origin(self) -> Position | None:
        """Where its author wrote it. For traced code there is no text, and `caller` leads on to
        the lines of the modules around."""
        return self.source.origin(self.start) if self.source.origin else None

    def show(self, layer: str = "", origin: Position | None = None) -> str:
        """The place as one entry of a Python traceback: heading, source line and underline."""
        if origin and origin.source.text:
            return origin._replace(function=self.function).show(layer)
        named = origin or self
        heading = f'  File "{printable(named.source.filename)}", line {named.line}'
        if named.function:
            heading += f", in {printable(named.function)}"
        if layer:
            heading += f" of layer {printable(layer)}"
        left, right = self.source.line_span(self.start)
        unindented = self.source.text[left:right].lstrip(" \t\f\ufeff")
        line = unindented.rstrip(" \t\f\r\n")
        if not line:
            return heading
        left = right - len(unindented)
        start, end = max(self.start - left, 0), max(self.end - left, 0)
        underline = " " * _width(line[:start]) + "^" * max(_width(line[start:end]), 1)
        return f"{heading}\n    {printable(line)}\n    {underline}"


def layers_of(calls: Iterable[Position | None]) -> Iterator[str]:
    """The path of the module that each of these places runs in, given the outermost first."""
    path = ""
    for call in calls:
        yield path
        path = ".".join(filter(None, (path, call.submodule if call else "")))


class CompileError(RuntimeError):
    """Source that cannot be compiled, with the place to blame if there is one."""

    def __init__(self, message: str, position: Position | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.position = position

    def __str__(self) -> str:
        return f"{self.message}\n{self.position.show()}" if self.position else self.message


def printable(text: str) -> str:
    """Escape control characters, so that the text of an archive cannot drive a terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text.replace("\t", "    "))


def _width(text: str) -> int:
    """How many columns of a terminal the printable form of `text` takes."""
    spacing = (c for c in printable(text) if unicodedata.category(c) not in ("Mn", "Me"))
    return sum(2 if unicodedata.east_asian_width(c) in ("W", "F") else 1 for c in spacing)

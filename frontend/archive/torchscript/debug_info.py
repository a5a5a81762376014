"""The `.debug_pkl` beside each file of code: where in its author's source each part came from.

It is a sequence of marks, each an offset in the file's bytes and a range of a source that holds up
to the next mark. For traced code, the source is the text of Python's stack.
"""

from __future__ import annotations

import pickle
import re
from bisect import bisect_right
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from operator import index
from typing import Any, NamedTuple

from embervm.frontend.archive.pickles.unpickler import read_plain_pickle
from embervm.ops.core.limits import LimitError
from embervm.vm.ir.source import Position, Source

SUFFIX = ".debug_pkl"

_WITH_TABLE = "FORMAT_WITH_STRING_TABLE"
_MOST_TEXT = 64 << 20  # of all sources together; a table's entries can be used any number of times
_FRAME = re.compile(r"^(.+)\((\d{1,9})\): (\S+)$", re.MULTILINE)
_MODULE_CALL = ("_slow_forward", "_call_impl", "_wrapped_call_impl", "__call__")


class Range(NamedTuple):
    source: tuple[str, str, int]  # the text, its file and its first line
    start: int  # in bytes, as is the end
    end: int


NOWHERE = Range(("", "", 0), 0, 0)
Mark = tuple[int, Range]


def _marks(content: Any) -> list[Mark]:
    if not isinstance(content, tuple):
        raise TypeError("no marks")
    table: Sequence[str] | None = None
    if content[:1] == (_WITH_TABLE,):
        _, table, content = content
    sources: dict[int, tuple[str, str, int]] = {}  # by identity: marks share them
    marks, size = [], 0
    for offset, (source, start, end), *_ in content:
        if id(source) not in sources:
            text, filename, line = source
            parts = [text] if table is None else [table[i] for i in text]
            if (size := size + sum(map(len, parts))) > _MOST_TEXT:
                raise ValueError("too much text")
            filename = (filename or "") if table is None else table[filename]
            sources[id(source)] = "".join(parts), "".join([filename]), _small(line)
        marks.append((_small(offset), Range(sources[id(source)], _small(start), _small(end))))
    return sorted(marks, key=lambda mark: mark[0])


def _small(number: int) -> int:
    return min(max(index(number), 0), 2**31 - 1)


def _characters(data: bytes, count: int) -> int:
    return len(data[:count].decode(errors="ignore"))


def _traced_position(stack: str) -> Position | None:
    """For each module that was running, its innermost line that is not PyTorch's, if it has one."""
    levels: list[list[tuple[str, str, str]]] = [[]]
    for frame in _FRAME.findall(stack):
        if frame[2] not in _MODULE_CALL:
            levels[-1].append(frame)
        elif levels[-1]:
            levels.append([])
    position = None
    for frames in filter(None, reversed(levels)):
        own = (frame for frame in frames if not re.search(r"[/\\]torch[/\\]", frame[0]))
        filename, line, function = next(own, frames[-1])
        position = Position(Source("", filename, int(line)), 0, 0, function, position)
    return position


class DebugInfo:
    """Read when it is first needed. If it is damaged, it tells nothing."""

    def __init__(self, code: str, pickled: bytes) -> None:
        self._code, self._pickled = code, pickled

    @cached_property
    def marks(self) -> list[Mark]:
        """With offsets in characters."""
        marks: list[Mark] = []
        with suppress(RuntimeError, LimitError, MemoryError, TypeError, ValueError, LookupError):
            marks = _marks(read_plain_pickle(self._pickled))
        data, converted, bytes_done, characters = self._code.encode(), [], 0, 0
        for offset, range_ in marks:
            characters += sum(byte & 0xC0 != 0x80 for byte in data[bytes_done:offset])
            converted.append((characters, range_))
            bytes_done = offset
        return converted

    def marks_within(self, start: int, end: int) -> list[Mark]:
        first, last = (bisect_right(self.marks, at, key=lambda m: m[0]) for at in (start, end))
        return self.marks[first:last]

    def __call__(self, offset: int) -> Position | None:
        after = bisect_right(self.marks, offset, key=lambda mark: mark[0])
        (text, filename, line), start, end = self.marks[after - 1][1] if after else NOWHERE
        if _FRAME.match(text):
            return _traced_position(text)
        if not (text and filename):
            return None
        data = text.encode(errors="replace")
        start, end = _characters(data, start), _characters(data, end)
        return Position(Source(text, filename, line), start, end)


class MarkWriter:
    """Marks travel inside the text as it is rearranged, between characters that UTF-8 lacks."""

    def __init__(self) -> None:
        self._ranges: list[Range] = []

    def placeholder(self, range_: Range) -> str:
        self._ranges.append(range_)
        return f"\ud800{len(self._ranges) - 1}\ud800"

    def members(self, name: str, text: str) -> dict[str, bytes]:
        """A file of code without its placeholders, and its debug information if it has any."""
        parts = text.split("\ud800")
        code, marks = bytearray(), {0: tuple(NOWHERE)}
        for piece, number in zip(parts[::2], parts[1::2]):
            code += piece.encode()
            marks[len(code)] = tuple(self._ranges[int(number)])
        members = {name: bytes(code) + parts[-1].encode()}
        if len(parts) > 1:
            members[name + SUFFIX] = pickle.dumps(tuple(marks.items()), 2)
        return members

"""Writing to the terminal. Text from an archive is shown, and never obeyed."""

from __future__ import annotations

import io
import os
import sys
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from typing import TYPE_CHECKING, TextIO, TypeVar, cast

from embervm.frontend.archive.container.reader import ArchiveError
from embervm.vm.ir.source import CompileError

if TYPE_CHECKING:
    from rich.console import Console

T = TypeVar("T")

_STYLES = {"bold": 1, "dim": 90, "red": 31, "green": 32, "yellow": 33, "cyan": 36}


class UsageError(Exception):
    """The user asked for something that cannot be done."""


def printable(text: str, keep: str = "\n\t") -> str:
    """`text` with its control characters escaped, but for those in `keep`."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c in keep else repr(c)[1:-1] for c in text)


def uses_colour(stream: TextIO) -> bool:
    return stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


class _Escaping(io.TextIOBase):
    """Stands for standard output, so that what scripts print is escaped too."""

    def __init__(self, stream: TextIO) -> None:
        self.stream = stream

    def write(self, text: str) -> int:
        return self.stream.write(printable(text))

    def flush(self) -> None:
        self.stream.flush()


def unescaped(stream: TextIO | _Escaping) -> TextIO:
    return unescaped(stream.stream) if isinstance(stream, _Escaping) else stream


def say(*parts: str | tuple[str, str], stream: TextIO | None = None) -> None:
    """Write a line. A part is text, or text and the name of a style."""
    stream, line = unescaped(stream or sys.stdout), ""
    for part in parts:
        text, style = (part, "") if isinstance(part, str) else part
        text = printable(text)
        line += f"\x1b[{_STYLES[style]}m{text}\x1b[0m" if style and uses_colour(stream) else text
    print(line, file=stream, flush=True)


def say_table(rows: Iterable[Sequence[str]], layout: str, heading: Sequence[str] = ()) -> None:
    """`layout` has a `<` or a `>` for each column's alignment."""
    cells = [[printable(cell, "") for cell in row] for row in [heading, *rows] if row]
    widths = [max(map(len, column)) for column in zip(*cells)]
    for index, row in enumerate(cells):
        line = "  ".join(f"{cell:{side}{width}}" for cell, side, width in zip(row, layout, widths))
        say((line.rstrip(), "bold" if heading and not index else ""))


def report(error: BaseException) -> None:
    """Say what went wrong, and where in the script, without Python's traceback."""
    label, message = type(error).__name__, str(error)
    if isinstance(error, UsageError | CompileError | ArchiveError):
        label = "error"
    elif isinstance(error, OSError) and error.filename:
        label, message = "error", f"{error.filename}: {error.strerror}"
    sys.stdout.flush()
    say((label + ":" * bool(message), "red"), f" {message}".rstrip(), stream=sys.stderr)
    for note in getattr(error, "__notes__", ()):
        say(note, stream=sys.stderr)


@contextmanager
def script_output(stream: TextIO) -> Iterator[None]:
    """Send what scripts print to `stream`, and keep their warnings to a line."""

    def show(message: Warning | str, *place: object) -> None:
        say(("warning:", "yellow"), f" {message}", stream=sys.stderr)

    escaping = cast(TextIO, _Escaping(stream))
    with redirect_stdout(escaping), warnings.catch_warnings():
        warnings.showwarning = show  # type: ignore[assignment]
        yield


def console(stream: TextIO | None = None) -> Console:
    from rich.console import Console

    return Console(file=unescaped(stream or sys.stdout), markup=False, emoji=False, highlight=False)


def with_progress(items: Sequence[T], description: str) -> Iterable[T]:
    """The items, with a progress bar if someone is watching."""
    if not sys.stderr.isatty():
        return items
    from rich.progress import track

    return track(items, description, console=console(sys.stderr), transient=True)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def duration(seconds: float) -> str:
    for unit, scale in (("s", 1), ("ms", 1e3), ("µs", 1e6)):
        if seconds * scale >= 1:
            return f"{seconds * scale:.{1 if seconds * scale >= 100 else 2}f} {unit}"
    return f"{seconds * 1e9:.0f} ns"

"""Writing the zip file: aligned, the same bytes for the same members, and all or nothing."""

from __future__ import annotations

import contextlib
import io
import os
import secrets
import shutil
import struct
import zipfile
from collections.abc import Iterator, Mapping
from typing import IO, TYPE_CHECKING

import numpy as np

from embervm.frontend.archive.container.reader import ALIGNMENT, File
from embervm.ops.core.dtypes import Array

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

_FOLDER = "archive"
_UNIX = 3
_UTF8_NAME = 0x800


class Sequential(io.RawIOBase):
    """A stream without its `seek`. One that appends or compresses has that, but cannot go back."""

    def __init__(self, stream: IO[bytes]) -> None:
        self.stream = stream

    def write(self, data: ReadableBuffer) -> int:
        rest = whole = memoryview(data)
        while rest:
            count = self.stream.write(rest)
            is_partial = isinstance(self.stream, io.RawIOBase) and count is not None
            rest = rest[count if is_partial else len(rest) :]
        return len(whole)


def write_zip(stream: IO[bytes], members: Mapping[str, bytes | Array]) -> None:
    with zipfile.ZipFile(Sequential(stream), "w") as archive:
        for name, content in members.items():
            data = memoryview(
                content if isinstance(content, bytes) else content.view(np.uint8).data
            )
            entry = zipfile.ZipInfo(f"{_FOLDER}/{name}")
            entry.create_system, entry.external_attr, entry.CRC = _UNIX, 0o644 << 16, 0
            entry.flag_bits = _UTF8_NAME  # or Python 3.14 measures the name in another encoding
            is_large = len(data) > zipfile.ZIP64_LIMIT
            padding = -(archive.start_dir + len(entry.FileHeader(is_large)) + 4) % ALIGNMENT
            entry.extra = b"FB" + struct.pack("<H", padding) + b"Z" * padding
            with archive.open(entry, "w", force_zip64=is_large) as member:
                member.write(data)
    if hasattr(stream, "flush"):
        stream.flush()


@contextlib.contextmanager
def replacing(file: File) -> Iterator[IO[bytes]]:
    """A stream whose content takes the place of a path's only once it is complete."""
    if not isinstance(file, str | os.PathLike):
        if not hasattr(file, "write"):
            raise TypeError(f"save() takes a path or a binary file, not {type(file).__name__}")
        yield file
        return
    if os.path.exists(file) and not os.path.isfile(file):  # a pipe or a device is not replaced
        with open(file, "wb") as stream:
            yield stream
        return
    target = os.path.realpath(file)
    draft = os.path.join(os.path.dirname(target), f".{secrets.token_hex(8)}.partial")
    try:
        with open(draft, "xb") as stream:
            if os.path.exists(target):
                shutil.copymode(target, draft)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        os.replace(draft, target)
    except OSError as error:
        raise type(error)(error.errno, error.strerror or str(error), os.fspath(file)) from None
    finally:
        with contextlib.suppress(OSError):
            os.remove(draft)

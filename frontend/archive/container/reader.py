"""The zip file around an archive. Members are read into memory, never extracted."""

from __future__ import annotations

import errno
import io
import os
import re
import struct
import sys
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import IO

import numpy as np

from embervm.frontend.archive.container.allowances import check_sizes, loading
from embervm.frontend.archive.container.identify import (
    ROOT_MEMBERS,
    Format,
    format_by_members,
    format_by_start,
    why_not_a_zip,
    why_not_an_archive,
)
from embervm.ops.core.dtypes import Array
from embervm.ops.core.limits import LimitError, reserve

File = str | os.PathLike[str] | IO[bytes]

_CHUNK = 1 << 20
ALIGNMENT = 64
_EXTRAS = re.compile(r"/$|(^|/)\._[^/]*$")  # folders, and the files that macOS adds
_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
_EXHAUSTED = (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.EIO)  # and no fault of the path
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    NotImplementedError,
    struct.error,
    OverflowError,
    ValueError,
    OSError,
)


class ArchiveError(RuntimeError, ValueError):
    """A file cannot be loaded: it is missing, damaged, or needs what embervm does not have."""


class MissingFileError(ArchiveError, FileNotFoundError):
    pass


class LoadLimitError(ArchiveError, LimitError):
    pass


class EmptyFileError(ArchiveError, EOFError):
    """A loop that loads one checkpoint after another from a stream ends with this."""


def is_environmental(error: BaseException | None) -> bool:
    """Whether the machine is to blame. A damaged offset only ever makes a seek invalid."""
    if isinstance(error, OSError):
        return error.errno not in (errno.EINVAL, errno.EOVERFLOW)
    return isinstance(error, MemoryError | ImportError)


def peek(stream: IO[bytes]) -> bytes:
    position, start = stream.tell(), stream.read(256)
    stream.seek(position)
    return start


def bytes_left(stream: IO[bytes]) -> int:
    position = stream.tell()
    stream.seek(0, io.SEEK_END)
    end = stream.tell()
    stream.seek(position)
    return end - position


def read_into(stream: IO[bytes], data: Array) -> int:
    """Fill an array of bytes, without a second copy on the way. Returns how many there were."""
    filled = 0
    while chunk := stream.read(min(_CHUNK, len(data) - filled)):
        data[filled : (filled := filled + len(chunk))] = np.frombuffer(chunk, np.uint8)
    return filled


def mapped(stream: IO[bytes]) -> Array:
    """The whole file, copy-on-write."""
    try:
        return np.memmap(stream, mode="c").view(np.ndarray)
    except io.UnsupportedOperation:
        raise ArchiveError("mmap=True needs a path or an open file on disk") from None


def is_code(name: str) -> bool:
    return name.startswith("code/") and name.endswith(".py")


def _entries(archive: zipfile.ZipFile) -> list[zipfile.ZipInfo]:
    entries = archive.infolist()
    if not any("/" in entry.filename for entry in entries):  # as some tools on Windows write them
        for entry in entries:
            entry.filename = entry.filename.replace("\\", "/")
    # PyTorch can be told to leave checksums out. One that is zero among others is damage.
    if not any(entry.CRC for entry in entries):
        for entry in entries:
            del entry.CRC
    return [entry for entry in entries if not _EXTRAS.search(entry.filename)]


class Container:
    """Member names are relative to the archive's one top folder."""

    def __init__(self, stream: IO[bytes], maps: bool = False) -> None:
        start, handled = peek(stream), sys.exception()
        try:
            self.zip = zipfile.ZipFile(stream)
        except _DAMAGE as error:
            # `zipfile` takes a failing disk for a bad file.
            cause = error.__context__ if isinstance(error, zipfile.BadZipFile) else error
            if isinstance(cause, OSError) and is_environmental(cause) and cause is not handled:
                raise cause from None
            if not start:
                raise EmptyFileError("it is empty, or has been read to its end") from None
            raise ArchiveError(why_not_a_zip(start)) from None
        entries = _entries(self.zip)
        roots = [e.filename for e in entries if e.filename.rpartition("/")[2] in ROOT_MEMBERS]
        if not roots:
            raise ArchiveError(why_not_an_archive([entry.filename for entry in entries]))
        self.folder = top = min(roots, key=len).rpartition("/")[0]
        top += "/" * bool(top)
        self.members = {e.filename[len(top) :]: e for e in entries if e.filename.startswith(top)}
        sizes = {name: entry.file_size for name, entry in self.members.items()}
        code = sum(size for name, size in sizes.items() if is_code(name))
        check_sizes(len(entries), code, sum(sizes.values()))
        if "byteorder" in self.members and self.read("byteorder").strip() == b"big":
            raise ArchiveError("it is big-endian; save it again on a little-endian machine")
        self.mapping = mapped(stream) if maps else None
        self.format = format_by_members(self.members)

    def require(self, wanted: Format) -> None:
        if self.format is not wanted:
            raise ArchiveError(self.format.value)

    @contextmanager
    def open(self, name: str) -> Iterator[IO[bytes]]:
        if name not in self.members:
            raise ArchiveError(f"its member {name!r} is missing")
        if self.members[name].compress_type not in _METHODS:
            raise ArchiveError(f"its member {name!r} is neither stored nor deflated")
        try:
            with self.zip.open(self.members[name]) as member:
                yield member
        except LimitError:
            raise
        except (*_DAMAGE, RuntimeError) as error:
            if is_environmental(error):
                raise
            raise ArchiveError(f"its member {name!r} is damaged: {error}") from None

    def read(self, name: str) -> bytes:
        with self.open(name) as member:
            reserve(size := self.members[name].file_size)
            # Without a count it may inflate past its stated size. With 0, no checksum is checked.
            return member.read(size or 1)

    def read_array(self, name: str) -> Array:
        """A member as writable bytes."""
        with self.open(name) as member:
            entry = self.members[name]
            if self.mapping is not None and entry.compress_type == zipfile.ZIP_STORED:
                start = entry.header_offset + 30  # the local header ends with two lengths
                start += sum(struct.unpack("<HH", self.mapping[start - 4 : start].data))
                if start % ALIGNMENT == 0:
                    return np.frombuffer(
                        self.mapping[start : start + entry.file_size].data, np.uint8
                    )
            reserve(entry.file_size)
            filled = read_into(member, data := np.empty(entry.file_size, np.uint8))
            member.read(1)  # the checksum of an empty member
            # A view of a short member would let `as_strided` see the memory after it.
            return data[:filled].copy() if filled < len(data) else data


def _binary(file: File) -> AbstractContextManager[IO[bytes]]:
    try:
        if isinstance(file, str | os.PathLike):
            return open(file, "rb")
        if hasattr(file, "seek") and isinstance(file.read(0), bytes):
            file.seek(file.tell())
            return nullcontext(file)
    except FileNotFoundError as error:
        raise MissingFileError(error.strerror) from None
    except OSError as error:
        if error.errno in _EXHAUSTED:
            raise
        raise ArchiveError(error.strerror or str(error)) from None
    raise TypeError(f"load() takes a path or a binary file, not {type(file).__name__}")


@contextmanager
def opened(file: File) -> Iterator[IO[bytes]]:
    """Open a path, or pass a file object on, to load it. Errors get the file's name."""
    label = file if isinstance(file, str | os.PathLike) else getattr(file, "name", "the file")
    try:
        with _binary(file) as stream, loading(stream.tell() + bytes_left(stream)):
            yield stream
    except LimitError as error:
        raise LoadLimitError(f"cannot load {label}: {error}") from error
    except ArchiveError as error:
        raise type(error)(f"cannot load {label}: {error}") from error.__cause__


def format_of(file: File) -> Format:
    with opened(file) as stream:
        return format_by_start(peek(stream)) or Container(stream).format

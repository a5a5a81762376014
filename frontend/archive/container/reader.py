"""The zip file around an archive. Members are read into memory, never extracted."""

from __future__ import annotations

import io
import os
import re
import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import IO, Any

import numpy as np

from embervm.frontend.archive.container.allowances import check_sizes, loading
from embervm.frontend.archive.container.identify import why_not_a_zip, why_not_an_archive
from embervm.ops.core.dtypes import Array
from embervm.ops.core.limits import LimitError, reserve

File = str | os.PathLike[str] | IO[bytes]

_CHUNK = 1 << 20
ALIGNMENT = 64
_EXTRAS = re.compile(r"/$|(^|/)\._[^/]*$")  # folders, and the files that macOS adds
_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    NotImplementedError,
    struct.error,
    OverflowError,
    MemoryError,
)


class ArchiveError(RuntimeError, ValueError):
    """A file cannot be loaded: it is missing, damaged, or needs what embervm does not have."""


class MissingFileError(ArchiveError, FileNotFoundError):
    pass


class LoadLimitError(ArchiveError, LimitError):
    pass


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
        position = stream.tell()
        try:
            self.zip = zipfile.ZipFile(stream)
        except (*_DAMAGE, ValueError, OSError):
            stream.seek(position)
            raise ArchiveError(why_not_a_zip(stream.read(256))) from None
        entries = _entries(self.zip)
        roots = [e.filename for e in entries if e.filename.rpartition("/")[2] == "data.pkl"]
        if not roots:
            raise ArchiveError(why_not_an_archive([entry.filename for entry in entries]))
        top = min(roots, key=len).rpartition("/")[0]
        top += "/" * bool(top)
        self.members = {e.filename[len(top) :]: e for e in entries if e.filename.startswith(top)}
        sizes = {name: entry.file_size for name, entry in self.members.items()}
        code = sum(size for name, size in sizes.items() if is_code(name))
        check_sizes(len(entries), code, sum(sizes.values()))
        if "byteorder" in self.members and self.read("byteorder").strip() == b"big":
            raise ArchiveError("it is big-endian; save it again on a little-endian machine")
        try:
            self.mapping: Any = np.memmap(stream, mode="c").view(np.ndarray) if maps else None
        except io.UnsupportedOperation:
            raise ArchiveError("mmap=True needs a path or an open file on disk") from None

    @property
    def is_checkpoint(self) -> bool:
        return not any(n == "constants.pkl" or n.startswith("code/") for n in self.members)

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
        except (*_DAMAGE, RuntimeError, ValueError, OSError) as error:
            raise ArchiveError(f"its member {name!r} is damaged: {error}") from None

    def read(self, name: str) -> bytes:
        with self.open(name) as member:
            reserve(size := self.members[name].file_size)
            # Without a count it may inflate past its stated size. With 0, no checksum is checked.
            return member.read(size or 1)

    def read_array(self, name: str) -> Array:
        """A member as writable bytes, without a second copy on the way."""
        with self.open(name) as member:
            entry = self.members[name]
            if self.mapping is not None and entry.compress_type == zipfile.ZIP_STORED:
                start = entry.header_offset + 30  # the local header ends with two lengths
                start += sum(struct.unpack("<HH", self.mapping[start - 4 : start]))
                if start % ALIGNMENT == 0:
                    return np.frombuffer(
                        memoryview(self.mapping[start : start + entry.file_size]), np.uint8
                    )
            reserve(entry.file_size)
            data, filled = np.empty(entry.file_size, np.uint8), 0
            while chunk := member.read(_CHUNK):
                data[filled : (filled := filled + len(chunk))] = np.frombuffer(chunk, np.uint8)
            # A view of a short member would let `as_strided` see the memory after it.
            return data[:filled].copy() if filled < len(data) else data


def _binary(file: File) -> AbstractContextManager[IO[bytes]]:
    if isinstance(file, str | os.PathLike):
        return open(file, "rb")
    if hasattr(file, "seek") and isinstance(file.read(0), bytes):
        return nullcontext(file)
    raise TypeError(f"load() takes a path or a binary file, not {type(file).__name__}")


@contextmanager
def opened(file: File) -> Iterator[IO[bytes]]:
    """Open a path, or pass a file object on, to load it. Errors get the file's name."""
    is_path = isinstance(file, str | os.PathLike)
    label = (
        os.fspath(file)
        if isinstance(file, str | os.PathLike)
        else getattr(file, "name", "the file")
    )
    try:
        with _binary(file) as stream:
            position = stream.tell()
            stream.seek(0, io.SEEK_END)
            size = stream.tell()
            stream.seek(position)
            with loading(size):
                yield stream
    except LimitError as error:
        raise LoadLimitError(f"cannot load {label}: {error}") from error
    except ArchiveError as error:
        raise ArchiveError(f"cannot load {label}: {error}") from error.__cause__
    except OSError as error:
        kind = (
            MissingFileError if is_path and isinstance(error, FileNotFoundError) else ArchiveError
        )
        raise kind(f"cannot load {label}: {error.strerror or error}") from None

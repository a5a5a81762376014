"""The user's cache folder. Whatever happens to it costs time, and nothing else."""

import hashlib
import os
import time
import zlib
from contextlib import suppress
from pathlib import Path

MOST_BYTES = 256 << 20
_SMALLEST_FILE = 64 << 10  # what any file counts as, which bounds their number too

_room = 0  # bytes that may be written before the folder is looked through again


def cache_folder() -> Path:
    """Where results are kept between runs. The folder need not exist."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "embervm")


def cache_key(kind: str, *parts: str | bytes) -> str:
    """A name for the result that depends on exactly these parts."""
    digest = hashlib.sha256()
    for part in parts:
        data = part if isinstance(part, bytes) else part.encode(errors="surrogatepass")
        digest.update(b"%d:" % len(data))
        digest.update(data)
    return f"{kind}-{digest.hexdigest()[:40]}"


def read_cached(name: str) -> bytes | None:
    """What `write_cached` stored under `name`, unless it is missing or damaged."""
    try:
        path = cache_folder() / name
        data = zlib.decompress(path.read_bytes())
    except (OSError, RuntimeError, zlib.error):  # RuntimeError: the user has no home folder
        return None
    with suppress(OSError):
        # Not every file system notes a read, and what is in use should be evicted last.
        os.utime(path, ns=(time.time_ns(), path.stat().st_mtime_ns))
    return data


def write_cached(name: str, data: bytes) -> None:
    """Store `data` under `name`, if the folder allows."""
    global _room
    with suppress(OSError, RuntimeError):
        folder = cache_folder()
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        # zlib's checksum exposes a file that is half written, or mixed from two writers.
        (folder / name).write_bytes(zlib.compress(data, 1))
        _room = min(_room, MOST_BYTES // 16) - max(len(data), _SMALLEST_FILE)
        if _room < 0:
            _evict(folder)
            _room = MOST_BYTES


def _evict(folder: Path) -> None:
    """Keep the most recently used files that fit."""
    with os.scandir(folder) as entries:
        files = [(entry.stat(), entry.path) for entry in entries if entry.is_file()]
    total = 0
    for status, path in sorted(files, key=lambda file: -file[0].st_atime_ns):
        total += max(status.st_size, _SMALLEST_FILE)
        if total > MOST_BYTES:
            os.unlink(path)

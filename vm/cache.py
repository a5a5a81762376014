"""The user's cache folder. Whatever happens to it costs time, and nothing else."""

import os
import zlib
from contextlib import suppress
from pathlib import Path


def cache_folder() -> Path:
    """Where results are kept between runs. The folder need not exist."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "embervm")


def read_cached(name: str) -> bytes | None:
    """What `write_cached` stored under `name`, unless it is missing or damaged."""
    try:
        return zlib.decompress((cache_folder() / name).read_bytes())
    except (OSError, RuntimeError, zlib.error):  # RuntimeError: the user has no home folder
        return None


def write_cached(name: str, data: bytes) -> None:
    """Store `data` under `name`, if the folder allows."""
    with suppress(OSError, RuntimeError):
        folder = cache_folder()
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        # zlib's checksum exposes a file that is half written, or mixed from two writers.
        (folder / name).write_bytes(zlib.compress(data, 1))

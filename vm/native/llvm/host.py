"""Whether this process can have machine code, and the lock that LLVM works under."""

from __future__ import annotations

import atexit
import ctypes
import mmap
import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from importlib.util import find_spec

from embervm.ops.core.forking import fork_safe_lock

_OLDEST = (0, 45)
_lock = fork_safe_lock()
_is_ending = False


@cache
def obstacle() -> str | None:
    """Why there can be no machine code, if so. Asking does not load LLVM."""
    if find_spec("llvmlite") is None:
        return "llvmlite is not installed: pip install 'embervm[native]'"
    version = import_module("llvmlite").__version__
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < _OLDEST:
        return f"llvmlite {version} is too old: pip install 'embervm[native]'"
    return None if _may_execute() else "the system forbids executable memory"


def _may_execute() -> bool:
    """LLVM does not notice a refusal, and would jump into memory that cannot run."""
    if os.name != "posix":
        return True
    with mmap.mmap(-1, mmap.PAGESIZE) as page:
        address = ctypes.c_void_p(ctypes.addressof(ctypes.c_char.from_buffer(page)))
        size, rights = ctypes.c_size_t(mmap.PAGESIZE), mmap.PROT_READ | mmap.PROT_EXEC
        return not ctypes.CDLL(None).mprotect(address, size, rights)


@contextmanager
def busy() -> Iterator[None]:
    """Held for one kernel at a time, which is all that a fork or an exit has to wait for."""
    with _lock:
        if _is_ending and threading.current_thread().daemon:
            raise SystemExit  # LLVM's own destructors are about to run
        yield


@atexit.register
def _stop() -> None:
    global _is_ending
    _is_ending = True
    with _lock:
        pass

"""Child processes for what might crash, and arrays that do crash them when overrun."""

import ctypes
import mmap
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="uses mprotect and RLIMIT_AS")


def fenced_zeros(size, dtype, at_end):
    """An array that touches a page that cannot be read: after its end, or before its start."""
    length, page = size * np.dtype(dtype).itemsize, mmap.PAGESIZE
    inside = -(-length // page) * page
    memory = mmap.mmap(-1, inside + 2 * page)
    start = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    for fence in (start, start + page + inside):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(fence), page, 0) == 0
    first = page + (inside - length) * at_end
    return np.frombuffer(memoryview(memory)[first : first + length], np.uint8).view(dtype)


def in_child(function, *args, **environment):
    """Call a test file's function in a new process, and return what it prints."""
    file = Path(function.__code__.co_filename)
    folders = [str(file.parent), str(Path(__file__).parent)]
    call = f"__import__({file.stem!r}).{function.__name__}(*{args!r})"
    done = subprocess.run(
        [sys.executable, "-X", "faulthandler", "-c", f"import sys; sys.path += {folders}; {call}"],
        capture_output=True,
        text=True,
        timeout=600,
        env=os.environ | {"OMP_NUM_THREADS": "1"} | environment,
    )
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-4000:]
    return done.stdout

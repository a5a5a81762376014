"""Having a say in NumPy's allocations, through its memory handlers (NEP 49).

A handler belongs to a context, so other threads keep their own. NumPy offers it in C alone.
"""

from __future__ import annotations

import ctypes
import importlib
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from ctypes import PYFUNCTYPE, c_char_p, c_size_t, c_void_p, py_object
from functools import cache
from typing import Any

_SET_HANDLER, _GET_HANDLER = 304, 305  # places in the table of NumPy's C interface
_CAPSULE_NAME = b"mem_handler"

Permit = Callable[[int], None]


class _Handler(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char * 127),
        ("version", ctypes.c_uint8),
        *((field, c_void_p) for field in ("context", "malloc", "calloc", "realloc", "free")),
    )


class _Refusal(threading.local):
    error: BaseException | None = None


_refusal = _Refusal()


def refusal_behind(error: BaseException) -> BaseException:
    """NumPy can only raise MemoryError. If that stands for what a permit raised, give that."""
    refused, _refusal.error = _refusal.error, None
    return refused if refused and isinstance(error, MemoryError) else error


def _python(name: str, result: type | None, *parameters: type) -> Any:
    return PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


def _contents(capsule: object, name: bytes | None) -> int:
    return _python("PyCapsule_GetPointer", c_void_p, py_object, c_char_p)(capsule, name)


@cache
def _numpy(place: int, *parameters: type) -> Any:
    table = _contents(importlib.import_module("numpy._core._multiarray_umath")._ARRAY_API, None)
    return PYFUNCTYPE(py_object, *parameters)(ctypes.cast(table, ctypes.POINTER(c_void_p))[place])


@cache
def _handler(permit: Permit) -> object | None:
    """NumPy's own handler, except that each request goes to `permit` first.

    A callback is a little machine code, so there is none where executable memory is forbidden.
    """
    import cffi  # when a callback of ctypes raises, its result is whatever lay on the stack

    own = _Handler.from_address(_contents(_numpy(_GET_HANDLER)(), _CAPSULE_NAME))
    allocate = PYFUNCTYPE(c_void_p, c_void_p, c_size_t)(own.malloc)
    resize = PYFUNCTYPE(c_void_p, c_void_p, c_void_p, c_size_t)(own.realloc)

    def calloc(context: int, count: int, width: int = 1) -> int:
        permit(size := count * width)
        # Pages that nothing has written to would not count as the process's.
        return ctypes.memset(block, 0, size) if (block := allocate(context, size)) else 0

    def realloc(context: int, block: int, size: int) -> int:
        permit(size)
        return resize(context, block, size) or 0

    def remember(kind: object, error: BaseException, traceback: object) -> None:
        if isinstance(error, ctypes.ArgumentError):  # as ctypes reports it
            error = RecursionError("maximum recursion depth exceeded")
        _refusal.error = error.with_traceback(None)  # which would keep every frame alive

    ffi = cffi.FFI()
    try:
        callbacks: list[Any] = [
            ffi.callback(f"uintptr_t({', '.join(['uintptr_t'] * count)})", function, 0, remember)
            for function, count in ((calloc, 2), (calloc, 3), (realloc, 3))
        ]
    except MemoryError:
        return None
    addresses = [int(ffi.cast("uintptr_t", callback)) for callback in callbacks]
    handler = _Handler(b"embervm", 1, own.context, *addresses, own.free)
    # An array keeps its handler, and may outlive this module.
    _python("Py_IncRef", None, py_object)((handler, callbacks, _CAPSULE_NAME))
    capsule: Callable[..., object] = _python(
        "PyCapsule_New", py_object, c_void_p, c_char_p, c_void_p
    )
    return capsule(ctypes.addressof(handler), _CAPSULE_NAME, None)


@contextmanager
def watching_arrays(permit: Permit) -> Iterator[bool]:
    """Within the block, `permit` is given the size of each new array, and may raise.

    It yields whether the host allows that.
    """
    if (handler := _handler(permit)) is None:
        yield False
        return
    install = _numpy(_SET_HANDLER, py_object)
    outer = install(handler)
    try:
        yield True
    finally:
        install(outer)

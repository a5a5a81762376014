"""Forking while other threads work. The child has none of them, so none may hold what it needs."""

from __future__ import annotations

import importlib
import os
import sys
import threading
from contextlib import suppress
from functools import cached_property

_PACKAGES = ("embervm", "cffi", "lark", "psutil", "safetensors")  # which are imported at first use
# Python's locks on the modules that are being imported, by name.
_IMPORTING: dict[str, object] = getattr(sys.modules["_frozen_importlib"], "_module_locks", {})
_locks: list[threading.RLock] = []
_forking = threading.local()


def fork_safe_lock() -> threading.RLock:
    """A lock that a fork waits for. Its holder may take those made earlier, and no later one."""
    _locks.append(lock := threading.RLock())
    return lock


def _finish_imports() -> None:
    """Importing a module again waits for the thread that is in the middle of it."""
    for name in list(_IMPORTING):
        if name.startswith(_PACKAGES):
            with suppress(ImportError):
                importlib.import_module(name)


def _before() -> None:
    _forking.held = []
    _finish_imports()
    for lock in _locks[::-1]:
        lock.acquire()
        _forking.held.append(lock)
        _finish_imports()  # those that began while this thread waited


def _after() -> None:
    for lock in vars(_forking).pop("held", ()):
        lock.release()


def _in_child() -> None:
    _after()
    for name in _IMPORTING.keys() - sys.modules.keys():  # begun at the last moment, and not yet run
        del _IMPORTING[name]
    if sys.version_info < (3, 12):  # where each cached property has one lock, for all instances
        modules = [m for name, m in sys.modules.items() if m and name.startswith(_PACKAGES)]
        classes = (c for module in modules for c in vars(module).values() if isinstance(c, type))
        for cls in set(classes):
            for member in vars(cls).values():
                if isinstance(member, cached_property):
                    member.lock = threading.RLock()  # type: ignore[attr-defined]


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before, after_in_parent=_after, after_in_child=_in_child)

"""Forking while other threads work. The child has none of them, so none may hold what it needs."""

from __future__ import annotations

import importlib
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from types import ModuleType

_PACKAGES = ("embervm", "cffi", "lark", "psutil", "safetensors")  # which are imported at first use
_locks: list[threading.RLock] = []
_forking = threading.local()


def fork_safe_lock() -> threading.RLock:
    """A lock that a fork waits for. Its holder may take those made earlier, and no later one."""
    _locks.append(lock := threading.RLock())
    return lock


def _modules() -> Iterator[tuple[str, ModuleType]]:
    return (pair for pair in sys.modules.copy().items() if pair[0].startswith(_PACKAGES))


def _finish_imports() -> None:
    """Importing a module again waits for the thread that is in the middle of it."""
    for name, module in _modules():
        if getattr(getattr(module, "__spec__", None), "_initializing", False):
            with suppress(ImportError):
                importlib.import_module(name)


def _before() -> None:
    _forking.held = []
    _finish_imports()
    for lock in _locks[::-1]:
        _finish_imports()  # those that began while this thread waited
        lock.acquire()
        _forking.held.append(lock)


def _after() -> None:
    for lock in vars(_forking).pop("held", ()):
        lock.release()


def _in_child() -> None:
    _after()
    if sys.version_info < (3, 12):  # where each cached property has one lock, for all instances
        classes = (c for _, m in _modules() for c in vars(m).values() if isinstance(c, type))
        for cls in set(classes):
            for member in vars(cls).values():
                if isinstance(member, cached_property):
                    member.lock = threading.RLock()  # type: ignore[attr-defined]


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before, after_in_parent=_after, after_in_child=_in_child)

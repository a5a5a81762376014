"""Keeping Python's cycle collector out of work that makes many objects and little garbage."""

import gc
import importlib
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

_is_paused = False


def _resume() -> None:
    global _is_paused
    if _is_paused:
        _is_paused = False
        gc.enable()


@contextmanager
def collector_paused() -> Iterator[bool]:
    """It would scan them again and again. Gives False if it was off already."""
    global _is_paused
    if not gc.isenabled():
        yield False
        return
    try:
        _is_paused = True
        gc.disable()
        yield True
    finally:
        _resume()


@contextmanager
def declaring() -> Iterator[None]:
    """Declarations last for ever, so they need not be scanned even once."""
    with collector_paused() as is_ours:
        yield
        if is_ours and not gc.get_freeze_count():  # or else the program manages it by itself
            gc.freeze()  # together, these move every object to the oldest generation
            gc.unfreeze()


def import_part(name: str) -> ModuleType:
    """Import one of the large parts of embervm."""
    if name in sys.modules:  # the usual case, which must leave the collector alone
        return importlib.import_module(name)
    with declaring():
        return importlib.import_module(name)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_resume)  # the thread that paused it may be missing there

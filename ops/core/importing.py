"""Importing the parts of embervm that are large."""

import gc
import importlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType


@contextmanager
def declaring() -> Iterator[None]:
    """Declarations are many objects and no garbage, which the collector would scan repeatedly."""
    if not gc.isenabled() or gc.get_freeze_count():  # the program manages it by itself
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()  # together, these move every object to the oldest generation unscanned
        gc.unfreeze()
        gc.enable()


def import_part(name: str) -> ModuleType:
    if name in sys.modules:  # the usual case, which must leave the collector alone
        return importlib.import_module(name)
    with declaring():
        return importlib.import_module(name)

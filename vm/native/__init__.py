"""The native engine: regions of the IR become machine code, through llvmlite."""

from functools import cache
from importlib.util import find_spec


@cache
def is_available() -> bool:
    """Whether llvmlite is installed. Asking does not import it."""
    return find_spec("llvmlite") is not None

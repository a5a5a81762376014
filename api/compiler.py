"""`torch.compiler`, for code that also runs under `torch.compile`. Here that is never at work."""

from collections.abc import Callable
from typing import TypeVar

__all__ = [
    "allow_in_graph",
    "assume_constant_result",
    "disable",
    "is_compiling",
    "is_dynamo_compiling",
    "is_exporting",
    "reset",
]

T = TypeVar("T")


def is_compiling() -> bool:
    return False


is_dynamo_compiling = is_exporting = is_compiling


def allow_in_graph(fn: T) -> T:
    return fn


assume_constant_result = allow_in_graph


def disable(
    fn: T | None = None, recursive: bool = True, *, reason: str | None = None
) -> T | Callable[[T], T]:
    return allow_in_graph if fn is None else fn


def reset() -> None:
    """There are no caches of `torch.compile` to clear."""

"""Kernels that pop and push for themselves. Every call of one is checked, on every engine."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from embervm.ops.dispatch.checked import check_types
from embervm.ops.registry import table

K = TypeVar("K", bound=Callable[[list[Any]], None])

_BELOW = object()  # stands for the caller's part of the stack


def stack_kernel(schema: str, **facts: Any) -> Callable[[K], K]:
    """Declare a function that takes the stack: a list that ends with the call's arguments."""

    def declare(kernel: K) -> K:
        def run(*args: Any) -> Any:
            operator, stack = table.lookup(schema.partition("(")[0]), [_BELOW, *args]
            kernel(stack)
            if not stack or stack[0] is not _BELOW:
                raise operator.refuse("wrong stack effect: it pops more than its arguments")
            left, declared = stack[1:], len(operator.schema.results)
            if len(left) != declared:
                raise operator.refuse(
                    f"wrong stack effect: {declared} results declared, {left!r} left on the stack"
                )
            check_types(operator, left)
            return left[0] if declared == 1 else tuple(left) or None

        table.primitive(schema, adapted=True, **facts)(run)
        return kernel

    return declare

"""How large containers are to whatever walks them. They may hold one thing many times over."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import chain

from embervm.ops.core.limits import LimitError

DEEPEST = 200
_CONTAINERS = (list, tuple, dict, set, frozenset)


def extent(values: Iterable[object], per_character: int = 0) -> int:
    """How many values a walk from these would meet. Finding that meets each container once."""
    known: dict[int, int] = {}

    def count(values: Iterable[object], depth: int) -> int:
        if depth > DEEPEST:
            raise LimitError(f"containers nest deeper than the limit of {DEEPEST}")
        total = 0
        for value in values:
            if isinstance(value, _CONTAINERS) and value:
                if id(value) not in known:
                    items = chain(value, value.values()) if isinstance(value, dict) else value
                    known[id(value)] = count(items, depth + 1)
                total += known[id(value)]
            total += 1 + per_character * len(value) if isinstance(value, str) else 1
        return total

    return count(values, 0)

"""Scriptable Python in the place of functions which are written in C, or cannot be compiled.

Like all of embervm's own functions these are templates, so they take any types.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Protocol, Self, TypeVar


class _Adds(Protocol):
    def __add__(self, other: Self, /) -> Self: ...


K = TypeVar("K")
T = TypeVar("T")
Summable = TypeVar("Summable", bound=_Adds)


def added(items: Iterable[Summable], total: Summable) -> Summable:
    for item in items:
        total = total + item
    return total


def reduce(function: Callable[[T, T], T], iterable: Iterable[T], *initial: T) -> T:
    items = list(iterable)
    if len(initial) == 0 and len(items) == 0:
        raise TypeError("reduce() of an empty iterable with no initial value")
    result = initial[0] if len(initial) == 1 else items.pop(0)
    for item in items:
        result = function(result, item)
    return result


def accumulate(
    iterable: Iterable[Summable], func: Callable[[Summable, Summable], Summable] | None = None
) -> list[Summable]:
    totals = list(iterable)
    for at in range(1, len(totals)):
        before, item = totals[at - 1], totals[at]
        totals[at] = before + item if func is None else func(before, item)
    return totals


def chain(*iterables: Iterable[T]) -> list[T]:
    return [item for iterable in iterables for item in iterable]


def product(first: Iterable[T], *others: Iterable[T]) -> list[tuple[T, ...]]:
    if len(others) == 0:
        return [(item,) for item in first]
    rests = product(*others)
    return [(item, *rest) for item in first for rest in rests]


def starmap(function: Callable[..., T], iterable: Iterable[tuple[object, ...]]) -> list[T]:
    return [function(*arguments) for arguments in iterable]


def column(rows: Iterable[Sequence[T]], at: int) -> list[T]:
    return [row[at] for row in rows]


def transposed(rows: Sequence[Sequence[T]]) -> list[list[T]]:
    return [column(rows, at) for at in range(min([len(row) for row in rows], default=0))]


def item_at(key: K, items: Mapping[K, T]) -> T:
    return items[key]


def fromkeys(iterable: Iterable[K], value: T | None = None) -> dict[K, T | None]:
    return {key: value for key in iterable}  # noqa: C420  # this is what dict.fromkeys becomes


def without_keys(entries: Mapping[K, T], keys: Sequence[K]) -> dict[K, T]:
    return {key: value for key, value in entries.items() if key not in keys}

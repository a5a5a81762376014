"""Scriptable Python that stands in for functions which are written in C, or cannot be compiled.

Like all of embervm's own functions these are templates, so they take any types.
"""

from __future__ import annotations

from typing import Any


def added(items: Any, total: Any) -> Any:
    for item in items:
        total = total + item
    return total


def reduce(function: Any, iterable: Any, *initial: Any) -> Any:
    items = list(iterable)
    if len(initial) == 0 and len(items) == 0:
        raise TypeError("reduce() of an empty iterable with no initial value")
    result = initial[0] if len(initial) == 1 else items.pop(0)
    for item in items:
        result = function(result, item)
    return result


def accumulate(iterable: Any, func: Any = None) -> Any:
    totals = list(iterable)
    for at in range(1, len(totals)):
        before, item = totals[at - 1], totals[at]
        totals[at] = before + item if func is None else func(before, item)
    return totals


def chain(*iterables: Any) -> Any:
    return [item for iterable in iterables for item in iterable]


def product(first: Any, *others: Any) -> Any:
    if len(others) == 0:
        return [(item,) for item in first]
    rests = product(*others)
    return [(item, *rest) for item in first for rest in rests]


def starmap(function: Any, iterable: Any) -> Any:
    return [function(*arguments) for arguments in iterable]


def column(rows: Any, at: int) -> Any:
    return [row[at] for row in rows]


def transposed(rows: Any) -> Any:
    return [column(rows, at) for at in range(min([len(row) for row in rows], default=0))]


def item_at(key: Any, items: Any) -> Any:
    return items[key]


def fromkeys(iterable: Any, value: Any = None) -> Any:
    return {key: value for key in iterable}  # noqa: C420  # this is what dict.fromkeys becomes


def without_keys(entries: Any, keys: Any) -> Any:
    return {key: value for key, value in entries.items() if key not in keys}

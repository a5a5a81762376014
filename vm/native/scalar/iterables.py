"""Native iterables. Each is a rule from a round's number to its item, so any round can be first."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

from embervm.vm.native.llvm.assembler import Word
from embervm.vm.native.scalar.lowerings import NotNative, Site, lowers, machine_type
from embervm.vm.native.scalar.runtime import ITEMS, LENGTH

# These can be made again at any time from the same operands, and be gone through many times.
REPEATABLE = ("prim::range", "prim::iterate")


class Items(NamedTuple):
    has: Callable[[Word], Word]
    item: Callable[[Word], list[Word]]


def range_length(start: Word, stop: Word, step: Word) -> Word:
    """Unsigned, since a range may span all of int64."""
    rises = step > 0
    low, high = rises.choose(start, stop), rises.choose(stop, start)
    return (low < high).choose((high - low - 1).unsigned_divide(rises.choose(step, -step)) + 1, 0)


@lowers("aten::__range_length", "iii")
def _checked_range_length(site: Site, start: Word, stop: Word, step: Word) -> Word:
    site.require(step.ne(0))
    site.require((length := range_length(start, stop, step)) >= 0)
    return length


@lowers("prim::range", "iii")
def _range(site: Site, start: Word, stop: Word, step: Word) -> Items:
    site.require(step.ne(0))
    length = range_length(start, stop, step)
    return Items(lambda at: at.unsigned_below(length), lambda at: [start + at * step])


@lowers("prim::has_items", "r")
def _has_items(site: Site, items: Items) -> Word:
    return items.has(site.code.word(0))


@lowers("prim::iterate", r"\[.*")
def _iterate(site: Site, list_: Word) -> Items:
    type_ = machine_type(site.node.inputs[0].type.args[0])
    return Items(lambda at: at < list_[LENGTH], lambda at: [list_[ITEMS][at].from_bits(type_)])


@lowers("prim::reversed", r"\[.*")
def _reversed(site: Site, list_: Word, length: Word | None = None) -> Items:
    last, forward = (length or list_[LENGTH]) - 1, _iterate(site, list_)
    return Items(
        lambda at: (last - at).unsigned_below(list_[LENGTH]), lambda at: forward.item(last - at)
    )


@lowers("prim::enumerate", "ri")
def _enumerate(site: Site, items: Items, start: Word) -> Items:
    return Items(items.has, lambda at: [start + at, *items.item(at)])


@lowers("prim::zip", "r+b")
def _zip(site: Site, *operands: Items | Word) -> Items:
    strict = site.node.inputs[-1]
    if not strict.is_constant or strict.constant:
        raise NotNative
    columns = [column for column in operands if isinstance(column, Items)]
    return Items(
        lambda at: reduce(operator.and_, [column.has(at) for column in columns]),
        lambda at: [word for column in columns for word in column.item(at)],
    )

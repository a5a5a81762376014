"""Native lowerings of the operators on lists. None changes a list before its checks have passed."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from embervm.vm.native.llvm.assembler import FLOAT, Operand, Word
from embervm.vm.native.scalar import runtime
from embervm.vm.native.scalar.iterables import Items, range_length
from embervm.vm.native.scalar.lowerings import NotNative, Site, lowers, machine_type
from embervm.vm.native.scalar.numbers import truth
from embervm.vm.native.scalar.runtime import CAPACITY, ITEMS, LENGTH, MOST_ITEMS, WRITTEN

_LIST = r"\[+[ifb]\]+"
_ITEM = f"([ifb]|{_LIST})"
_EXACT = r"\[[ib]\]"  # Python compares the floats in a list by identity first


def _new(site: Site, length: Operand) -> Word:
    """The operator's result, with room for its items."""
    kind = runtime.kind_of(site.node.outputs[0].type)
    if kind is None:
        raise NotNative
    list_ = runtime.new_list(site.code, site.heap, kind, length)
    site.require(list_.ne(0))
    return list_


def _resize(site: Site, list_: Word, length: Word) -> None:
    with site.code.when(length > list_[CAPACITY], rarely=True):
        site.require(runtime.reserve(site.code, site.heap, list_, length).ne(0))
    list_[LENGTH], list_[WRITTEN] = length, 1


def _move(site: Site, target: Word, to: Operand, source: Word, start: Operand, count: Word) -> None:
    word = site.code.word
    site.charge(count >> 3)
    site.code.call(
        "memmove", target[ITEMS] + word(to) * 8, source[ITEMS] + word(start) * 8, count * 8
    )


def _read(site: Site, list_: Word, at: Word) -> Word:
    return list_[ITEMS][at].from_bits(machine_type(site.node.inputs[0].type.args[0]))


@contextmanager
def _each(site: Site, list_: Word) -> Iterator[Word]:
    site.charge(list_[LENGTH] >> 1)
    with site.code.count(list_[LENGTH]) as at:
        yield _read(site, list_, at)


def _from_start(list_: Word, index: Word) -> Word:
    return (index < 0).choose(index + list_[LENGTH], index)


def _position(site: Site, list_: Word, index: Word) -> Word:
    at = site.code.variable(index)
    with site.code.when(~index.unsigned_below(list_[LENGTH]), rarely=True):
        at.set(index + list_[LENGTH])
        site.require((index < 0) & (at.get() >= 0))
    return at.get()


# Making


@lowers("prim::ListConstruct", f"{_ITEM}*")
def _construct(site: Site, *items: Word) -> Word:
    list_ = _new(site, len(items))
    for at, item in enumerate(items):
        list_[ITEMS][site.code.word(at)] = item
    return list_


@lowers("aten::list aten::copy", _LIST)
@lowers("aten::add", _LIST * 2)
def _concatenate(site: Site, *parts: Word) -> Word:
    list_ = _new(site, 0)
    for part in parts:
        _extend(site, list_, part)
    return list_


@lowers("aten::list", "r")
def _gather(site: Site, items: Items) -> Word:
    if site.node.inputs[0].made_by("prim::range"):  # fail at once, not when memory is full
        site.require(~items.has(site.code.word(1 << 40)))
    list_ = _new(site, 0)
    with site.code.repeat(lambda: items.has(list_[LENGTH])):
        _append(site, list_, *items.item(list_[LENGTH]))
    site.charge(list_[LENGTH])
    return list_


@lowers("aten::mul", f"{_LIST}i")
def _repeat(site: Site, source: Word, times: Word) -> Word:
    length = source[LENGTH]
    times = length.eq(0).choose(0, times.at_least(0))
    site.require(times.as_float() * length.as_float() < float(MOST_ITEMS))
    list_ = _new(site, times * length)
    site.charge(list_[LENGTH] >> 3)
    with site.code.count(length) as at, site.code.count(times) as copy:
        list_[ITEMS][copy * length + at] = source[ITEMS][at]
    return list_


lowers("aten::mul", f"i{_LIST}")(lambda site, times, source: _repeat(site, source, times))


@lowers("aten::slice", f"{_LIST}[in][in]i")
def _slice(site: Site, source: Word, start: Word | None, end: Word | None, step: Word) -> Word:
    site.require(step.ne(0))
    falls = step < 0
    low, high = -falls.bits(), source[LENGTH] - falls.bits()

    def bound(index: Word | None, default: Word) -> Word:
        return default if index is None else _from_start(source, index).at_least(low).at_most(high)

    first, stop = bound(start, falls.choose(high, low)), bound(end, falls.choose(low, high))
    list_ = _new(site, length := range_length(first, stop, step))
    site.charge(length >> 3)
    with site.code.count(length) as at:
        list_[ITEMS][at] = source[ITEMS][first + at * step]
    return list_


# Reading


@lowers("aten::len", _LIST)
def _length(site: Site, list_: Word) -> Word:
    return list_[LENGTH]


@lowers("aten::__getitem__ aten::select", f"{_LIST}i")
def _get(site: Site, list_: Word, index: Word) -> Word:
    return _read(site, list_, _position(site, list_, index))


@lowers("prim::ListUnpack", _LIST)
def _unpack(site: Site, list_: Word) -> list[Word]:
    site.require(list_[LENGTH].eq(count := len(site.node.outputs)))
    return [_read(site, list_, site.code.word(at)) for at in range(count)]


def _fold(site: Site, list_: Word, start: Operand, step: Callable[[Word, Word], Word]) -> Word:
    total = site.code.variable(start)
    with _each(site, list_) as item:
        total.set(step(total.get(), item))
    return total.get()


@lowers("aten::sum", r"\[[ib]\]i|\[f\]f")
def _sum(site: Site, list_: Word, start: Word) -> Word:
    return _fold(site, list_, start, lambda sum_, x: sum_ + (x if x.type == FLOAT else x.bits()))


@lowers("aten::count", r"\[i\]i|\[b\]b")
def _count(site: Site, list_: Word, wanted: Word) -> Word:
    return _fold(site, list_, 0, lambda count, item: count + item.eq(wanted).bits())


def _extreme(beats: Callable[[Word, Word], Word], site: Site, list_: Word) -> Word:
    first = _get(site, list_, site.code.word(0))
    return _fold(site, list_, first, lambda best, item: beats(item, best).choose(item, best))


lowers("prim::min", r"\[[if]\]")(partial(_extreme, operator.lt))
lowers("prim::max", r"\[[if]\]")(partial(_extreme, operator.gt))


def _any(site: Site, count: Word, holds: Callable[[Word], Word]) -> Word:
    """Whether a test holds at any position before `count`."""
    at, found = site.code.variable(0), site.code.variable(False)
    with site.code.repeat(lambda: (at.get() < count) & ~found.get()):
        found.set(holds(at.get()))
        at.set(at.get() + 1)
    site.charge(at.get())
    return found.get()


@lowers("aten::__contains__", r"\[i\]i|\[b\]b")
def _contains(site: Site, list_: Word, wanted: Word) -> Word:
    return _any(site, list_[LENGTH], lambda at: _read(site, list_, at).eq(wanted))


@lowers("aten::any", r"\[[ifb]\]")
def _any_true(site: Site, list_: Word) -> Word:
    return _any(site, list_[LENGTH], lambda at: truth(site, _read(site, list_, at)))


@lowers("aten::all", r"\[[ifb]\]")
def _all_true(site: Site, list_: Word) -> Word:
    return ~_any(site, list_[LENGTH], lambda at: ~truth(site, _read(site, list_, at)))


@lowers("aten::ne", _EXACT * 2)
def _differ(site: Site, a: Word, b: Word) -> Word:
    uneven = a[LENGTH].ne(b[LENGTH])
    return uneven | _any(site, uneven.choose(0, a[LENGTH]), lambda i: a[ITEMS][i].ne(b[ITEMS][i]))


lowers("aten::eq", _EXACT * 2)(lambda site, a, b: ~_differ(site, a, b))

# Writing


@lowers("aten::_set_item", f"{_LIST}i{_ITEM}")
def _set(site: Site, list_: Word, index: Word, item: Word) -> None:
    at = _position(site, list_, index)
    list_[ITEMS][at], list_[WRITTEN] = item, 1


@lowers("aten::append", f"{_LIST}{_ITEM}")
def _append(site: Site, list_: Word, item: Word) -> None:
    _resize(site, list_, (end := list_[LENGTH]) + 1)
    list_[ITEMS][end] = item


@lowers("aten::extend", _LIST * 2)
def _extend(site: Site, list_: Word, other: Word) -> None:
    end, count = list_[LENGTH], other[LENGTH]
    _resize(site, list_, end + count)
    _move(site, list_, end, other, 0, count)


@lowers("aten::add_", _LIST * 2)
def _add_in_place(site: Site, list_: Word, other: Word) -> Word:
    _extend(site, list_, other)
    return list_


@lowers("aten::insert", f"{_LIST}i{_ITEM}")
def _insert(site: Site, list_: Word, index: Word, item: Word) -> None:
    end = list_[LENGTH]
    at = _from_start(list_, index).at_least(0).at_most(end)
    _resize(site, list_, end + 1)
    _move(site, list_, at + 1, list_, at, end - at)
    list_[ITEMS][at] = item


@lowers("aten::pop", f"{_LIST}i")
def _pop(site: Site, list_: Word, index: Word) -> Word:
    at, last = _position(site, list_, index), list_[LENGTH] - 1
    item = _read(site, list_, at)
    with site.code.when(at < last):
        _move(site, list_, at, list_, at + 1, last - at)
    list_[LENGTH], list_[WRITTEN] = last, 1
    return item


@lowers("aten::Delete", f"{_LIST}i")
def _delete(site: Site, list_: Word, index: Word) -> None:
    _pop(site, list_, index)


@lowers("aten::clear", _LIST)
def _clear(site: Site, list_: Word) -> None:
    list_[LENGTH], list_[WRITTEN] = 0, 1


@lowers("aten::reverse", _LIST)
def _reverse(site: Site, list_: Word) -> None:
    items, last, list_[WRITTEN] = list_[ITEMS], list_[LENGTH] - 1, 1
    site.charge(list_[LENGTH] >> 3)
    with site.code.count(list_[LENGTH] >> 1) as at:
        items[at], items[last - at] = items[last - at], items[at]

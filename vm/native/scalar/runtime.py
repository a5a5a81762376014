"""What every native loop calls on: lists, their collection, and the way from and to Python.

A loop works on copies of Python's lists, so it needs no GIL. A copy remembers its original: one
that is reached twice is copied once, and one that was written to is copied back. Lists made on the
way are freed by marking and sweeping, which leaves nothing to do on any path out of the loop.

An archive can lie about types, so each value is checked as it is copied in.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache

from embervm.ops.core import types
from embervm.vm.native.llvm.assembler import FLOAT, VOID, Assembler, Operand, Word, module_text

# The fields of a list, and of the heap that one run of a loop has.
ITEMS, LENGTH, CAPACITY, KIND, WRITTEN, _ORIGINAL, _MARKED, _NEXT = range(_LIST_FIELDS := 8)
ALLOWANCE, _NEWEST, _COPIES, _THREAD, _MOVED = range(HEAP_FIELDS := 5)

_NUMBER_KINDS = {types.INT: 0, types.FLOAT: 1, types.BOOL: 2}
_NESTING = 4  # what a list adds to the kind of its items
_LEAST_ALLOWANCE = 1 << 15  # words allocated between two collections
_LIST_WEIGHT = 24  # what a list costs beside its items, counted in items
MOST_ITEMS = 1 << 56
_C_INT = "i32"

_ROUTINES: dict[str, Callable[..., Operand]] = {}


def kind_of(type_: types.Type) -> int | None:
    """How the runtime knows a type, if it does."""
    if type_.name != "List":
        return _NUMBER_KINDS.get(type_)
    item = kind_of(type_.args[0])
    return None if item is None else item + _NESTING


def _routine(write: Callable[..., Operand]) -> Callable[..., Word]:
    """Declare a routine by the function that writes its body. Calling it then emits a call."""
    name = f"embervm.scalar.{write.__name__.lstrip('_')}"
    _ROUTINES[name] = write
    return lambda code, *args, **details: code.call(name, *args, **details)


@cache
def routines() -> tuple[list[str], str]:
    """Their names, and the module that defines them."""
    functions = []
    for name, write in _ROUTINES.items():
        functions.append(code := Assembler(name, write.__code__.co_argcount - 1))
        code.give(write(code, *code.parameters))
    return list(_ROUTINES), module_text(*functions)


# Memory


@_routine
def reserve(code: Assembler, heap: Word, list_: Word, needed: Word) -> Operand:
    """Make room for `needed` items. Zero means that there is none."""
    code.give_if(needed <= list_[CAPACITY], 1)
    code.give_if(needed >= MOST_ITEMS, 0)
    capacity = needed.at_least(list_[CAPACITY] * 2).at_least(8)
    items = code.call("realloc", list_[ITEMS], capacity * 8)
    code.give_if(items.eq(0), 0)
    heap[ALLOWANCE] -= capacity - list_[CAPACITY]
    list_[ITEMS], list_[CAPACITY] = items, capacity
    return 1


@_routine
def new_list(code: Assembler, heap: Word, kind: Word, length: Word) -> Operand:
    """A list whose items are yet to be written, or zero."""
    list_ = code.call("calloc", _LIST_FIELDS, 8)
    code.give_if(list_.eq(0), 0)
    list_[KIND], list_[_NEXT], heap[_NEWEST] = kind, heap[_NEWEST], list_
    heap[ALLOWANCE] -= _LIST_WEIGHT
    code.give_if(reserve(code, heap, list_, length).eq(0), 0)
    list_[LENGTH] = length
    return list_


@contextmanager
def _each_list(code: Assembler, heap: Word) -> Iterator[Word]:
    """The body may free the list, or link it anew."""
    cursor = code.variable(heap[_NEWEST])
    with code.repeat(lambda: cursor.get().ne(0)):
        list_ = cursor.get()
        cursor.set(list_[_NEXT])
        yield list_


def _free(code: Assembler, list_: Word) -> None:
    code.call("free", list_[ITEMS], gives=VOID)
    code.call("free", list_, gives=VOID)


@_routine
def mark(code: Assembler, list_: Word) -> Operand:
    code.give_if(list_[_MARKED].ne(0), 0)
    list_[_MARKED] = 1
    with code.when(list_[KIND] >= 2 * _NESTING), code.count(list_[LENGTH]) as index:
        mark(code, list_[ITEMS][index])
    return 0


@_routine
def sweep(code: Assembler, heap: Word) -> Operand:
    """Free the lists that neither a marked one nor Python can reach."""
    with _each_list(code, heap) as list_, code.when(list_[_ORIGINAL].ne(0)):
        mark(code, list_)
    kept, heap[ALLOWANCE] = code.variable(0), _LEAST_ALLOWANCE
    with _each_list(code, heap) as list_:
        with code.when(is_live := list_[_MARKED].ne(0)):
            list_[_MARKED], list_[_NEXT] = 0, kept.get()
            kept.set(list_)
            heap[ALLOWANCE] += list_[CAPACITY] + _LIST_WEIGHT
        with code.when(~is_live):
            _free(code, list_)
    heap[_NEWEST] = kept.get()
    return 0


# Python. Zero stands for a raised exception, as in its own interface.


def _hold(code: Assembler, object_: Word) -> Word:
    code.call("Py_IncRef", object_, gives=VOID)
    return object_


def _drop(code: Assembler, object_: Word) -> None:
    code.call("Py_DecRef", object_, gives=VOID)


def _take_gil(code: Assembler, heap: Word) -> None:
    with code.when(heap[_THREAD].ne(0)):
        code.call("PyEval_RestoreThread", heap[_THREAD], gives=VOID)
        heap[_THREAD] = 0


@_routine
def poll(code: Assembler, heap: Word) -> Operand:
    """Let signal handlers run, and go on without the GIL."""
    _take_gil(code, heap)
    code.give_if(code.call("PyErr_CheckSignals", gives=_C_INT).ne(0), 0)
    heap[_THREAD] = code.call("PyEval_SaveThread")
    return 1


def _import_item(code: Assembler, heap: Word, object_: Word, kind: Word) -> Word:
    bits = code.variable(0)
    with code.when(is_float := kind.eq(_NUMBER_KINDS[types.FLOAT])):
        bits.set(code.call("PyFloat_AsDouble", object_, gives=FLOAT).bits())
    with code.when((kind < _NESTING) & ~is_float):
        bits.set(code.call("PyLong_AsLongLong", object_))
    with code.when(kind >= _NESTING):
        bits.set(_import_list(code, heap, object_, kind))
        code.give_if(bits.get().eq(0), 0)
    return bits.get()


def _refuse_if(code: Assembler, condition: Word) -> None:
    with code.when(condition, rarely=True):
        code.call("PyErr_BadArgument", gives=_C_INT)
        code.give(0)


@_routine
def _import_list(code: Assembler, heap: Word, original: Word, kind: Word) -> Operand:
    _refuse_if(code, (length := code.call("PyList_Size", original)) < 0)
    with code.when(heap[_COPIES].eq(0)):
        heap[_COPIES] = code.call("PyDict_New")
    code.give_if(heap[_COPIES].eq(0), 0)
    code.give_if((key := code.call("PyLong_FromLongLong", original)).eq(0), 0)
    with code.when((known := code.call("PyDict_GetItem", heap[_COPIES], key)).ne(0)):
        _drop(code, key)
        copy = code.call("PyLong_AsLongLong", known)
        _refuse_if(code, copy[KIND].ne(kind))  # or its numbers could be taken for addresses
        code.give(copy)
    list_ = new_list(code, heap, kind, length)
    with code.when((address := code.call("PyLong_FromLongLong", list_)).ne(0)):
        code.call("PyDict_SetItem", heap[_COPIES], key, address, gives=_C_INT)
    _drop(code, key)
    _drop(code, address)
    with code.when(list_.eq(0)):
        code.give(code.call("PyErr_NoMemory"))
    list_[_ORIGINAL] = _hold(code, original)
    heap[_MOVED] += list_[LENGTH] + _LIST_WEIGHT
    with code.count(list_[LENGTH]) as index:
        code.give_if((item := code.call("PyList_GetItem", original, index)).eq(0), 0)
        list_[ITEMS][index] = _import_item(code, heap, item, kind - _NESTING)
    return list_


@_routine
def enter(code: Assembler, heap: Word, unset: Word, args: Word, slots: Word, n: Word) -> Operand:
    """Start a heap, and replace the kind in each slot by its argument. `unset` is no value."""
    for field in range(HEAP_FIELDS):
        heap[field] = 0
    heap[ALLOWANCE] = _LEAST_ALLOWANCE
    with code.count(n) as index:
        argument, kind = args[index], slots[index]
        with code.when(argument.ne(unset)):
            slots[index] = _import_item(code, heap, argument, kind)
        with code.when(argument.eq(unset) & (kind >= _NESTING)):
            # Like any argument it needs an original, which keeps it from being swept.
            code.give_if((empty := code.call("PyList_New", 0)).eq(0), 0)
            slots[index] = _import_list(code, heap, empty, kind)
            _drop(code, empty)
            code.give_if(slots[index].eq(0), 0)
    return code.call("PyErr_Occurred").eq(0).bits()


def _export_item(code: Assembler, heap: Word, bits: Word, kind: Word) -> Word:
    object_ = code.variable(0)
    makers = [
        (types.INT, "PyLong_FromLongLong", bits),
        (types.FLOAT, "PyFloat_FromDouble", bits.from_bits(FLOAT)),
        (types.BOOL, "PyBool_FromLong", bits),
    ]
    for type_, maker, value in makers:
        with code.when(kind.eq(_NUMBER_KINDS[type_])):
            object_.set(code.call(maker, value))
    with code.when(kind >= _NESTING):
        object_.set(_hold(code, _export_list(code, heap, bits)))
    return object_.get()


@_routine
def _export_list(code: Assembler, heap: Word, list_: Word) -> Operand:
    """Its Python list, brought up to date. The reference is borrowed."""
    original = list_[_ORIGINAL]
    code.give_if(original.ne(0) & list_[WRITTEN].eq(0), original)
    code.give_if((fresh := code.call("PyList_New", list_[LENGTH])).eq(0), 0)
    list_[WRITTEN] = 0
    heap[_MOVED] += list_[LENGTH] * 2 + _LIST_WEIGHT
    with code.count(list_[LENGTH]) as index:
        item = _export_item(code, heap, list_[ITEMS][index], list_[KIND] - _NESTING)
        with code.when(item.eq(0)):
            _drop(code, fresh)
            code.give(0)
        code.call("PyList_SetItem", fresh, index, item, gives=_C_INT)
    with code.when(original.eq(0)):
        list_[_ORIGINAL] = fresh
        code.give(fresh)
    code.call("PyList_SetSlice", original, 0, MOST_ITEMS, fresh, gives=_C_INT)
    _drop(code, fresh)
    return original


@_routine
def leave(code: Assembler, heap: Word, slots: Word, n: Word) -> Operand:
    """End a heap. The result: how many items were copied, and `n` values from pairs of slots."""
    _take_gil(code, heap)
    with _each_list(code, heap) as list_, code.when(list_[_ORIGINAL].ne(0)):
        _export_list(code, heap, list_)
    with code.when((result := code.call("PyTuple_New", n + 1)).ne(0)):
        with code.count(n) as index:
            value = _export_item(code, heap, slots[index * 2], slots[index * 2 + 1])
            code.call("PyTuple_SetItem", result, index + 1, value, gives=_C_INT)
        moved = code.call("PyLong_FromLongLong", heap[_MOVED])
        code.call("PyTuple_SetItem", result, 0, moved, gives=_C_INT)
    with _each_list(code, heap) as list_:
        _drop(code, list_[_ORIGINAL])
        _free(code, list_)
    _drop(code, heap[_COPIES])
    code.give_if(code.call("PyErr_Occurred").eq(0), result)
    _drop(code, result)
    return 0

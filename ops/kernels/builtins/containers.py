"""Lists, dicts, sets and iterables, which at run time are Python's own."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping
from functools import reduce
from itertools import islice
from typing import Any

import numpy as np

from embervm.ops.core.errors import require
from embervm.ops.core.limits import paced
from embervm.ops.core.tensor import Tensor, map_tensors
from embervm.ops.kernels.builtins.growth import times
from embervm.ops.kernels.builtins.numbers import EQUALITIES, ORDERINGS, TOTAL, as_int64, wrap
from embervm.ops.registry.operator import Heap, Tag
from embervm.ops.registry.table import composite, expressions

_MOVES = frozenset({Tag.moves_values})


def present(optional: object) -> object:
    require(optional is not None, "Unwrapping null optional")
    return optional


def sort_by(items: list[object], keys: list[object], reverse: bool) -> None:
    pairs = sorted(zip(keys, items, strict=True), key=operator.itemgetter(0), reverse=reverse)
    items[:] = [item for _, item in pairs]


def choose_by(
    choose: Callable[..., tuple[object, object]], items: list[object], keys: list[object]
) -> object:
    return choose(zip(keys, items, strict=True), key=operator.itemgetter(0))[1]


def class_name(value: object) -> str:
    cls = getattr(value, "_script_type", None)
    return str(cls.short_name if cls else type(value).__name__)


def error_args(error: object) -> list[object]:
    """A kernel's error may hold NumPy's objects, which a script gets as text."""
    args = error.args if isinstance(error, BaseException) else ()
    return map_tensors([*args], str, np.dtype | np.ndarray | np.generic | type)


_STATEMENTS = ("setitem", "delitem", "iadd", "imul", "isub", "iand", "ior", "ixor")
expression = expressions(
    {
        **{name: getattr(operator, name) for name in _STATEMENTS},
        **{f.__name__: f for f in (wrap, present, sort_by, choose_by, class_name, islice)},
        **{f.__name__: f for f in (error_args, paced, times)},
    }
)


def _declare(texts: Mapping[str, str], **facts: Any) -> None:
    for schema, text in texts.items():
        expression(schema, text, **facts)


# Lists

_LIST = "t[](a!) self"
_BOUNDS = "int? start, int? end, int step"
_declare(
    {
        "aten::len.t(t[] a) -> int": "len(a)",
        "aten::list.t(t[] l) -> t[]": "[*l]",
        "aten::Size(int[] sizes) -> int[]": "[*sizes]",
        "aten::list_with_default(int[] sizes, int[] defaults) -> int[]": "[*sizes]",
        "aten::copy.t(t[] self) -> t[]": "self.copy()",
        "aten::add.t(t[] a, t[] b) -> t[]": "a + b",
        f"aten::add_.t({_LIST}, t[] b) -> t[](a!)": "iadd(self, b)",
        f"aten::append.t({_LIST}, t el) -> ()": "self.append(el)",
        f"aten::extend.t({_LIST}, t[] other) -> ()": "self.extend(other)",
        f"aten::insert.t({_LIST}, int idx, t el) -> ()": "self.insert(idx, el)",
        f"aten::reverse.t({_LIST}) -> ()": "self.reverse()",
        f"aten::clear.t({_LIST}) -> ()": "self.clear()",
    },
    tags=_MOVES | TOTAL,
)
_declare(
    {
        "aten::__getitem__.t(t[] self, int idx) -> t(*)": "self[idx]",
        "aten::select.t(t[] self, int idx) -> t(*)": "self[idx]",
        "aten::slice.t(t[] l, int? start=None, int? end=None, int step=1) -> t[]": (
            "l[start:end:step]"
        ),
        "aten::mul.left_t(t[] l, int n) -> t[]": "l * times(l, n)",
        "aten::mul.right_t(int n, t[] l) -> t[]": "l * times(l, n)",
        f"aten::mul_.t({_LIST}, int n) -> t[](a!)": "imul(self, times(self, n))",
        f"aten::pop.t({_LIST}, int idx=-1) -> t(*)": "self.pop(idx)",
        f"aten::_set_item.t({_LIST}, int idx, t el) -> ()": "self.__setitem__(idx, el)",
        f"aten::Delete.t({_LIST}, int idx) -> ()": "delitem(self, idx)",
        f"aten::_set_slice(t[](a!) l, {_BOUNDS}, t[] values) -> ()": (
            "setitem(l, slice(start, end, step), values)"
        ),
        f"aten::_delete_slice(t[](a!) l, {_BOUNDS}) -> ()": "delitem(l, slice(start, end, step))",
    },
    tags=_MOVES,
)
_declare(
    {
        "aten::__contains__.t(t[] l, Any item) -> bool": "item in l",
        "aten::count.t(t[] self, Any el) -> int": "self.count(el)",
        "aten::index.t(t[] self, Any el, int start=0, int stop=9223372036854775807) -> int": (
            "self.index(el, start, stop)"
        ),
        f"aten::remove.t({_LIST}, Any el) -> ()": "self.remove(el)",
        "aten::any.t(t[] self) -> bool": "any(self)",
        "aten::all.t(t[] self) -> bool": "all(self)",
    }
)

_PLAIN_ITEMS = ("int", "float", "str", "bool")  # comparing these neither raises nor runs a script

for _item in _PLAIN_ITEMS:
    _schema = f"aten::__contains__.{_item}_list({_item}[] l, {_item} item) -> bool"
    expression(_schema, "item in l", tags=TOTAL)

_declare(
    {
        "aten::sum.int(int[] self, int start=0) -> int": as_int64("sum(self, start)"),
        "aten::sum.bool(bool[] self, int start=0) -> int": as_int64("sum(self, start)"),
        "aten::sum.float(float[] self, float start=0.) -> float": "sum(self, start)",
        "aten::sum.complex(complex[] self) -> complex": "sum(self, 0j)",
        "aten::sum.number(Scalar[] self, Scalar start=0) -> Scalar": "wrap(sum(self, start))",
    },
    tags=TOTAL,
)


@composite("aten::sum.Tensor_list(Tensor[] items) -> Tensor")
def sum_of_tensors(items: list[Tensor]) -> Tensor:
    require(items, "sum() of an empty list of tensors is not a tensor")
    return reduce(operator.add, items[1:], 0 + items[0])


# Order

for _item in (*_PLAIN_ITEMS, "t"):
    _writes = {Heap.EVERYTHING} if _item == "t" else set()  # an object's `__lt__` is a script
    _declare(
        {
            f"aten::sort.{_item}({_item}[](a!) self, bool reverse=False) -> ()": (
                "self.sort(reverse=reverse)"
            ),
            f"aten::sorted.{_item}({_item}[] input, bool reverse=False) -> {_item}[]": (
                "sorted(input, reverse=reverse)"
            ),
        },
        writes=_writes,
        tags=() if _writes else TOTAL,
    )
    for _name in ("min", "max"):
        _schema = f"prim::{_name}.self_{_item}({_item}[] self) -> {_item}"
        expression(_schema, f"{_name}(self)", writes=_writes)
for _name in ("min", "max"):
    expression(f"prim::{_name}.t(t a, t b) -> t(*)", f"{_name}(a, b)")
_declare(
    {
        f"aten::_sort_by({_LIST}, k[] keys, bool reverse) -> ()": "sort_by(self, keys, reverse)",
        "prim::_min_by(t[] items, k[] keys) -> t(*)": "choose_by(min, items, keys)",
        "prim::_max_by(t[] items, k[] keys) -> t(*)": "choose_by(max, items, keys)",
    },
    writes={Heap.EVERYTHING},
)

# Dicts

_DICT, _WRITTEN_DICT = "Dict(k, v) self", "Dict(k, v)(a!) self"
_declare(
    {
        "aten::dict() -> Dict(str, Tensor)": "{}",
        f"aten::len.Dict({_DICT}) -> int": "len(self)",
        f"aten::dict.Dict({_DICT}) -> Dict(k, v)": "self.copy()",
        f"aten::copy.Dict({_DICT}) -> Dict(k, v)": "self.copy()",
        f"aten::keys({_DICT}) -> k[]": "[*self]",
        f"aten::values.Dict({_DICT}) -> v[]": "[*self.values()]",
        f"aten::items({_DICT}) -> (k, v)[]": "[*self.items()]",
        f"aten::clear.Dict({_WRITTEN_DICT}) -> ()": "self.clear()",
    },
    tags=_MOVES | TOTAL,
)
_declare(
    {
        f"aten::__getitem__.Dict({_DICT}, k key) -> v(*)": "self[key]",
        f"aten::__contains__.Dict({_DICT}, Any key) -> bool": "key in self",
        f"aten::get({_DICT}, k key) -> v(*)?": "self.get(key)",
        f"aten::get.default({_DICT}, k key, v default) -> v(*)": "self.get(key, default)",
        f"aten::get.optional({_DICT}, k key, v? default) -> v(*)?": "self.get(key, default)",
        f"aten::__or__.Dict({_DICT}, Dict(k, v) other) -> Dict(k, v)": "self | other",
        "aten::dict.list((k, v)[] inputs) -> Dict(k, v)": "dict(inputs)",
        "aten::dict.pairs(Iterable((k, v)) inputs) -> Dict(k, v)": "dict(paced(inputs))",
        "aten::fromkeys(k[] iterable, v value) -> Dict(k, v)": "dict.fromkeys(iterable, value)",
        f"aten::_set_item.Dict({_WRITTEN_DICT}, k key, v el) -> ()": "self.__setitem__(key, el)",
        f"aten::Delete.Dict({_WRITTEN_DICT}, k key) -> ()": "delitem(self, key)",
        f"aten::pop.Dict({_WRITTEN_DICT}, k key) -> v(*)": "self.pop(key)",
        f"aten::pop.default({_WRITTEN_DICT}, k key, v default) -> v(*)": "self.pop(key, default)",
        f"aten::pop.optional({_WRITTEN_DICT}, k key, v? default) -> v(*)?": (
            "self.pop(key, default)"
        ),
        f"aten::popitem({_WRITTEN_DICT}) -> ((k, v))": "self.popitem()",
        f"aten::setdefault({_WRITTEN_DICT}, k key, v default) -> v(*)": (
            "self.setdefault(key, default)"
        ),
        f"aten::update.Dict({_WRITTEN_DICT}, Dict(k, v) other) -> ()": "self.update(other)",
        f"aten::update.pairs({_WRITTEN_DICT}, (k, v)[] other) -> ()": "self.update(other)",
        f"aten::__ior__.Dict({_WRITTEN_DICT}, Dict(k, v) other) -> Dict(k, v)(a!)": (
            "ior(self, other)"
        ),
    }
)

# Sets

_SET, _WRITTEN_SET = "Set(t) self", "Set(t)(a!) self"
_declare(
    {
        f"aten::len.Set({_SET}) -> int": "len(self)",
        f"aten::copy.Set({_SET}) -> Set(t)": "self.copy()",
        f"aten::clear.Set({_WRITTEN_SET}) -> ()": "self.clear()",
    },
    tags=_MOVES | TOTAL,
)
_declare(
    {
        f"aten::__contains__.Set({_SET}, Any item) -> bool": "item in self",
        f"aten::add.Set({_WRITTEN_SET}, t el) -> ()": "self.add(el)",
        f"aten::discard({_WRITTEN_SET}, t el) -> ()": "self.discard(el)",
        f"aten::remove.Set({_WRITTEN_SET}, t el) -> ()": "self.remove(el)",
        f"aten::pop.Set({_WRITTEN_SET}) -> t(*)": "self.pop()",
    }
)
for _name, _symbol, _in_place, _function in (
    ("__or__", "|", "__ior__", "ior"),
    ("__and__", "&", "__iand__", "iand"),
    ("__xor__", "^", "__ixor__", "ixor"),
    ("sub", "-", "sub_", "isub"),
):
    expression(f"aten::{_name}.Set({_SET}, Set(t) other) -> Set(t)", f"self {_symbol} other")
    _schema = f"aten::{_in_place}.Set({_WRITTEN_SET}, Set(t) other) -> Set(t)(a!)"
    expression(_schema, f"{_function}(self, other)")

_COMBINATIONS = ("intersection", "difference", "symmetric_difference")
_SET_METHODS = {
    **dict.fromkeys(("union", *_COMBINATIONS), (_SET, "Set(t)")),
    **dict.fromkeys(("update", *(f"{c}_update" for c in _COMBINATIONS)), (_WRITTEN_SET, "()")),
    **dict.fromkeys(("issubset", "issuperset", "isdisjoint"), (_SET, "bool")),
}
for _overload, _other in {"Set": "Set(t)", "list": "t[]", "iterable": "Iterable(t)"}.items():
    for _name, (_self, _result) in _SET_METHODS.items():
        _schema = f"aten::{_name}.{_overload}({_self}, {_other} other) -> {_result}"
        _items = "paced(other)" if _overload == "iterable" else "other"
        expression(_schema, f"self.{_name}({_items})")

# Iterables. Those of `enumerate`, `zip` and `reversed` are used up by one pass.

_declare(
    {
        "prim::iterate.t(t[](a) self) -> Iterable(t)(a)": "self",
        "prim::iterate.str(str self) -> Iterable(str)": "self",
        "prim::iterate.Dict(Dict(k, v)(a) self) -> Iterable(k)(a)": "self",
        "prim::iterate.Set(Set(t)(a) self) -> Iterable(t)(a)": "self",
        "prim::reversed(t[](a) self) -> Iterable(t)(a)": "reversed(self)",
        "prim::enumerate(Iterable(t)(a) items, int start) -> Iterable((int, t))(a)": (
            "enumerate(items, start)"
        ),
        "prim::zip(Iterable(a)(x) first, Iterable(b)(x) second, bool strict)"
        " -> Iterable((a, b))(x)": "zip(first, second, strict=strict)",
    },
    tags=_MOVES | TOTAL,
)
_declare(
    {
        "aten::list.iterable(Iterable(t) items) -> t[]": "[*paced(items)]",
        f"aten::extend.iterable({_LIST}, Iterable(t) other) -> ()": "self.extend(paced(other))",
    },
    tags=_MOVES,
)
_ITERATOR = "Iterable(t)(a!) items"
_declare(
    {
        "prim::iterator(Iterable(t)(a) items) -> Iterable(t)(a)": "iter(items)",
        f"prim::resume({_ITERATOR}) -> Iterable(t)(a!)": "items",  # marks a pass as a write
        f"prim::take_one({_ITERATOR}) -> t[]": "[*islice(items, 1)]",
    },
    tags=_MOVES,
)
_declare(
    {
        "aten::set(Iterable(t) items) -> Set(t)": "{*paced(items)}",
        "prim::range(int start, int stop, int step) -> Iterable(int)": "range(start, stop, step)",
        "prim::rangelist(int n) -> int[]": "[*paced(range(n))]",
        "aten::__range_length(int lo, int hi, int step) -> int": "len(range(lo, hi, step))",
    }
)
expression(
    "aten::__derive_index(int index, int start, int step) -> int",
    as_int64("start + index * step"),
    tags=TOTAL,
)

# Values of any type

for _name, _symbol in (EQUALITIES | ORDERINGS).items():
    _plain = {f"{_item}_list": f"{_item}[]" for _item in _PLAIN_ITEMS} | {"str": "str"}
    for _overload, _type in (
        _plain | ({"device": "Device"} if _name in EQUALITIES else {})
    ).items():
        _schema = f"aten::{_name}.{_overload}({_type} a, {_type} b) -> bool"
        expression(_schema, f"a {_symbol} b", tags=TOTAL)
    # An operand may be a Tensor, whose comparison is a Tensor too.
    expression(f"aten::{_name}.any(Any a, Any b) -> bool", f"True if a {_symbol} b else False")

_declare(
    {
        "aten::__is__(t1 self, t2 obj) -> bool": "self is obj",
        "aten::__isnot__(t1 self, t2 obj) -> bool": "self is not obj",
        "prim::id(t x) -> int": "0 if x is None else id(x)",
    },
    tags=TOTAL | {Tag.sees_identity},
)
expression("prim::class_name(Any value) -> str", "class_name(value)", tags=TOTAL)
expression("prim::exception_args(Any error) -> Any[]", "error_args(error)", tags=TOTAL)
expression("aten::hash.generic(t value) -> int", "hash(value)")
for _name in ("aten::_unwrap_optional", "prim::unchecked_unwrap_optional"):
    expression(f"{_name}(t(a)? optional) -> t(a)", "present(optional)", tags=_MOVES)

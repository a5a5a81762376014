"""Operators on numbers, text and containers, chosen by type as the compiler chooses them."""

import cmath
import io
import itertools
import math
import operator
import zipfile

import pytest

import embervm
from embervm.ops.core import types
from embervm.ops.dispatch.checked import checked_call
from embervm.ops.dispatch.eager import class_type
from embervm.ops.kernels.builtins.number_math import MATH_NAMES
from embervm.ops.kernels.builtins.torchscript_text import archive_overloads
from embervm.ops.registry import table
from embervm.ops.registry.binding import resolve
from embervm.ops.registry.operator import Tag

INF, NAN, MAX, MIN = math.inf, math.nan, 2**63 - 1, -(2**63)


def type_of(value):
    def common(items):
        return types.union_of(*map(type_of, items)) if items else types.INT

    match value:
        case list():
            return types.list_of(common(value))
        case set():
            return types.set_of(common(value))
        case dict():
            return types.dict_of(common(value), common(value.values()))
        case tuple():
            return types.tuple_of(*map(type_of, value))
    return class_type(type(value))


def run(name, *args, overloads=table.overloads):
    found = overloads(name if "::" in name else f"aten::{name}")
    chosen = resolve(found, [type_of(arg) for arg in args], {}, spread=False).operator
    defaults = [parameter.default for parameter in chosen.schema.parameters[len(args) :]]
    results = checked_call(chosen, [*args, *defaults])
    return results[0] if len(results) == 1 else results or None


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (("add", MAX, 1), MIN),
        (("sub", MIN, 1), MAX),
        (("mul", 2**62, 4), 0),
        (("mul", 3_000_000_001, 3_000_000_001), 9000000006000000001),
        (("add", 1, 2j), 1 + 2j),
        (("neg", MIN), MIN),
        (("prim::abs", MIN), MIN),
        (("prim::abs", -(2**40)), 2**40),
        (("prim::abs", 3 + 4j), 5.0),
        (("floordiv", MIN, -1), MIN),
        (("floordiv", -7, 2), -4),
        (("floordiv", -7.5, 2), -4.0),
        (("floordiv", 1.0, 0.0), INF),
        (("__round_to_zero_floordiv", -7, 2), -3),
        (("remainder", 7, -2), -1),
        (("remainder", 1.0, 0.0), NAN),
        (("div", -1, 0), -INF),
        (("div", 1.0, -0.0), -INF),
        (("div", 0, 0), NAN),
        (("pow", 2, 3), 8.0),
        (("pow", 2, MAX), INF),
        (("pow", -8.0, 0.5), NAN),
        (("__lshift__", 1, 63), MIN),
        (("__lshift__", 1, MAX), 0),
        (("__and__", True, False), False),
        (("prim::min", 2, 2.5), 2.0),
        (("prim::max", (1, "b"), (1, "a")), (1, "b")),
        (("round", 2.5), 2.0),
        (("round", 125, MIN), 0),
        (("Int", -2.9), -2),
        (("floor", -2.5), -3),
        (("sqrt", -1.0), NAN),
        (("log", 0.0), -INF),
        (("log", 8.0, 2.0), 3.0),
        (("exp", 1000.0), INF),
        (("atanh", -1.0), -INF),
        (("gamma", -1.0), NAN),
        (("factorial", 21), -4249290049419214848),
        (("factorial", MAX), 0),
        (("sum", [MAX, 1]), MIN),
        (("cmath.sqrt", -4 + 0j), 2j),
        (("eq", None, 1), False),
        (("lt", (1, "a"), (1, "b")), True),
        (("le", {1}, {1, 2}), True),
        (("slice", [1, 2, 3], None, None, -2), [3, 1]),
        (("get", {"a": 1}, "b", None), None),
        (("items", {"a": 1}), [("a", 1)]),
        (("__contains__", [(1, 2)], (1, 2)), True),
        (("__range_length", 10, 0, -3), 4),
        (("prim::_min_by", ["a", "b", "c"], [2, 1, 1]), "b"),
        (("format", "{1:>{0}.1f}|{2!r}", 5, 0.25, "a"), "  0.2|'a'"),
        (("percentFormat", "%03d %s", 7, [1.0]), "007 [1.0]"),
        (("str", 3.0), "3.0"),
    ],
    ids=repr,
)
def test_result(call, expected):
    name, *args = call
    assert repr(run(MATH_NAMES.get(name, name), *args)) == repr(expected)


@pytest.mark.parametrize(
    ("call", "error", "phrase"),
    [
        (("floordiv", 1, 0), ZeroDivisionError, "zero"),
        (("remainder", 1, 0), ZeroDivisionError, "zero"),
        (("__lshift__", 1, -1), ValueError, "negative"),
        (("Int", 1e30), OverflowError, "64-bit"),
        (("comb", MAX, 2**40), OverflowError, "64-bit"),
        (("__getitem__", [1], 1), IndexError, "out of range"),
        (("__getitem__", {"a": 1}, "missing"), KeyError, "missing"),
        (("prim::range", 0, 1, 0), ValueError, "zero"),
        (("_unwrap_optional", None), RuntimeError, "null optional"),
        (("format", "{0.__class__}", 1), ValueError, "attribute"),
        (("format", "{0[0]}", [1]), ValueError, "item"),
        (("format", "{0:{0.real}}", 1), ValueError, "attribute"),
    ],
    ids=repr,
)
def test_error(call, error, phrase):
    with pytest.raises(error, match=phrase):
        run(*call)


EXTREMES = {
    types.INT: [0, -1, 3, MAX, MIN],
    types.FLOAT: [0.0, -1.0, 1.0, -2.5, 709.5, 1e308, -1e308, 5e-324, INF, -INF, NAN],
    types.COMPLEX: [0j, 1j, 1 + 0j, complex(1e308, -1e308), complex(INF, NAN), complex(0, INF)],
    types.BOOL: [False, True],
    types.NUMBER: [True, 0, MIN, -1.5, INF, 1j],
    types.STR: ["", "é"],
}
TOTAL_ON_NUMBERS = [
    found
    for found in table.operators()
    if found.expression and Tag.never_raises in found.tags
    if all(parameter.type in EXTREMES for parameter in found.schema.parameters)
]


def test_total_operators_neither_raise_nor_leave_int64():
    assert len(TOTAL_ON_NUMBERS) > 200
    for found in TOTAL_ON_NUMBERS:
        for args in itertools.product(*(EXTREMES[p.type] for p in found.schema.parameters)):
            results = checked_call(found, args)
            assert all(MIN <= r <= MAX for r in results if isinstance(r, int)), (found, args)


@pytest.mark.parametrize(("module", "argument"), [(math, 0.7), (cmath, 0.7 - 2j)])
def test_functions_of_one_number_agree_with_python(module, argument):
    names = "sqrt exp log log10 sin cos tan asin acos atan sinh cosh tanh asinh atanh isnan " + (
        "phase polar" if module is cmath else "log2 log1p expm1 erf lgamma frexp modf ceil"
    )
    for name in names.split():
        declared = MATH_NAMES.get(f"{module.__name__}.{name}", name)
        assert run(declared, argument) == pytest.approx(getattr(module, name)(argument), 1e-15)


@pytest.mark.parametrize(
    ("receiver", "method", "args"),
    [
        (" a\rb  é\r", "split", ()),
        (" a\rb  é\r", "rsplit", (None, 1)),
        (" a\rb  é\r", "strip", ()),
        ("éabc", "find", ("c", 0, -1)),
        ("éabc", "index", ("b",)),
        ("a=b=c", "rpartition", ("=",)),
        ("abab", "replace", ("a", "x", 1)),
        ("ab", "center", (5, "*")),
        (", ", "join", (["a", "b"],)),
        ([3, 1, 3], "index", (3, 1)),
        ([3, 1, 3], "remove", (3,)),
        ([3, 1, 2], "pop", ()),
        ([3, 1, 2], "insert", (-1, 7)),
        ([(2, "a"), (1, "b")], "sort", ()),
        ({"a": 1}, "setdefault", ("b", 2)),
        ({"a": 1}, "pop", ("b", 5)),
        ({"a": 1, "b": 2}, "popitem", ()),
        ({"a": 1}, "update", ({"b": 2},)),
        ({1, 2}, "add", (3,)),
        ({1, 2}, "difference_update", ([2],)),
        ({1, 2}, "symmetric_difference", ({2, 3},)),
    ],
    ids=repr,
)
def test_method_agrees_with_python(receiver, method, args):
    ours, theirs = (receiver if isinstance(receiver, str) else receiver.copy() for _ in range(2))
    assert (run(method, ours, *args), ours) == (
        operator.methodcaller(method, *args)(theirs),
        theirs,
    )


def test_list_is_edited_in_place():
    items = [0, 1, 2, 3]
    assert run("add_", items, [4]) is items
    run("_set_slice", items, 1, 2, 1, [7, 8])
    run("_delete_slice", items, -2, None, 1)
    run("_set_item", items, -1, 9)
    assert items == [0, 7, 8, 9]
    run("_sort_by", items, ["a", "b", "a", "b"], True)
    assert items == [7, 9, 0, 8]


def test_tensors_in_containers_compare_by_their_one_value():
    assert run("eq", [embervm.ones(1)], [embervm.ones(1)]) is True
    with pytest.raises(RuntimeError, match="ambiguous"):
        run("eq", [embervm.ones(2)], [embervm.ones(2)])


def test_abs_of_a_tensor_is_a_tensor():
    assert run("prim::abs", -embervm.ones(2)).tolist() == [1, 1]


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (("str", [3.0, 0.1, 1e20]), "[3., 0.10000000000000001, 1e+20]"),
        (("str", {"a": (None,)}), "{a: (None,)}"),
        (("format", "{} {0} {{}}", 1.5 - 2j, True), "1.5-2.j {0} {True}"),
        (("find", "abc", "c", 0, -1), 2),
        (("find", "abcd", "d", 0, -2), -1),
        (("rsplit", "a  b"), ["a", "", "b"]),
        (("count", [1, 1], 1), 2),
    ],
    ids=repr,
)
def test_archives_keep_torchscripts_meaning(call, expected):
    assert run(*call, overloads=archive_overloads) == expected


def test_output(capsys):
    run("prim::Print", "a", 1.0, [True])
    run("prim::Print", "a", 1.0, [True], overloads=archive_overloads)
    assert capsys.readouterr().out == "a 1.0 [True]\na 1. [True]\n"
    with pytest.warns(UserWarning, match="careful"):
        run("warn", "careful")


def test_zero_has_no_negative_power(engine):
    @embervm.jit.script
    def total(count: int, exponent: int) -> float:
        result = 0.0
        for base in range(count, -1, -1):
            result += base**exponent
        return result

    assert total(2, 2) == 5
    with pytest.raises(ZeroDivisionError):
        total(3000, -1)


def test_saved_scripts_keep_pythons_meaning():
    @embervm.jit.script
    def methods(text: str):
        last = {"a": embervm.ones(1), "b": embervm.ones(1)}.popitem()[0]
        return text.strip(), text.upper(), text.zfill(5), last

    def saved_as_file(compiled):
        embervm.jit.save(compiled, file := io.BytesIO())
        return file

    def as_first_release(file):
        with zipfile.ZipFile(file) as new, zipfile.ZipFile(old := io.BytesIO(), "w") as archive:
            for name in new.namelist():
                if not name.endswith("serialization_id"):
                    archive.writestr(name, new.read(name).replace(b"ops.aten.", b"torch."))
        return old

    def load(file):
        return embervm.jit.load(io.BytesIO(file.getvalue()))

    old = as_first_release(saved := saved_as_file(methods))
    for file in (saved, old, saved_as_file(load(old))):
        assert load(file)("-é\r") == ("-é", "-É\r", "-00é\r", "b")

"""Code at the limits of `ops/core/nesting.py` runs everywhere, and code beyond them is refused."""

import io
import sys
import warnings

import pytest
from archives import handmade, plain, with_forward

import embervm
from embervm.jit import ArchiveError, CompilationUnit, load
from embervm.ops.core.errors import DeclarationError
from embervm.ops.core.nesting import DEEPEST_BLOCK, DEEPEST_EXPRESSION, DEEPEST_TYPE
from embervm.ops.registry.schema import parse_schema
from embervm.vm.ir.source import CompileError


def blocks(opening, closing=None):
    def body(count):
        levels = range(count)
        lines = [" " * level + opening.replace("@", str(level)) for level in levels]
        lines.append(" " * count + "n += 1")
        lines += [" " * level + closing for level in reversed(levels) if closing]
        return [*lines, "return n"]

    return body


def wrapped(before, inner, after):
    return lambda count: [f"return {before * count}{inner}{after * count}"]


def function(lines):
    return CompilationUnit("def f(n: int):\n" + "".join(f" {line}\n" for line in lines)).f


# How to nest, how often that is allowed, and the result for n = 1.
DEEPEST = {
    "if": (blocks("if n > -@:"), DEEPEST_BLOCK, 2),
    "for": (blocks("for i@ in range(n):"), DEEPEST_BLOCK, 2),
    "while": (blocks("while n < 2:"), DEEPEST_BLOCK - 1, 2),  # its test is a branch inside it
    "with": (blocks("with torch.no_grad():"), DEEPEST_BLOCK, 2),
    "finally": (blocks("try:", "finally: n += 1"), DEEPEST_BLOCK, DEEPEST_BLOCK + 2),
    "conditional": (wrapped("0 if n == 3 else ", "n", ""), DEEPEST_BLOCK, 1),
    "and": (wrapped("n > 0 and (", "n > 0", ")"), DEEPEST_BLOCK, True),
    "generator": (wrapped("sum(", "n", " for i in range(n))"), DEEPEST_EXPRESSION // 2 - 1, 1),
    "minus": (wrapped("-", "n", ""), DEEPEST_EXPRESSION - 1, -1),
    "call": (wrapped("abs(", "n", ")"), DEEPEST_EXPRESSION - 1, 1),
    "lambda": (wrapped("(lambda: ", "n", ")()"), DEEPEST_EXPRESSION // 2 - 1, 1),
    "method": (wrapped("", "str(n)", ".lower()"), DEEPEST_EXPRESSION // 2 - 1, "1"),
    "sum": (wrapped("n + (", "n", ")"), DEEPEST_EXPRESSION - 1, DEEPEST_EXPRESSION),
    "annotation": (lambda k: [f"a: {'List[' * k}int{']' * k} = []", "return a"], DEEPEST_TYPE, []),
    "inferred": (lambda k: ["a = n", *["a = [a]"] * k, "return len(a)"], DEEPEST_TYPE, 1),
}


@pytest.mark.parametrize("kind", DEEPEST)
def test_the_deepest_code_runs(kind, engine):
    make, count, expected = DEEPEST[kind]
    assert function(make(count))(1) == expected


@pytest.mark.parametrize("kind", ["with", "conditional", "method", "annotation", "inferred"])
def test_the_deepest_code_is_printed_saved_and_loaded(kind):
    make, count, expected = DEEPEST[kind]
    scripted = function(make(count))
    assert "return" in str(scripted.graph)
    with warnings.catch_warnings(action="ignore"):
        assert load(io.BytesIO(scripted.save_to_buffer()))(1) == expected


@pytest.mark.parametrize("kind", DEEPEST)
def test_deeper_code_is_refused(kind):
    (make, count, _), limit = DEEPEST[kind], sys.getrecursionlimit()
    for beyond in (count + 1, 1000):
        with pytest.raises(CompileError, match=r"nested too deeply; the limit is \d+") as caught:
            function(make(beyond))
        assert caught.value.position
    assert sys.getrecursionlimit() == limit


def test_both_limits_can_be_reached_at_once():
    *loops, step, end = blocks("for i@ in range(n):")(DEEPEST_BLOCK)
    calls = "abs(" * (DEEPEST_EXPRESSION - 1) + "1" + ")" * (DEEPEST_EXPRESSION - 1)
    assert "prim::range" in str(function([*loops, step.replace("1", calls), end]).graph)


def test_deep_functions_that_call_each_other_run(engine):
    def text(number):
        *tests, step, end = blocks("if n > -@:")(90)
        lines = [*tests, step.replace("1", f"f{number - 1}(n)" if number else "1"), end]
        return f"def f{number}(n: int) -> int:\n" + "".join(f" {line}\n" for line in lines)

    assert CompilationUnit("".join(map(text, range(3)))).f2(1) == 4


def test_a_chain_of_operators_has_no_limit():
    many = 3000
    assert function([f"a: {'int | ' * many}str = n", f"return {'n + ' * many}n"])(1) == many + 1
    assert function([f"return isinstance(n, {'str | ' * many}int)"])(1)
    with pytest.raises(CompileError, match="unknown type name"):
        function([f"a: {'n + ' * many}n = 1"])


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["a = n", *["a = a, a"] * 40], "type has over"),
        (["a = (n,) * 1000000000000"], "tuple would have over"),
        (["n = 0x" + "f" * 5000], "number is longer"),
        (["n = " + "9" * 5000], "number is longer"),
    ],
)
def test_what_is_short_to_write_but_huge_is_refused(lines, message):
    with pytest.raises(CompileError, match=message):
        function(lines)


@pytest.mark.parametrize("kind", ["if", "minus", "method", "annotation"])
def test_an_archive_that_is_too_deep_is_refused_at_load(kind):
    with pytest.raises(ArchiveError, match="nested too deeply"):
        load(with_forward("n: int", "int", *DEEPEST[kind][0](300)))


def test_submodules_nest_up_to_the_limit():
    def saved(levels):
        module = embervm.nn.Identity()
        for _ in range(levels - 1):
            module = embervm.nn.Sequential(module)
        return io.BytesIO(embervm.script(module).save_to_buffer())

    assert plain(load(saved(DEEPEST_TYPE))(embervm.ones(1))) == plain(embervm.ones(1))
    with pytest.raises(ArchiveError, match="classes are nested too deeply"):
        load(saved(DEEPEST_TYPE + 1))


def test_an_archives_elif_chain_is_no_nesting():
    links = (f"if n == {k}:\n return {k}\nelse:".split("\n") for k in range(150))
    lines = [" " * depth + line for depth, link in enumerate(links) for line in link]
    assert load(with_forward("n: int", "int", *lines, " " * 150 + "return -1"))(149) == 149


@pytest.mark.parametrize("line", ['"' + '\\"' * 10**5, "__torch__" + ".a" * 10**5], ids=len)
def test_long_lines_of_an_archive_are_scanned_once(line):
    with pytest.raises(ArchiveError):
        load(handmade(f"class M(Module):\n  x = {line}\n"))


@pytest.mark.parametrize(
    ("parameter", "message"),
    [
        ("(" * 5000 + "int" + ")" * 5000 + " a", "nested too deeply"),
        ("int" + "[]" * 5000 + " a", "nested too deeply"),
        ("int[] a=" + "[" * 5000, "nested too deeply"),
        ("int[99999999999] a=1", "a length"),
        ('str a="' + "\\\\" * 5000, "a default"),
        ('str a="\\x"', "not a valid literal"),
        ("float a=1.2.3", "not a valid literal"),
        ("Dict(int) a", "cannot have 1 type argument"),
    ],
    ids=lambda text: text[:16],
)
def test_a_schema_is_refused(parameter, message):
    with pytest.raises(DeclarationError, match=message):
        parse_schema(f"my::op({parameter}) -> ()")

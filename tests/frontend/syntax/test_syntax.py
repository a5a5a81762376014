"""The parser against Python's own, which only tests may call."""

import ast
import os
import pickle
import random
import subprocess
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest

from embervm.frontend.syntax import parse_expression, parse_module, parse_signature_comment
from embervm.vm.ir.source import CompileError, Position, Source

ROOT = Path(__file__).parents[3]

VALID = [
    "",
    "# only a comment",
    "a; b;\n\n\nc",
    "a = b, *c = [d, (e.f, g[0])] = yield h",
    "a += 1; a.b **= 2; a[0] >>= yield; a @= b, c",
    "a: int; b: int = 1, 2; (c): int; d.e: f = yield",
    "a or b or c and d and not e in f not in g is not h < i",
    "(a or b) or c; (a < b) < c; not not a == b",
    "a | b ^ c & d << e + f * -g ** -h ** i // j % k @ l - m - ~n >> o / p",
    "-a ** b; a ** -b * c; await a ** b; -await a; a ** await b",
    "a if b else c if d else lambda: e if f else g",
    "lambda a, b=1, /, c=2, *d, e, f=3, **g: lambda *, h: (i := 1)",
    "f(); f(a, *b, c=1, *d, **e, g=2,); f(a for a in b); f(a := 1); f(*a or b)",
    "a[:]; a[::]; a[1:2:3, ..., ::-1,]; a[b,]; a[*b]; a[b := 1]; a[(1, 2)]; a[()]",
    "(); (a,); []; [a, *b]; {a, *b}; {}; {a: b, **c,}; (yield); (yield from a)",
    "[a async for b, *c in d if e if f for g in h or i]; {a for a in b}; {a: b for a, in c}",
    "0; 00; 1_000; 0xFe; 0o17; 0B1; 1.; .5; 1e3; 1_0.0_1E-0_1; 2j; 0.+2.J; 01.5; 1e999; 1 .real",
    r"""'a' "b"; u'c'; r'\n\''; '\001\x41\u00e9\U0001F600\N{DIGIT ONE}\\\a'; ''""",
    r"""b'\xff\0' Rb'\d'""",
    "'''a\n'b'\\\nc''' \"\"\"\"\"\"; 'a\\\nb'",
    "f''; f'a{b}c' 'd' f'{e!r:>{f}.{g}}'; f'{{{a}}}'; f'{a:}'; f'{a!=b}'; f'{a:=5}'; f'{a, b}'",
    "f'{a=}'; f'x{ a = !s}'; f'{a=:3}'; f'{(lambda: 1)()}'; f'{ {1: 2}[1] }'; f'{f\"{a}\"}'",
    r"f'\N{DIGIT ONE}\n{a}'; rf'\{a}\N{b}'" + "; f'''{\na\n}'b'\n'''",
    "del a, (b, [c]), d.e, f[0],; pass; global a, b; nonlocal c",
    "return; return a, *b; raise; raise a; raise a from b; assert a; assert a, b",
    "import a, b.c as d; from . import e; from ...f.g import (h as i, j,); from .... import *",
    "if a: b\nelif c := d: e\nelif f:\n  g\nelse:\n  if h: i",
    "while a:\n  break\nelse:\n  continue\nfor a, *b in c, *d: pass\nelse: pass",
    "with a, b as (c, d): pass\nwith (a, b): pass\nwith (a as b, c,): pass\nwith (a, b) as c: pass",
    "with (a).b: pass\nwith (): pass\nwith (a for a in b): pass\nwith (a := b): pass",
    "try: a\nexcept B as c: d\nexcept: e\nelse: f\nfinally: g\ntry: a\nfinally: b",
    "try: a\nexcept* B: c",
    "@a.b(1)\n@c\nasync def f(a: int = 1, /, *b: *T, c, **d: str,) -> e:\n"
    "  async with a: pass\n  async for a in b: pass",
    "class A: pass\nclass B(): pass\n@a\nclass C(A, *b, c=1):\n  try: a\n  except: b",
    "match = case = 1; match(a); match[a]: int; case.a",
    "match a, *b:\n case 1 | -2 | 3 - 4j | 'a' 'b' | None | c.d as e if f: case(1)\n"
    " case [a, *_], (), (b), (c,), *d: pass\n case {1: a, b.c: _, **d}: pass\n"
    " case A() | b.C(d, e=f,) | {} | []:\n  match (a):\n   case True: pass",
    "if a:\r\n\tb = '''\r\n'''\r\n\f\r\n\tc = 1 + \\\r\n 2\rd",
    "if a:\n    b = [\n1]\n# left\n        # right\n    c\n   ",
    "größe = ﬁ.名前 = e\u0301",
]

INVALID = [
    ("x = ", "expected an expression, found the end of the line"),
    ("if x\n  y", "expected ':', found the end of the line"),
    ("if x:\ny", "expected an indented block, found 'y'"),
    ("def f():", "expected an indented block, found the end of the text"),
    ("f(a b)", "found 'b'"),
    ("else: a", "expected a statement, found 'else'"),
    ("a\n  b", "unexpected indentation"),
    ("if a:\n    b\n  c", "matches no enclosing block"),
    ("if a:\n\tb\n        c", "mixes tabs and spaces"),
    ("f(a,\n", "'(' is never closed"),
    ("(a]", "']' does not close '('"),
    ("a)", "')' closes nothing"),
    ("a $ b", "invalid character '$'"),
    ("a\0", r"invalid character '\x00'"),
    ("a“", "invalid character '“'"),
    ("'a\nb'", "string is never closed"),
    ("f'{a'", "never closed"),
    ("f'}'", "must be doubled"),
    ("f'{}'", "expected an expression"),
    ("f'{a=, b}'", "never closed"),
    ("f'{a!x}'", "!s, !r or !a"),
    (r"'\x1'", "invalid escape"),
    (r"'\N{no such}'", "invalid escape"),
    (r"'\UFFFFFFFF'", "invalid escape"),
    ("b'é'", "ASCII"),
    ("b'' ''", "cannot join"),
    ("012", "invalid number"),
    ("1__0", "invalid number"),
    ("f() = 1", "cannot assign"),
    ("None = 1", "cannot assign"),
    ("del 1", "cannot delete"),
    ("a, b += 1", "augmented assignment"),
    ("a == not b", "needs parentheses"),
    ("(*a)", "needs a comma"),
    ("f(a=1, b)", "positional argument follows"),
    ("f(a=1, a=2)", "'a' is repeated"),
    ("def f(a, a): pass", "'a' is repeated"),
    ("def f(a=1, b): pass", "without a default"),
    ("def f(*): pass", "bare '*'"),
    ("def f(**a, b): pass", "must be the last"),
    ("def f(/): pass", "cannot stand here"),
    ("try: a", "'except' or 'finally'"),
    ("match a:\n case {**a, 1: b}: pass", "must come last"),
    ("match a:\n case *a: pass", "part of a sequence"),
]


def parse(text):
    return parse_module(Source(text, "f.py"))


def excerpt(text, node):
    return text[node.col_offset : node.end_col_offset]


@pytest.mark.parametrize("text", VALID)
def test_builds_the_tree_that_python_does(text):
    tree = parse(text)
    assert ast.dump(tree) == ast.dump(ast.parse(text))
    for node in ast.walk(tree):
        assert set(node._fields) <= set(vars(node))
        if node._attributes:
            assert node.lineno == node.end_lineno == 1
            assert 0 <= node.col_offset < node.end_col_offset <= len(text)


@pytest.mark.parametrize("text", [text for text in VALID if "f'" not in text and text.isascii()])
def test_places_nodes_as_python_does_but_for_parentheses(text):
    for ours, theirs in zip(ast.walk(parse(text)), ast.walk(ast.parse(text))):
        if ours._attributes:
            expected = ast.get_source_segment(text, theirs).removesuffix(";")
            assert excerpt(text, ours) in (expected, f"({expected})")


def test_parses_its_own_source():
    for path in [*ROOT.glob("frontend/**/*.py"), *ROOT.glob("vm/*.py")]:
        text = path.read_text(encoding="utf-8")
        assert ast.dump(parse(text)) == ast.dump(ast.parse(text)), path


def test_fstring_fields_have_places_and_may_reuse_the_quote():
    text = "f'a{b['c'] + 1:{width}}'"
    field = parse_expression(Source(text, "f.py")).values[1]
    assert excerpt(text, field.value) == "b['c'] + 1"
    assert excerpt(text, field.format_spec.values[0].value) == "width"


def test_an_indented_definition_sets_the_base_indentation():
    tree = parse("\ufeff    def f():\n# left\n        return '''\na''' \\\n'b'")
    assert ast.dump(tree) == ast.dump(ast.parse("def f(): return '\\nab'"))


@pytest.mark.parametrize(
    "text",
    [
        "class A(Module):\n  class : T\n  else : T\n  None : T = 1\n  lambda : T",
        "a = self.class.if.None(self.not in b.is)",
        "a = __torch__.import.3d.1e5x.Net",
        "torch.random_(x, from=0, in=1)",
        "def is(self, in: Tensor, lambda: float=1.0):\n  pass",
    ],
)
def test_archives_use_keywords_as_names(text):
    assert "".join(ast.unparse(parse(text)).split()) == "".join(text.split())


@pytest.mark.parametrize(
    "text",
    [
        "def f(a):  # type: (int) -> int\n  pass",
        "def f(a):\n  # note\n\n  #type:(int) -> int\n  pass",
        "def f(a,  # type: int\n  b=(1, 2),  # type: T\n  *c,\n  d=g(1)  # type: str\n):\n"
        "  # type: (...) -> int\n  pass",
    ],
)
def test_type_comments(text):
    assert ast.dump(parse(text)) == ast.dump(ast.parse(text, type_comments=True))


def test_stray_type_comments_are_comments():
    text = (
        "# type: a\ndef f(  # type: b\n a):  # type: ignore[x]\n  c = [  # type: d\n]\n  # type: e"
    )
    assert ast.dump(parse(text)) == ast.dump(ast.parse(text))


def test_signature_comments():
    def parts(text):
        types, result = parse_signature_comment(Source(text, "f.py"))
        return types and [ast.unparse(each) for each in types], ast.unparse(result)

    assert parts("(A, List[B], *C) -> D") == (["A", "List[B]", "C"], "D")
    assert parse_signature_comment(Source("(A)", "f.py"))[1] is None
    assert parts("() -> None") == ([], "None")
    assert parts("(...) -> A") == (None, "A")
    with pytest.raises(CompileError, match="expected an expression"):
        parts("(A) ->")


@pytest.mark.parametrize(("text", "message"), INVALID)
def test_errors_name_the_cause(text, message):
    with pytest.raises(CompileError) as caught:
        parse(text)
    assert message in caught.value.message
    assert "^" in caught.value.position.show()


def test_mangled_text_raises_only_compile_errors():
    rng = random.Random(0)
    for _ in range(2000):
        text, other = rng.choices(VALID[2:], k=2)
        cut, start = rng.randrange(len(text)), rng.randrange(len(other))
        text = text[:cut] + other[start : start + rng.randrange(6)] + text[cut + rng.randrange(4) :]
        with suppress(CompileError):
            assert isinstance(parse(text), ast.Module)


def test_depth_needs_no_recursion():
    count = 3000
    for text in ["a" + " + a ** -a" * count, "if a: b\n" + "elif a: b\n" * count]:
        assert sum(1 for _ in ast.walk(parse(text))) > count
    for text in ["[" * count + "a" + "]" * count + " = b", "lambda: " * count + "a", "f'{" * count]:
        with pytest.raises(CompileError, match="nested too deeply"):
            parse(text)


def test_threads_share_the_parser():
    with ThreadPoolExecutor(4) as pool:
        trees = list(pool.map(parse, VALID * 4))
    assert [ast.dump(tree) for tree in trees] == [ast.dump(parse(text)) for text in VALID] * 4


def test_an_error_shows_its_line_and_survives_pickling():
    text = "a\r\n\t名 =\t'\x1b' + (b,\n c)"
    position = Position(Source(text, "f.py", 10), text.index("("), len(text), "forward")
    error = pickle.loads(pickle.dumps(CompileError("wrong", position)))
    assert (error.message, error.position) == ("wrong", position)
    assert str(error).splitlines() == [
        "wrong",
        '  File "f.py", line 11, in forward',
        "    名 =    '\\x1b' + (b,",
        "                     ^^^",
    ]


def test_the_cache_is_reused_and_its_loss_is_silent(tmp_path):
    def run(folder):
        program = (
            "from embervm.frontend.syntax import parse_expression\n"
            "from embervm.vm.ir.source import Source\n"
            "print(parse_expression(Source('a + b', 'f.py')).right.id)"
        )
        environment = {**os.environ, "XDG_CACHE_HOME": str(folder)}
        done = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True)
        assert (done.stdout.strip(), done.stderr) == (b"b", b"")

    run(tmp_path)
    (tables,) = (tmp_path / "embervm").glob("parser-*")
    repacked = zlib.compress(zlib.decompress(tables.read_bytes()), 0)  # as no rebuild would be
    tables.write_bytes(repacked)
    run(tmp_path)
    assert tables.read_bytes() == repacked
    tables.write_bytes(tables.read_bytes()[:-9] + bytes(9))
    run(tmp_path)
    run(tables)  # a file, where no folder can be made

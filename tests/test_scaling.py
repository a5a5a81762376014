"""Short forms of benchmarks/scaling.py, which count Python's calls where it measures time."""

import cProfile
import io
import itertools
import textwrap
from collections import Counter

import pytest
import scaling

import embervm
from embervm.vm.ir.graph import size_of
from embervm.vm.ir.source import CompileError
from embervm.vm.runtime import function

pytestmark = pytest.mark.filterwarnings("ignore:embervm will load this archive")

BLOCKS = {
    "for": "for i in range(one):\n{}",
    "while": "while n == 0:\n{}",
    "if": "if one > 0:\n{}",
    "with": "with torch.no_grad():\n{}",
    "except": "try:\n{}\nexcept:\n n -= 1",
    "finally": "try:\n{}\nfinally:\n one += 0",
    "cleanup": "try:\n one += 0\nfinally:\n{}",
}


def place_of(code):
    """Generated functions have no place that two sizes share, so they count as one."""
    if isinstance(code, str):
        return code
    line = code.co_firstlineno * (code.co_filename != "<embervm>")
    return code.co_filename, line, code.co_name


def calls_by_function(shape, size):
    with cProfile.Profile() as profile:
        list(scaling.stages(shape, size))
    calls = Counter()
    for entry in profile.getstats():
        calls[place_of(entry.code)] += entry.callcount
    return calls


@pytest.mark.parametrize("shape", [shape for shape in scaling.SHAPES if shape != "call tree"])
@embervm.no_grad()
def test_no_function_is_called_quadratically_often(shape, monkeypatch):
    monkeypatch.delenv("EMBERVM_ENGINE", raising=False)
    # The cache's folder is looked through now and then, and other tests decide its size.
    monkeypatch.setattr("embervm.vm.cache._evict", lambda folder: None)
    list(scaling.stages(shape, 10))  # what is done only once
    small, large = calls_by_function(shape, 28), calls_by_function(shape, 112)
    # Four times the size: about 4 times the calls if they grow linearly, and 16 if quadratically.
    grown = {place: (small.get(place, 0), calls) for place, calls in large.items()}
    assert not {place: pair for place, pair in grown.items() if pair[1] > 8 * pair[0] + 200}


def test_a_call_tree_is_not_inlined_whole():
    make, _ = scaling.call_tree(80)
    assert size_of(make()._function.optimised(None).body.nodes) < 11_000


def test_a_tree_of_nested_functions_is_refused(monkeypatch):
    monkeypatch.setattr("embervm.frontend.lowering.core.context._MOST_EXPANSIONS", 20)
    levels = "".join(f" def f{i + 1}(a: int): return f{i}(a) + f{i}(-a)\n" for i in range(12))
    with pytest.raises(CompileError, match="over 20 paths"):
        embervm.jit.CompilationUnit(
            f"def f(n: int):\n def f0(a: int): return a\n{levels} return f12(n)"
        )


def nested(kinds, depth, innermost):
    body = innermost
    for kind in itertools.islice(itertools.cycle(kinds), depth):
        body = BLOCKS[kind].format(textwrap.indent(body, " "))
    return textwrap.indent(f"n = 0\n{body}\nreturn n\n", " ")


@pytest.mark.parametrize("kinds", [["if"], list(BLOCKS)], ids="+".join)
def test_nesting_beyond_python_is_compiled(kinds, engine, monkeypatch):
    if engine != "interpreter":
        monkeypatch.delattr(function, "interpret")
    body = nested(kinds, 90, "n += 1\nif one > 1: return -1")
    scripted = embervm.jit.CompilationUnit(f"def f(one: int) -> int:\n{body}").f
    assert (scripted(1), scripted(2)) == (1, -1)


def test_deep_nesting_is_saved_and_loaded():
    text = f"def f(one: int) -> int:\n{nested(BLOCKS, 90, 'n += 1')}"
    saved = embervm.jit.CompilationUnit(text).f.save_to_buffer()
    assert embervm.jit.load(io.BytesIO(saved))(1) == 1


def test_blocks_within_calls_do_not_add_up(engine):
    text = "def f0(one: int) -> int:\n return 0\n" + "".join(
        f"def f{i + 1}(one: int) -> int:\n{nested(['if'], 30, f'n = f{i}(one) + 1')}"
        for i in range(12)
    )
    assert embervm.jit.CompilationUnit(text).f12(1) == 12


def test_a_draft_learns_nothing_from_code_that_took_a_list_for_empty():
    text = """def f(n: int):
  xs, ys, last = [], [], None
  if n > 1:
    last = xs[0]
  xs.append(0.5)
  ys.append(last)
  return ys
"""
    assert str(embervm.jit.CompilationUnit(text).f.graph.result) == "List[Optional[float]]"

"""Each folder is named after a pass. A file holds a graph, and what it becomes if it changes."""

from functools import partial
from pathlib import Path

import pytest
from agreement import check_program, checked_passes

import embervm
from embervm.vm import passes
from embervm.vm.bytecode.codegen import generate
from embervm.vm.engines.interpreter import interpret
from embervm.vm.engines.translator import translate
from embervm.vm.ir.checker import InvalidGraph, check_graph
from embervm.vm.ir.parser import parse_graph
from embervm.vm.ir.source import CompileError
from embervm.vm.runtime.function import Function

CASES = sorted(Path(__file__).parent.glob("*/*.ir"))
each_case = pytest.mark.parametrize(
    "path", CASES, ids=lambda path: f"{path.parent.name}/{path.stem}"
)


def graphs_in(path):
    texts = path.read_text().split("# becomes")
    return [parse_graph(text, make=Function.of_graph) for text in (texts[0], texts[-1])]


@each_case
def test_pass_gives_the_expected_graph(path):
    before, after = graphs_in(path)
    run = getattr(passes, path.parent.name)
    check_graph(before)
    (partial(run, entry=None) if run is passes.propagate_modes else run)(before)
    check_graph(before)
    assert str(before) == str(after)


@each_case
def test_both_graphs_mean_the_same(path, engine):
    before, after = graphs_in(path)
    checked_passes(before, None)
    for args in [(embervm.tensor([1.0, -2.0]), n) for n in (-1, 3)]:
        expected = repr(interpret(generate(before), True, *args))
        assert repr(Function.of_graph(before).select()(*args)) == expected
        assert repr(interpret(generate(after), True, *args)) == expected


@pytest.mark.parametrize(
    ("invariant", "body"),
    [
        ("dominance", "if(True): %a: int = aten::neg.int(%n) yield else: yield return(%a)"),
        ("exit", "break"),
        ("exit", "unreachable"),
        ("shape", "scope[grad] return(%n)"),
        ("type", "return(1.5)"),
        ("type", "%a: int = aten::neg.int('text') return(%a)"),
        ("type", "%a: int = if(True): yield(1) else: yield return(%a)"),
    ],
)
def test_invalid_graph_is_refused(invariant, body):
    with pytest.raises(InvalidGraph, match=f"'{invariant}'"):
        check_graph(parse_graph(f"graph f(%n: int) -> int: {body}"))


@pytest.mark.parametrize("body", ["return(%unknown)", "aten::nothing() return(1)", "return(1", ""])
def test_bad_text_is_pointed_at(body):
    with pytest.raises(CompileError, match="line 1"):
        parse_graph(f"graph f() -> int: {body}")


def test_deep_regions_become_functions():
    lines = ["def program(x: Tensor, y: Tensor, n: int, flag: bool):", " log: list[float] = []"]
    headers = ["with torch.no_grad():"] * 5 + ["for i in range(4):", "with torch.enable_grad():"]
    lines += [" " * depth + header for depth, header in enumerate(headers, 1)]
    body = ["x = x * 2", "if i == 0: continue", "if n == 0: raise ValueError()"]
    body += ["if i == n and flag: break", "if i == 2: return y, x, i, log", "log.append(1.0)"]
    lines += [" " * 8 + line for line in body]
    check_program("\n".join([*lines, " return x, y, n, log\n"]))


def test_nesting_beyond_python_is_translated():
    lines = [f"{' ' * depth}for _ in range(1):" for depth in range(1, 41)]
    text = "\n".join(["def f(n: int):", *lines, " " * 41 + "n += 1", " return n\n"])
    function = embervm.jit.CompilationUnit(text).f
    assert translate(generate(checked_passes(function.graph, None)))(1) == 2
    assert function(1) == 2

"""Source as people have it: in odd files, nested, decorated, long, or written for PyTorch."""

import importlib.util
import sys

import numpy as np
import pytest
from scripts import assert_agrees, define

import embervm
from embervm.vm.ir.graph import walk

FILES = {
    "tabs": b"def main(n: int):\n\tif n:\n\t\treturn 1\n\treturn 2\n",
    "CRLF": b"def main(n: int):\r\n    s = '''a\r\nb'''\r\n    return s, n + \\\r\n 1\r\n",
    "a BOM": b"\xef\xbb\xbfdef main(n: int):\n    return n\n",
    "Latin-1": b"# coding: latin-1\ndef main(n: int):\n    return '\xe9' * n\n",
    "no last newline": b"def main(n: int): return n  # the end",
    "a form feed": b"x = 1\n\x0c\ndef main(n: int):\n\x0c\n    return n\n",
    "non-ASCII names": "def main(n: int):\n    größe = 变量 = ﬁ = n\n    return größe, 变量, fi\n",
    "a docstring at the margin": '''
class Outer:
    @staticmethod
    def main(n: int):
        r"""Says "this" \\d.
At the margin.
        # no comment
        """
# a comment at the margin
        text = """a
  b"""
        return (text,
n)
main = Outer.main
''',
    "only a docstring": 'def main(n: int):\n    "Nothing."\n',
    "nested and indented": """
def make(k):
    if k:
        from typing import List as Items
        def main(n: int) -> Items[int]:
            return [n * k]
    return main
main = make(3)
""",
    "postponed annotations": """
from __future__ import annotations
def main(n: int, o: int | None) -> list[int]:
    return [n, o or 0]
""",
    "decorators over several lines": """
def tagged(**tags):
    return lambda function: function
@tagged(
    a="def main():",
)
# between them
@tagged(b=lambda: 1)
def main(n: int):
    a = 1; b = 2;
    if n: return a
    return b
""",
    "two lambdas on a line": """
é, up, down = 0, lambda a: a + 1, lambda a: (lambda b: b - 1)(a)
def main(n: int):
    return up(n), down(n)
""",
    "soft keywords": "def main(n: int):\n    match = case = type = n\n    return match + case\n",
}


@pytest.mark.parametrize("content", FILES.values(), ids=FILES)
def test_file(content, tmp_path, monkeypatch):
    path = tmp_path / "odd.py"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    spec = importlib.util.spec_from_file_location("odd", path)
    monkeypatch.setitem(sys.modules, "odd", module := importlib.util.module_from_spec(spec))
    spec.loader.exec_module(module)
    assert_agrees(module.main)


def test_a_function_without_source_says_what_to_do():
    exec("def hidden(x): return x", names := {})
    with pytest.raises(RuntimeError, match="CompilationUnit"):
        embervm.script(names["hidden"])


def depth_of(nodes):
    return 1 + max((depth_of(b.nodes) for node in nodes for b in node.blocks), default=0)


@pytest.mark.parametrize("action", ["return {}", "y = {}", "y = {}; continue", "y = {}; break"])
def test_a_long_elif_chain_stays_flat(action, engine):
    branches = "".join(f"        elif n + i == {k}: {action.format(k * k)}\n" for k in range(300))
    head = "def main(n: int):\n    y = 0\n    for i in range(2):\n        if n < 0: pass\n"
    main = define(f"{head}{branches}        y += 1\n    return y\n").main
    scripted = embervm.script(main)
    assert depth_of(scripted.graph.body.nodes) < 8
    assert [scripted(n) for n in (-1, 0, 299, 400)] == [main(n) for n in (-1, 0, 299, 400)]


def test_long_functions_and_expressions():
    statements = "".join(f"    n = (n + {k}) % 1000\n" for k in range(1500))
    tests = " or ".join(f"n == {k}" for k in range(300))
    main = define(f"def main(n: int):\n{statements}    return {'n + ' * 400}n, {tests}\n").main
    assert_agrees(main)
    assert sum(1 for _ in walk(embervm.script(main).graph.body.nodes)) < 10_000


FOR_PYTORCH = """
import torch
import torch.nn.functional as F
from torch import Tensor, nn, sigmoid
from torch.jit import annotate
from torch.nn.functional import gelu, linear, relu

@torch.jit.ignore
def callback(n: int) -> int:
    return int(str(n)[::-1])

@torch.jit.script
def theirs(x: Tensor):
    return x + 1

@torch.no_grad()
def frozen(x: torch.Tensor, kind: torch.dtype = torch.float64):
    return x.to(kind)

@torch.autocast("cpu", dtype=torch.bfloat16)
def coarse(x):
    return (x @ x.T).float()

def main(x: Tensor, device: Optional[torch.device] = None):
    parts = annotate(List[Tensor], [])
    if torch.jit.is_scripting() or torch.jit.isinstance(x, Tensor):
        parts.append(F.softmax(x, dim=1) + nn.functional.pad(x, [0, 0]) * torch.pi)
    with torch.no_grad():
        parts += [relu(x), gelu(x), sigmoid(x), linear(x, x.T @ x), torch.where(x > 0, x, 0.0)]
    parts += [torch.linalg.norm(x) + x, torch.ops.aten.neg(x), x * callback(12), theirs(x)]
    parts.append(torch.zeros_like(x, dtype=torch.float32, device=torch.device("cpu")))
    tiny = torch.einsum("ij->j", x) * torch.finfo(x.dtype).eps
    return torch.cat(parts), frozen(x), coarse(x), tiny
"""


@pytest.mark.torch
def test_a_function_written_for_pytorch(engine):
    import torch

    main = define(FOR_PYTORCH, prelude="from typing import *").main
    x = np.linspace(-1, 1, 6, dtype=np.float32).reshape(2, 3)
    for ours, theirs in zip(embervm.script(main)(x), main(torch.from_numpy(x)), strict=True):
        np.testing.assert_allclose(ours, theirs.numpy(), rtol=1e-5, atol=1e-6, strict=True)


def test_an_enum_of_lists_cannot_be_searched_by_value():
    main = define("class E(enum.Enum):\n    A = [1]\ndef main():\n    return E([1])\n").main
    with pytest.raises(RuntimeError, match="none can be looked up"):
        embervm.script(main)

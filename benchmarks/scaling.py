"""How the time to compile, save and load grows with the size of a program.

Each shape is built at a tenth of its size and at its whole size, and taken through every stage.
Every program counts its own parts, which is how its result is checked.
"""

from __future__ import annotations

import argparse
import gc
import io
import os
import pickle
import tempfile
import time
import warnings
import zipfile
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from typing import Any
from unittest import mock

import embervm as torch

STATEMENTS = 20_000  # of one function
ARCHIVE_LINES = 45_000

# A function's body. A string stands once; one in a list is repeated, with its number for `#`.
# `x` is a tensor that holds 1, `one` is 1, and `n` and `t` are an int and a tensor that start at 0.
FUNCTIONS: dict[str, list[str | list[str]]] = {
    "tensor code": [["t = torch.relu(t + x)"]],
    "scalar code": [["n = n * one + 1"]],
    "live variables": [["v# = x * one"], ["t = t + v#"]],
    "ifs": [["if n == #:\n  n += 1\n  t = t * x\nelse:\n  t = t - x"]],
    "elif chain": [
        "if one < 0:\n  n = -1",
        ["elif one == -#:\n  v# = n"],
        "else:\n  n = COUNT",
    ],
    "early returns": [["if n < #:\n  return t\nn += 1"]],
    "early continues": ["for i in range(one):", ["  v# = n + 1\n  if v# < 0: continue\n  n = v#"]],
    "early breaks": ["while n == 0:", ["  v# = n + 1\n  if v# < 0: break\n  n = v#"]],
    "loops": [["for i in range(one):\n  n += 1"]],
    "one loop": [["v# = x"], "for i in range(one):", ["  v# = v# * x"], ["t = t + v#"]],
    "try blocks": [["try:\n  v# = 1 // one\nexcept ZeroDivisionError:\n  v# = 0\nn += v#"]],
    "with blocks": [["with torch.no_grad():\n  if n < 0:\n    return t\n  t = t + x"]],
    "writes in place": ["xs = [0]", ["t.add_(x)\nxs.append(len(xs))\nn += xs[-1] - # - 1"]],
    "inferred types": [
        ["v# = []\nv#.append(one)\nw# = None\nfor i in v#:\n  w# = i\nn += w# or 0"]
    ],
    "widened variables": [["v# = None"], "for i in range(one):", ["  v# = one"], ["n += v# or 0"]],
    "closures": [["v# = 0\nf#: Callable[[], int] = lambda: v#\nv# = one\nn += f#()"]],
    "one sum": ["n = (0", ["  + one"], ")"],
    "one condition": ["if (one > 0", ["  and one > -#"], "):\n  n = COUNT"],
    "list literal": ["xs = [", ["  x * (one + #),"], "]\nn = len(xs)"],
    "dict literal": ["d = {", ["  'k#': one + #,"], "}\nn = len(d)"],
    "calls": [["n = step(n)"]],
}
STEP = "def step(n: int) -> int:\n  if n < 0:\n    return 0\n  return n + 1\n"
FORWARD = "  def forward(self, x: Tensor, one: int) -> Tensor:\n"


def repeated(text: str, count: int) -> str:
    return "".join(text.replace("#", str(number)) + "\n" for number in range(count))


def function(parts: list[str | list[str]], size: int) -> tuple[Callable[[], Any], int]:
    """What compiles a function of about `size` lines, and the number that it gives."""
    count = size // sum(part[0].count("\n") + 1 for part in parts if isinstance(part, list))
    body = "".join(repeated(p[0], count) if isinstance(p, list) else f"{p}\n" for p in parts)
    lines = ["n, t = one - 1, x * 0", *body.replace("COUNT", str(count)).splitlines()]
    text = "\n  ".join([f"{STEP}def main(x: Tensor, one: int):", *lines, "return t + n\n"])
    return lambda: torch.jit.CompilationUnit(text).main, count


def instance(cls: str, attributes: dict[str, bytes]) -> bytes:
    """An object's pickle, from those of its attributes."""
    module, _, name = cls.rpartition(".")
    state = b"".join(pickled(key) + value for key, value in attributes.items())
    return f"c{module}\n{name}\n".encode() + b")\x81}(" + state + b"ub"


def pickled(value: object) -> bytes:
    return pickle.dumps(value, 2)[2:-1]


def archive(files: dict[str, str], attributes: dict[str, bytes]) -> Callable[[], Any]:
    members: dict[str, str | bytes] = {f"code/{name}.py": text for name, text in files.items()}
    members["data.pkl"] = b"\x80\x02" + instance("__torch__.M", attributes) + b"."
    members |= {"constants.pkl": pickle.dumps((), 2), "version": "3\n"}
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as zipped:
        for name, content in members.items():
            zipped.writestr(f"m/{name}", content)
    return partial(torch.jit.load, io.BytesIO(stream.getvalue()))


def submodules(size: int, in_one_file: bool) -> tuple[Callable[[], Any], int]:
    count, name = size // 9, "__torch__.C#" if in_one_file else "__torch__.m#.C#"
    child = f"class C#(Module):\n  k: int\n{FORWARD}    k = self.k\n    y = torch.mul(x, one)\n"
    child += "    return torch.add(y, k)"
    root = "class M(Module):\n" + repeated(f"  c#: {name}", count) + FORWARD
    root += repeated("    c# = self.c#\n    x = (c#).forward(x, one, )", count) + "    return x\n"
    files = {f"__torch__/m{i}": child.replace("#", str(i)) for i in range(count)}
    files = (
        {"__torch__": root + repeated(child, count)} if in_one_file else files | {"__torch__": root}
    )
    children = {
        f"c{i}": instance(name.replace("#", str(i)), {"k": pickled(1)}) for i in range(count)
    }
    return archive(files, children), count + 1


def attributes(size: int) -> tuple[Callable[[], Any], int]:
    count = size // 4
    code = "class M(Module):\n" + repeated("  a#: int\n  c#: Final[int] = 1", count) + FORWARD
    code += repeated("    self.a# = torch.mul(self.a#, one)\n    x = torch.add(x, self.a#)", count)
    state = {f"a{i}": pickled(1) for i in range(count)}
    return archive({"__torch__": code + "    return x\n"}, state), count + 1


def call_tree(size: int) -> tuple[Callable[[], Any], int]:
    """Inlining it all would double the code at each level."""
    depth = size // 2
    text = "def f0(x: Tensor, one: int) -> Tensor:\n  return x\n" + "".join(
        f"def f{i + 1}(x: Tensor, one: int) -> Tensor:\n"
        f"  return f{i}(x, one) + 1 if one > 0 else f{i}(-x, one)\n"
        for i in range(depth)
    )
    return lambda: getattr(torch.jit.CompilationUnit(text), f"f{depth}"), depth + 1


SHAPES = {name: (partial(function, parts), STATEMENTS) for name, parts in FUNCTIONS.items()} | {
    "call tree": (call_tree, 400),
    "archive of many files": (partial(submodules, in_one_file=False), ARCHIVE_LINES),
    "archive of one file": (partial(submodules, in_one_file=True), ARCHIVE_LINES),
    "archive of attributes": (attributes, ARCHIVE_LINES),
}


def stages(shape: str, size: int) -> Iterator[str]:
    """Take a program through each stage, and name the stage once it is done."""
    make, expected = SHAPES[shape][0](size)

    def call(scripted: Any) -> None:
        if (result := scripted(torch.ones(1), 1).item()) != expected:
            raise AssertionError(f"{shape} gives {result}, not {expected}")

    yield "text"
    call(scripted := make())
    yield "first call"
    method = getattr(scripted, "forward", scripted)
    with mock.patch("embervm.vm.runtime.function._COLD_CALLS", 2):
        for _ in range(3):  # a call from Python would be specialised instead
            call(partial(method._function.select(), *method._bound))
    yield "optimise"
    with mock.patch.object(method._run, "engine", "compiled"):  # which records at once
        call(scripted)
    yield "specialise"
    with warnings.catch_warnings(action="ignore"):  # PyTorch could not load some of these
        saved = scripted.save_to_buffer()
    call(torch.jit.load(io.BytesIO(saved)))
    yield "save and load"


@torch.no_grad()
def seconds(shape: str, size: int) -> dict[str, float]:
    """CPU time by stage, with an empty cache."""
    gc.collect()
    with tempfile.TemporaryDirectory() as os.environ["XDG_CACHE_HOME"]:
        marks = [(stage, time.process_time()) for stage in stages(shape, size)]
    return {stage: end - start for (_, start), (stage, end) in pairwise(marks)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", default=SHAPES, help=", ".join(SHAPES))
    parser.add_argument("--scale", type=float, default=1, help="multiplies every size")
    options = parser.parse_args()
    for row, shape in enumerate(options.shapes):
        size = int(SHAPES[shape][1] * options.scale)
        _, small, large = (seconds(shape, part) for part in (20, size // 10, size))
        if row == 0:
            print(f"| Shape | Lines | A tenth | Whole | Ratio | {' | '.join(large)} |")
            print("|---|" + "--:|" * (4 + len(large)))
        tenth, whole = sum(small.values()), sum(large.values())
        cells = [f"{size:,}", f"{tenth:.2f} s", f"{whole:.1f} s", f"{whole / tenth:.1f}"]
        cells += [f"{spent:.1f} s" for spent in large.values()]
        print(f"| {shape} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()

"""Programs given as text, and comparing what they do as scripts with what they do as Python."""

import contextlib
import copy
import dataclasses
import inspect
import io
import itertools
import linecache
import math
import re
import sys
import types
import warnings

import numpy as np

import embervm

PRELUDE = """
import cmath, collections, dataclasses, enum, functools, itertools, math, operator, typing, warnings
from dataclasses import dataclass, field
from typing import *
import embervm as torch
import embervm.nn.functional as F
from embervm import Tensor, jit, nn
"""

# A program's parameters take these values, by name: the first of each, and then the second.
SAMPLES = {
    "x: Tensor": lambda: (grid(3, 4), -grid(3, 4)),
    "v: Tensor": lambda: (grid(4), grid(4) + 1),
    "cube: Tensor": lambda: (grid(2, 3, 4), -grid(2, 3, 4)),
    "image: Tensor": lambda: (grid(2, 4, 4, 4), -grid(2, 4, 4, 4)),
    "at: Tensor": lambda: (embervm.tensor([2, 0, 1]), embervm.tensor([1, 1, 0])),
    "n: int": lambda: (3, 0),
    "r: float": lambda: (2.5, -0.75),
    "flag: bool": lambda: (True, False),
    "s: str": lambda: ("Hello, wörld", " a b "),
    "xs: List[int]": lambda: ([3, 1, 2], [5, 5, -1, 0]),
    "rs: List[float]": lambda: ([0.5, -1.5], [2.0, 1.0, 4.0]),
    "words: List[str]": lambda: (["pear", "fig", "apple"], ["b", "a"]),
    "d: Dict[str, int]": lambda: ({"a": 1, "b": 2}, {"b": 7, "c": 0, "a": -1}),
    "o: Optional[int]": lambda: (4, None),
    "u: Union[int, str, List[int]]": lambda: (7, "seven"),
    "pair: Tuple[int, str]": lambda: ((1, "one"), (2, "two")),
}

_cells = itertools.count()


def grid(*shape):
    return (embervm.arange(float(np.prod(shape))) * 1.7).sin().reshape(shape)


def define(text, prelude=PRELUDE):
    """Run text as a notebook runs a cell, whose source only `linecache` knows."""
    name = f"cell_{next(_cells)}"
    module = sys.modules[name] = types.ModuleType(name)
    linecache.cache[f"<{name}>"] = len(text), None, text.splitlines(True), f"<{name}>"
    exec(prelude, vars(module))
    exec(compile(text, f"<{name}>", "exec"), vars(module))
    return module


def one_liner(line):
    """A function of the samples that the line names, which returns the line's last expression."""
    named = [p for p in SAMPLES if re.search(rf"(?<![\w.]){p.partition(':')[0]}\b", line)]
    *statements, result = line.split(" ;; ")
    body = "".join(f"    {statement}\n" for statement in [*statements, f"return {result}"])
    return f"def main({', '.join(named)}):\n{body}"


def read_programs(path):
    """Title and text of each `## title` section; a file without sections has one a line."""
    text = path.read_text(encoding="utf-8")
    if sections := re.findall(r"^## (.*)\n((?:(?!## ).*\n)*)", text, re.MULTILINE):
        return sections
    return [(line, one_liner(line)) for line in text.splitlines() if line and line[0] != "#"]


def arguments(function, round_):
    makers = {parameter.partition(":")[0]: make for parameter, make in SAMPLES.items()}
    parameters = inspect.signature(getattr(function, "forward", function)).parameters
    return [makers[name]()[round_] for name in parameters if name in makers]


@dataclasses.dataclass
class Rounded:
    """A float that engines may round differently. Its sign counts even if it is zero."""

    value: float

    def __eq__(self, other):
        if not isinstance(other, Rounded):
            return False
        is_close = self.value and math.isclose(self.value, other.value, rel_tol=1e-5)
        return is_close or repr(self.value) == repr(other.value)


def plain(value):
    """A value as nested lists that compare by type as well. Lists and tuples count as one."""
    if isinstance(value, embervm.Tensor):
        numbers = plain(value.detach().reshape(-1).tolist())
        return ["Tensor", str(value.dtype), list(value.shape), value.requires_grad, numbers]
    if isinstance(value, list | tuple):
        return [getattr(value, "_fields", ""), *map(plain, value)]
    if isinstance(value, dict):
        return ["dict", *map(plain, value.items())]
    if isinstance(value, set | frozenset):
        return ["set", *map(plain, sorted(value))]
    if dataclasses.is_dataclass(value) or type(value).__repr__ is object.__repr__:
        return [type(value).__name__, plain(vars(value))]
    return Rounded(value) if isinstance(value, float) else repr(value)


def outcome(function, args):
    """All that a call does: its result or error, what it prints and warns, its tensors' state."""
    embervm.manual_seed(0)
    printed = io.StringIO()
    with contextlib.redirect_stdout(printed), warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        try:
            result = plain(function(*args))
        except Exception as error:
            result = f"raises {type(error).__name__}"
    tensors = [plain(arg) for arg in args if isinstance(arg, embervm.Tensor)]
    return result, printed.getvalue(), [str(w.message) for w in warned], tensors


def assert_agrees(python, may_raise=False):
    """`python` is a function or a module, whose parameters are named as samples are."""
    scripted = embervm.script(copy.deepcopy(python))
    results = []
    for round_ in (0, 1):
        expected = outcome(python, arguments(python, round_))
        actual = outcome(scripted, arguments(python, round_))
        assert actual == expected, f"{actual} != {expected}"
        results.append(expected[0])
    assert may_raise or not all(str(result).startswith("raises") for result in results), results

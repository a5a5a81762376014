"""`limits` stops what would never end, or would take all memory, and leaves the rest alone."""

import math
import os
import subprocess
import sys
import textwrap
import threading

import numpy as np
import pytest

import embervm
from embervm import LimitError, limits

MIB = 1 << 20
HUGE = 10**11


def compiled(body, result="int", others=""):
    """`f(n, x)`, with this body."""
    body = textwrap.indent(textwrap.dedent(body).strip("\n"), "    ")
    text = f"{textwrap.dedent(others)}\ndef f(n: int, x: Tensor) -> {result}:\n{body}\n"
    return embervm.jit.CompilationUnit(text).f


ENDLESS = {
    "while": "while True:\n    n += 1",
    "for": "for i in range(n * n):\n    n ^= i",
    "tensors": "while bool(x.sum() > 0):\n    x = x * 1",
    "a growing list": "items = [1]\nfor i in items:\n    items.append(i)",
    "a tree of calls": "n = tree(200)",
    "a handler in a loop": """
        while True:
            try:
                n = spin()
            except Exception:
                pass""",
    "a handler that returns": "try:\n    n = spin()\nexcept RuntimeError:\n    return 0",
    "a cleanup that returns": "try:\n    n = spin()\nfinally:\n    return 0",
    "a cleanup that goes on": """
        while True:
            try:
                n = spin()
            finally:
                continue""",
    "a closure": "def inner(k: int) -> int:\n    return spin()\nn = sorted([1, 2], key=inner)[0]",
    "a forked call": "n = torch.jit.wait(torch.jit.fork(spin))",
    "an operator that drains a range": "n = int({-1}.isdisjoint(range(n * n)))",
    "a test of type": """
        nested: Any = n
        if n > 0:
            nested = [[[0] * 9999] * 9999] * 9999
        n = int(isinstance(nested, List[List[List[int]]]))""",
    "a count for a kernel": "x = x.mvlgamma(n)",
    "a loop in a kernel": """
        w = torch.ones(1, 1)
        steps = torch.ones(300_000, 1, 1)
        n = torch.rnn_tanh(steps, w[None], [w, w], False, 1, 0.0, False, False, False)[0].dim()""",
}
CALLEES = """
    def spin() -> int:
        while True:
            pass

    def tree(depth: int) -> int:
        return 1 if depth == 0 else tree(depth - 1) + tree(depth - 1)
"""


@pytest.mark.parametrize("body", ENDLESS.values(), ids=ENDLESS)
def test_time_runs_out(body, engine):
    function = compiled(f"{textwrap.dedent(body)}\nreturn n", others=CALLEES)
    with pytest.raises(LimitError, match=r"time limit of 0\.05 s"), limits(seconds=0.05):
        function(10**9, embervm.ones(2))


def test_code_that_is_already_hot_is_stopped(engine):
    function = compiled("k = 0\nwhile k != n:\n    k += 2\nreturn k")
    assert function(400, embervm.ones(1)) == 400
    with pytest.raises(LimitError), limits(seconds=0.05):
        function(1, embervm.ones(1))
    assert function(10, embervm.ones(1)) == 10


def test_a_specialised_call_is_stopped(engine):
    function = compiled("return (x + 1).sort()[0] * 2", "Tensor")
    with pytest.raises(LimitError), limits(seconds=0.3):
        while True:
            assert function(0, embervm.ones(2)).tolist() == [4, 4]


def test_compiling_is_stopped():
    loops = "".join(f"{'    ' * depth}for v{depth} in (1, 2.0, x):\n" for depth in range(30))
    with pytest.raises(LimitError), limits(seconds=0.05):
        compiled(f"{loops}{'    ' * 30}n += 1\nreturn n")(0, embervm.ones(1))


AT_ONCE = [
    *("torch.zeros(n)", "torch.empty(n)", "x.repeat(n)", "x[:1].expand(n).clone()"),
    *("x[:1].expand(M, 1) + x[:1].expand(M)", "torch.ones(M).diag()"),
    *("x[:1].expand(n).tolist()", "torch.empty(n, 0).tolist()", "torch.empty(n, 0).unbind()"),
    *("x[:1].expand(n).split(1)", "x[:0].chunk(n)", "x.tensor_split(n)", "x.combinations(n)"),
    "x.clone().resize_(n)",
    *("[0] * n", "n * [x]", "'a' * n", "'a'.ljust(n)", "'1'.zfill(n)", "'\\t'.expandtabs(n)"),
    *("f'{n:{n}}'", "'{:99999999999}'.format(n)", "'{:{}}'.format(1, n)", "'%*d' % (n, 1)"),
    *("'%99999999999d' % n", "('a' * M).replace('a', 'b' * M)"),
    *("('a' * M).join([''] * M)", "''.join(['a' * M] * M)"),
    *("('a' * M).translate({97: 'b' * M})", "str([['a' * M] * 300] * 300)"),
    *("'{}'.format(['a' * M] * M)", "print(['a' * M] * M)"),
]


@pytest.mark.parametrize("expression", AT_ONCE)
def test_a_huge_value_is_never_made(expression, engine):
    function = compiled(f"M, K = 1_000_000, 10_000\nreturn {expression}", "Any")
    with pytest.raises(LimitError, match="memory limit of 64 MiB"), limits(memory=64 * MIB):
        function(HUGE, embervm.ones(2))


GRADUAL = {
    "untouched tensors": "kept = [x]\nfor _ in range(4000):\n    kept.append(torch.zeros(100_000))",
    "texts": "kept = ['']\nfor i in range(200_000):\n    kept.append('a' * 9000 + str(i))",
    "doubling text": "s = str(n)\n" + "s = s + s\n" * 27 + "n = len(s)",
    "a doubling list": "s = [n]\n" + "s.extend(s)\n" * 27 + "n = len(s)",
    "a handler": "try:\n    n = torch.ones(n).dim()\nexcept Exception:\n    pass",
}


@pytest.mark.parametrize("body", GRADUAL.values(), ids=GRADUAL)
def test_growth_is_stopped(body, engine):
    function = compiled(f"{body}\nreturn n")
    with pytest.raises(LimitError, match="memory limit"), limits(memory=8 * MIB):
        function(HUGE, embervm.ones(2))


def test_a_result_is_not_copied_without_end(engine):
    function = compiled("return [[[[x] * n] * n] * n] * n", "List[List[List[List[Tensor]]]]")
    with pytest.raises(LimitError), limits(seconds=0.2):
        function(1000, embervm.ones(1))


def test_memory_that_was_freed_does_not_count(engine):
    function = compiled("for _ in range(n):\n    x = x.sort()[0] + 1\nreturn x", "Tensor")
    function(1, embervm.zeros(1))
    with limits(memory=200 * MIB):
        assert function(250, embervm.zeros(100_000))[0] == 250


def test_results_are_the_same_under_limits(engine):
    body = """
        words = ' '.join(['%3d' % n, '{:>{}}'.format('a', n), f'{1.5:.2f}', 'b'.center(n, '*')])
        try:
            [1][n]
        except IndexError:
            words += str([*range(n)] * 2).replace(', ', '')
        return words, (x @ x).relu()"""
    function = compiled(body, "Tuple[str, Tensor]")
    with limits(seconds=600, memory=256 * MIB):
        results = [function(3, embervm.eye(2) * 2) for _ in range(6)]
    for words, tensor in results:
        assert (words, tensor.tolist()) == ("  3   a 1.50 *b*[012012]", [[4, 0], [0, 4]])


def test_the_block_goes_on_after_a_refusal(engine):
    function = compiled("return torch.ones(n).numel()")
    with limits(memory=256 * MIB):
        with pytest.raises(LimitError, match=r"372\.5 GiB more is needed") as caught:
            function(HUGE, embervm.ones(1))
        assert function(5, embervm.ones(1)) == 5
    assert "torch.ones(n)" in caught.value.__notes__[0]


def test_eager_operators_are_limited_too():
    with limits(memory=MIB), pytest.raises(LimitError):
        embervm.ones(MIB)
    assert embervm.ones(MIB).numel() == MIB


def test_an_inner_block_cannot_lift_a_limit():
    with pytest.raises(LimitError, match="1 MiB"), limits(memory=MIB), limits(memory=math.inf):
        embervm.ones(MIB)


def test_modes_are_put_back(engine):
    body = "torch.set_grad_enabled(False)\ntry:\n    return spin()\nfinally:\n    "
    function = compiled(f"{body}torch.set_grad_enabled(True)", others=CALLEES)
    with pytest.raises(LimitError), limits(seconds=0.2):
        function(0, embervm.ones(1))
    assert embervm.is_grad_enabled()


def test_other_threads_are_not_limited_and_do_not_use_up_a_small_call():
    function, kept = compiled("return torch.ones(n)", "Tensor"), []
    function(1, embervm.ones(1))
    with limits(memory=4 * MIB):
        function(MIB // 8, embervm.ones(1))
        thread = threading.Thread(target=lambda: kept.append(function(8 * MIB, embervm.ones(1))))
        thread.start()
        thread.join()
        assert function(MIB // 8, embervm.ones(1)).sum() == MIB // 8
    assert kept[0].numel() == 8 * MIB


def test_arrays_outlive_the_block():
    with limits(memory=64 * MIB):
        array = np.arange(5)
    array.resize(20 * MIB, refcheck=False)
    assert array[:7].tolist() == [0, 1, 2, 3, 4, 0, 0]


def test_endless_recursion_is_an_error(engine):
    function = compiled("return f(n + 1, x + 1)")
    with pytest.raises(RecursionError):
        function(0, embervm.ones(1))
    with pytest.raises(RecursionError), limits(memory=256 * MIB):
        function(0, embervm.ones(1))


def test_calls_may_nest_as_deep_as_is_stated(engine):
    assert compiled("return f(n - 1, x) + 1 if n else 0")(200, embervm.ones(1)) == 200


@pytest.mark.parametrize(
    ("given", "error"),
    [
        ({"seconds": 0}, ValueError),
        ({"memory": -1}, ValueError),
        ({"seconds": math.nan}, ValueError),
        ({"memory": "1G"}, TypeError),
    ],
)
def test_a_limit_is_a_positive_number(given, error):
    with pytest.raises(error, match=next(iter(given))), limits(**given):
        pass


def test_limits_hold_where_executable_memory_is_forbidden():
    program = """if True:
        import ctypes, sys
        if sys.platform != "linux" or ctypes.CDLL(None).prctl(65, 1, 0, 0, 0):  # PR_SET_MDWE
            sys.exit(77)
        import embervm

        grow = embervm.jit.CompilationUnit(
            "def f(n: int):\\n    return len([torch.ones(250_000) for _ in range(n)])"
        ).f
        try:
            with embervm.limits(seconds=60, memory=50 << 20):
                print(grow(5))
                grow(500)
        except embervm.LimitError as error:
            print(error)
        """
    environment = os.environ | {"EMBERVM_ENGINE": "compiled"}
    done = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, env=environment
    )
    if done.returncode == 77:
        pytest.skip("this host cannot forbid executable memory")
    assert done.stdout.startswith("5\nthe memory limit of 50 MiB"), done.stderr

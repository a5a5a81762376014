import itertools
import math
import runpy
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import scalar_programs

import embervm as torch
from embervm.vm.native.scalar import handover

pytest.importorskip("llvmlite")

INTS = [0, 1, -1, 2, -7, 63, 64, 2**53 + 1, 2**63 - 1, -(2**63)]
FLOATS = [0.0, -0.0, 0.5, -1.0, 2.5, -7.25, 2.0**53, 2.0**63, 1e308, math.inf, -math.inf, math.nan]
VALUES = {"int": INTS, "float": FLOATS, "bool": [False, True]}
ORDER = "a < b; a <= b; a == b; a != b; a > b; a >= b; min(a, b); max(a, b)"
ARITHMETIC = f"a + b; a - b; a * b; a / b; a // b; a % b; a ** b; {ORDER}"
ONE_FLOAT = (
    "sqrt exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan sinh cosh tanh asinh "
    "acosh atanh erf erfc cbrt fabs degrees radians isnan isinf isfinite floor ceil trunc"
)
TWO_FLOATS = "atan2 hypot nextafter copysign fmod log"
EXPRESSIONS = {
    ("int", "int"): f"{ARITHMETIC}; a & b; a | b; a ^ b; a << b; a >> b; divmod(a, b)[1]; -a; ~a;"
    "abs(a); a // 8; a % 8; a // -4; a % 3; math.gcd(a, b); a.bit_length(); a.bit_count();"
    "float(a); bool(a)",
    ("int", "float"): ARITHMETIC,
    ("float", "int"): ARITHMETIC,
    ("float", "float"): f"{ARITHMETIC}; -a; abs(a); int(a); bool(a); round(a);"
    + ";".join(f"math.{name}(a)" for name in ONE_FLOAT.split())
    + "".join(f";math.{name}(a, b)" for name in TWO_FLOATS.split()),
    ("bool", "bool"): f"{ORDER}; a & b; a | b; a ^ b; not a; int(a); float(a)",
}


@pytest.fixture
def native_runs(monkeypatch):
    """The rounds that Python had done, at each entry into machine code."""
    runs, run = [], handover.Handover.run

    def counted(self, *args):
        runs.append(args[0])
        return run(self, *args)

    monkeypatch.setattr(handover.Handover, "run", counted)
    return runs


def outcome(function, args):
    try:
        return function(*args)
    except Exception as error:
        return type(error), str(error), error.__notes__


def scripted(function):
    """From a new copy of its file, so that no callee has settled on an engine."""
    return torch.jit.script(runpy.run_path(function.__code__.co_filename)[function.__name__])


@pytest.mark.parametrize("late", [False, True])
@pytest.mark.parametrize(
    ("program", "calls"), scalar_programs.PROGRAMS, ids=lambda p: getattr(p, "__name__", "")
)
def test_programs_agree_with_the_interpreter(program, calls, late, native_runs, monkeypatch):
    monkeypatch.setenv("EMBERVM_ENGINE", "interpreter")
    expected = [outcome(scripted(program), args) for args in calls]
    monkeypatch.setenv("EMBERVM_ENGINE", "" if late else "native")
    if late:  # a clock that makes each loop hot after its first round
        monkeypatch.setattr(handover, "perf_counter", itertools.count(0, 0.03).__next__)
    assert [outcome(scripted(program), args) for args in calls] == expected
    assert max(native_runs) == late


@pytest.mark.parametrize(("kinds", "expressions"), EXPRESSIONS.items())
def test_operators_agree_with_the_interpreter(kinds, expressions, native_runs, monkeypatch):
    expressions = [text.strip() for text in expressions.split(";")]
    source = "".join(
        f"def f{i}(xs: List[{kinds[0]}], ys: List[{kinds[1]}]):\n"
        f"    return [{text} for a in xs for b in ys]\n"
        for i, text in enumerate(expressions)
    )
    pairs = list(itertools.product(*(VALUES[kind] for kind in kinds)))
    monkeypatch.setattr(handover, "_MOST_CREDIT", 1.0)

    def table(engine):
        monkeypatch.setenv("EMBERVM_ENGINE", engine)
        unit = torch.jit.CompilationUnit(source)
        functions = {text: getattr(unit, f"f{i}") for i, text in enumerate(expressions)}
        return {
            (text, repr(a), repr(b)): repr(outcome(function, ([a], [b])))
            for text, function in functions.items()
            for a, b in pairs
        }

    expected, actual = table("interpreter"), table("native")
    assert len(native_runs) == len(expressions) * len(pairs)
    for case, text in actual.items():
        if text != expected[case]:  # Python has algorithms of its own for these
            assert case[0] in ("math.hypot(a, b)", "a / b"), (case, text, expected[case])
            assert float(text[1:-1]) == pytest.approx(float(expected[case][1:-1]), rel=1e-15)


def spin(progress: list[int]) -> int:
    while progress[0] >= 0:
        progress[0] = (progress[0] + 1) % 1000 + 1
    return 0


class Spinner(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.progress = [0]

    def forward(self) -> int:
        return spin(self.progress)


def test_another_thread_runs_and_can_interrupt(native_runs, monkeypatch, request):
    # A process that was started in the background ignores the signal.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    monkeypatch.setenv("EMBERVM_ENGINE", "native")
    spinner, finish = torch.jit.script(Spinner()), handover._built_in

    def interrupt():
        time.sleep(0.05)
        signal.raise_signal(signal.SIGINT)

    def compile_then_interrupt(text):
        entry = finish(text)
        threading.Thread(target=interrupt).start()
        return entry

    monkeypatch.setattr(handover, "_built_in", compile_then_interrupt)
    with pytest.raises(KeyboardInterrupt):
        spinner()
    assert native_runs
    assert spinner.progress[0] > 0


def search(items: list[int], queries: list[str]) -> int:
    found = 0
    for query in queries:
        low, high, wanted = 0, len(items), int(query)
        while low < high:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if items[middle] < wanted else (low, middle)
        found += low
    return found


def test_a_long_list_is_not_copied_again_and_again_for_a_short_loop(native_runs, monkeypatch):
    monkeypatch.setenv("EMBERVM_ENGINE", "native")
    monkeypatch.setattr(handover, "perf_counter", lambda: 0.0)
    assert torch.jit.script(search)(list(range(100_000)), ["7"] * 200) == 1400
    assert 0 < len(native_runs) < 5


def one_long_round(n: int) -> int:
    total = 0
    for _ in range(1):
        for i in range(n):
            total += i
    return total


def test_a_long_first_round_does_not_wait_for_the_second(native_runs, monkeypatch):
    monkeypatch.delenv("EMBERVM_ENGINE", raising=False)
    monkeypatch.setattr(handover, "perf_counter", itertools.count(0, 0.01).__next__)
    assert torch.jit.script(one_long_round)(1000) == sum(range(1000))
    assert len(native_runs) == 1


def test_threads_share_a_native_loop(monkeypatch):
    monkeypatch.setenv("EMBERVM_ENGINE", "native")
    function, sizes = scripted(scalar_programs.sieve), range(100_000, 100_008)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(function, sizes)) == list(map(scalar_programs.sieve, sizes))


def run_python(folder, text, engine):
    (script := folder / "program.py").write_text(text)
    prelude = f"import os, runpy; os.environ['EMBERVM_ENGINE'] = '{engine}'"
    command = [sys.executable, "-c", f"{prelude}; runpy.run_path({str(script)!r})"]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()


CHURN = """
import sys, embervm as torch

@torch.jit.script
def churn(rows: list[list[int]], n: int) -> list[list[int]]:
    for i in range(n):
        rows[i % 2] = [rows[1][0] + 1000] * 1000
    return rows
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory as Linux gives it")
def test_dead_lists_are_freed(tmp_path):
    measure = """
import resource
peak = lambda: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
churn([[0], [0]], 2)
before = peak()
churn([[0], [0]], 50_000)
for _ in range(2000):
    churn([[0] * 1000, [0]], 100)
print(peak() - before, "llvmlite" in sys.modules)
"""
    megabytes, was_native = run_python(tmp_path, CHURN + measure, "native")
    assert int(megabytes) < 8
    assert was_native == "True"


def test_a_cold_loop_does_not_load_llvm(tmp_path):
    text = CHURN + "churn([[0], [0]], 3); print('llvmlite.binding' in sys.modules)"
    assert run_python(tmp_path, text, "") == ["False"]

import re

import pytest

from embervm.ops.core.modes import state

CODE = """
    def shifted(x: Tensor, by: int):
        lower = x - by
        return lower.log()

    def main(x: Tensor, rounds: int):
        total = 0.0
        with torch.no_grad():
            for i in range(rounds):
                y = shifted(x, i)
                total += float(y[i])
        return total
"""


@pytest.fixture
def debug(cli, source):
    """Gives what each command printed."""

    def run(*commands, inputs=("[1.0, 2.0]", 2), code=CODE):
        outcome = cli("debug", source(code), *inputs, stdin="\n".join(commands) + "\n")
        run.outcome = outcome
        return re.split(r"\(debug\) .*\n", outcome.out)[1:]

    return run


def places(replies):
    return [
        found[0] for reply in replies if (found := re.findall(r"(?m)^\w+ at code.py:(\d+)", reply))
    ]


def test_next_passes_over_calls_and_step_enters_them(debug):
    assert places(debug("n", *[""] * 8)) == ["7", "8", "9", "10", "8", "9", "10", "8", "11"]
    assert places(debug("b 9", "c", "s", "s", "finish")) == ["9", "2", "3", "9"]


def test_the_result_is_the_same_as_without_the_debugger(debug, cli):
    assert debug("continue") == [cli("run", "code.py", "[1.0, 2.0]", 2).out] == ["0.0\n"]


def test_breakpoints_on_functions_operators_and_lines(debug):
    replies = debug("b shifted", "b log", "b code.py:10", *"cccc")
    assert [reply.split(",")[0] for reply in replies[3:]] == [
        f"breakpoint {n}" for n in (1, 2, 3, 1)
    ]


def test_variables_modes_and_frames(debug):
    *_, local, value, modes, where, _, outer = debug(
        "b 3", "c", "c", "locals", "p lower * 2", "modes", "where", "up", "p i, total"
    )
    assert local == "x      float32[2] {1, 2}\nby     1\nlower  float32[2] {0, 1}\n"
    assert value == "tensor([0., 2.])\n"
    assert modes.split()[:2] == ["grad", "False"]
    assert where == "   main at code.py:9\n-> shifted at code.py:3\n"
    assert outer == "(1, 0.0)\n"


def test_it_stops_at_the_first_nan(debug):
    [reply] = debug("nan", inputs=("[1.0, 0.5]", 2))
    assert reply.startswith("NaN from aten::log(float32[2] {0, -0.5}) in shifted at code.py:3")


def test_it_stops_before_an_error_with_the_operands_on_the_stack(debug):
    stop, stack, _ = debug("c", "stack", "c", inputs=("[5.0]", 2))
    assert stop.startswith("IndexError") and "main at code.py:10" in stop
    assert stack.split("\n")[:2] == ["3  1", "2  0"]
    assert debug.outcome.status == 1 and "line 10, in main" in debug.outcome.err


def test_handlers_and_closures(debug):
    code = """
        def main(text: str) -> int:
            scale = 2
            parse: Callable[[str], int] = lambda digits: int(digits) * scale
            try:
                return parse(text)
            except ValueError:
                return -1
    """
    stop, where, result = debug("c", "where", "c", inputs=["x"], code=code)
    assert stop.startswith("ValueError") and "-> lambda at code.py:3" in where
    assert result == "-1\n"


def test_quitting_puts_the_modes_back(cli):
    script = """
        def f(x):
            with torch.no_grad():
                return x + 1
        :debug f(torch.ones(1))
        break add
        continue
        quit
        :modes
    """
    assert "grad               True" in cli(stdin=script).out
    assert state.modes.grad


@pytest.mark.parametrize(
    ("command", "complaint"),
    [
        ("b 4", "reaches no code at code.py:4"),
        ("b nothing", "no function of this call and no operator"),
        ("delete 3", "no breakpoint 3"),
        ("p absent", "'absent' is not defined"),
        ("p x = 1", "cannot assign"),
        ("jump", "no command 'jump'"),
    ],
)
def test_mistakes_do_not_end_the_session(debug, command, complaint):
    assert debug(command, "c")[-1] == "0.0\n"
    assert complaint in debug.outcome.err

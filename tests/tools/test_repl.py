import pytest

import embervm as torch
from embervm.tools.repl.loop import Repl, is_complete

# Entries, and under each what it prints.
SESSIONS = {
    "values": """
        >>> x = torch.arange(4.0).view(2, 2)
        >>> x @ x
        tensor([[ 2.,  3.],
                [ 6., 11.]])
        >>> _.sum().item(), x.shape
        (22.0, [2, 2])
        >>> (x + 1).tolist()
        [[1.0, 2.0], [3.0, 4.0]]
        >>> x.dtype
        torch.float32
        >>> (1 << 62) * len("ab")
        -9223372036854775808
    """,
    "types persist": """
        >>> limit: Optional[int] = None
        >>> limit = 3
        >>> limit = None
        >>> limit = "three"
        error: 'limit' must be Optional[int], but is str
        >>> n = 1
        >>> n = "now text"
        >>> :type [n]
        List[str]
    """,
    "an empty container takes its type from its first use": """
        >>> items = []
        >>> items
        []
        >>> items.append(1)
        >>> alias = items
        >>> alias.append(2)
        >>> items
        [1, 2]
        >>> items.append("a")
        error: aten::append
        >>> seen = set()
        >>> seen.add("a")
        >>> seen
        {'a'}
    """,
    "variables of loops and branches": """
        >>> for i in range(3): last = i / 2
        >>> i, last
        (2, 1.0)
        >>> if last > 5: never = 1
        >>> never
        error: 'never' is not defined
        >>> del i
        >>> i
        error: 'i' is not defined
    """,
    "redefinition reaches callers": """
        >>> def g(n: int): return n + 1
        >>> def f(n: int = 2): return g(n) * scale
        error: 'scale' is not defined
        >>> scale = 10
        >>> def f(n: int = 2): return g(n) * scale
        >>> f()
        30
        >>> def g(n: int): return n + 2
        >>> scale = 100
        >>> f()
        400
        >>> def g(n: int) -> int: return "wrong"
        error: the result must be int, but is str
        >>> f()
        400
        >>> sizes = [1]
        >>> alias = sizes
        >>> def count(): return len(sizes)
        >>> alias.append(2)
        >>> count()
        2
        >>> twice = lambda v: v + v
        >>> twice("ab"), twice(2)
        ('abab', 4)
    """,
    "a failure keeps what came before it": """
        >>> a = 1; a = 2; a = a // 0; a = 4
        ZeroDivisionError
        >>> a
        2
    """,
    "modules": """
        >>> layer = nn.Sequential(nn.Linear(3, 1 + 1), nn.Dropout(1.0))
        >>> layer(torch.ones(3)).detach().abs()
        tensor([0., 0.])
        >>> layer = layer.eval()
        >>> layer.training
        False
        >>> :type layer.forward
        forward(input: Tensor) -> Tensor
    """,
    "imports": """
        >>> import torch.nn.functional as functional
        >>> from math import tau
        >>> from torch import float64, tensor
        >>> functional.relu(tensor([-tau, 1.0], dtype=float64))
        tensor([0., 1.], dtype=torch.float64)
        >>> import os
        error: scripts cannot import 'os'
        >>> from math import nothing
        error: 'math' has no 'nothing' to import
        >>> eval("1")
        error: 'eval' cannot be called from a script
    """,
    "mistaken commands": """
        >>> :nothing
        error: there is no command ':nothing'
        >>> :type
        error: usage: :type EXPRESSION
        >>> :op rleu
        error: no operator matches 'rleu'; the closest are relu
        >>> :load absent.pt
        error: cannot load absent.pt
        >>> return 1
        error: 'return' must be inside a function
    """,
}


@pytest.mark.parametrize("name", SESSIONS)
def test_session(name, engine, capsys):
    repl = Repl(input)
    for exchange in SESSIONS[name].replace("\n        ", "\n").split("\n>>> ")[1:]:
        entry, _, expected = exchange.rstrip().partition("\n")
        succeeded = repl.enter(entry)
        out, err = capsys.readouterr()
        assert (out.rstrip() if succeeded else err[: len(expected) or None]) == expected, entry


def test_classes(cli, engine):
    script = """
        from dataclasses import dataclass, field
        from enum import Enum
        from typing import NamedTuple

        class Counter:
            def __init__(self, start: int = 0):
                self.count = start
            def add(self, step: int):
                self.count += step
            @property
            def doubled(self): return 2 * self.count

        class Eager(Counter):
            def add(self, step: int):
                super().add(step + 1)

        @dataclass
        class Bag:
            name: str
            items: List[int] = field(default_factory=list)

        class Point(NamedTuple):
            x: int
            y: float = 0.5

        class Colour(Enum):
            RED = 1

        counter = Eager(10)
        counter.add(1)
        counter.doubled
        Bag("b"), Point(1), Colour.RED.value
    """
    assert cli(stdin=script) == (0, "24\n(Bag(name='b', items=[]), Point(x=1, y=0.5), 1)\n", "")


def test_piped_input_stops_at_the_first_error(cli):
    status, out, err = cli("repl", stdin="1 + 1\n:type 1\nx = 0\n1 // x\nprint('not reached')\n")
    assert (status, out) == (1, "2\nint\n")
    assert err.startswith("ZeroDivisionError") and '"<stdin>", line 4' in err


def test_a_colon_inside_a_string_is_no_command(cli):
    assert cli(stdin='text = """\n:quit\n"""\nlen(text)').out == "7\n"


def test_looking_at_code_does_not_run_it(cli):
    out = cli(stdin="x = torch.ones(1)\n:type x.add_(1)\n:ir x.add_(1)\n:dis x.add_(1)\nx").out
    assert "aten::add_.Scalar(%x" in out
    assert " 3 [Tensor, int, int]\n" in out
    assert out.startswith("Tensor\n") and out.endswith("tensor([1.])\n")


def test_op_modes_time_and_help(cli):
    script = ":op dropout\ntorch.set_grad_enabled(False)\n:modes\n:time 1 + 1\n:help"
    status, out, _ = cli(stdin=script)
    assert status == 0
    assert "[Tensor, float, bool] -> [Tensor]" in out and "nondeterministic_seeded" in out
    assert ["grad", "False"] in [line.split() for line in out.splitlines()]
    assert "best of" in out and ":debug CODE" in out


def test_save_and_load(cli, policy):
    script = """
        def scaled(x: Tensor, by: float = 2.0): return x * by
        gain = 3.0
        :save f.pt scaled
        :save copy.pt
        :save session.py
    """
    assert cli("repl", policy, stdin=script).status == 0
    assert torch.jit.load("f.pt")(torch.ones(1)).tolist() == [2.0]
    again = ":load session.py\n:load copy.pt twin\nx = scaled(torch.ones(4), gain)\n"
    assert cli(stdin=again + "torch.equal(model(x), twin(x))").out.endswith("True\n")


@pytest.mark.parametrize(
    "text",
    ["x = 1", "x = = 1", "if x: y", "def f():\n    pass\n    ", ":dis f(", "(1,\n2)", "'open"],
)
def test_complete_entries(text):
    assert is_complete(text)


@pytest.mark.parametrize(
    "text", ["f(1,", "if x:", "if x:  # why", "if x:\n    y", "@no_grad()", "s = '''a\n", "1 + \\"]
)
def test_entries_that_go_on(text):
    assert not is_complete(text)

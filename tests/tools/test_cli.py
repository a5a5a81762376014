import json
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import embervm as torch
from embervm import Tensor, nn

OBSERVATION = [[0.0, 0.0, 0.1, 0.0]]
BODY = "-> Tensor:\n"  # what precedes the body of the example's `forward`
KINDS = """
    from typing import NamedTuple

    class Size(NamedTuple):
        width: int
        height: int

    def mixed(x: Tensor, n: int = 2, label: str = "none", mask: Optional[Tensor] = None):
        return {label: x * n if mask is None else x * mask}

    def nested(batch: Dict[str, Tensor], pair: Tuple[List[Tensor], float]):
        return batch["a"] + pair[0][0] * pair[1]

    def area(size: Size, names: Dict[int, str]):
        return names[size.width * size.height]

    def same(x: Tensor):
        return x
"""


@pytest.fixture
def expected(policy):
    return torch.jit.load(policy)(np.array(OBSERVATION, np.float32))


def test_the_module_runs_as_a_program(policy):
    command = [sys.executable, "-m", "embervm", "run", policy, "-", "--json"]
    done = subprocess.run(
        command,
        input=json.dumps(OBSERVATION),
        capture_output=True,
        text=True,
        cwd=policy.parents[1],
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert np.shape(json.loads(done.stdout)) == (1, 1)


@pytest.mark.parametrize(
    "word",
    [
        str(OBSERVATION),
        f"observation={OBSERVATION}",
        "torch.eye(4)[2:3] / 10",
        "x.npy",
        "double.npy:float32",
        "named.npz",
        "unnamed.npz",
        "x.json",
        "named.json",
        "windows.json",
    ],
)
def test_inputs(cli, policy, expected, word):
    array = np.array(OBSERVATION, np.float32)
    np.save("x.npy", array)
    np.save("double.npy", array.astype(">f8"))
    np.savez("named.npz", observation=array)
    np.savez("unnamed.npz", array)
    Path("x.json").write_text(json.dumps(OBSERVATION))
    Path("named.json").write_text(json.dumps({"observation": OBSERVATION}), "utf-8-sig")
    Path("windows.json").write_text(json.dumps(OBSERVATION, indent=1), "utf-16", newline="\r\n")
    status, out, _ = cli("run", policy, word, "--json")
    assert status == 0
    np.testing.assert_allclose(json.loads(out), expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("words", "result"),
    [
        (["mixed", "[1, 2]"], {"none": [2, 4]}),
        (["mixed", "0.1", "-1", "7"], {"7": -0.1}),
        (["mixed", "-0.1", "1", "a=b.json:int"], {"a=b.json:int": -0.1}),
        (["mixed", "label=x", "mask=[0, 1]", "x=[3, 3]"], {"x": [0, 3]}),
        (["nested", '{"a": [1.0]}', "[[[2.0]], 3]"], [7.0]),
        (["nested", '{"batch": {"a": [1.0]}, "pair": [[[2.0]], 3]}'], [7.0]),
        (["area", '{"height": 2, "width": 3}', '{"6": "six"}'], "six"),
        (["same", '["NaN", "-Infinity", 1]'], ["NaN", "-Infinity", 1.0]),
        (["same", "[1+2j]"], [[1.0, 2.0]]),
    ],
)
def test_inputs_take_the_form_of_their_parameters(cli, source, words, result):
    status, out, err = cli("run", source(KINDS), "--json", "--method", *words)
    assert (status, err) == (0, "")
    assert json.loads(out) == result


def test_random_inputs_follow_the_seed(cli, policy):
    first, second, third = (cli("run", policy, "random:3x4", "--seed", n, "--json") for n in "112")
    assert first == second != third
    assert np.shape(json.loads(first.out)) == (3, 1)


def test_outputs(cli, policy, source, expected):
    assert cli("run", policy, OBSERVATION).out == f"{torch.from_numpy(expected)}\n"
    assert cli("run", policy, OBSERVATION, "-o", "y.npy") == (0, "", "")
    np.testing.assert_allclose(np.load("y.npy"), expected, rtol=1e-6)
    code = source("def f(x): return {'file': (x, 2.5), 'b': (x.bfloat16(), 1.0)}")
    for name in ("y.npz", "y.json"):
        cli("run", code, "[1.0]", "-o", name)
    arrays = {name: array.tolist() for name, array in np.load("y.npz").items()}
    assert arrays == {"file.0": [1.0], "file.1": 2.5, "b.0": [1.0], "b.1": 1.0}
    assert json.loads(Path("y.json").read_text()) == {"file": [[1.0], 2.5], "b": [[1.0], 1.0]}
    assert "4 parts" in cli("run", code, "[1.0]", "-o", "y.npy").err


def test_a_method_of_a_submodule(cli, policy):
    bias = torch.jit.load(policy).hidden.bias.tolist()
    out = cli("run", policy, "-m", "hidden", "[0, 0, 0, 0]:float32", "--json").out
    assert json.loads(out) == pytest.approx(bias)


def test_hooks_and_eval_mode(cli):
    def add_one(module, inputs: tuple[Tensor], output: Tensor) -> Tensor:
        return output + 1

    model = nn.Dropout(1.0)
    model.register_forward_hook(add_one)
    torch.jit.script(model).save("m.pt")
    assert cli("run", "m.pt", "[5.0]").out == "tensor([1.])\n"
    assert cli("run", "m.pt", "[5.0]", "--eval").out == "tensor([6.])\n"


def test_a_source_file_as_a_script_and_as_a_library(cli, source):
    code = source('''
        """Text before the imports."""
        import torch

        @torch.jit.script
        def triple(n: int) -> int:
            print("called")
            return helper(n)

        def helper(n: int): return FACTOR * n

        FACTOR = 3

        if __name__ == "__main__":
            print(triple(2))
    ''')
    assert cli("run", code) == (0, "called\n6\n", "")
    assert cli("run", code, "-m", "triple", 5, "--json") == (0, "15\n", "called\n")
    assert "choose with --method: triple, helper" in cli("run", code, 5).err


@pytest.mark.parametrize(
    ("words", "status", "complaint"),
    [
        ([], 2, "forward(observation: Tensor) -> Tensor"),
        (["[1.0]", "[2.0]"], 2, "too many arguments"),
        (["x=[1.0]"], 2, "forward(observation: Tensor) -> Tensor"),
        (["[[1.0, 2.0], [3.0]]"], 2, "does not make a tensor"),
        (['["1,5"]'], 2, 'the input has "1,5"'),
        (["[1.0, null]"], 2, "the input has null"),
        (["[1.0,"], 2, "never closed"),
        (["random:big"], 2, "is not a shape"),
        (["bad.npy"], 2, "cannot read bad.npy"),
        (["bad.npz"], 2, "cannot read bad.npz"),
        (["bad.json"], 2, "line 1 column 1"),
        (["bad.csv"], 2, "must be .npy, .npz, .json"),
        (["absent.npy"], 1, "absent.npy: No such file"),
        (["random:1x3"], 1, "with observation = float32[1, 3]"),
        (["[0.0, 0, 0, 0]:float64"], 1, "To convert an input"),
        (["-m", "backward"], 2, "choose with --method: forward"),
        (["random:4", "-o", "y.txt"], 2, "must be .npy or .npz or .json"),
    ],
)
def test_mistakes_get_a_message(cli, policy, words, status, complaint):
    for kind in ("npy", "npz", "json", "csv"):
        Path(f"bad.{kind}").write_text("one, two")
    outcome = cli("run", policy, *words)
    assert (outcome.status, outcome.out) == (status, "")
    assert complaint in outcome.err and "Traceback" not in outcome.err


@pytest.mark.parametrize(
    "command", ["run", "inspect", "check", "dis", "graph", "profile", "debug", "repl"]
)
def test_a_file_that_is_no_archive(cli, command):
    Path("notes.pt").write_text("hello")
    assert cli(command, "notes.pt") == (
        1,
        "",
        "error: cannot load notes.pt: it is not a zip file, as PyTorch's model files are\n",
    )
    assert cli(command, "--help").out.startswith(f"usage: embervm {command}")


def test_inspect(cli, policy):
    found = json.loads(cli("inspect", policy, "--json").out)
    assert found["methods"] == ["forward(observation: Tensor) -> Tensor"]
    assert (found["parameter_count"], found["buffer_count"]) == (4 * 16 + 16 + 16 + 1, 4)
    assert found["operators"]["aten::tanh"] == 2
    assert (
        "├─ hidden: Linear  weight float32[16, 4], bias float32[16]" in cli("inspect", policy).out
    )


def test_check_lists_every_missing_operator(cli, policy, edited_policy):
    assert cli("check", policy) == (0, "ok: 3 functions verified, and no operator is missing\n", "")
    branch = "    if torch.dim(observation):\n      pass\n    else:\n"
    branch += "      a = ops.mine.first(1)\n      b = torch.second(a)\n"
    path = edited_policy(BODY, BODY + branch)
    status, out, _ = cli("check", path, "--json")
    found = json.loads(out)
    assert (status, found["missing_operators"]) == (1, ["aten::second", "mine::first"])
    assert found["problems"][0]["file"] == "code/__torch__.py"
    assert cli("run", path, OBSERVATION).status == 0


class Noisy(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.ones(5)

    @torch.jit.export
    def __getstate__(self):
        return self.weight, self.training

    @torch.jit.export
    def __setstate__(self, state: tuple[Tensor, bool]):
        print("RAN")
        self.weight, self.training = state

    def forward(self, x: Tensor):
        return x + self.weight


@pytest.mark.parametrize("command", ["inspect", "check", "dis", "graph"])
def test_looking_runs_none_of_the_archives_code(cli, edited_policy, command):
    torch.jit.script(Noisy()).save("noisy.pt")
    assert "RAN" in cli("run", "noisy.pt", "1.0").out
    status, out, err = cli(command, "noisy.pt")
    assert status == 0 and "RAN" not in out + err

    constant = "  size : Final[int] = len([print('RAN')])\n  def forward"
    status, out, err = cli(command, edited_policy("  def forward", constant))
    assert (status, out) == (1, "") and "must be plain data" in err


@pytest.mark.parametrize("command", ["run", "dis", "graph", "profile", "debug"])
def test_an_archives_text_cannot_drive_the_terminal(cli, edited_policy, command):
    path = edited_policy(BODY, BODY + '    print("\x1b[2J\\"]; evil [label=&amp;\\\\N")\n')
    inputs = [] if command in ("dis", "graph") else [OBSERVATION]
    status, out, err = cli(command, path, *inputs, stdin="list\ncontinue\n")
    assert status == 0 and "\x1b" not in out + err and "x1b[2J" in out


@pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")
def test_graphviz_draws_an_archives_text_as_it_is(cli, edited_policy):
    path = edited_policy(BODY, BODY + "    print('\"]; evil [label=&lt;<b>')\n")
    assert cli("graph", path, "-o", "g.svg").status == 0
    texts = [e.text for e in ElementTree.parse("g.svg").iter("{http://www.w3.org/2000/svg}text")]
    assert "'\"]; evil [label=&lt;<b>'" in texts and texts.count("tanh") == 2


def test_graph(cli, policy, monkeypatch):
    assert "self.hidden.weight" in cli("graph", policy).out
    assert "Linear.forward" in cli("graph", policy, "--calls").out
    monkeypatch.setenv("PATH", "")
    assert "needs Graphviz" in cli("graph", policy, "-o", "g.svg").err
    assert cli("graph", policy, "-o", "g.dot").status == 0
    assert Path("g.dot").read_text("utf-8").startswith("digraph {")


def test_dis(cli, policy):
    assert "CALL" in cli("dis", policy).out
    assert "CALL" not in cli("dis", policy, "-O").out
    assert cli("dis", policy, "--ir").out.startswith("graph __torch__.Policy.forward(")


def test_profile(cli, policy):
    summary = json.loads(cli("profile", policy, "random:2x4", "--json", "--trace", "t.json").out)
    calls = {row["name"]: row["calls"] for row in summary["operators"]}
    assert calls == {"aten::div": 1, "aten::linear": 2, "aten::tanh": 2, "aten::mul": 1}
    assert sum(row["calls"] for row in summary["lines"]) == 6
    whole, *parts = json.loads(Path("t.json").read_text())["traceEvents"]
    assert whole["name"] == "Policy.forward"
    assert [event["name"] for event in parts[:3]] == ["aten::div", "Linear.forward", "aten::linear"]
    assert all(e["ts"] + e["dur"] <= whole["dur"] + 1e-3 for e in parts)
    assert "aten::linear" in cli("profile", policy, "random:2x4").out


def test_ops(cli):
    assert "aten::conv2d" in cli("ops").out.split()
    found = json.loads(cli("ops", "set_grad_enabled", "aten::conv?d", "--json").out)
    assert list(found) == ["aten::set_grad_enabled", "aten::conv1d", "aten::conv2d", "aten::conv3d"]
    [facts] = found["aten::set_grad_enabled"]
    assert (facts["pops"], facts["pushes"], facts["writes"]) == (["bool"], [], ["grad"])


UNBOUNDED = """
    def spin() -> int:
        while True:
            pass

    def grab() -> Tensor:
        return torch.ones(10_000_000_000)
"""


@pytest.mark.parametrize("command", ["run", "profile"])
def test_limits_stop_a_call(cli, source, command):
    status, _, err = cli(command, source(UNBOUNDED), "-m", "spin", "--seconds", "0.1")
    assert status == 1 and "time limit of 0.1 s" in err
    status, _, err = cli(command, source(UNBOUNDED), "-m", "grab", "--memory", "1.5GiB")
    assert status == 1 and "memory limit of 1.5 GiB" in err


def test_limits_stop_an_entry_of_the_repl(cli, source):
    status, out, err = cli("repl", source(UNBOUNDED), "--memory", "500M", stdin="1 + 1\ngrab()\n")
    assert status == 1 and "2" in out and "memory limit of 500 MiB" in err


@pytest.mark.parametrize("flag", [("--seconds", "0"), ("--seconds", "soon"), ("--memory", "5X")])
def test_a_limit_must_be_an_amount(cli, policy, flag):
    status, _, err = cli("inspect", policy, *flag)
    assert status == 2 and repr(flag[1]) in err

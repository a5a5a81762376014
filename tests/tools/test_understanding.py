"""What the tools tell of a model that one did not write."""

import io
import json
import zipfile

import numpy as np
import pytest

import embervm
from embervm import nn


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(5, 2)
        self.head = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))

    def forward(self, ids, shifts: tuple[embervm.Tensor, embervm.Tensor]):
        return self.head(self.table(ids)) + shifts[0]


@pytest.fixture
def tagger(tmp_path):
    """An archive with the examples of a trace, as PyTorch stores them."""
    embervm.jit.script(Tagger()).save(path := tmp_path / "tagger.pt")
    examples = {"forward": [embervm.tensor([1, 4, 2]), (embervm.ones(2), embervm.ones(1).double())]}
    embervm.save(examples, saved := io.BytesIO())
    with zipfile.ZipFile(path, "a") as archive, zipfile.ZipFile(saved) as checkpoint:
        top = archive.namelist()[0].partition("/")[0]
        for name in checkpoint.namelist():
            if rest := name.partition("/data")[2]:
                data = checkpoint.read(name) if rest == ".pkl" else b""
                archive.writestr(f"{top}/traced_inputs{rest}", data)
    embervm.jit.load(io.BytesIO(path.read_bytes())).save(path)
    return path


def test_inspect_shows_the_recorded_inputs(cli, tagger):
    shown = cli("inspect", tagger).out
    assert "Inputs\n  ids: int64[3]\n  shifts: (float32[2], float64[1])\n" in shown


@pytest.mark.torch
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_the_shapes_of_pytorchs_own_trace(cli):
    import torch

    torch.jit.trace(torch.nn.Linear(3, 2), torch.ones(5, 3)).save("traced.pt")
    assert "input: float32[5, 3]" in cli("inspect", "traced.pt").out
    assert np.shape(json.loads(cli("run", "traced.pt", "random", "--json").out)) == (5, 2)


def test_run_makes_random_inputs_of_the_recorded_shapes(cli, tagger, policy):
    calls = [
        ["[0, 3, 3]", "random"],
        ["random"],
        ["random", "random"],
        ["[1, 4, 2]", "shifts=random"],
    ]
    results = [json.loads(cli("run", tagger, *words, "--json", "--seed=1").out) for words in calls]
    assert {np.shape(result) for result in results} == {(3, 2)}
    assert results[0] != results[1] == results[2] != results[3]
    assert "the input `random`" in cli("run", tagger).err
    refused = cli("run", policy, "random")
    assert refused.status == 2 and "records no such input" in refused.err


def test_profile_by_module(cli, tagger):
    found = json.loads(cli("profile", tagger, "random", "--json").out)
    modules = {row["name"]: row for row in found["modules"]}
    assert {name: (row["type"], row["calls"]) for name, row in modules.items()} == {
        "table": ("Embedding", 1),
        "head": ("Sequential", 1),
        "head.0": ("Linear", 1),
        "head.1": ("Linear", 1),
    }
    parts = sum(modules[name]["own_seconds"] for name in ("head", "head.0", "head.1"))
    assert modules["head"]["seconds"] == pytest.approx(parts)
    assert "head.1" in (shown := cli("profile", tagger, "random").out) and "mangle" not in shown


def test_the_debugger_stops_at_a_layer(cli, tagger):
    shown = cli("debug", tagger, "random", stdin="break head.1\ncontinue\nwhere\n").out
    assert "-> Linear.forward of layer head.1 at" in shown and "head.0" not in shown


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        ("print(model.code)", "def forward(self"),
        ("print(model.head[1].code)", "torch.linear("),
        ("dir(model)", "'forward', 'graph', 'head'"),
        ("'sum' in dir(torch.ones(1)), 'model' in dir()", "(True, True)"),
        ("help(model)", "Tagger\n  forward(ids: Tensor"),
        ("help(torch.conv2d)", "aten::conv2d(Tensor input"),
        ("help(F.softmax)", "softmax(input"),
        ("model.state_dict()", "{'table.weight': tensor("),
        ("model.table.state_dict()['weight'].shape", "[5, 2]"),
        ("for k, v in model.state_dict().items(): print(k, v.shape)", "head.1.bias [2]"),
        ("sum([p.numel() for p in model.parameters()])", "22"),
        ("model.load_state_dict(model.state_dict())", "All keys matched"),
        (":load x.npz\nmodel.table(data['ids']).shape", "data['ids']: int64[4]\n[4, 2]"),
    ],
)
def test_the_repl_answers(cli, tagger, entry, expected):
    np.savez("x.npz", ids=np.arange(4))
    outcome = cli("repl", tagger, stdin=entry + "\n")
    assert expected in outcome.out, outcome.err


def test_ipython_shows_schemas_and_short_errors(capsys, policy, monkeypatch, tmp_path):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    shell = pytest.importorskip("IPython").InteractiveShell(
        user_ns={"torch": embervm}, colors="nocolor"
    )
    shell.run_cell("torch.conv2d?")
    assert "aten::conv2d(Tensor input" in capsys.readouterr().out
    shell.run_cell(f"torch.jit.load({str(policy)!r})(torch.ones(3))")
    shown = capsys.readouterr().out
    assert "Script call stack" in shown and shown.count("\nFile ") <= 2

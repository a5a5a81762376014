"""The commands on `.pt2` files and checkpoints."""

import argparse
import json

import exports
import numpy as np
import pytest

import embervm


def test_run_takes_inputs_or_the_files_own(cli):
    (x,), _, result, _ = exports.calls("layers")[0]
    for inputs in ([json.dumps(x.tolist())], []):
        found = json.loads(cli("run", exports.path("layers"), *inputs, "--json").out)
        np.testing.assert_allclose(found, result.tolist(), rtol=1e-5)
    assert "the argument x has size 2" in cli("run", exports.path("layers"), "random:4x2").err


def test_inspect_shows_the_inputs(cli):
    found = json.loads(cli("inspect", exports.path("sizes"), "--json").out)
    symbol = found["inputs"]["x"].removeprefix("float32[").removesuffix("]")
    assert found["inputs"]["longer"] == f"float32[{symbol} + 1]"
    assert f"where 3 <= {symbol} <= 8" in cli("inspect", exports.path("sizes")).out


def test_check_lists_what_is_missing(cli):
    assert cli("check", exports.path("control")).status == 0
    status, out, _ = cli("check", exports.path("custom"))
    assert status == 1 and "missing operators: fixtures::accumulate" in out


@pytest.mark.parametrize(
    ("command", "stdin", "shown"),
    [
        ("dis", "", "aten::linear"),
        ("graph", "", "relu"),
        ("profile", "", "aten.linear.default"),
        ("debug", "next\nnext\ncontinue\n", "aten.linear.default"),
        ("repl", "model(torch.ones(3, 3)).size()\n", "[3, 3]"),
    ],
)
def test_each_command_takes_an_exported_program(cli, command, stdin, shown):
    status, out, _ = cli(command, exports.path("layers"), stdin=stdin)
    assert status == 0 and shown in out


def test_inspect_lists_a_checkpoint(cli):
    state = {"w\x1b": embervm.ones(2, 3).bfloat16()}
    embervm.save({"model": state, "best": state, "args": argparse.Namespace(rate=0.5)}, "c.pt")
    found = json.loads(cli("inspect", "c.pt", "--json").out)
    assert found["entries"][0] == {"key": "model.w\x1b", "dtype": "bfloat16", "shape": [2, 3]}
    out = " ".join(cli("inspect", "c.pt").out.split())
    assert "1 tensor with 6 values" in out and "\x1b" not in out
    assert "best <the same as model> args <argparse.Namespace> args.rate 0.5" in out

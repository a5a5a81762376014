"""Errors name the layer and the author's line; a loaded archive keeps what tells them."""

import io
import pickle
import traceback
import zipfile

import pytest
from archives import zipped

import embervm
from embervm import nn

CODE = """class Net(Module):
  __parameters__ = []
  training : bool
  def forward(self: __torch__.Net, x: Tensor) -> Tensor:
    note = "é"
    y = torch.relu(x)
    return torch.matmul(y, y)
"""
AUTHORS = "def forward(self, x):  # é\n    return x.relu() @ x\n"
STACK = "/lib/torch/functional.py(9): matmul\n/home/net.py(41): forward\n"


def archive(debug):
    state = b"\x80\x02c__torch__\nNet\n)\x81}(X\x08\x00\x00\x00training\x88ub."
    members = {"data.pkl": state, "constants.pkl": pickle.dumps((), 2), "version": b"3"}
    members |= {"code/__torch__.py": CODE.encode(), "code/__torch__.py.debug_pkl": debug}
    return embervm.jit.load(zipped({f"m/{name}": data for name, data in members.items()}))


def marks(source, start=0, end=0):
    at = CODE.encode().index(b"torch.matmul")
    return (0, (source, 0, 0), 0), (at, (source, start, end), 1)


def note_of(model, *args):
    with pytest.raises(RuntimeError) as caught:
        model(*args)
    return caught.value.__notes__[0]


SPAN = AUTHORS.encode().index(b"x.relu"), len(AUTHORS.encode()) - 1
AUTHORED = 'File "net.py", line 41, in forward\n    return x.relu() @ x\n           ^^^^^^^^^^^^'
TABLE = "FORMAT_WITH_STRING_TABLE", ("net.py", *AUTHORS.splitlines(keepends=True))


@pytest.mark.parametrize(
    ("debug", "expected"),
    [
        (marks((AUTHORS, "net.py", 40), *SPAN), AUTHORED),
        ((*TABLE, marks(([1, 2], 0, 40), *SPAN)), AUTHORED),
        (marks((STACK, None, 0)), '"/home/net.py", line 41, in forward\n    return torch.matmul'),
        (marks(("\x1b[2J", "\x1b", 1)), 'File "\\x1b", line 1, in forward\n    \\x1b[2J'),
    ],
)
def test_an_error_shows_the_authors_line_also_after_saving(debug, expected, engine):
    model = archive(pickle.dumps(debug, 2))
    for each in (model, embervm.jit.load(io.BytesIO(model.save_to_buffer()))):
        assert expected in note_of(each, embervm.ones(2, 3))
        assert each(embervm.ones(1, 1)).item() == 1


@pytest.mark.parametrize(
    "debug",
    [b"", b"cos\nsystem\n.", *(pickle.dumps(d, 2) for d in (1, [1], marks(1), marks((1, 2, 3))))],
)
def test_damaged_debug_information_is_passed_over(debug):
    assert 'File "code/__torch__.py", line 7' in note_of(
        model := archive(debug), embervm.ones(2, 3)
    )
    assert "debug_pkl" in str(zipfile.ZipFile(io.BytesIO(model.save_to_buffer())).namelist())


class Outer(nn.Module):
    def __init__(self):
        super().__init__()
        self.estimator = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2), nn.Linear(2, 2))

    def forward(self, x):
        return self.estimator(x)


@pytest.mark.parametrize("compile_", [embervm.jit.script, lambda m: embervm.jit.trace(m, X)])
def test_an_error_names_the_layer_and_has_no_frames_of_the_engines(compile_, engine):
    compiled = compile_(Outer())
    for model in (compiled, embervm.jit.load(io.BytesIO(compiled.save_to_buffer()))):
        model.estimator[2].weight = nn.Parameter(embervm.ones(2, 5))
        with pytest.raises(RuntimeError) as caught:
            model(X)
        assert "of layer estimator.2\n" in caught.value.__notes__[0]
        files = [frame.filename for frame in traceback.extract_tb(caught.value.__traceback__)]
        assert not [name for name in files if "vm/engines" in name or "ops/kernels" in name]


X = embervm.ones(1, 2)


@pytest.mark.torch
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_pytorch_reads_what_a_loaded_archive_keeps():
    import torch

    def resaved(compiled):
        ours = embervm.jit.load(io.BytesIO(compiled.save_to_buffer()))
        assert (
            'linear.py", line' in (note := note_of(ours, embervm.ones(3))) and "code/" not in note
        )
        return io.BytesIO(ours.save_to_buffer())

    model = torch.nn.Sequential(torch.nn.ReLU(), torch.nn.Linear(2, 2))
    with pytest.raises(RuntimeError, match=r"(?s)original code.*F\.linear\(input"):
        torch.jit.load(resaved(torch.jit.script(model)))(torch.ones(3))
    traced = torch.jit.load(resaved(torch.jit.trace(model, torch.ones(7, 2))), _restore_shapes=True)
    assert "Float(7, 2" in str(traced.graph)

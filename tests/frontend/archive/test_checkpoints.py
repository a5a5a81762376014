import argparse
import fractions
import io
import pickle
from collections import OrderedDict

import pytest
from archives import plain, zipped

import embervm
from embervm.jit import ArchiveError


def contents(torch):
    whole = torch.arange(12.0)
    kinds = torch.bfloat16, torch.float16, torch.complex64, torch.bool, torch.int8, torch.uint16
    return {
        "state": OrderedDict(whole=whole, part=whole[2:].view(2, 5).t(), none=whole[:0]),
        "parameter": torch.nn.Parameter(torch.ones(2)),
        "kinds": [torch.ones(2).to(kind) for kind in kinds],
        "scalar": torch.tensor(-0.0),
        "facts": (2**70, -(2**31) - 1, 2**31, 1j, "né", b"\xff", b"", {3}, None, True),
        "names": [torch.Size([2]), torch.float64, torch.device("cpu")],
    }


def check(loaded, torch):
    assert plain(loaded) == plain(contents(torch))
    assert type(loaded["state"]) is OrderedDict and type(loaded["parameter"]) is torch.nn.Parameter
    loaded["state"]["whole"][2] = 50
    assert loaded["state"]["part"][0, 0] == 50


def saved(value, library=embervm, **options):
    library.save(value, stream := io.BytesIO(), **options)
    stream.seek(0)
    return stream


def test_a_checkpoint_survives():
    check(embervm.load(saved(contents(embervm)), weights_only=True), embervm)


@pytest.mark.torch
def test_pytorch_loads_a_checkpoint():
    import torch

    check(torch.load(saved(contents(embervm)), weights_only=True), torch)


@pytest.mark.torch
@pytest.mark.parametrize("is_zip", [True, False])
def test_a_checkpoint_of_pytorch_loads(is_zip):
    import torch

    value = contents(torch)
    value["state"]._metadata = {"": {"version": 1}}
    value["scalar"].note = "an attribute"
    stream = saved(value, torch, _use_new_zipfile_serialization=is_zip)
    check(embervm.load(stream), embervm)
    for damaged in (stream.getvalue()[:-5], stream.getvalue()[:400]):
        with pytest.raises(ArchiveError):
            embervm.load(io.BytesIO(damaged))
    with pytest.raises(ArchiveError, match="it is a checkpoint"):
        embervm.jit.load(io.BytesIO(stream.getvalue()))


def legacy(value):
    parts = 119547037146038801333356, 1001, {"little_endian": True}, value, []
    return io.BytesIO(b"".join(pickle.dumps(part, 2) for part in parts))


def test_the_legacy_layout_loads():
    assert embervm.load(legacy({"epoch": 3})) == {"epoch": 3}


@pytest.mark.parametrize("pack", [legacy, lambda v: zipped({"c/data.pkl": pickle.dumps(v, 2)})])
def test_other_classes_are_refused_by_name(pack):
    with pytest.raises(ArchiveError, match=r"argparse\.Namespace.*fractions\.Fraction"):
        embervm.load(pack([argparse.Namespace(rate=fractions.Fraction(1, 3))]), weights_only=False)


def test_other_classes_are_not_saved():
    with pytest.raises(ArchiveError, match=r"Linear.*state_dict"):
        saved({"model": embervm.nn.Linear(1, 1)})


def test_each_kind_of_file_is_named_at_the_wrong_door():
    with pytest.raises(ArchiveError, match="it is a checkpoint"):
        embervm.jit.load(saved([1]))
    with pytest.raises(ArchiveError, match="weights_only"):
        embervm.load(saved(embervm.jit.script(embervm.nn.ReLU())), weights_only=True)

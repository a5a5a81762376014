import argparse
import copy
import io
import json
import pickle
import sys
from collections import Counter, OrderedDict, defaultdict, deque, namedtuple
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from fractions import Fraction
from pathlib import Path, PureWindowsPath
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest
from archives import plain, zipped

import embervm
from embervm.jit import ArchiveError
from embervm.serialization import Record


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


def modern(value, protocol=2):
    return zipped({"c/data.pkl": pickle.dumps(value, protocol)})


def plain_values():
    fields = np.dtype([("box", "f4", (2,)), ("label", "U3")])
    return [
        *(np.float64(0.5), np.float32(2), np.int8(-3), np.bool_(True), np.complex128(1j)),
        *(np.str_("né"), np.str_(""), np.bytes_(b"a"), np.datetime64("2020-01-02"), np.dtype("f2")),
        *(np.arange(6).reshape(2, 3).T, np.ones((0, 2)), np.array(["a", "bc"]), np.ones(2, fields)),
        *(np.array(1.5), np.ones(2, ml_dtypes.bfloat16), np.array([3], "m8[5s]")),
        *(bytearray(b"\xff"), bytearray(), frozenset({1}), range(1, 9, 2), slice(None, 2), ...),
        *(defaultdict(list, a=[1]), defaultdict(), Counter("aab"), deque([1], 5), deque()),
        *(datetime(2020, 1, 2, tzinfo=UTC), timedelta(3), Path("a/b"), PureWindowsPath("c:/d")),
        *(Fraction(1, 3), Decimal("1.50"), np.arange(12).reshape(2, 3, 2).transpose(1, 0, 2)),
    ]


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_plain_values_are_rebuilt(protocol):
    assert repr(embervm.load(modern(plain_values(), protocol))) == repr(plain_values())


@pytest.mark.parametrize("is_zip", [True, False])
@pytest.mark.parametrize("library", ["embervm", pytest.param("torch", marks=pytest.mark.torch)])
def test_plain_values_are_saved(library, is_zip):
    library, options = __import__(library), {"_use_new_zipfile_serialization": is_zip}
    value = plain_values(), contents(embervm), argparse.Namespace(rate=0.1)
    values, tensors, arguments = library.load(saved(value, **options), weights_only=False)
    assert repr(values) == repr(plain_values()) and vars(arguments) == {"rate": 0.1}
    check(tensors, library)


def test_an_array_that_is_held_twice_stays_one():
    first, second = embervm.load(modern([np.ones(2)] * 2))
    assert first is second and first.flags.writeable


class Settings(dict):
    pass


Point = namedtuple("Point", "x y")


@pytest.mark.parametrize("pack", [legacy, modern])
def test_other_classes_become_records(pack, monkeypatch):
    monkeypatch.setitem(sys.modules, __name__, SimpleNamespace(Settings=Settings, Point=Point))
    given = argparse.Namespace(rate=0.1, name="run"), Settings(depth=3), Point(1, 2)
    arguments, settings, point = embervm.load(pack(given))
    assert type(arguments) is Record and vars(arguments) == {"rate": 0.1, "name": "run"}
    assert repr(arguments) == "<record of argparse.Namespace(rate=0.1, name='run')>"
    assert (settings["depth"], settings.depth, dict(settings)) == (3, 3, {"depth": 3})
    assert tuple(point) == (1, 2)
    assert copy.deepcopy(arguments).rate == embervm.load(saved(arguments)).rate == 0.1


def test_a_record_is_never_called_nor_saved_as_a_call(tmp_path):
    call = f"cos\nmkdir\n(V{tmp_path / 'made'}\ntR.".encode()
    record = embervm.load(zipped({"c/data.pkl": call}), weights_only=False)
    assert record._name == "os.mkdir" and not any(tmp_path.iterdir())
    with pytest.raises(TypeError, match=r"os\.mkdir cannot run"):
        record()
    with pytest.raises(ArchiveError, match=r"record of os\.mkdir"):
        saved(record)


@pytest.mark.parametrize("element", [object, [("a", object)]])
def test_an_array_of_objects_stays_a_record(element):
    assert type(embervm.load(modern(np.zeros(2, element)))) is Record
    with pytest.raises(ArchiveError, match="objects"):
        saved(np.zeros(2, element))


def test_a_record_cannot_pose_as_an_array():
    posing = argparse.Namespace(__array_interface__=np.ones(2).__array_interface__)
    assert not hasattr(embervm.load(modern(posing)), "__array_interface__")


def test_a_quantized_tensor_needs_its_scale():
    storage = b"(Vstorage\nctorch\nQUInt8Storage\nV0\nVcpu\nK\x01tQ"
    tensor = b"ctorch._utils\n_rebuild_tensor_v2\n(" + storage + b"K\x00))tR."
    with pytest.raises(ArchiveError, match="without a scale"):
        embervm.load(zipped({"c/data.pkl": tensor, "c/data/0": b"\0"}))


def test_a_long_range_is_not_spelled_out():
    call = b"cbuiltins\nset\n(cbuiltins\nrange\n(I99999999999\ntRtR."
    assert type(embervm.load(zipped({"c/data.pkl": call}))) is Record


@pytest.mark.parametrize("value", [np.float64(1), argparse.Namespace(), defaultdict(), range(2)])
def test_weights_only_refuses_what_is_no_weight(value):
    with pytest.raises(pickle.UnpicklingError, match=type(value).__module__) as caught:
        embervm.load(modern(value), weights_only=True)
    assert isinstance(caught.value, ArchiveError)


@pytest.mark.torch
@pytest.mark.parametrize("is_zip", [True, False])
def test_a_whole_model_gives_its_weights(is_zip):
    import torch

    layer = torch.nn.TransformerEncoderLayer(4, 2, 4)
    model = torch.nn.Sequential(layer, torch.nn.BatchNorm1d(4), layer)
    model.register_buffer("cache", torch.ones(1), persistent=False)
    loaded = embervm.load(saved(model, torch, _use_new_zipfile_serialization=is_zip))
    assert list(plain(loaded.state_dict()).items()) == list(plain(model.state_dict()).items())
    assert loaded[1].eps == 1e-5 and loaded[0] is loaded[2]
    with pytest.raises(TypeError, match="Sequential cannot run"):
        loaded.eval()(embervm.ones(1))


@pytest.mark.parametrize(
    ("writer", "reader"),
    [
        ("embervm", "embervm"),
        pytest.param("torch", "embervm", marks=pytest.mark.torch),
        pytest.param("embervm", "torch", marks=pytest.mark.torch),
    ],
)
def test_tensors_keep_their_attributes(writer, reader):
    torch = __import__(writer)
    tensor, parameter = torch.ones(2), torch.nn.Parameter(torch.ones(1))
    tensor.note, parameter._frozen, parameter.partner = "kept", True, tensor
    tensor, parameter = __import__(reader).load(
        saved([tensor, parameter], torch), weights_only=True
    )
    assert (tensor.note, parameter._frozen) == ("kept", True) and parameter.partner is tensor


@pytest.mark.torch
def test_an_attribute_cannot_replace_a_tensors_own():
    import torch

    (tensor := torch.ones(2))._array = 5
    with pytest.warns(UserWarning, match="_array"):
        assert embervm.load(saved(tensor, torch)).tolist() == [1, 1]


def test_legacy_checkpoints_follow_one_another_in_a_stream():
    stream = io.BytesIO()
    for count in (1, 2):
        embervm.save(embervm.ones(count), stream, _use_new_zipfile_serialization=False)
    stream.seek(0)
    assert [len(embervm.load(stream)) for _ in range(2)] == [1, 2]
    with pytest.raises(EOFError):
        embervm.load(stream)


def safetensors(dtype="BF16", data=b"\x80\x3f\x00\xc0"):
    header = json.dumps({"w": {"dtype": dtype, "shape": [1, 2], "data_offsets": [0, 4]}}).encode()
    return io.BytesIO(len(header).to_bytes(8, "little") + header + data)


def test_safetensors_load():
    (weight,) = embervm.load(safetensors(), weights_only=True).values()
    assert weight.dtype is embervm.bfloat16 and weight.mul_(2).tolist() == [[2, -4]]
    for damaged in (safetensors(data=b"\0"), safetensors("F32")):
        with pytest.raises(ArchiveError, match="damaged safetensors"):
            embervm.load(damaged)
    with pytest.raises(ArchiveError, match="it is a safetensors file"):
        embervm.jit.load(safetensors())


def test_a_state_dict_may_hold_arrays():
    layer = embervm.nn.Linear(2, 1)
    layer.load_state_dict({"weight": np.array([[1.0, 2.0]])[:, ::-1], "bias": np.ones(1, ">f4")})
    assert layer(embervm.tensor([1.0, 0.0])).item() == 3


def test_other_classes_are_not_saved():
    with pytest.raises(ArchiveError, match=r"Linear.*state_dict"):
        saved({"model": embervm.nn.Linear(1, 1)})


def test_each_kind_of_file_is_named_at_the_wrong_door():
    with pytest.raises(ArchiveError, match="it is a checkpoint"):
        embervm.jit.load(saved([1]))
    with pytest.raises(ArchiveError, match="weights_only"):
        embervm.load(saved(embervm.jit.script(embervm.nn.ReLU())), weights_only=True)

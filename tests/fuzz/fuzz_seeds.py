"""What the fuzzer starts from: the project's own programs, schemas and archives."""

import argparse
import collections
import io
import json
import pickle
import warnings
import zipfile
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import exports
import numpy as np
import saved_programs
from archives import members_of, zipped
from scripts import arguments, define, read_programs

import embervm
from embervm.frontend.archive.container.identify import LEGACY_CHECKPOINT
from embervm.ops.registry import table

_FRONTEND = Path(__file__).parents[1] / "frontend"


class Call(list):
    """Positional arguments, with keywords beside them."""

    def __init__(self, args, keywords):
        super().__init__(args)
        self.keywords = keywords


class Archive(NamedTuple):
    content: bytes
    inputs: object = list  # makes the arguments of `forward`

    @property
    def is_zip(self):
        return self.content.startswith(b"PK")


def _programs():
    paths = sorted((_FRONTEND / "programs").glob("*.txt"))
    return [text for path in paths for _, text in read_programs(path)]


@cache
def sources():
    """A module's `__init__` has to run as Python, so modules are seeds only as archives."""
    return [text.encode() for text in _programs() if "nn." not in text]


@cache
def schemas():
    return sorted({found.text.encode() for found in table.operators()})


def _saved(scripted):
    with warnings.catch_warnings(action="ignore"):  # that PyTorch could not read it
        return scripted.save_to_buffer()


def _checkpoints():
    layer = embervm.nn.Sequential(embervm.nn.Linear(2, 2), embervm.nn.BatchNorm1d(2))
    whole = embervm.arange(6.0)
    quantized = embervm.quantize_per_tensor(whole, 0.5, 1, embervm.quint8)
    plain = {"step": 3, "name": "é", "seen": {1}, "size": whole.shape, "type": whole.dtype}
    for value in (layer.state_dict(), [whole[1::2], whole.view(2, 3).t(), quantized], plain):
        embervm.save(value, stream := io.BytesIO())
        yield Archive(stream.getvalue())
    embervm.save(layer.state_dict(), stream := io.BytesIO())
    yield Archive(zipped(members_of(stream.getvalue()), zipfile.ZIP_DEFLATED).read())
    yield Archive(_legacy_checkpoint())


def _legacy_checkpoint():
    """The layout before zip files: five pickles, then each storage's length and bytes."""
    storage = b"(Vstorage\nctorch\nFloatStorage\nV0\nVcpu\nK\x04NtQ"
    tensor = b"ctorch._utils\n_rebuild_tensor_v2\n(" + storage + b"K\x00K\x04\x85K\x01\x85tR."
    heading = LEGACY_CHECKPOINT, 1001, {}
    pickles = [*(pickle.dumps(value, 2) for value in heading), tensor, pickle.dumps(["0"], 2)]
    return b"".join(pickles) + (4).to_bytes(8, "little") + bytes(16)


@cache
def checkpoints():
    """Those above, and those that hold more than weights."""
    (noted := embervm.nn.Parameter(embervm.ones(2))).note = "tied"
    fields = np.dtype([("box", "f4", (2,)), ("when", "M8[s]")])
    values = [
        {"score": np.float64(0.5), "table": np.eye(2).T, "rows": np.zeros(1, fields), "w": noted},
        [collections.defaultdict(list, a=[range(3)]), collections.deque([1], 2), bytearray(2)],
        [argparse.Namespace(path=Path("a"), part=slice(2)), frozenset([1j]), embervm.strided],
    ]
    found = list(_checkpoints())
    for value, is_zip in zip(values * 2, [True] * 3 + [False] * 3):
        embervm.save(value, stream := io.BytesIO(), _use_new_zipfile_serialization=is_zip)
        found.append(Archive(stream.getvalue()))
    tables = {"_parameters": {}, "_buffers": {"b": None}, "_modules": {}, "training": True}
    model = argparse.Namespace(**tables | {"_modules": {"0": argparse.Namespace(**tables)}})
    for value, protocol in [(model, 2), (values[1], 0), ([np.ones(2), np.ones(1, object)], 5)]:
        found.append(Archive(zipped({"c/data.pkl": pickle.dumps(value, protocol)}).read()))
    header = json.dumps({"w": {"dtype": "BF16", "shape": [1, 2], "data_offsets": [0, 4]}}).encode()
    return [*found, Archive(len(header).to_bytes(8, "little") + header + bytes(4))]


@cache
def exporteds():
    def inputs(name):
        args, keywords, *_ = exports.calls(name)[0]
        return Call(args, keywords)

    return [Archive(exports.path(n).read_bytes(), partial(inputs, n)) for n in exports.NAMES]


@cache
def archives(every=1):
    """A short run takes only some of the programs, since each has to be compiled."""
    embervm.manual_seed(0)
    fixture = (_FRONTEND / "archive" / "format_1.pt").read_bytes()
    found = [Archive(fixture, lambda: [embervm.ones(3)]), *_checkpoints()]
    for program, *_, calls in (saved_programs.PORTABLE + saved_programs.EXTENDED)[::every]:
        content = _saved(saved_programs.scripted(program))
        found.append(Archive(content, lambda c=calls[0]: saved_programs.arguments(c, embervm)))
    modules = [text for text in _programs() if "nn." in text and "#! " not in text]
    for main in (define(text).main for text in modules[::every]):
        try:
            content = _saved(embervm.script(main))
        except RuntimeError:  # it calls back into Python
            continue
        found.append(Archive(content, lambda main=main: arguments(main, 0)))
    return found

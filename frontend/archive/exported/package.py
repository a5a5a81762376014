"""The members of a `.pt2` file, in the layouts of PyTorch 2.6, 2.8 and 2.9."""

from __future__ import annotations

import io
import math
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from embervm.frontend.archive.checkpoints import loader as checkpoints
from embervm.frontend.archive.checkpoints.records import Record
from embervm.frontend.archive.container.identify import OLDER_EXPORT, Format
from embervm.frontend.archive.container.reader import ArchiveError, Container
from embervm.frontend.archive.exported import schema
from embervm.frontend.archive.exported.schema import Program, field, malformed, typed
from embervm.frontend.archive.pickles.unpickler import Stored, rebuild_tensor
from embervm.ops.core.dtypes import Array
from embervm.ops.core.limits import paced, reserve
from embervm.ops.core.tensor import Storage, Tensor


class Package(NamedTuple):
    program: Program
    weights: dict[str, Tensor]  # parameters, buffers and constants, by their dotted names
    sample_inputs: bytes  # a checkpoint, or nothing
    extra_files: dict[str, bytes]


def read_checkpoint(content: bytes) -> object:
    if not content:
        return None
    (container := Container(io.BytesIO(content))).require(Format.CHECKPOINT)
    return checkpoints.load(container)


def _program_name(container: Container) -> str:
    if (version := container.read("archive_version").strip()) != b"0":
        raise ArchiveError(f"its archive version is {version[:20].decode('latin-1')!r}, not 0")
    names = [m[1] for name in container.members if (m := re.fullmatch(r"models/(.*)\.json", name))]
    if "model" in names or len(names) == 1:
        return "model" if "model" in names else names[0]
    if names:
        raise ArchiveError(f"it holds several programs, none called 'model': {sorted(names)}")
    for folder, maker in {"aotinductor": "AOTInductor", "executorch": "ExecuTorch"}.items():
        if any(name.startswith(f"data/{folder}/") for name in container.members):
            raise ArchiveError(
                f"it is a package of {maker}, with compiled code and no graph; "
                "save the exported program with torch.export.save"
            )
    raise ArchiveError("it is a .pt2 file without a program: 'models/model.json' is missing")


def _tensor(name: str, value: object) -> Tensor:
    if not isinstance(value, Tensor):
        while isinstance(value, Record) and value._args and isinstance(value._args[0], Record):
            value = value._args[0]  # a parameter or a subclass is pickled as a call around it
        kind = value._name if isinstance(value, Record) else type(value).__name__
        raise ArchiveError(
            f"its weight {name!r} is no dense tensor, but pickles {kind}; "
            "run_decompositions() before saving turns a tensor subclass into plain tensors"
        )
    return value


def _pickled_weights(container: Container, member: str) -> Iterator[tuple[str, Tensor]]:
    for name, value in typed(read_checkpoint(container.read(member)) or {}, dict).items():
        yield typed(name, str), _tensor(name, value)


def _numbers(sizes: list[object]) -> list[int]:
    return [typed(schema.size(size), int) for size in sizes]


def _raw_weight(name: str, meta: object, data: Array, shared: Storage) -> Tensor:
    dtype = schema.dtype_numbered(field(meta, "dtype", int))
    if isinstance(dtype, schema.Unsupported):
        raise ArchiveError(f"its weight {name!r} has {dtype.description}, which embervm lacks")
    if not schema.is_dense(field(meta, "layout", int)):
        raise ArchiveError(f"its weight {name!r} is a sparse or mkldnn tensor, which embervm lacks")
    sizes, strides = (_numbers(field(meta, key, list)) for key in ("sizes", "strides"))
    (offset,) = _numbers([field(meta, "storage_offset", dict)])
    if len(sizes) != len(strides) or len(sizes) > schema.MOST_DIMENSIONS:
        raise malformed(f"the weight {name!r} has {len(sizes)} sizes and {len(strides)} strides")
    if not len(data) and min(sizes, default=1) > 0:  # it was exported without its values
        count = offset + sum((n - 1) * abs(step) for n, step in zip(sizes, strides)) + 1
        reserve(max(count, math.prod(sizes)) * dtype.itemsize)
        data, shared = np.zeros(max(count, 0) * dtype.itemsize, np.uint8), Storage()
    elements = data[: len(data) - len(data) % dtype.itemsize].view(dtype.numpy)
    is_tracked = field(meta, "requires_grad", bool) and (
        dtype.is_floating_point or dtype.is_complex
    )
    try:
        return rebuild_tensor(Stored(elements, shared), offset, sizes, strides, is_tracked)
    except ArchiveError:
        raise
    except (ValueError, OverflowError) as error:
        raise malformed(f"the weight {name!r} cannot have its sizes: {error}") from None


def _weights(container: Container, kind: str, program: str) -> Iterator[tuple[str, Tensor]]:
    folder = f"data/{kind}"
    if f"{folder}/{program}.pt" in container.members:
        yield from _pickled_weights(container, f"{folder}/{program}.pt")
        return
    config = schema.parse_json(container.read(f"{folder}/{program}_{kind}_config.json"))
    storages: dict[str, tuple[Array, Storage]] = {}
    for name, entry in paced(field(config, "config", dict).items()):
        member = f"{folder}/{(path := field(entry, 'path_name', str))}"
        if path.startswith(("custom_obj_", "opaque_obj_")):
            raise ArchiveError(f"its constant {name!r} is an object of a C++ or Python class")
        if field(entry, "use_pickle", bool):
            yield name, _tensor(name, read_checkpoint(container.read(member)))
            continue
        if member not in storages:
            storages[member] = container.read_array(member), Storage()
        yield name, _raw_weight(name, field(entry, "tensor_meta", dict), *storages[member])


def read_package(container: Container) -> Package:
    container.require(Format.EXPORTED)
    if OLDER_EXPORT in container.members:
        program = schema.read_program(container.read(OLDER_EXPORT))
        parts = [
            _pickled_weights(container, f"serialized_{n}.pt") for n in ("state_dict", "constants")
        ]
        samples, extras = "serialized_example_inputs.pt", "extra_files/"
    else:
        name = _program_name(container)
        program = schema.read_program(container.read(f"models/{name}.json"))
        parts = [_weights(container, kind, name) for kind in ("weights", "constants")]
        samples, extras = f"data/sample_inputs/{name}.pt", "extra/"
    return Package(
        program,
        {name: tensor for part in parts for name, tensor in part},
        container.read(samples) if samples in container.members else b"",
        {n[len(extras) :]: container.read(n) for n in container.members if n.startswith(extras)},
    )

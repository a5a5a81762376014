"""The files of `torch.save`: tensors in containers, and no code."""

from __future__ import annotations

import io
import pickle
import struct
from collections import Counter, OrderedDict
from collections.abc import Callable
from dataclasses import replace
from operator import index
from typing import IO, Any

import numpy as np

from embervm.frontend.archive.container.identify import LEGACY_CHECKPOINT
from embervm.frontend.archive.container.reader import ArchiveError, Container, File
from embervm.frontend.archive.container.writer import replacing, write_zip
from embervm.frontend.archive.pickles.pickler import Pickler
from embervm.frontend.archive.pickles.unpickler import (
    StorageClass,
    Stored,
    Unpickler,
    rebuild_tensor,
)
from embervm.ops.core import dtypes, types
from embervm.ops.core.dtypes import Array
from embervm.ops.core.tensor import Parameter, Size, Tensor
from embervm.ops.dispatch.instances import is_instance


def save(value: Any, file: File) -> None:
    (pickler := Pickler()).write(value)
    members = {**pickler.members("data"), "version": b"3\n", "byteorder": b"little"}
    with replacing(file) as stream:
        write_zip(stream, members)


def _parameter(data: Tensor, requires_grad: bool, *hooks_and_state: object) -> Parameter:
    return Parameter(data, requires_grad)


def _retyped_tensor(
    stored: Stored,
    offset: int,
    sizes: Size,
    strides: Size,
    requires_grad: bool,
    hooks: object,
    dtype: dtypes.dtype,
    metadata: Any = None,
) -> Tensor:
    """Newer dtypes have no storage class, so their storage is bytes."""
    typed = replace(stored, elements=stored.elements.view(dtype.numpy))
    return rebuild_tensor(typed, offset, sizes, strides, requires_grad, hooks, metadata)


def _without_attributes(rebuild: Callable[..., Any], cls: object, args: Any, state: object) -> Any:
    return rebuild(*args)


_ALLOWED: dict[str, Any] = {
    "collections.OrderedDict": OrderedDict,
    "collections.Counter": Counter,
    "builtins.bytes": lambda: b"",
    "_codecs.encode": lambda text, encoding: str.encode(text, "latin-1"),
    "torch.Size": Size,
    "torch.Tensor": None,
    "torch.storage.UntypedStorage": StorageClass(dtypes.uint8),
    "torch._utils._rebuild_tensor": rebuild_tensor,
    "torch._utils._rebuild_tensor_v3": _retyped_tensor,
    "torch._utils._rebuild_parameter": _parameter,
    "torch._utils._rebuild_parameter_with_state": _parameter,
    "torch._tensor._rebuild_from_type_v2": _without_attributes,
    **{f"torch.{name}": constant for name, constant in dtypes.CONSTANTS.items()},
}


class _Foreign(dict[Any, Any]):
    """Stands for any other class and its instances, so that reading goes on to find the rest."""

    def __init__(self, *args: object, **keywords: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        pass

    append = extend = __setstate__


class _Reader(Unpickler):
    restorable = (_Foreign,)

    def __init__(self, stream: IO[bytes], storages: Callable[[str], Array]) -> None:
        super().__init__(stream, storages, self._other)
        self.foreign: dict[str, None] = {}

    def find_class(self, module: str, name: str) -> Any:
        module = {"__builtin__": "builtins", "torch.cuda": "torch"}.get(module, module)
        if f"{module}.{name}" in _ALLOWED:
            return _ALLOWED[f"{module}.{name}"]
        return super().find_class(module, name)

    def _other(self, qualified: str) -> Any:
        self.foreign[qualified] = None
        return _Foreign

    def read(self, description: str) -> Any:
        try:
            value = super().read(description)
        except ArchiveError:
            if not self.foreign:
                raise
        if self.foreign:
            raise ArchiveError(
                f"it is a checkpoint that pickles {', '.join(map(repr, self.foreign))}, "
                "and embervm never imports what a file names; save the state_dict() instead"
            )
        return value


def load(container: Container) -> Any:
    stream = io.BytesIO(container.read("data.pkl"))
    return _Reader(stream, lambda key: container.read_array(f"data/{key}")).read("data.pkl")


def is_legacy(stream: IO[bytes]) -> bool:
    position, start = stream.tell(), stream.read(32)
    stream.seek(position)
    return start.startswith(pickle.PROTO) and LEGACY_CHECKPOINT in start


class _LegacyReader(_Reader):
    """The data follows the pickle, so storages begin empty."""

    def __init__(self, stream: IO[bytes], room: int) -> None:
        super().__init__(stream, lambda key: self.waiting[key].view(np.uint8))
        self.room = room
        self.waiting: dict[str, Array] = {}

    def persistent_load(self, identifier: Any) -> Any:
        if identifier[0] == "module":  # a class, with its source
            return identifier[1]
        _, kind, key, _device, count, view = identifier
        if key not in self.waiting:
            self.room -= index(count) * kind.dtype.itemsize
            if self.room < 0:
                raise ArchiveError("it is cut short: its tensors need more bytes than it has")
            self.waiting[key] = np.zeros(count, kind.dtype.numpy)
        stored = super().persistent_load(identifier)
        return replace(stored, elements=stored.elements[view[1] :][: view[2]]) if view else stored


def load_legacy(stream: IO[bytes]) -> Any:
    """Five pickles, of which the fourth is the value and the last lists the storages."""
    source = io.BytesIO(content := stream.read())
    readers = [_LegacyReader(source, len(content)) for _ in range(5)]
    *_, value, keys = [reader.read("pickle") for reader in readers]
    waiting = readers[3].waiting
    if not is_instance(keys, types.list_of(types.STR)) or {*keys} != {*waiting}:
        raise ArchiveError("its list of storages is damaged")
    for elements in (waiting[key] for key in keys):
        is_counted = source.read(8) == struct.pack("<q", len(elements))
        if not is_counted or source.readinto(elements.view(np.uint8).data) < elements.nbytes:
            raise ArchiveError("it is cut short or damaged among its tensors")
    return value

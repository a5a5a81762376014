"""Saving a checkpoint, as `torch.save` does."""

from __future__ import annotations

import copy
import pickle
import struct
from collections import OrderedDict
from collections.abc import Iterable

import numpy as np

from embervm.frontend.archive.checkpoints import allowed
from embervm.frontend.archive.checkpoints.records import ModuleRecord, Record
from embervm.frontend.archive.container.identify import LEGACY_CHECKPOINT
from embervm.frontend.archive.container.reader import ArchiveError, File
from embervm.frontend.archive.container.writer import Sequential, replacing, write_zip
from embervm.frontend.archive.pickles.pickler import Pickler, stored_elements
from embervm.frontend.semantics.values import AttributeCopy
from embervm.ops.core import dtypes
from embervm.ops.core.tensor import Parameter, Size, Tensor

# No other record is written back: it would be a call again, for whoever loads it with Python.
_NAMESPACES = ("argparse.Namespace", "types.SimpleNamespace")
_NUMPY = np.ndarray | np.generic | np.dtype
_SYSTEM = {
    "protocol_version": 1001,
    "little_endian": True,
    "type_sizes": {"short": 2, "int": 4, "long": 4},
}


def _qualified(thing: type) -> str:
    return f"{thing.__module__.removesuffix('._local')}.{thing.__name__}"


def _attributes(holder: object) -> dict[str, object]:
    return {name: value for name, value in vars(holder).items() if not allowed.is_own(holder, name)}


class _CheckpointPickler(Pickler):
    # PyTorch has no Python classes for the storages of its newer dtypes.
    untyped = tuple(d for d in dtypes.dtype.by_code.values() if d > dtypes.quint4x2)

    def write(self, value: object) -> None:
        if isinstance(value, _NUMPY):  # some of which are Python's numbers too
            self.once(value)
        elif isinstance(value, bytes):
            self.call("_codecs.encode", value.decode("latin-1"), "latin1")
        elif isinstance(value, dtypes.layout):
            self.call("torch.serialization._get_layout", repr(value))
        elif isinstance(value, Size):
            self.call("torch.Size", tuple(value))
        elif isinstance(value, AttributeCopy):
            self.write(copy.copy(value))
        elif value is ...:
            self.name("builtins.Ellipsis")
        else:
            super().write(value)

    def with_identity(self, value: object) -> None:
        name = value._name if isinstance(value, Record | ModuleRecord) else _qualified(type(value))
        if type(value) is list or type(value) is dict:
            self.parts.append(pickle.EMPTY_LIST if type(value) is list else pickle.EMPTY_DICT)
            self.remember(id(value), value)
            self.items(value)
        elif type(value) is OrderedDict:
            self.call(name)
            self.remember(id(value), value)
            self.items(value)
            self.state(_attributes(value) or None)
        elif type(value) is set or type(value) is frozenset:
            self.call(name, sorted(value, key=repr))
        elif isinstance(value, Tensor):
            self.tensor_with_attributes(value)
        elif name in _NAMESPACES:
            self.name(name)
            self.parts.append(pickle.EMPTY_TUPLE + pickle.NEWOBJ)
            self.remember(id(value), value)
            self.state(dict(vars(value)))
        elif isinstance(value, _NUMPY):
            self.numpy(value)
        elif isinstance(value, type) and _qualified(value) in allowed.FACTORIES:
            self.name(_qualified(value))
        elif isinstance(value, Record | ModuleRecord):
            raise ArchiveError(
                f"it holds a record of {name}, which whoever loads the file with PyTorch would "
                "import and call; save its vars() or its state_dict() instead"
            )
        elif name in allowed.PLAIN:
            self.reduced(value, *value.__reduce_ex__(3)[1:])
        else:
            raise ArchiveError(
                f"it holds a {type(value).__name__}, but a checkpoint can hold only tensors, "
                "arrays and plain values; for a module, save its state_dict() or script it"
            )

    def items(self, items: list[object] | dict[object, object]) -> None:
        if items:
            with self.marked(pickle.SETITEMS if isinstance(items, dict) else pickle.APPENDS):
                for item in items:
                    self.each([item, items[item]] if isinstance(items, dict) else [item])

    def state(self, state: object) -> None:
        if state is not None:
            self.write(state)
            self.parts.append(pickle.BUILD)

    def reduced(
        self,
        value: object,
        args: Iterable[object],
        state: object = None,
        items: Iterable[object] | None = None,
        entries: Iterable[tuple[object, object]] | None = None,
    ) -> None:
        """By the parts that Python's own pickler would take from it."""
        self.call(_qualified(type(value)), *args)
        self.remember(id(value), value)
        self.items(list(items or ()))
        self.items(dict(entries or ()))
        self.state(state)

    def numpy(self, value: np.ndarray | np.generic | np.dtype) -> None:
        element = value if isinstance(value, np.dtype) else value.dtype
        if element.hasobject or isinstance(value, np.ma.MaskedArray):
            raise ArchiveError("it holds a masked array or one of objects; save a list instead")
        if isinstance(value, np.generic):
            data = value.tobytes()[: element.itemsize]
            self.call("numpy._core.multiarray.scalar", element, data)
            return
        _, (first, *args), state = (element if value is element else np.asarray(value)).__reduce__()  # type: ignore[str-unpack]
        with self.calling(
            "numpy.dtype" if value is element else "numpy._core.multiarray._reconstruct"
        ):
            self.name(_qualified(first)) if isinstance(first, type) else self.write(first)
            self.each(args)
        self.state(state)

    def tensor_with_attributes(self, tensor: Tensor) -> None:
        attributes = _attributes(tensor)
        if isinstance(tensor, Parameter):
            rebuild = "torch._utils._rebuild_parameter" + "_with_state" * bool(attributes)
            with self.calling(rebuild):
                self.tensor(tensor.detach())
                self.each([tensor.requires_grad, OrderedDict(), *[attributes] * bool(attributes)])
        elif attributes:
            with self.calling(allowed.WITH_ATTRIBUTES):
                self.name(self.rebuilder(tensor))
                self.name("torch.Tensor")
                with self.marked(pickle.TUPLE):
                    self.tensor_arguments(tensor)
                self.write(attributes)
        else:
            self.tensor(tensor)


class _LegacyPickler(_CheckpointPickler):
    storage_details = (None,)  # it is no view of another storage


def save(value: object, file: File) -> None:
    (pickler := _CheckpointPickler()).write(value)
    members = {**pickler.members("data"), "version": b"3\n", "byteorder": b"little"}
    with replacing(file) as stream:
        write_zip(stream, members)


def save_legacy(value: object, file: File) -> None:
    """The layout before zip files, in which one checkpoint can follow another in a stream."""
    (pickler := _LegacyPickler()).write(value)
    heading = [pickle.dumps(part, 2) for part in (LEGACY_CHECKPOINT, 1001, _SYSTEM)]
    pickles = [*heading, pickler.finished(), pickle.dumps(list(pickler.storages.values()), 2)]
    with replacing(file) as stream:
        (target := Sequential(stream)).write(b"".join(pickles))
        for elements in map(stored_elements, pickler.storages):
            is_untyped = dtypes.dtype_of(elements) in pickler.untyped
            target.write(struct.pack("<q", elements.nbytes if is_untyped else len(elements)))
            target.write(elements.view(np.uint8).data)

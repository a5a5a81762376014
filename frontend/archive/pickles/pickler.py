"""Writing pickles that PyTorch reads.

Python's own pickler will not do: it names only what it can import, and TorchScript's reader takes
few opcodes, and those in its own way.
"""

from __future__ import annotations

import pickle
import pickletools
import struct
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, ClassVar, NamedTuple

from embervm.frontend.archive.container.reader import ArchiveError
from embervm.frontend.archive.pickles.storages import Placement, Span, placements
from embervm.ops.core import dtypes, quantizer
from embervm.ops.core.dtypes import Array
from embervm.ops.core.tensor import Parameter, Size, Tensor, box

_ATOMS = (type(None), bool, int, float, str)


class _Memo(NamedTuple):
    key: object
    is_stored: bool  # or else fetched


def _quantization(tensor: Tensor) -> tuple[Any, ...]:
    found = quantizer.quantizer_of(tensor._array)
    if found.is_per_channel:
        return found.scheme, *map(box, found.channel_arrays()), found.axis
    return found.scheme, float(found.scale), int(found.zero_point)


def _stored(span: Span) -> Array:
    if not quantizer.is_quantized(elements := span.elements):
        return elements
    integers = quantizer.integers_of(elements)
    is_narrow = dtypes.dtype_of(elements) is dtypes.quint4x2
    return quantizer.pack_bits(integers, 4) if is_narrow else integers


class Pickler:
    """Writes one value, as `torch.save` does. Storages are settled once all tensors are known."""

    # PyTorch has no Python classes for their storages, so a checkpoint stores bytes.
    untyped: ClassVar[tuple[dtypes.dtype, ...]] = (dtypes.uint16, dtypes.uint32, dtypes.uint64)

    def __init__(self) -> None:
        self.parts: list[bytes | _Memo | Tensor] = [pickle.PROTO + b"\2"]
        self.seen: dict[object, object] = {}  # holds the values, so that no `id` is used twice
        self.storages: dict[Span, str] = {}

    def recalls(self, key: object) -> bool:
        if key in self.seen:
            self.parts.append(_Memo(key, False))
        return key in self.seen

    def remember(self, key: object, value: object = None) -> None:
        self.seen[key] = value
        self.parts.append(_Memo(key, True))

    def atom(self, value: Any) -> None:
        if type(value) is int and abs(value + 0.5) >= 2**31 and -(2**63) <= value < 2**63:
            self.parts.append(pickle.LONG1 + struct.pack("<Bq", 8, value))  # never a shorter one
        elif type(value) is not str:
            self.parts.append(pickletools.optimize(pickle.dumps(value, 2))[2:-1])
        elif not self.recalls(value):
            data = value.encode(errors="surrogatepass")
            self.parts.append(pickle.BINUNICODE + struct.pack("<I", len(data)) + data)
            self.remember(value)

    def name(self, qualified: str) -> None:
        if not self.recalls(key := (pickle.GLOBAL, qualified)):
            module, _, name = qualified.rpartition(".")
            self.parts.append(pickle.GLOBAL + f"{module}\n{name}\n".encode())
            self.remember(key)

    @contextmanager
    def marked(self, closing: bytes) -> Iterator[None]:
        self.parts.append(pickle.MARK)
        yield
        self.parts.append(closing)

    @contextmanager
    def calling(self, qualified: str) -> Iterator[None]:
        """What is written inside are the arguments."""
        self.name(qualified)
        with self.marked(pickle.TUPLE + pickle.REDUCE):
            yield

    def call(self, qualified: str, *arguments: Any) -> None:
        with self.calling(qualified):
            self.each(arguments)

    def each(self, values: Iterable[Any]) -> None:
        for value in values:
            self.write(value)

    def write(self, value: Any) -> None:
        if type(value) in _ATOMS:
            self.atom(value)
        elif isinstance(value, bytes):
            self.call("_codecs.encode", value.decode("latin-1"), "latin1")
        elif isinstance(value, complex):
            self.call("builtins.complex", float(value.real), float(value.imag))
        elif isinstance(value, dtypes.device):
            self.call("torch.device", str(value))
        elif isinstance(value, dtypes.dtype | dtypes.qscheme):
            self.name(f"torch.{value.name}")
        elif isinstance(value, Size):
            self.call("torch.Size", tuple(value))
        elif isinstance(value, tuple):
            with self.marked(pickle.TUPLE):
                self.each(value)
        elif not self.recalls(id(value)):
            self.mutable(value)

    def mutable(self, value: Any) -> None:
        if type(value) is list:
            self.parts.append(pickle.EMPTY_LIST)
            self.remember(id(value), value)
            with self.marked(pickle.APPENDS):
                self.each(value)
            return
        if type(value) in (dict, OrderedDict):
            if type(value) is dict:
                self.parts.append(pickle.EMPTY_DICT)
            else:
                self.call("collections.OrderedDict")
            self.remember(id(value), value)
            if value:  # TorchScript's reader takes an OrderedDict for None
                with self.marked(pickle.SETITEMS):
                    self.each(part for entry in value.items() for part in entry)
            return
        if type(value) is set:
            self.call("builtins.set", sorted(value, key=repr))
        elif isinstance(value, Parameter):
            self.call("torch._utils._rebuild_parameter", value.detach(), value.requires_grad, {})
        elif isinstance(value, Tensor):
            self.tensor(value)
        else:
            raise ArchiveError(
                f"it holds a {type(value).__name__}, but a checkpoint can hold only tensors, "
                "containers, numbers and text; for a module, save its state_dict() or script it"
            )
        self.remember(id(value), value)

    def tensor(self, tensor: Tensor) -> None:
        is_untyped = tensor.dtype in self.untyped
        rebuild = (
            "_rebuild_qtensor" if tensor.is_quantized else f"_rebuild_tensor_v{2 + is_untyped}"
        )
        with self.calling(f"torch._utils.{rebuild}"):
            self.parts.append(tensor)
            if tensor.is_quantized:
                self.write(_quantization(tensor))
            self.each([tensor.requires_grad, OrderedDict(), *[tensor.dtype] * is_untyped])

    def _place(self, tensor: Tensor, placement: Placement) -> None:
        """The storage, offset, sizes and strides."""
        span = placement.span
        if not self.recalls(span):
            key = self.storages[span] = str(len(self.storages))
            with self.marked(pickle.TUPLE + pickle.BINPERSID):
                self.atom("storage")
                if tensor.dtype in self.untyped:
                    self.name("torch.storage.UntypedStorage")
                    self.each([key, "cpu", span.elements.nbytes])
                else:
                    self.name(f"torch.{tensor.dtype.title}Storage")
                    self.each([key, "cpu", len(_stored(span))])
            self.remember(span)
        self.each([placement.offset, tuple(tensor.shape), placement.strides])

    def members(self, name: str) -> dict[str, bytes | Array]:
        """`NAME.pkl`, and its storages."""
        written, self.parts = self.parts, []
        places = placements(part for part in written if isinstance(part, Tensor))
        self.seen.clear()  # what comes later cannot be referred to
        for part in written:
            if isinstance(part, Tensor):
                self._place(part, places[id(part)])
            else:
                self.parts.append(part)
        storages = {f"{name}/{key}": _stored(span) for span, key in self.storages.items()}
        return {f"{name}.pkl": b"".join(self._numbered()) + pickle.STOP, **storages}

    def _numbered(self) -> Iterator[bytes]:
        """TorchScript's reader takes memo entries to be numbered in order."""
        needed = {p.key for p in self.parts if isinstance(p, _Memo) and not p.is_stored}
        numbers: dict[object, int] = {}
        for part in self.parts:
            if isinstance(part, bytes):
                yield part
            elif isinstance(part, _Memo) and part.key in needed:
                if not part.is_stored:
                    yield pickle.LONG_BINGET + struct.pack("<I", numbers[part.key])
                elif part.key not in numbers:
                    numbers[part.key] = len(numbers)
                    yield pickle.LONG_BINPUT + struct.pack("<I", numbers[part.key])

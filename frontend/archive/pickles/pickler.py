"""Writing pickles that PyTorch reads.

Python's own pickler will not do: it names only what it can import, and TorchScript's reader takes
few opcodes, and those in its own way.
"""

from __future__ import annotations

import pickle
import pickletools
import struct
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import ClassVar, NamedTuple

from embervm.frontend.archive.pickles.storages import Placement, Span, placements
from embervm.ops.core import dtypes, quantizer
from embervm.ops.core.dtypes import Array
from embervm.ops.core.tensor import Tensor, box

_ATOMS = (type(None), bool, int, float, str)


class _Memo(NamedTuple):
    key: object
    is_stored: bool  # or else fetched


def _quantization(tensor: Tensor) -> tuple[object, ...]:
    found = quantizer.quantizer_of(tensor._array)
    if found.is_per_channel:
        return found.scheme, *map(box, found.channel_arrays()), found.axis
    return found.scheme, float(found.scale), int(found.zero_point)


def stored_elements(span: Span) -> Array:
    if not quantizer.is_quantized(elements := span.elements):
        return elements
    integers = quantizer.integers_of(elements)
    is_narrow = dtypes.dtype_of(elements) is dtypes.quint4x2
    return quantizer.pack_bits(integers, 4) if is_narrow else integers


class Pickler:
    """Writes one value of atoms, tuples and tensors. Storages are settled once all are known."""

    untyped: ClassVar[tuple[dtypes.dtype, ...]] = ()  # those whose storages are written as bytes
    storage_details: ClassVar[tuple[object, ...]] = ()  # what ends a storage's identifier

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

    def atom(self, value: object) -> None:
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

    def call(self, qualified: str, *arguments: object) -> None:
        with self.calling(qualified):
            self.each(arguments)

    def each(self, values: Iterable[object]) -> None:
        for value in values:
            self.write(value)

    def write(self, value: object) -> None:
        if type(value) in _ATOMS:
            self.atom(value)
        elif isinstance(value, complex):
            self.call("builtins.complex", float(value.real), float(value.imag))
        elif isinstance(value, dtypes.device):
            self.call("torch.device", str(value))
        elif isinstance(value, dtypes.dtype | dtypes.qscheme):
            self.name(f"torch.{value.name}")
        elif isinstance(value, tuple):
            with self.marked(pickle.TUPLE):
                self.each(value)
        else:
            self.once(value)

    def once(self, value: object) -> None:
        if not self.recalls(id(value)):
            self.with_identity(value)
            if id(value) not in self.seen:
                self.remember(id(value), value)

    def with_identity(self, value: object) -> None:
        assert isinstance(value, Tensor)
        self.tensor(value)

    def rebuilder(self, tensor: Tensor) -> str:
        if tensor.is_quantized:
            return "torch._utils._rebuild_qtensor"
        return f"torch._utils._rebuild_tensor_v{3 if tensor.dtype in self.untyped else 2}"

    def tensor(self, tensor: Tensor) -> None:
        with self.calling(self.rebuilder(tensor)):
            self.tensor_arguments(tensor)

    def tensor_arguments(self, tensor: Tensor) -> None:
        self.parts.append(tensor)
        if tensor.is_quantized:
            self.write(_quantization(tensor))
        self.write(tensor.requires_grad)
        self.call("collections.OrderedDict")  # of hooks
        if tensor.dtype in self.untyped:
            self.write(tensor.dtype)

    def _place(self, tensor: Tensor, placement: Placement) -> None:
        """The storage, offset, sizes and strides."""
        span = placement.span
        if not self.recalls(span):
            key = self.storages[span] = str(len(self.storages))
            with self.marked(pickle.TUPLE + pickle.BINPERSID):
                self.atom("storage")
                if tensor.dtype in self.untyped:
                    self.name("torch.ByteStorage")
                    self.each([key, "cpu", span.elements.nbytes])
                else:
                    self.name(f"torch.{tensor.dtype.title}Storage")
                    self.each([key, "cpu", len(stored_elements(span))])
                self.each(self.storage_details)
            self.remember(span)
        self.each([placement.offset, tuple(tensor.shape), placement.strides])

    def finished(self) -> bytes:
        """The pickle. After this, `storages` has those that it names."""
        written, self.parts = self.parts, []
        places = placements(part for part in written if isinstance(part, Tensor))
        self.seen.clear()  # what comes later cannot be referred to
        for part in written:
            if isinstance(part, Tensor):
                self._place(part, places[id(part)])
            else:
                self.parts.append(part)
        return b"".join(self._numbered()) + pickle.STOP

    def members(self, name: str) -> dict[str, bytes | Array]:
        """`NAME.pkl`, and its storages."""
        content = self.finished()
        storages = {f"{name}/{key}": stored_elements(span) for span, key in self.storages.items()}
        return {f"{name}.pkl": content, **storages}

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

"""An archive's pickles. Nothing is imported: a global is on the allow-list, or is refused."""

from __future__ import annotations

import io
import pickle
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from operator import index
from typing import IO, Any, ClassVar, NoReturn

import numpy as np

from embervm.frontend.archive.container.allowances import restoring
from embervm.frontend.archive.container.reader import ArchiveError, Container, is_environmental
from embervm.frontend.archive.pickles.values import require_script_values
from embervm.ops.core import dtypes, quantizer
from embervm.ops.core.dtypes import Array
from embervm.ops.core.limits import LimitError, checkpoint, reserve
from embervm.ops.core.tensor import Storage, Tensor, box, unbox
from embervm.ops.kernels.support.extents import extent
from embervm.ops.registry.opaque import Opaque
from embervm.vm.ir.objects import ScriptObject


@dataclass(frozen=True)
class Stored:
    """One storage of the archive, and what its tensors share."""

    elements: Array
    shared: Storage


@dataclass(frozen=True)
class StorageClass:
    dtype: dtypes.dtype


def storage_class(qualified: str) -> StorageClass | None:
    known = dtypes.dtype.by_code.values()
    return next((StorageClass(d) for d in known if qualified == f"torch.{d.title}Storage"), None)


def _without_values(dtype: dtypes.dtype, count: int) -> Array:
    """The bytes for a storage of the meta device. NaN shows wherever one is used unfilled."""
    reserve(count * dtype.itemsize)
    return np.full(count, np.nan if dtypes.is_inexact(dtype.numpy) else 0, dtype.numpy).view(
        np.uint8
    )


def rebuild_tensor(
    stored: Stored,
    offset: int,
    sizes: Sequence[int],
    strides: Sequence[int],
    requires_grad: bool = False,
    hooks: object = None,
    metadata: dict[str, bool] | None = None,
) -> Tensor:
    if not isinstance(stored, Stored):
        raise ArchiveError("its pickle has a tensor without a storage")
    if quantizer.is_quantized(stored.elements):
        raise ArchiveError("its pickle has a quantized tensor without a scale")
    offset, sizes, strides = index(offset), [*map(index, sizes)], [*map(index, strides)]
    elements, width = stored.elements, stored.elements.itemsize
    last = offset + sum((size - 1) * stride for size, stride in zip(sizes, strides, strict=True))
    if min(offset, *sizes, *strides, 0) < 0 or (all(sizes) and last >= len(elements)):
        raise ArchiveError(
            f"a tensor of size {sizes}, stride {strides} and offset {offset} "
            f"does not fit its storage of {len(elements)} elements"
        )
    start = offset * width if all(sizes) else 0
    array = np.ndarray(
        sizes, elements.dtype, elements.view(np.uint8), start, [s * width for s in strides]
    )
    if metadata or array.size > len(elements):  # one element may stand for any number
        reserve(array.nbytes)
    if metadata:  # lazy conjugation and negation, which embervm does at once
        array = np.asarray(array.conj() if metadata.get("conj") else array)
        array = np.asarray(-array if metadata.get("neg") else array)
    tensor = box(array)
    stored.shared.add(tensor)
    tensor._requires_grad = bool(requires_grad)
    return tensor


def rebuild_quantized(
    stored: Stored,
    offset: int,
    sizes: Sequence[int],
    strides: Sequence[int],
    parameters: tuple[Any, ...],
    *unused: object,
) -> Tensor:
    dtype, integers = dtypes.dtype_of(stored.elements), quantizer.integers_of(stored.elements)
    if dtype is dtypes.quint4x2:
        integers = quantizer.unpack_bits(integers, 4)
    tensor = rebuild_tensor(Stored(integers, stored.shared), offset, sizes, strides)
    scheme, scale, zero_point, *axis = unbox(parameters)
    if scheme is dtypes.per_tensor_affine:
        found = quantizer.per_tensor(dtype, float(scale), index(zero_point))
    else:  # old files have lists of numbers
        scales, zero_points = np.asarray(scale, float), np.asarray(zero_point)
        if zero_points.dtype.kind not in "iuf":
            raise ArchiveError("its pickle has zero points that are no numbers")
        found = quantizer.per_channel(dtype, scales, zero_points, index(axis[0]), tuple(sizes))
    tensor._array = found.holding(tensor._array)
    return tensor


_REFUSED = pickle.EXT1 + pickle.EXT2 + pickle.EXT4  # they fetch from a cache of the process
_MARKED = 1 << 62  # all that the stack holds since its last mark
# The opcodes that look into values, to hash, copy or check them; and into how many.
_LOOKS_INTO = {
    **dict.fromkeys(pickle.REDUCE + pickle.BUILD + pickle.NEWOBJ + pickle.BINPERSID, 1),
    **dict.fromkeys(pickle.SETITEM + pickle.NEWOBJ_EX, 2),
    **dict.fromkeys(pickle.SETITEMS + pickle.DICT + pickle.ADDITEMS, _MARKED),
    **dict.fromkeys(pickle.FROZENSET + pickle.INST + pickle.OBJ, _MARKED),
}
_LOOKS = 10_000_000, 32  # how many a pickle may cause: a base, and more for each byte read


Step = Callable[["Unpickler"], None]


def _metered(code: int, load: Step) -> Step:
    count = _LOOKS_INTO.get(code)

    def step(unpickler: Unpickler) -> None:
        if count:
            unpickler.look_into(unpickler.stack[-count:])
        load(unpickler)
        checkpoint(unpickler.stack[-1] if count else None)

    return step


def _first(value: object, *tags: object) -> object:
    return value


_LISTS = ("intlist", "tensorlist", "doublelist", "boollist")
_ALLOWED: dict[str, object] = {
    "torch._utils._rebuild_tensor_v2": rebuild_tensor,
    "torch._utils._rebuild_qtensor": rebuild_quantized,
    **{repr(scheme): scheme for scheme in dtypes.qscheme.by_code.values()},
    "torch.jit._pickle.restore_type_tag": _first,
    **{f"torch.jit._pickle.build_{kind}": _first for kind in _LISTS},
    "collections.OrderedDict": dict,
    "torch.device": dtypes.device,
    "builtins.complex": complex,
    "builtins.set": set,
}


@dataclass(frozen=True)
class EnumClass:
    members: Callable[[object], object]


class Unpickler(pickle._Unpickler):
    """Tensors over `storages`, which gives the bytes for a key. Subclasses say what names mean.

    It is the pure-Python unpickler, because some opcodes need other meanings, and all need limits.
    """

    stack: list[Any]
    dispatch: ClassVar[dict[int, Step]]  # type: ignore[assignment]
    pop_mark: Callable[[], list[object]]

    def __init__(
        self, stream: IO[bytes], storages: Callable[[str], Array], encoding: str = "utf-8"
    ) -> None:
        super().__init__(stream, encoding=encoding)
        self.stream, self.storages = stream, storages
        self.looks = 0
        self.stored: dict[str, tuple[Array, Storage]] = {}

    def __init_subclass__(cls) -> None:
        """A method with the name of one of Python's own takes its place, for that opcode."""
        cls.dispatch = {
            code: _metered(code, getattr(cls, load.__name__))
            for code, load in pickle._Unpickler.dispatch.items()
            if code not in _REFUSED
        }

    def load_bytearray8(self) -> None:
        """Python's own allocates what it is told to, before it reads."""
        self.dispatch[pickle.BINBYTES8[0]](self)
        self.stack[-1] = bytearray(self.stack[-1])

    def load_setitem(self) -> None:
        self.set_items([self.stack.pop(-2), self.stack.pop()])

    def load_setitems(self) -> None:
        self.set_items(self.pop_mark())

    def set_items(self, items: list[object]) -> None:
        """A tensor has items too, but setting them would run operators."""
        if not isinstance(target := self.container(dict), dict):
            raise ArchiveError(f"its pickle sets items of a {type(target).__name__}")
        for key, value in zip(items[::2], items[1::2], strict=True):
            target[key] = value

    def container(self, kind: type[dict[object, object] | list[object]]) -> object:
        """What takes the items that come next."""
        return self.stack[-1]

    def look_into(self, values: Iterable[object]) -> None:
        self.looks += extent(values)
        if self.looks > _LOOKS[0] + _LOOKS[1] * self.stream.tell():
            raise LimitError("its pickle repeats its containers more often than the limit allows")

    def persistent_load(self, identifier: Any) -> Stored:
        _, kind, key, device, count, *_ = identifier
        if key not in self.stored:
            data = (
                _without_values(kind.dtype, index(count))
                if device == "meta"
                else self.storages(key)
            )
            self.stored[key] = data, Storage()
        data, shared = self.stored[key]
        size = index(count) * kind.dtype.itemsize
        if not 0 <= size <= len(data):
            raise ArchiveError(f"the storage {key!r} has {len(data)} bytes, but needs {size}")
        return Stored(data[:size].view(kind.dtype.numpy), shared)

    def value(self, description: str) -> object:
        try:
            return self.load()
        except (ArchiveError, LimitError):
            raise
        except Exception as error:  # a damaged pickle can fail in any way
            if is_environmental(error):
                raise
            raise ArchiveError(f"its {description} is damaged: {error!r}") from error


class _ArchiveUnpickler(Unpickler):
    """`find` gives what is not on the allow-list."""

    def __init__(
        self, stream: IO[bytes], storages: Callable[[str], Array], find: Callable[[str], object]
    ) -> None:
        super().__init__(stream, storages)
        self.find = find

    def find_class(self, module: str, name: str) -> object:
        qualified = f"{module}.{name}"
        if qualified in _ALLOWED:
            return _ALLOWED[qualified]
        return storage_class(qualified) or self.find(qualified)

    def load_reduce(self) -> None:
        """TorchScript applies an enum class to a bare value, not to a tuple."""
        args, maker = self.stack.pop(), self.stack.pop()
        self.stack.append(maker.members(args) if isinstance(maker, EnumClass) else maker(*args))

    def load_build(self) -> None:
        """Only an object that restores itself gets state; a pickle never sets attributes."""
        state, target = self.stack.pop(), self.stack[-1]
        if not isinstance(target, ScriptObject | Opaque):
            raise ArchiveError(f"its pickle sets attributes on a {type(target).__name__}")
        require_script_values(state)
        with restoring() if isinstance(target, Opaque) else nullcontext():
            target.__setstate__(state)  # type: ignore[union-attr]


def read_pickle(container: Container, name: str, find: Callable[[str], object]) -> Any:
    """The value in `NAME.pkl`, whose storages lie in the folder `NAME`."""
    stream = io.BytesIO(container.read(f"{name}.pkl"))
    unpickler = _ArchiveUnpickler(stream, lambda key: container.read_array(f"{name}/{key}"), find)
    unpickler.look_into([value := unpickler.value(f"{name}.pkl")])  # as the compiler will
    return value


def _refuse(name: str) -> NoReturn:
    raise ArchiveError(f"a pickle of plain values names {name!r}")


class _PlainUnpickler(_ArchiveUnpickler):
    def persistent_load(self, identifier: Any) -> Stored:
        _, kind, _key, _device, count, *_ = identifier
        return Stored(np.zeros(index(count), kind.dtype.numpy), Storage())


def read_plain_pickle(content: bytes) -> object:
    """A pickle that names no class, and has no storages: its tensors hold zeros."""
    unpickler = _PlainUnpickler(io.BytesIO(content), _refuse, _refuse)
    unpickler.look_into([value := unpickler.value("pickle")])
    return value

"""Loading the files of `torch.save`. What is not on the allow-list becomes an inert record."""

from __future__ import annotations

import io
import pickle
import struct
from collections import OrderedDict, deque
from collections.abc import Callable
from dataclasses import replace
from operator import index
from typing import IO, Any, NamedTuple, cast

import numpy as np

from embervm.frontend.archive.checkpoints import allowed
from embervm.frontend.archive.checkpoints.records import ModuleRecord, Record, attributes_in
from embervm.frontend.archive.container.reader import ArchiveError, Container, bytes_left, read_into
from embervm.frontend.archive.pickles.unpickler import Unpickler
from embervm.ops.core.dtypes import Array
from embervm.ops.core.limits import reserve

# As Python 2, and other versions of PyTorch, NumPy and Python, spell them.
_MODULES = {
    "__builtin__": "builtins",
    "exceptions": "builtins",
    "copy_reg": "copyreg",
    "torch.cuda": "torch",
    "numpy.core.multiarray": "numpy._core.multiarray",
    "numpy.core.numeric": "numpy._core.numeric",
    "pathlib._local": "pathlib",
}
_NAMES = {
    "builtins.xrange": "builtins.range",
    "builtins.long": "builtins.int",
    "builtins.unicode": "builtins.str",
}


class WeightsOnlyError(ArchiveError, pickle.UnpicklingError):
    pass


class Options(NamedTuple):
    weights_only: bool = False
    encoding: str = "utf-8"  # of Python 2's strings


class _Memo(dict[int, object]):
    """A record that its state has turned into another value is fetched as that."""

    def __init__(self) -> None:
        self.successors: dict[Record, object] = {}

    def __getitem__(self, key: int) -> object:
        found = super().__getitem__(key)
        return self.successors.get(found, found) if isinstance(found, Record) else found


def _holds_range(values: list[object] | tuple[object, ...]) -> bool:
    return any(
        isinstance(value, range) or (isinstance(value, list | tuple) and _holds_range(value))
        for value in values
    )


class _Reader(Unpickler):
    """A class or a function is only ever a record on the stack, so a pickle can call nothing."""

    def __init__(
        self, stream: IO[bytes], storages: Callable[[str], Array], options: Options
    ) -> None:
        super().__init__(stream, storages, options.encoding)
        self.weights_only = options.weights_only
        self.memo: _Memo = _Memo()

    def find_class(self, module: str, name: str) -> object:
        qualified = f"{_MODULES.get(module, module)}.{name}"
        qualified = _NAMES.get(qualified, qualified)
        if found := allowed.constant(qualified):
            return found
        if self.weights_only and qualified not in allowed.WEIGHTS:
            is_tensor = qualified.startswith("torch._utils._rebuild_")
            reason = "a kind of tensor that embervm lacks" if is_tensor else "which is no weight"
            raise WeightsOnlyError(
                f"it pickles {qualified!r}, {reason}. Without weights_only=True it loads, and "
                "still nothing is imported"
            )
        return ... if qualified == "builtins.Ellipsis" else Record(qualified)

    def call(self, callee: object, args: object) -> None:
        if not (isinstance(callee, Record) and isinstance(args, tuple)):
            raise ArchiveError(f"its pickle calls a {type(callee).__name__}")
        self.charge(args)
        make = allowed.PLAIN.get(callee._name) if callee._args is None else None
        # A range is the one value that is far longer than its pickle.
        made = make(*args) if make and not _holds_range(args) else NotImplemented
        if made is NotImplemented:
            if self.weights_only:
                raise WeightsOnlyError(f"it calls {callee._name!r} on what is no weight")
            made = Record(callee._name, args)
        self.stack.append(made)

    def charge(self, values: object) -> None:
        """One long text may be copied, or parsed, any number of times."""
        if isinstance(values, tuple):
            self.looks += sum(len(v) for v in values if isinstance(v, str | bytes | bytearray))

    def load_reduce(self) -> None:
        self.call(self.stack.pop(-2), self.stack.pop())

    load_newobj = load_reduce

    def load_newobj_ex(self) -> None:
        self.call(self.stack.pop(-3), (*tuple.__iter__(self.stack.pop(-2)), self.stack.pop()))

    def _instantiate(self, cls: object, args: list[object]) -> None:
        self.call(cls, tuple(args))

    def load_build(self) -> None:
        state, target = self.stack.pop(), self.stack[-1]
        if isinstance(target, OrderedDict):  # a state dict has `_metadata`
            allowed.set_attributes(target, state)
            return
        if not isinstance(target, Record) or target._args is None:
            raise ArchiveError(f"its pickle sets attributes on a {type(target).__name__}")
        target._state = state
        vars(target).update(attributes_in(state))
        made: object = NotImplemented
        if finish := allowed.WITH_STATE.get(target._name):
            self.charge(state)
            made = finish(target)
        elif ModuleRecord.fits(target):
            made = ModuleRecord(target)
        if made is not NotImplemented:
            self.stack[-1] = self.memo.successors[target] = made

    def container(self, kind: type[dict[object, object] | list[object]]) -> object:
        if not isinstance(target := self.stack[-1], Record):
            return target
        if target._items is None:
            target._items = kind()
        return target._items

    def load_append(self) -> None:
        self.append_items([self.stack.pop()])

    def load_appends(self) -> None:
        self.append_items(self.pop_mark())

    def append_items(self, items: list[object]) -> None:
        if not isinstance(target := self.container(list), list | deque):
            raise ArchiveError(f"its pickle appends to a {type(target).__name__}")
        target.extend(items)


def load(container: Container, options: Options = Options()) -> object:  # noqa: B008
    stream = io.BytesIO(container.read("data.pkl"))
    reader = _Reader(stream, lambda key: container.read_array(f"data/{key}"), options)
    return reader.value("data.pkl")


class _Bounded:
    """A file allocates all that it is asked for, so a pickle may ask only for what there is."""

    def __init__(self, stream: IO[bytes]) -> None:
        self.stream, self.size = stream, bytes_left(stream)
        self.readline, self.tell = stream.readline, stream.tell

    def read(self, count: int) -> bytes:
        return self.stream.read(min(count, self.size))


class _LegacyReader(_Reader):
    """The data follows the pickle, so storages begin empty."""

    def __init__(self, source: _Bounded, options: Options) -> None:
        stream = cast("IO[bytes]", source)
        super().__init__(stream, lambda key: self.waiting[key].view(np.uint8), options)
        self.room = source.size
        self.waiting: dict[str, Array] = {}

    def persistent_load(self, identifier: Any) -> Any:
        if identifier[0] == "module":  # a class, with its source
            return identifier[1]
        _, kind, key, _device, count, view = identifier
        if key not in self.waiting:
            self.room -= (size := index(count) * kind.dtype.itemsize)
            if self.room < 0:
                raise ArchiveError("it is cut short: its tensors need more bytes than it has")
            reserve(size)
            self.waiting[key] = np.zeros(count, kind.dtype.numpy)
        stored = super().persistent_load(identifier)
        return replace(stored, elements=stored.elements[view[1] :][: view[2]]) if view else stored


def load_legacy(stream: IO[bytes], options: Options) -> object:
    """Five pickles, of which the fourth is the value and the last lists the storages."""
    source = _Bounded(stream)
    readers = [_LegacyReader(source, options) for _ in range(5)]
    *_, value, keys = [reader.value("pickle") for reader in readers]
    waiting = readers[3].waiting
    if not (isinstance(keys, list) and all(type(k) is str for k in keys) and {*keys} == {*waiting}):
        raise ArchiveError("its list of storages is damaged")
    for elements in (waiting[key] for key in keys):
        is_counted = stream.read(8) == struct.pack("<q", len(elements))
        if not is_counted or read_into(stream, elements.view(np.uint8)) < elements.nbytes:
            raise ArchiveError("it is cut short or damaged among its tensors")
    return value

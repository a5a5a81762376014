"""What remains of a module tree once it is frozen, as a copy with types of its own."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from embervm.ops import dtypes
from embervm.ops.kernels.memory import storage_bytes
from embervm.ops.tensor import Parameter, Storage, Tensor, box, storage_of
from embervm.vm.function import Function
from embervm.vm.objects import ClassType, ScriptObject


def is_module(value: Any) -> bool:
    return isinstance(value, ScriptObject) and value._script_type.is_module


def identities(value: Any, found: set[int]) -> set[int]:
    """Add those of all that can be written through `value`: storages, containers and objects."""
    if isinstance(value, Tensor):
        found.add(id(storage_of(value)))
    elif isinstance(value, tuple | list | set | dict | ScriptObject) and id(value) not in found:
        if not isinstance(value, tuple):
            found.add(id(value))
        items = value.slots if isinstance(value, ScriptObject) else value
        for item in items.values() if isinstance(items, dict) else items:
            identities(item, found)
    return found


class Copier:
    """Deep copies in which whatever was shared, memory included, is still shared."""

    def __init__(self) -> None:
        self.copies: dict[int, Any] = {}
        self._constants: dict[int, Tensor] = {}
        self._blocks: dict[tuple[int, int], tuple[dtypes.Array, Storage]] = {}

    def copy(self, value: Any) -> Any:
        if id(value) in self.copies:
            return self.copies[id(value)]
        if isinstance(value, tuple):
            return getattr(value, "_make", tuple)(map(self.copy, value))
        made: Any = value
        if isinstance(value, Tensor):
            made = self.copies[id(value)] = self._data_of(value)
            made._requires_grad = value.requires_grad
        elif isinstance(value, ScriptObject):
            made = self.copies[id(value)] = ScriptObject(value._script_type)
            made.slots.update({name: self.copy(item) for name, item in value.slots.items()})
        elif isinstance(value, dict):
            made = self.copies[id(value)] = {k: self.copy(item) for k, item in value.items()}
        elif isinstance(value, list | set):
            made = self.copies[id(value)] = type(value)(map(self.copy, value))
        return made

    def constant_of(self, tensor: Tensor) -> Tensor:
        """A copy that needs no gradient."""
        if id(tensor) not in self._constants:
            self._constants[id(tensor)] = self._data_of(tensor)
        return self._constants[id(tensor)]

    def _data_of(self, tensor: Tensor) -> Tensor:
        array = tensor._array
        if not array.size:
            return box(array.copy())
        block, start = storage_bytes(array)
        key = block.ctypes.data, len(block)
        if key not in self._blocks:
            self._blocks[key] = block.copy(), Storage()
        made = object.__new__(
            Tensor if tensor._overrides or type(tensor) is Parameter else type(tensor)
        )
        vars(made).update({k: v for k, v in vars(tensor).items() if k not in vars(Tensor)})
        block, made._storage = self._blocks[key]
        made._array = np.ndarray(array.shape, array.dtype, block, start, array.strides)
        return made


class FrozenType(ClassType):
    """With a `base`, the module can still be given to code that expects the original."""

    transient_buffers: frozenset[str] = frozenset()

    def method(self, name: str) -> Function | None:
        return self.methods.get(name) or (self.base.method(name) if self.base else None)


class Remains:
    """Collects the attributes of a tree that must stay, and then builds the new tree."""

    def __init__(self, root: ScriptObject) -> None:
        self.root = root
        self.kept: dict[int, set[str]] = defaultdict(set)
        self.live: set[int] = set()  # identities of what may change, or be seen, from outside
        self.paths: dict[int, list[tuple[ScriptObject, str]]] = {id(root): []}
        self.modules = list(self._below(root))

    def _below(self, module: ScriptObject) -> Iterator[ScriptObject]:
        """Each module once, children first."""
        for name, child in module.slots.items():
            if is_module(child) and id(child) not in self.paths:
                self.paths[id(child)] = [*self.paths[id(module)], (module, name)]
                yield from self._below(child)
        yield module

    def reach(self, module: ScriptObject) -> None:
        for owner, name in self.paths[id(module)]:
            self.kept[id(owner)].add(name)

    def keep(self, module: ScriptObject, name: str) -> None:
        self.reach(module)
        self.kept[id(module)].add(name)
        identities(module.slots[name], self.live)

    def keep_whole(self, module: ScriptObject) -> None:
        self.reach(module)
        identities(module, self.live)

    def is_live(self, module: ScriptObject, name: str) -> bool:
        if id(module) in self.live or name in self.kept[id(module)]:
            return True
        return not self.live.isdisjoint(identities(module.slots[name], set()))

    def build(self, copier: Copier) -> ScriptObject:
        """Afterwards `copier` maps each module that remains to its counterpart."""
        for module in self.modules:
            is_whole = id(module) in self.live
            if module is self.root or (self.kept[id(module)] and not is_whole):
                copier.copies[id(module)] = self._reduced(module, is_whole, copier)
        frozen: ScriptObject = copier.copy(self.root)
        return frozen

    def _reduced(self, module: ScriptObject, is_whole: bool, copier: Copier) -> ScriptObject:
        old = module._script_type
        type_ = FrozenType(old.name, is_module=True, base=old if is_whole else None)
        names = [name for name in old.attributes if is_whole or name in self.kept[id(module)]]
        slots = {name: copier.copy(module.slots[name]) for name in names}
        for name, value in slots.items():
            is_reduced = is_module(value) and isinstance(value._script_type, FrozenType)
            type_.attributes[name] = value._script_type if is_reduced else old.attributes[name]
        type_.constants = dict(old.constants)
        type_.buffers = [name for name in old.buffers if name in slots]
        type_.transient_buffers = frozenset(getattr(old, "transient_buffers", ()))
        return ScriptObject(type_, slots)

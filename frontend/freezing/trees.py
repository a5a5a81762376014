"""What remains of a module tree once it is frozen."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import TypeGuard

from embervm.ops.core.tensor import Tensor, storage_of
from embervm.vm.ir.objects import ClassType, ScriptObject
from embervm.vm.runtime.function import Function


def is_module(value: object) -> TypeGuard[ScriptObject]:
    return isinstance(value, ScriptObject) and value._script_type.is_module


def identities(value: object, found: set[int]) -> set[int]:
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


class FrozenType(ClassType):
    """With a `base`, the module can still be given to code that expects the original."""

    def method(self, name: str) -> Function | None:
        return self.methods.get(name) or (self.base.method(name) if self.base else None)


class Remains:
    """Collects the attributes of a tree that must stay, and then drops the rest."""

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

    def reduce(self) -> None:
        """Drop all else, in place. A module that is live keeps its type, unless it is the root."""
        for module in self.modules:
            is_whole = id(module) in self.live
            if is_whole and module is not self.root:
                continue
            old, kept = module._script_type, self.kept[id(module)]
            module.slots = {k: v for k, v in module.slots.items() if is_whole or k in kept}
            module._script_type = new = FrozenType(old.name, True, old if is_whole else None)
            for name, value in module.slots.items():
                is_reduced = is_module(value) and id(value) not in self.live
                new.attributes[name] = value._script_type if is_reduced else old.attributes[name]
            new.constants = dict(old.constants)
            new.buffers = [name for name in old.buffers if name in module.slots]
            new.transient_buffers = set(old.transient_buffers)

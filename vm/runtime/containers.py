"""Modules that hold other modules, or parameters, as a list or a dict does."""

from __future__ import annotations

import itertools
import operator
from collections import OrderedDict
from collections.abc import (
    ItemsView,
    Iterable,
    Iterator,
    KeysView,
    Mapping,
    MutableMapping,
    ValuesView,
)
from typing import Any, Self

from embervm.ops.core.tensor import Parameter, Tensor
from embervm.vm.runtime.module import Module


class _Container(Module):
    """Its items are its submodules."""

    def _items(self) -> MutableMapping[str, Any]:
        return self._modules

    def _put(self, name: str, item: Any) -> None:
        self.add_module(name, item)

    def __len__(self) -> int:
        return len(self._items())


class _ParameterContainer(_Container):
    """Its items are its parameters. A plain tensor becomes one as it enters."""

    def _items(self) -> MutableMapping[str, Any]:
        return self._parameters

    def _put(self, name: str, item: Any) -> None:
        is_plain = isinstance(item, Tensor) and not isinstance(item, Parameter)
        self.register_parameter(name, Parameter(item) if is_plain else item)

    def _child_reprs(self) -> list[str]:
        return [
            f"({name}): Parameter containing: [{item.dtype} of size {_extents(item)}]"
            for name, item in self.named_parameters(recurse=False, remove_duplicate=False)
        ]


def _extents(tensor: Tensor) -> str:
    return "x".join(map(str, tensor.shape))


class _List(_Container):
    """Items are named by their positions."""

    def _name_at(self, index: int) -> str:
        if not -len(self._items()) <= operator.index(index) < len(self._items()):
            raise IndexError(f"index {index} is out of range")
        return list(self._items())[index]

    def _renumber(self, items: list[object]) -> None:
        self._items().clear()
        self.extend(items)

    def _holding(self, named: list[tuple[str, object]]) -> Self:
        """A container of the same class, whatever that class's constructor takes."""
        part = object.__new__(type(self))
        Module.__init__(part)
        part.training = self.training
        part._items().update(named)
        return part

    def _slice(self, named: list[tuple[str, object]]) -> Self:
        return self._holding([]).extend(item for _, item in named)

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return self._slice(list(self._items().items())[index])
        return self._items()[self._name_at(index)]

    def __setitem__(self, index: int, item: object) -> None:
        self._put(self._name_at(index), item)

    def __delitem__(self, index: int | slice) -> None:
        items = list(self)
        del items[index]
        self._renumber(items)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._items().values())

    def __add__(self, other: Iterable[object]) -> Self:
        return self._holding([]).extend([*self, *other])

    def __iadd__(self, other: Iterable[object]) -> Self:
        return self.extend(other)

    def append(self, module: object) -> Self:
        # A slice of a Sequential keeps its names, so the next position's may be taken.
        names = map(str, itertools.count(len(self._items())))
        self._put(next(name for name in names if name not in self._items()), module)
        return self

    def extend(self, modules: Iterable[object]) -> Self:
        for item in list(modules):
            self.append(item)
        return self

    def insert(self, index: int, module: object) -> Self:
        *items, added = self.append(module)
        items.insert(index, added)
        self._renumber(items)
        return self

    def pop(self, key: int | slice) -> Any:
        item = self[key]
        del self[key]
        return item


class _Dict(_Container):
    """Items are named by their keys, and keep their order."""

    def __getitem__(self, key: str) -> Any:
        return self._items()[key]

    def __setitem__(self, key: str, item: object) -> None:
        self._put(key, item)

    def __delitem__(self, key: str) -> None:
        del self._items()[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._items())

    def __contains__(self, key: str) -> bool:
        return key in self._items()

    def keys(self) -> KeysView[str]:
        return self._items().keys()

    def values(self) -> ValuesView[Any]:
        return self._items().values()

    def items(self) -> ItemsView[str, Any]:
        return self._items().items()

    def pop(self, key: str) -> Any:
        return self._items().pop(key)

    def clear(self) -> None:
        self._items().clear()

    def update(self, modules: Mapping[str, object] | Iterable[tuple[str, object]]) -> None:
        for key, item in dict(modules).items():
            self[key] = item


class Sequential(_List):
    """Calls its modules in order, each on the result of the one before."""

    def __init__(self, *args: object) -> None:
        super().__init__()
        if len(args) == 1 and isinstance(args[0], OrderedDict):
            for name, module in args[0].items():
                self.add_module(name, module)
        else:
            self.extend(args)

    def _slice(self, named: list[tuple[str, object]]) -> Self:
        return self._holding(named)

    def __mul__(self, count: int) -> Self:
        return self._holding([]).extend(list(self) * count)

    __rmul__ = __mul__

    def forward(self, input: Tensor) -> Tensor:
        for module in self:
            input = module(input)
        return input


class ModuleList(_List):
    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        super().__init__()
        self.extend(modules or ())

    def _child_reprs(self) -> list[str]:
        lines, start = [], 0
        for text, run in itertools.groupby(map(repr, self)):
            count = len(list(run))
            label = f"({start}):" if count == 1 else f"({start}-{start + count - 1}): {count} x"
            lines.append(f"{label} {text}")
            start += count
        return lines


class ModuleDict(_Dict):
    def __init__(
        self, modules: Mapping[str, Module] | Iterable[tuple[str, Module]] | None = None
    ) -> None:
        super().__init__()
        self.update(modules or ())


class ParameterList(_ParameterContainer, _List):
    def __init__(self, values: Iterable[Tensor] | None = None) -> None:
        super().__init__()
        self.extend(() if values is None else values)


class ParameterDict(_ParameterContainer, _Dict):
    def __init__(
        self, parameters: Mapping[str, Tensor] | Iterable[tuple[str, Tensor]] | None = None
    ) -> None:
        super().__init__()
        self.update(parameters or ())

    def update(self, modules: Mapping[str, object] | Iterable[tuple[str, object]]) -> None:
        """The keys of a plain dict enter in sorted order, as in PyTorch."""
        is_plain = isinstance(modules, Mapping) and not isinstance(modules, OrderedDict)
        super().update(sorted(dict(modules).items()) if is_plain else modules)

    def get(self, key: str, default: object = None) -> Any:
        return self._parameters.get(key, default)

    def setdefault(self, key: str, default: Tensor | None = None) -> Any:
        if key not in self:
            self[key] = default
        return self[key]

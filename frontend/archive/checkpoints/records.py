"""What stands for the Python objects that a checkpoint names, since none is ever imported."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NoReturn

from embervm.ops.core.tensor import Tensor
from embervm.vm.runtime.module import Module

_TABLES: dict[str, type] = {"_parameters": Tensor, "_buffers": Tensor, "_modules": Module}
_SHOWN = (type(None), bool, int, float, str)


def is_special(name: str) -> bool:
    """Libraries look for protocols under such names: `__array_interface__` gives an address."""
    return name.startswith("__") and name.endswith("__")


def attributes_in(state: object) -> dict[str, object]:
    """Those of a pickled state, which is a dict, or a pair of them where there are slots."""
    tables = state if type(state) is tuple and len(state) == 2 else (state,)
    return {
        name: value
        for table in tables
        if isinstance(table, dict)
        for name, value in table.items()
        if isinstance(name, str) and not is_special(name)
    }


def _cannot_run(name: str) -> TypeError:
    return TypeError(
        f"{name} cannot run: a checkpoint holds its name and state but not its code, and embervm "
        "imports nothing that a file names. Save a model with torch.export or torch.jit to run it"
    )


class Record:
    """An object of a class that embervm does not rebuild, or that class or function itself.

    Its attributes and items read as the object's did. `_name` is the class's qualified name,
    `_args` what it was made from (None for the class itself), and `_state` its pickled state.
    """

    __slots__ = ("__dict__", "_args", "_items", "_name", "_state")

    def __init__(self, name: str, args: tuple[object, ...] | None = None) -> None:
        self._name, self._args = name, args
        self._state: object = None
        self._items: dict[object, object] | list[object] | None = None  # of a container's subclass

    def __getattr__(self, name: str) -> object:
        if is_special(name) or name in Record.__slots__:
            raise AttributeError(name)
        if isinstance(self._items, dict):
            if name in ("get", "items", "keys", "values"):
                return getattr(self._items, name)
            if name in self._items:
                return self._items[name]
        raise AttributeError(f"the record of {self._name} has no attribute '{name}'")

    def __getitem__(self, key: object) -> object:
        if isinstance(self._items, dict):
            return self._items[key]
        if not isinstance(key, int | slice):
            raise TypeError(f"the record of {self._name} has no item {key!r}")
        return list(self)[key]

    def __iter__(self) -> Iterator[object]:
        """A named tuple's items are its arguments."""
        return iter(self._args or () if self._items is None else self._items)

    def __call__(self, *args: object, **keywords: object) -> NoReturn:
        raise _cannot_run(self._name)

    def __repr__(self) -> str:
        def brief(value: object) -> str:
            return repr(value) if isinstance(value, _SHOWN) else "..."

        listed = [
            *map(brief, self._args or ()),
            *(f"{k}={brief(v)}" for k, v in vars(self).items()),
        ]
        contents = "" if self._args is None else f"({', '.join(listed)})"
        return f"<record of {self._name}{contents}>"


class ModuleRecord(Module):
    """A module that was pickled whole. It has its weights and attributes, but no code."""

    def __init__(self, record: Record) -> None:
        super().__init__()
        self._name, self._state = record._name, record._state
        own = attributes_in(record._state)
        vars(self).update({k: v for k, v in own.items() if k == "training" or not hasattr(self, k)})
        for table in _TABLES:
            getattr(self, table).update(own[table])
        if isinstance(transient := own.get("_non_persistent_buffers_set"), set):
            self._non_persistent_buffers_set |= transient

    @staticmethod
    def fits(record: Record) -> bool:
        """One with a sparse weight, say, stays a plain record: its state dict would lack that."""
        for table, kind in _TABLES.items():
            members = vars(record).get(table)
            if not isinstance(members, dict):
                return False
            if not all(type(k) is str and isinstance(v, kind | None) for k, v in members.items()):
                return False
        return True

    def forward(self, *args: object, **keywords: object) -> NoReturn:
        raise _cannot_run(self._name)

    def __getitem__(self, key: int | str) -> Module | None:
        return self._modules[key] if isinstance(key, str) else list(self._modules.values())[key]

    def _get_name(self) -> str:
        return self._name

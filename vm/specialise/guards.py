"""What a specialisation assumes, and the checks that it still holds."""

from __future__ import annotations

from collections.abc import Hashable
from operator import attrgetter, getitem, is_
from typing import Any

from embervm.ops.tensor import Storage, Tensor, storage_of
from embervm.vm.objects import ScriptObject

_LONGEST_LIST = 256
_history = attrgetter("version", "exposed")
_array = attrgetter("_array")
_requires_grad = attrgetter("_requires_grad")


def form_of(value: Any) -> Hashable:
    """All about an argument that a trace depends on: for a tensor, everything but its values."""
    if isinstance(value, Tensor):
        array = value._array
        element = array.dtype
        return element, array.shape, array.strides, value.requires_grad, element.metadata is None
    kind = type(value)
    if kind is int or kind is str or value is None:
        return value
    if isinstance(value, list | tuple | dict):
        parts = value.items() if isinstance(value, dict) else value
        return (kind, *map(form_of, parts)) if len(value) <= _LONGEST_LIST else object()
    if isinstance(value, ScriptObject):
        return kind, id(value)
    return (kind, repr(value)) if isinstance(value, float | complex | set) else (kind, value)


class Guards:
    """A place is a key in an object's slots, or in a list or dict that was found there."""

    def __init__(self) -> None:
        self.holders: list[Any] = []
        self.keys: list[Any] = []
        self.values: list[Any] = []  # what must still be in those places
        self.equal: list[tuple[Any, Any, Any]] = []  # likewise, but an equal value will do
        self.sized: list[tuple[Any, int]] = []
        self.weights: list[Tensor] = []  # their values were folded in
        self.arrays: list[Any] = []
        self.tracked: list[bool] = []
        self.storages: list[Storage] = []
        self.histories: list[Any] = []
        self.fetched: list[tuple[Any, Any, Hashable]] = []  # tensors that are inputs of the trace
        self.kept: list[object] = []  # so that no `id` in a form is ever reused

    def same(self, holder: Any, key: Any) -> None:
        value = holder[key]
        if type(value) in (int, str) or (type(value) is float and value):
            self.equal.append((holder, key, value))
        else:
            self.holders.append(holder)
            self.keys.append(key)
            self.values.append(value)

    def unchanged(self, weight: Tensor) -> None:
        self.weights.append(weight)
        self.arrays.append(weight._array)
        self.tracked.append(weight._requires_grad)
        self.storages.append(storage := storage_of(weight))
        self.histories.append(_history(storage))

    def are_weights_unchanged(self) -> bool:
        return (
            list(map(_history, self.storages)) == self.histories
            and all(map(is_, map(_array, self.weights), self.arrays))
            and list(map(_requires_grad, self.weights)) == self.tracked
        )

    def check(self) -> list[Tensor] | None:
        """The tensors to pass after the arguments, or None if an assumption has failed."""
        try:
            for holder, size in self.sized:
                if len(holder) != size:
                    return None
            for holder, key, value in self.equal:
                if (found := holder[key]) is not value and (
                    type(found) is not type(value) or found != value
                ):
                    return None
            if not all(map(is_, map(getitem, self.holders, self.keys), self.values)):
                return None
            tensors = []
            for holder, key, form in self.fetched:
                tensors.append(tensor := holder[key])
                if form_of(tensor) != form:
                    return None
        except LookupError:
            return None
        return tensors if self.are_weights_unchanged() else None

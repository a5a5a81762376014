"""What a specialisation assumes, and the checks that it still holds."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from embervm.ops.core.tensor import Storage, Tensor, storage_of
from embervm.vm.ir.objects import ScriptObject

_LONGEST_LIST = 256


class WrongGuess(Exception):
    """A call has gone another way than its trace. Nothing has had an effect yet."""


def form_of(value: Any) -> Any:
    """All about an argument that a trace depends on: for a tensor, everything but its values."""
    if isinstance(value, Tensor):
        array = value._array
        element = array.dtype
        return (
            element,
            array.shape,
            array.strides,
            value._requires_grad or (value._base is not None and value.requires_grad),
            element.metadata is None,
        )
    kind = type(value)
    if kind is int or kind is str or value is None:
        return value
    if isinstance(value, list | tuple | dict):
        parts = value.items() if isinstance(value, dict) else value
        return (kind, *map(form_of, parts)) if len(value) <= _LONGEST_LIST else object()
    if isinstance(value, ScriptObject):
        return kind, id(value)
    if isinstance(value, float | complex | set):
        return kind, repr(value)  # which tells 0.0 from -0.0
    return (kind, value) if isinstance(value, Hashable) else object()


class Guards:
    """A place is a key in an object's slots, or in a list or dict that was found there."""

    def __init__(self) -> None:
        self.places: list[tuple[Any, Any, Any]] = []  # each with what must still be there
        self.sized: list[tuple[Any, int]] = []
        self.weights: list[tuple[Tensor, Any, bool, Storage, int]] = []  # folded into the trace
        self.fetched: list[tuple[Any, Any, Hashable]] = []  # inputs of the trace, or tuples of them
        self.kept: list[object] = []  # so that no `id` in a form is ever reused

    def same(self, holder: Any, key: Any) -> None:
        self.places.append((holder, key, holder[key]))

    def unchanged(self, weight: Tensor) -> None:
        storage = storage_of(weight)
        self.weights.append(
            (weight, weight._array, weight._requires_grad, storage, storage.version)
        )

    def are_weights_unchanged(self) -> bool:
        for weight, array, is_tracked, storage, version in self.weights:
            if storage.version != version or storage.exposed:
                return False
            if weight._array is not array or weight._requires_grad is not is_tracked:
                return False
        return True

    def check(self) -> list[Tensor] | None:
        """The tensors to pass after the arguments, or None if an assumption has failed."""
        tensors: list[Tensor] = []
        try:
            for holder, size in self.sized:
                if len(holder) != size:
                    return None
            for holder, key, value in self.places:
                if holder[key] is not value and not _is_equal_scalar(holder[key], value):
                    return None
            for holder, key, form in self.fetched:
                if form_of(value := holder[key]) != form:
                    return None
                tensors += value if isinstance(value, tuple) else (value,)
        except LookupError:
            return None
        return tensors if self.are_weights_unchanged() else None


def _is_equal_scalar(a: object, b: object) -> bool:
    return type(a) in (int, float, str) and form_of(a) == form_of(b)

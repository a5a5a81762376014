"""Lists and dicts of scripts that Python code can write to."""

from __future__ import annotations

from collections.abc import Callable, Iterator, MutableMapping, MutableSequence
from typing import Any, TypeVar

from embervm.frontend.bindings.boundary import PYTHON, export_value
from embervm.frontend.semantics.inference import DEFAULT_ITEMS
from embervm.frontend.semantics.values import (
    AttributeCopy,
    SharedContainer,
    import_value,
    infer_type,
)
from embervm.ops.core import types
from embervm.ops.core.types import Type

C = TypeVar("C", bound=type)
Change = Callable[[Any], object]  # applies a method's call to a container

_MUTATORS = """
    __delitem__ __iadd__ __iand__ __imul__ __ior__ __isub__ __ixor__ __setitem__ add append clear
    difference_update discard extend insert intersection_update pop popitem remove reverse
    setdefault sort symmetric_difference_update update
"""


def reporting_changes(handle: Callable[[Any, Change], object]) -> Callable[[C], C]:
    """Have each change to a subclass of a built-in container go through `handle`."""

    def reporting(method: Callable[..., object]) -> Callable[..., object]:
        return lambda self, *args, **named: handle(self, lambda to: method(to, *args, **named))

    def decorate(cls: C) -> C:
        for name in _MUTATORS.split():
            if hasattr(cls, name):
                setattr(cls, name, reporting(getattr(cls, name)))
        return cls

    return decorate


def _checked(value: object, type_: Type) -> Any:
    try:
        return import_value(value, type_, PYTHON)
    except TypeError as error:
        raise TypeError(f"what is put in a script's container {error}") from None


class _Copy(AttributeCopy):
    """An attribute's container as it was when read. A change to it also reaches the attribute."""

    _original: Any
    _type: Type

    def _change(self, change: Change) -> object:
        result = change(changed := export_value(self._original))
        _refill(self._original, _checked(changed, self._type))
        _refill(self, writable_copy(self._original, self._type))
        return self if result is changed else result

    def __reduce_ex__(self, protocol: object) -> tuple[object, ...]:
        plain = type(self._original)
        return plain, (plain(self),)


@reporting_changes(_Copy._change)
class _ListCopy(_Copy, list[object]):
    pass


@reporting_changes(_Copy._change)
class _DictCopy(_Copy, dict[object, object]):
    pass


@reporting_changes(_Copy._change)
class _SetCopy(_Copy, set[object]):
    def __repr__(self) -> str:
        return repr(set(self))


def _refill(container: Any, contents: object) -> None:
    plain: Any = next(cls for cls in (list, dict, set) if isinstance(container, cls))
    plain.clear(container)
    plain.__init__(container, contents)


def _option(value: object, declared: Type) -> Type | None:
    """The type of a list, a dict or a set, where the declared one tells it."""
    options = [o for o in declared.options if o.name == type(value).__name__.title() and o.args]
    return options[0] if len(options) == 1 and isinstance(value, list | dict | set) else None


def writable_copy(value: Any, declared: Type) -> Any:
    """The value of an attribute, for Python."""
    if (type_ := _option(value, declared)) is None:
        return export_value(value)
    copy: _Copy
    if isinstance(value, dict):
        copy = _DictCopy(
            {export_value(k): writable_copy(v, type_.args[1]) for k, v in value.items()}
        )
    elif isinstance(value, list) and type_.args[0].args:
        copy = _ListCopy(writable_copy(item, type_.args[0]) for item in value)
    else:
        copy = (_ListCopy if isinstance(value, list) else _SetCopy)(export_value(value))
    copy._original, copy._type = value, type_
    return copy


class _View(SharedContainer):
    def _out(self, item: object) -> Any:
        type_ = _option(item, self.type.args[-1])
        return (
            _VIEWS[type_.name](item, type_)
            if type_ and type_.name in _VIEWS
            else export_value(item)
        )

    def __len__(self) -> int:
        return len(self.contents)

    def __eq__(self, other: object) -> bool:
        return bool(export_value(self.contents) == other)

    def __repr__(self) -> str:
        return repr(self.contents)


class ScriptList(_View, MutableSequence[Any]):
    """What `script` gives for a list: one that Python and scripts share."""

    def __getitem__(self, index: int | slice) -> Any:
        item = self.contents[index]
        return ScriptList(item, self.type) if isinstance(index, slice) else self._out(item)

    def __setitem__(self, index: int | slice, value: object) -> None:
        self.contents[index] = _checked(
            value, self.type if isinstance(index, slice) else self.type.args[0]
        )

    def __delitem__(self, index: int | slice) -> None:
        del self.contents[index]

    def insert(self, index: int, value: object) -> None:
        self.contents.insert(index, _checked(value, self.type.args[0]))


class ScriptDict(_View, MutableMapping[object, Any]):
    """What `script` gives for a dict: one that Python and scripts share."""

    def __getitem__(self, key: object) -> Any:
        return self._out(self.contents[key])

    def __setitem__(self, key: object, value: object) -> None:
        self.contents[_checked(key, self.type.args[0])] = _checked(value, self.type.args[1])

    def __delitem__(self, key: object) -> None:
        del self.contents[key]

    def __iter__(self) -> Iterator[object]:
        yield from self.contents


_VIEWS: dict[str, type[ScriptList | ScriptDict]] = {"List": ScriptList, "Dict": ScriptDict}


def shared(container: list[object] | dict[object, object]) -> ScriptList | ScriptDict:
    """An empty one holds tensors, as in TorchScript."""
    kind = "List" if isinstance(container, list) else "Dict"
    type_ = (
        infer_type(container, PYTHON) if container else types.generic(kind, *DEFAULT_ITEMS[kind])
    )
    if type_ is None:
        raise TypeError("script() cannot find a type for the items of this container")
    return _VIEWS[kind](_checked(container, type_), type_)

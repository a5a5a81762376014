"""The classes of an archive's named tuples. `namedtuple` would write their names into source."""

from __future__ import annotations

import keyword
from collections.abc import Iterable
from operator import itemgetter
from typing import ClassVar, Self


class _NamedTuple(tuple[object, ...]):
    __slots__ = ()
    _fields: ClassVar[tuple[str, ...]]
    _field_defaults: ClassVar[dict[str, object]] = {}

    def __new__(cls, /, *items: object, **named: object) -> Self:
        if named or len(items) != len(cls._fields):
            rest = cls._fields[len(items) :]
            if not rest or named.keys() != set(rest):
                raise TypeError(f"{cls.__name__}() takes the fields {', '.join(cls._fields)}")
            items += tuple(named[field] for field in rest)
        return tuple.__new__(cls, items)

    @classmethod
    def _make(cls, iterable: Iterable[object]) -> Self:
        return cls(*iterable)

    def _asdict(self) -> dict[str, object]:
        return dict(zip(self._fields, self))

    def _replace(self, /, **changes: object) -> Self:
        return type(self)(**self._asdict() | changes)

    __replace__ = _replace

    def __getnewargs__(self) -> tuple[object, ...]:
        return tuple(self)

    def __repr__(self) -> str:
        listed = (f"{field}={item!r}" for field, item in zip(self._fields, self))
        return f"{type(self).__name__}({', '.join(listed)})"


def field_names(wishes: Iterable[str]) -> tuple[str, ...]:
    """A field whose name Python would refuse, such as one of its own, is named by its position."""
    names: dict[str, None] = {}
    for at, wish in enumerate(wishes):
        is_plain = wish.isidentifier() and not (wish.startswith("_") or keyword.iskeyword(wish))
        names[wish if is_plain and wish not in names else f"_{at}"] = None
    return tuple(names)


def named_tuple_class(name: str, wishes: Iterable[str]) -> type:
    fields = field_names(wishes)
    members: dict[str, object] = {
        field: property(itemgetter(at)) for at, field in enumerate(fields)
    }
    members |= {"__slots__": (), "_fields": fields, "__match_args__": fields}
    return type(name, (_NamedTuple,), members)

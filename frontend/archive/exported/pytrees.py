"""How arguments and results nest around the graph's flat inputs and outputs.

Scripts have tuples, named tuples, lists and dicts. Each other container passes as one of those.
"""

from __future__ import annotations

from collections import OrderedDict, deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from enum import Enum
from typing import TypeAlias

from embervm.frontend.archive.container.reader import ArchiveError
from embervm.frontend.archive.exported.schema import field, malformed, parse_json, typed
from embervm.ops.core.nesting import DEEPEST_TYPE

Key: TypeAlias = str | int | float | None
_DEEPEST = DEEPEST_TYPE // 2 - 1  # each level may need a union


class Kind(Enum):
    LEAF = "a tensor or a plain value"
    TUPLE = "a tuple"
    NAMED_TUPLE = "a named tuple"
    LIST = "a list"
    DEQUE = "a deque"
    DICT = "a dict"
    ORDERED_DICT = "an OrderedDict"
    OBJECT = "an object or a dict"  # of a registered class that names its fields


MAPPINGS = (Kind.DICT, Kind.ORDERED_DICT, Kind.OBJECT)
LISTS = (Kind.LIST, Kind.DEQUE)
_SEQUENCES: dict[Kind, type] = {
    Kind.TUPLE: tuple,
    Kind.NAMED_TUPLE: tuple,
    Kind.LIST: list,
    Kind.DEQUE: deque,
}
_KINDS = {
    "builtins.list": Kind.LIST,
    "torch.fx.immutable_collections.immutable_list": Kind.LIST,
    "collections.deque": Kind.DEQUE,
    "builtins.dict": Kind.DICT,
    "torch.fx.immutable_collections.immutable_dict": Kind.DICT,
    "collections.defaultdict": Kind.DICT,
    "collections.OrderedDict": Kind.ORDERED_DICT,
}


class Fields(OrderedDict[Key, object]):
    """In place of a dataclass or a `ModelOutput`: read by key, by attribute or by position."""

    def __getattr__(self, name: str) -> object:
        if name.startswith("__") or name not in self:
            raise AttributeError(f"the result has no field '{name}'")
        return self[name]

    def __getitem__(self, key: Key | slice) -> object:
        return self.to_tuple()[key] if isinstance(key, int | slice) else super().__getitem__(key)

    def to_tuple(self) -> tuple[object, ...]:
        return tuple(self.values())


@dataclass
class Tree:
    kind: Kind
    children: list[Tree]
    keys: list[Key]  # a sequence's are its positions, and a named tuple's its fields
    name: str = ""  # of its class

    def walk(self) -> Iterator[Tree]:
        yield self
        for child in self.children:
            yield from child.walk()

    def step(self, key: Key) -> str:
        """How Python gets the child."""
        return f".{key}" if self.kind in (Kind.NAMED_TUPLE, Kind.OBJECT) else f"[{key!r}]"

    def arranged(self, value: object, path: str) -> object:
        """An argument in the containers of scripts. ValueError if it nests in another way."""
        if self.kind is Kind.LEAF:
            return value
        items = self._items(value)
        if items is None:
            size = f"with {self.keys}" if self.kind in MAPPINGS else f"of {len(self.keys)} items"
            raise ValueError(f"the argument {path} must be {self.kind.value} {size}, as at export")
        parts = [
            item if child.kind is Kind.LEAF else child.arranged(item, path + self.step(key))
            for key, child, item in zip(self.keys, self.children, items)
        ]
        if self.kind in MAPPINGS:
            return dict(zip(self.keys, parts))
        return parts if self.kind in LISTS else tuple(parts)

    def _items(self, value: object) -> list[object] | None:
        if self.kind in MAPPINGS and isinstance(value, Mapping):
            return [value[key] for key in self.keys] if value.keys() == set(self.keys) else None
        if self.kind is Kind.OBJECT:
            names = [key for key in map(str, self.keys) if not key.startswith("_")]
            found = [getattr(value, name) for name in names if hasattr(value, name)]
            return found if len(found) == len(self.keys) else None
        if isinstance(value, tuple | list | deque) and len(value) == len(self.keys):
            return list(value) if isinstance(value, _SEQUENCES.get(self.kind, ())) else None
        return None

    def restorer(self) -> Callable[[object], object] | None:
        """What gives a result the containers that scripts lack; None if it needs none."""
        inner = [child.restorer() for child in self.children]
        if not any(inner) and self.kind not in (Kind.DEQUE, Kind.ORDERED_DICT, Kind.OBJECT):
            return None

        def restore(value: object) -> object:
            assert isinstance(value, tuple | list | dict)
            items = value.values() if isinstance(value, dict) else value
            parts = [change(item) if change else item for change, item in zip(inner, items)]
            if self.kind in MAPPINGS:
                mapping = {Kind.DICT: dict, Kind.OBJECT: Fields}.get(self.kind, OrderedDict)
                return mapping(zip(self.keys, parts))
            return value._make(parts) if hasattr(value, "_make") else _SEQUENCES[self.kind](parts)

        return restore


def _key(key: object) -> Key:
    if isinstance(key, dict) and key.get("__enum__"):  # its class is not imported
        return field(key, "name", str)
    if type(key) is int:
        return typed(key, int)
    if not isinstance(key, str | bool | float | None):
        raise malformed(f"a dict has a {type(key).__name__} as a key")
    return key


def _field_names(context: object) -> list[object] | None:
    """Those of a registered class, if it has the context that PyTorch gives a dataclass."""
    try:
        names = parse_json(context) if isinstance(context, str) else context
    except ArchiveError:  # a class may write its context as it likes
        return None
    if isinstance(names, list) and len(names) == 2 and isinstance(names[0], list):
        names = names[0]  # the second are the fields that were None
    return names if isinstance(names, list) and all(type(n) is str for n in names) else None


def _decoded(node: object, named_tuples: Mapping[str, list[str]], depth: int) -> Tree:
    if depth > _DEEPEST:
        raise ArchiveError(f"its arguments or results nest too deeply; the limit is {_DEEPEST}")
    name, context = field(node, "type", str, ""), typed(node, dict).get("context")
    children = [_decoded(c, named_tuples, depth + 1) for c in field(node, "children_spec", list)]
    if not name:
        return Tree(Kind.LEAF, [], [])
    kind, keys = _KINDS.get(name, Kind.TUPLE), list[object](range(len(children)))
    if name == "collections.defaultdict":
        keys = field(context, "dict_context", list)
    elif kind in MAPPINGS:
        keys = typed(parse_json(typed(context, str)), list)
    elif name == "collections.namedtuple" and (name := typed(context, str)) in named_tuples:
        kind, keys = Kind.NAMED_TUPLE, list(named_tuples[name])
    elif kind is Kind.TUPLE and (names := _field_names(context)) and len(names) == len(children):
        kind, keys = Kind.OBJECT, names
    if len({*map(_key, keys)}) != len(children) or len(keys) != len(children):
        raise malformed(f"a {name} has {len(children)} items, but not as many keys")
    return Tree(kind, children, [_key(key) for key in keys], name)


def read_tree(spec: object, named_tuples: Mapping[str, list[str]]) -> Tree:
    match spec:
        case [1, root]:
            return _decoded(root, named_tuples, 0)
    raise malformed("the nesting of its arguments or results has an unknown version")

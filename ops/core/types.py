"""Static types. Equal types are one object, so `is` compares them."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any
from weakref import WeakValueDictionary

from embervm.ops.core.forking import fork_safe_lock
from embervm.ops.core.nesting import DEEPEST_TYPE, LARGEST_TYPE


class Type:
    """A name applied to argument types, such as `int` or `List[int]`."""

    python_class: type | None = None  # the class that it was made from, if any
    base: Type | None = None  # of a derived class
    is_module = False

    def __init__(self, name: str, args: tuple[Type, ...] = ()) -> None:
        self.name = name
        self.args = args

    def __repr__(self) -> str:
        if self.name == "Union" and NONE in self.args:
            return f"Optional[{without(self, NONE)}]"
        if self.name == "Callable":
            return f"Callable[{list(self.args[:-1])}, {self.args[-1]}]"
        if self.name == "Tuple" and not self.args:
            return "Tuple[()]"
        return f"{self.name}{list(self.args) or ''}"

    def accepts(self, other: Type) -> bool:
        """Whether a distinct type is a subtype by declaration, as a derived class is."""
        return False

    def with_args(self, args: tuple[Type, ...]) -> Type:
        return union_of(*args) if self.name == "Union" else generic(self.name, *args)

    @property
    def options(self) -> tuple[Type, ...]:
        """The members of a union, or the type alone."""
        return self.args if self.name == "Union" else (self,)

    @cached_property
    def parts(self) -> frozenset[Type]:
        """This type and every type inside it."""
        return frozenset({self}).union(*(arg.parts for arg in self.args))

    @cached_property
    def depth(self) -> int:
        """How many levels of brackets it has."""
        return max((arg.depth + 1 for arg in self.args), default=0)

    @cached_property
    def size(self) -> int:
        """How many names it has when written out in full."""
        return 1 + sum(arg.size for arg in self.args)

    @cached_property
    def excess(self) -> str | None:
        """Which limit it is beyond, if any."""
        if self.depth > DEEPEST_TYPE:
            return f"the type is nested too deeply; the limit is {DEEPEST_TYPE} levels"
        return f"the type has over {LARGEST_TYPE:,} parts" if self.size > LARGEST_TYPE else None

    @cached_property
    def is_open(self) -> bool:
        return any(isinstance(part, Variable) for part in self.parts)


class Variable(Type):
    """A schema's placeholder, such as the `t` of `t[]`."""


class NamedTupleType(Type):
    """A tuple with field names; its values are instances of `python_class`."""

    python_class: Any

    def __init__(
        self,
        label: str,
        args: tuple[Type, ...],
        python_class: Any,
        defaults: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__("Tuple", args)
        self.label = label
        self.python_class = python_class
        self.fields: tuple[str, ...] = python_class._fields
        self.defaults = defaults or {}

    def __repr__(self) -> str:
        return self.label


_interned: WeakValueDictionary[Hashable, Type] = WeakValueDictionary()
_interning = fork_safe_lock()  # a weak dict's `setdefault` is not atomic


def interned(key: Hashable, make: Callable[[], Type]) -> Type:
    """The one type for `key`, which must name the type's parts by their `id`.

    A class's code refers to the types made from it, so a key that held the class would never go.
    """
    if found := _interned.get(key):
        return found
    with _interning:
        return _interned.setdefault(key, make())


def generic(name: str, *args: Type) -> Type:
    parts = (frozenset if name == "Union" else tuple)(map(id, args))
    return interned((name, parts), lambda: Type(name, args))


def variable(name: str) -> Type:
    return interned(name, lambda: Variable(name))


TENSOR = Type("Tensor")
ARRAY = Type("Array")  # a Tensor's bare data; only the optimiser introduces it
INT = Type("int")
FLOAT = Type("float")
COMPLEX = Type("complex")
BOOL = Type("bool")
NUMBER = Type("number")
STR = Type("str")
NONE = Type("NoneType")
ANY = Type("Any")
NEVER = Type("Never")  # has no values, so it fits everywhere
DEVICE = Type("Device")
GENERATOR = Type("Generator")
DTYPE = Type("ScalarType")
LAYOUT = Type("Layout")
MEMORY_FORMAT = Type("MemoryFormat")
EXCEPTION = Type("Exception")
CELL = Type("Cell")

ATOMS = {atom.name: atom for atom in list(globals().values()) if isinstance(atom, Type)}
CODES = (DTYPE, LAYOUT, MEMORY_FORMAT)  # ints at run time, as in TorchScript
NUMBERS = (BOOL, INT, FLOAT, COMPLEX)
MUTABLE_CONTAINERS = ("List", "Dict", "Set")
_COVARIANT = ("Tuple", "Future", "Iterable")


def list_of(item: Type) -> Type:
    return generic("List", item)


def set_of(item: Type) -> Type:
    return generic("Set", item)


def dict_of(key: Type, value: Type) -> Type:
    return generic("Dict", key, value)


def tuple_of(*items: Type) -> Type:
    return generic("Tuple", *items)


def callable_of(parameters: Iterable[Type], result: Type) -> Type:
    return generic("Callable", *parameters, result)


def optional(item: Type) -> Type:
    return union_of(item, NONE)


def union_of(*types: Type) -> Type:
    options = list(dict.fromkeys(option for type_ in types for option in type_.options))
    kept = [a for a in options if not any(a is not b and is_subtype(a, b) for b in options)]
    if len(kept) < 2:
        return kept[0] if kept else options[0] if options else NEVER
    return generic("Union", *sorted(kept, key=repr))


def without(union: Type, removed: Type) -> Type:
    return union_of(*(option for option in union.options if not is_subtype(option, removed)))


def is_subtype(actual: Type, wanted: Type) -> bool:
    """Whether every value of `actual` is, unchanged, a value of `wanted`."""
    if actual is wanted or wanted is ANY or actual is NEVER:
        return True
    if actual.name == "Union":
        return all(is_subtype(option, wanted) for option in actual.args)
    if wanted.name == "Union":
        return any(is_subtype(actual, option) for option in wanted.args)
    if actual in CODES:
        return wanted is INT or wanted is NUMBER
    if wanted is NUMBER:
        return actual in NUMBERS
    if type(wanted) is not Type:
        return wanted.accepts(actual)
    if actual.name != wanted.name or len(actual.args) != len(wanted.args):
        return False
    if actual.name == "Callable":
        takes = all(map(is_subtype, wanted.args[:-1], actual.args[:-1]))
        return takes and is_subtype(actual.args[-1], wanted.args[-1])
    return actual.name in _COVARIANT and all(map(is_subtype, actual.args, wanted.args))


def join(a: Type, b: Type) -> Type | None:
    """The type of a variable that is `a` on one path and `b` on another, if it has one."""
    if is_subtype(a, b):
        return b
    if is_subtype(b, a):
        return a
    if NONE in a.options or NONE in b.options:
        present = join(without(a, NONE), without(b, NONE))
        return present and optional(present)
    if a in CODES and b in CODES:
        return INT
    if is_subtype(a, NUMBER) and is_subtype(b, NUMBER):
        return NUMBER
    if a.name == b.name == "Tuple" and len(a.args) == len(b.args):
        items = list(filter(None, map(join, a.args, b.args)))
        return tuple_of(*items) if len(items) == len(a.args) else None
    return next((base for base in _bases(a) if is_subtype(b, base)), None)


def _bases(type_: Type) -> Iterator[Type]:
    while base := type_.base:
        yield (type_ := base)


def replace(type_: Type, change: Callable[[Type], Type]) -> Type:
    """Rebuild a type with `change` applied to each of its leaves."""
    if not type_.args:
        return change(type_)
    args = tuple(replace(arg, change) for arg in type_.args)
    return type_ if args == type_.args else type_.with_args(args)


def substitute(type_: Type, solution: Mapping[Type, Type]) -> Type:
    return replace(type_, lambda leaf: solution.get(leaf, leaf))


def as_arrays(type_: Type) -> Type:
    return substitute(type_, {TENSOR: ARRAY})


def solve(actual: Type, wanted: Type, solution: dict[Type, Type]) -> None:
    """Bind the variables of `wanted` that are still free to the matching parts of `actual`."""
    if not wanted.is_open:
        return
    if isinstance(wanted, Variable):
        solution.setdefault(wanted, actual)
    elif wanted.name == "Union":
        solve(without(actual, NONE), without(wanted, NONE), solution)
    elif actual.name == wanted.name and len(actual.args) == len(wanted.args):
        for pair in zip(actual.args, wanted.args):
            solve(*pair, solution)
    elif actual.name == "Tuple" and wanted.name == "List":
        solve(union_of(*actual.args), wanted.args[0], solution)

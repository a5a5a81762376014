"""What the functions of one archive share: the names of things, and the table of constants."""

from __future__ import annotations

import builtins
import enum
from collections import deque
from itertools import count
from typing import Any

from embervm.frontend.printing import words
from embervm.frontend.scripting.scope import PythonScope
from embervm.frontend.semantics.values import infer_type
from embervm.ops.core import dtypes, types
from embervm.ops.core.types import NamedTupleType, Type
from embervm.ops.dispatch.instances import is_instance
from embervm.vm.ir.objects import ClassType, EnumType
from embervm.vm.ir.primitives import UNINITIALIZED
from embervm.vm.runtime.function import Function

Named = Type | Function | type[BaseException]

ROOT = "__torch__"
_OWN_TYPES = {
    "Set": "a set",
    "Callable": "a function as a value",
    "Iterable": "an iterator as a value",
    "Exception": "an exception as a value",
    "Cell": "a variable shared with a closure or a handler",
}


def as_written(type_: Type) -> Type:
    """The type that its text is read back as."""
    if isinstance(type_, NamedTupleType) or type_.parts.isdisjoint(types.CODES):
        return type_
    return type_.with_args(tuple(map(as_written, type_.args))) if type_.args else types.INT


def is_builtin_exception(cls: type) -> bool:
    return getattr(builtins, cls.__name__, None) is cls


def _own_name(thing: Named) -> str:
    if isinstance(thing, type):
        return f"{thing.__module__}.{thing.__name__}"
    return thing.label if isinstance(thing, NamedTupleType) else thing.name


class Unit:
    def __init__(self) -> None:
        self.names: dict[Named, str] = {}
        self.undefined: deque[Named] = deque()  # named, and waiting for a definition
        self.methods: dict[ClassType, dict[str, None]] = {}  # the names that code calls
        self.dispatched: dict[tuple[ClassType, str], None] = {}  # on any class that fits the type
        self.identities: dict[Type, Function] = {}
        self.constants: list[tuple[Any, Type]] = []
        self.extensions: dict[str, str] = {}  # constructs beyond TorchScript, and their first place
        self.refusals: dict[str, str] = {}  # what no archive can hold, likewise
        self.place = ""  # the function being printed
        self.callees: list[Function] = []  # and those that it calls
        self._numbers: dict[int, int] = {}
        self._taken: set[str] = set()
        self._folders: set[str] = set()
        self._mangles = count()

    def beyond(self, construct: str) -> None:
        self.extensions.setdefault(construct, self.place)

    def refuse(self, construct: str) -> None:
        self.refusals.setdefault(construct, self.place)

    def name(self, thing: Named) -> str:
        """Its qualified name. Different things of one name get different folders."""
        if isinstance(thing, type) and not issubclass(thing, Exception):
            if thing is not BaseException:  # an archive must not be able to end the process
                self.refuse(f"the exception {thing.__name__}")
            return "Exception"
        if isinstance(thing, type) and is_builtin_exception(thing):
            return thing.__name__
        if thing not in self.names:
            parts = [p for p in _own_name(thing).split(".") if p not in (ROOT, "__main__")]
            *folders, short = map(words.plain, parts or ["_"])
            self.names[thing] = self._free_name(folders, short)
            self.undefined.append(thing)
        return self.names[thing]

    def _free_name(self, folders: list[str], short: str) -> str:
        path = [ROOT, *folders]
        while True:
            name = ".".join([*path, short])
            around = {".".join(path[: i + 1]) for i in range(len(path))}
            is_hidden = not self._taken.isdisjoint(around)
            if not (is_hidden or name in self._taken or name in self._folders):
                self._taken.add(name)
                self._folders |= around
                return name
            mangle = f"___torch_mangle_{next(self._mangles)}"
            path = [ROOT, mangle, *folders] if is_hidden else [ROOT, *folders, mangle]

    def method(self, cls: ClassType, name: str) -> str:
        self.name(cls)
        self.methods.setdefault(cls, {})[name] = None
        return self.identifier(name)

    def identifier(self, name: str) -> str:
        """A name that callers can see, and that therefore has to stay as it is."""
        if not name.isascii():
            self.beyond(f"the non-ASCII name '{name}'")
        return name

    def type(self, type_: Type) -> str:
        if isinstance(type_, ClassType | EnumType | NamedTupleType):
            return self.name(type_)
        if type_.name in _OWN_TYPES:
            self.beyond(_OWN_TYPES[type_.name])
        if type_.name == "Dict" and type_.args[0].name == "Union":
            self.beyond("a dict with keys of several types")
        type_ = as_written(type_)
        args = [self.type(arg) for arg in type_.args]
        match type_.name:
            case "Never":
                return "NoneType"
            case "Tuple" if not args:
                return "Tuple[()]"
            case "Union" if len(args) == 2 and types.NONE in type_.args:
                return f"Optional[{args[type_.args[0] is types.NONE]}]"
            case "Callable":
                return f"Callable[[{', '.join(args[:-1])}], {args[-1]}]"
            case "Iterable" | "Exception" | "Cell":
                return f"ops.embervm.{type_.name}Type" + f"[{', '.join(args)}]" * bool(args)
        return f"{type_.name}[{', '.join(args)}]" if args else type_.name

    def constant(self, value: object, type_: Type) -> str:
        """A reference into constants.pkl."""
        if id(value) not in self._numbers:
            self._numbers[id(value)] = len(self.constants)
            self.constants.append((value, type_))
        return f"CONSTANTS.c{self._numbers[id(value)]}"

    def literal(self, value: object, type_: Type) -> str:
        """An expression for the value, whose type is `type_` or a subtype of it."""
        if value is UNINITIALIZED:
            return f"uninitialized({self.type(type_)})"
        if type_.name in ("Union", "Any") and value is not None:
            type_ = actual_type(value, type_)
        match value:
            case None | bool():
                return repr(value)
            case enum.Enum():
                return f"{self.type(type_)}.{self.identifier(value.name)}"
            case int() | float() if text := words.number(value):
                return text
            case str() if words.is_quotable(value):
                return words.quoted(value)
            case dtypes.device():
                return f"torch.device({words.quoted(str(value))})"
            case tuple() if type_.name == "Tuple":
                return self.display(type_, list(map(self.literal, value, type_.args)))
            case list() | tuple():
                return self.display(type_, [self.literal(item, type_.args[0]) for item in value])
            case dict():
                parts = [
                    text for pair in value.items() for text in map(self.literal, pair, type_.args)
                ]
                return self.display(type_, parts)
        return self.constant(value, type_)

    def display(self, type_: Type, items: list[str], is_evident: bool = True) -> str:
        """A new container; a dict's keys and values alternate.

        `is_evident` says that each item has exactly the type of its place.
        """
        if type_.name == "Tuple":
            if isinstance(type_, NamedTupleType):
                return f"{self.name(type_)}({', '.join(items)})"
            return words.tuple_text(items)
        if type_.name == "Dict":
            items = [f"{key}: {value}" for key, value in zip(items[::2], items[1::2])]
        text = f"[{', '.join(items)}]" if type_.name == "List" else f"{{{', '.join(items)}}}"
        if type_.name == "Set" and not items:
            text = "set()"
        elif items and is_evident and type_.name != "Set" and all(map(is_exact, type_.args)):
            return text
        return f"annotate({self.type(type_)}, {text})"


def is_exact(type_: Type) -> bool:
    """Whether the type has no subtypes, so that any expression of it tells it."""
    return type_.name in ("int", "float", "bool", "str", "Tensor")


def actual_type(value: object, declared: Type) -> Type:
    """The option of a union, or of Any, that a value is."""
    if declared is not types.ANY:
        fitting = [option for option in declared.options if is_instance(value, option)]
        if fitting:
            return fitting[0]
    if found := infer_type(value, PythonScope()):
        return found
    if isinstance(value, tuple):
        return types.tuple_of(*(actual_type(item, types.ANY) for item in value))
    if isinstance(value, dict):
        return types.dict_of(actual_type(next(iter(value), ""), types.ANY), types.ANY)
    return types.list_of(types.ANY) if isinstance(value, list) else types.ANY

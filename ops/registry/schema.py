"""Operator signatures, in PyTorch's notation."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from embervm.ops.core import types
from embervm.ops.core.errors import DeclarationError
from embervm.ops.core.nesting import DEEPEST_TYPE
from embervm.ops.core.types import Type

T = TypeVar("T")

REQUIRED: Any = type("Required", (), {"__repr__": lambda self: "REQUIRED"})()

_TOKEN = re.compile(r"""->|\.\.\.|"(?:\\.|[^"\\])*+"?|'[^']*'|-?[\w.:]+(?:[-+]\d+)?|\S""")
_SYNONYMS = {"SymInt": types.INT, "SymBool": types.BOOL, "Scalar": types.NUMBER}
_GENERICS = {"Dict": 2, "Set": 1, "Future": 1, "Iterable": 1, "Callable": None, "Union": None}
_WORDS = {"None": None, "True": True, "False": False}

# C++ classes that archives name, such as packed weights, by their qualified names.
OPAQUE_TYPES: dict[str, Type] = {}


@dataclass(frozen=True, slots=True)
class Argument:
    """A parameter or a result."""

    name: str
    type: Type
    default: Any = REQUIRED
    keyword_only: bool = False
    length: int | None = None  # of `int[2]`, which a single number may stand for
    aliases: frozenset[str] = frozenset()
    written: bool = False


@dataclass(frozen=True)
class Schema:
    name: str
    parameters: tuple[Argument, ...]
    results: tuple[Argument, ...]
    variadic: bool = False

    def takes(self, arguments: Sequence[Type]) -> bool:
        """Whether a call with these argument types pops what the schema says."""
        surplus = len(arguments) - len(self.parameters)
        fits = all(types.is_subtype(a, p.type) for a, p in zip(arguments, self.parameters))
        return fits and (surplus == 0 or (surplus > 0 and self.variadic))

    def renamed(self, names: Sequence[str]) -> Schema:
        parameters = (replace(p, name=name) for p, name in zip(self.parameters, names))
        return replace(self, parameters=tuple(parameters))

    def substituted(self, solution: Mapping[Type, Type]) -> Schema:
        def change(arguments: tuple[Argument, ...]) -> tuple[Argument, ...]:
            return tuple(replace(a, type=types.substitute(a.type, solution)) for a in arguments)

        return replace(self, parameters=change(self.parameters), results=change(self.results))


def parse_schema(text: str) -> Schema:
    return _Reader(text).schema()


class _Reader:
    def __init__(self, text: str) -> None:
        self.text = text
        self.tokens: list[str] = ["", *reversed(_TOKEN.findall(text))]
        self.aliases: set[str] = set()
        self.written = False
        self.length: int | None = None
        self.depth = 0  # of the brackets that are open

    def error(self, reason: str) -> DeclarationError:
        return DeclarationError(f"schema {self.text!r}: {reason}")

    def fail(self, expected: str) -> DeclarationError:
        found = repr(self.tokens[-1]) if self.tokens[-1] else "the end"
        return self.error(f"expected {expected}, found {found}")

    def accept(self, token: str) -> bool:
        return self.tokens[-1] == token and bool(self.tokens.pop())

    def expect(self, token: str) -> None:
        if not self.accept(token):
            raise self.fail(repr(token))

    def word(self, pattern: str, description: str) -> str:
        if not re.fullmatch(pattern, self.tokens[-1]):
            raise self.fail(description)
        return self.tokens.pop()

    def closes(self, bracket: str) -> bool:
        """Step over the comma between items; True at the closing bracket."""
        self.accept(",")
        return self.accept(bracket)

    def items(self, bracket: str, read: Callable[[], T]) -> list[T]:
        """Types or defaults, up to the closing bracket."""
        self.depth += 1
        if self.depth > DEEPEST_TYPE:
            raise self.error(f"it is nested too deeply; the limit is {DEEPEST_TYPE} levels")
        items = []
        while not self.closes(bracket):
            items.append(read())
        self.depth -= 1
        return items

    def schema(self) -> Schema:
        name = self.word(r"\w+::\w+(\.\w+)?", "a name such as namespace::operator")
        self.expect("(")
        parameters, keyword_only, variadic = [], False, False
        while not self.closes(")"):
            if self.accept("*"):
                keyword_only = True
            elif self.accept("..."):
                variadic = True
            else:
                parameters.append(self.argument(keyword_only, named=True))
        self.expect("->")
        results = []
        if self.tokens[-1] == "(" and not self.text.endswith(("]", "?")):
            self.expect("(")
            while not self.closes(")"):
                results.append(self.argument())
        else:
            results.append(self.argument())
        if self.tokens[-1]:
            raise self.fail("the end")
        return Schema(name, tuple(parameters), tuple(results), variadic)

    def argument(self, keyword_only: bool = False, named: bool = False) -> Argument:
        self.aliases, self.written, self.length = set(), False, None
        type_ = self.type()
        name = self.word(r"\w+", "a name") if named or self.tokens[-1].isidentifier() else ""
        default = self.default(type_) if self.accept("=") else REQUIRED
        aliases = frozenset(self.aliases)
        return Argument(name, type_, default, keyword_only, self.length, aliases, self.written)

    def type(self) -> Type:
        type_ = (
            types.tuple_of(*self.items(")", self.type)) if self.accept("(") else self.named_type()
        )
        while True:
            if type_.excess:
                raise self.error(type_.excess)
            if self.accept("?"):
                type_ = types.optional(type_)
            elif self.accept("["):
                if not self.accept("]"):
                    self.length = int(self.word(r"\d{1,4}", "a length of up to four digits"))
                    self.expect("]")
                type_ = types.list_of(type_)
            elif self.accept("("):
                self.alias_annotation()
            else:
                return type_

    def named_type(self) -> Type:
        name = self.tokens[-1]
        if name in _GENERICS:
            self.expect(name)
            self.expect("(")
            args = self.items(")", self.type)
            if not args or _GENERICS[name] not in (None, len(args)):
                raise self.error(f"{name} cannot have {len(args)} type arguments")
            return Type(name).with_args(tuple(args))
        if known := types.ATOMS.get(name) or _SYNONYMS.get(name) or OPAQUE_TYPES.get(name):
            self.expect(name)
            return known
        return types.variable(self.word(r"[a-z]\d?|t[A-Z]\w*", "a type"))

    def alias_annotation(self) -> None:
        while not self.accept(")"):
            token = self.word(r"\w+|[!*|]|->", "an alias annotation")
            if token == "!":
                self.written = True
            elif token.isalnum():
                self.aliases.add(token)

    def default(self, type_: Type) -> Any:
        wanted = types.without(type_, types.NONE)
        if self.accept("["):
            return self.items("]", lambda: self.default(wanted.args[0] if wanted.args else wanted))
        text = self.word(r"""None|True|False|".*"|'.*'|-?[\d.]+(e[-+]?\d+)?|-?inf""", "a default")
        if text in _WORDS:
            return _WORDS[text]
        is_int = text.lstrip("-").isdigit() and types.FLOAT not in wanted.parts
        try:
            if text[0] in "\"'":
                return text[1:-1].encode("latin-1", "backslashreplace").decode("unicode_escape")
            number = int(text) if is_int else float(text)
        except ValueError:
            raise self.error(f"the default {text} is not a valid literal") from None
        return [number] * self.length if self.length and wanted.name == "List" else number

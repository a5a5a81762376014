"""What an expression can stand for while it is being lowered."""

from __future__ import annotations

import ast
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from embervm.frontend.semantics.definition import Definition
from embervm.ops.core.types import Type
from embervm.ops.dispatch.mode_blocks import ModeBlock
from embervm.vm.ir.graph import Value


class Record:
    """One of the compiler's own descriptions. It may hold run-time values."""


@dataclass(eq=False)
class Static(Record):
    """Something that exists at compile time only: a module, a function, a class, a `Record`."""

    thing: Any


Operand = Value | Static


@dataclass(eq=False)
class Method(Record):
    receiver: Value
    name: str
    after: type | None = None  # the class whose super() this is


@dataclass(eq=False)
class Super(Record):
    receiver: Value
    after: type


@dataclass(eq=False)
class Nested(Record):
    """A nested function or a lambda. It is compiled where it is used, when its types are known."""

    definition: Definition
    defaults: dict[str, Operand]
    aliases: Mapping[str, str]  # of the comprehensions around it
    captured: dict[str, Operand] | None = None  # set once it leaves the function that made it


@dataclass(eq=False)
class Shared(Record):
    """A variable of the enclosing function that may change, as its cell."""

    cell: Value
    type: Type
    revise: Callable[[Type], None]  # has that function start again, with a wider type


@dataclass(eq=False)
class Choice(Record):
    """One of several statics, such as functions; an int says at run time which."""

    selector: Value
    options: list[Operand]


@dataclass(eq=False)
class ClassOf(Record):
    """`type(value)`, where only the run can tell."""

    value: Value


@dataclass(eq=False)
class Tabulated(Record):
    """A Python object for each value that `key` can have, as `finfo(dtype)` is."""

    key: Value
    objects: Mapping[Any, Any]


@dataclass(eq=False)
class Spread(Record):
    """`*items` in a call, where the length is not known."""

    value: Value


@dataclass(eq=False)
class Arguments(Record):
    positional: list[Operand | Spread] = field(default_factory=list)
    keywords: dict[str, Operand] = field(default_factory=dict)
    mappings: list[Value] = field(default_factory=list)

    def after(self, *leading: Operand | Spread) -> Arguments:
        return Arguments([*leading, *self.positional], self.keywords, self.mappings)


@dataclass(eq=False)
class Partial(Record):
    """Something callable with some of its arguments given."""

    callee: Operand
    arguments: Arguments


@dataclass(eq=False)
class PendingBlock(Record):
    """A mode block, such as `autocast("cpu")`, that has not been entered yet."""

    kind: type[ModeBlock]
    arguments: Arguments


def map_values(thing: Any, change: Callable[[Value], Value]) -> Any:
    """A copy with each run-time value inside changed; the thing itself if none does change."""
    if isinstance(thing, Value):
        return change(thing)
    if isinstance(thing, Record):
        fields = map_values(vars(thing), change)
        return thing if fields is vars(thing) else replace(thing, **fields)  # type: ignore[type-var]
    if type(thing) is slice:
        return slice(*map_values((thing.start, thing.stop, thing.step), change))
    if type(thing) not in (tuple, list, dict):
        return thing
    old = list(thing.values() if isinstance(thing, dict) else thing)
    new = [map_values(item, change) for item in old]
    if all(a is b for a, b in zip(old, new)):
        return thing
    return type(thing)(zip(thing, new) if isinstance(thing, dict) else new)


def varying_values(thing: object) -> list[Value]:
    """The values inside that are not constants, in the order of `map_values`."""
    found: list[Value] = []

    def note(value: Value) -> Value:
        found.append(value)
        return value

    map_values(thing, note)
    return [value for value in found if not value.is_constant]


def thing_of(operand: object) -> Any:
    """What a static stands for; None for anything else."""
    return operand.thing if isinstance(operand, Static) else None


def described(thing: object) -> str:
    if isinstance(thing, Method):
        return f"the method '{thing.name}', without a call,"
    name = getattr(thing, "__name__", None)
    return f"'{name}'" if isinstance(name, str) else f"a Python {type(thing).__name__}"


class Given(ast.expr):
    """An operand in the place of an expression, for syntax that is rewritten into other syntax."""

    _fields = ()

    def __init__(self, operand: Operand) -> None:
        self.operand = operand


class Held(ast.expr):
    """A function that is needed as a run-time value, of the type `wanted` if that is known."""

    _fields = ()

    def __init__(self, static: Static, wanted: Type | None) -> None:
        self.static, self.wanted = static, wanted


class Invocation(ast.expr):
    """A call whose callee and arguments have been lowered already."""

    _fields = ()

    def __init__(self, callee: Operand, arguments: Arguments) -> None:
        self.callee, self.arguments = callee, arguments


class DeadEnd(Exception):
    """The current block has been closed, so the rest of the statement cannot run."""

"""What an expression can stand for while it is being lowered, and the signals of the walk."""

from __future__ import annotations

import ast
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from embervm.frontend.definition import Definition
from embervm.ops.mode_blocks import ModeBlock
from embervm.ops.types import Type
from embervm.vm.ir import Value


class Static(NamedTuple):
    """Something that exists at compile time only: a module, a function, a class, a method."""

    thing: Any


Operand = Value | Static


class Method(NamedTuple):
    receiver: Value
    name: str
    after: type | None = None  # the class whose super() this is


class Super(NamedTuple):
    receiver: Value
    after: type


@dataclass(eq=False)
class Nested:
    """A nested function or a lambda. It is compiled where it is used, when its types are known."""

    node: ast.FunctionDef
    defaults: dict[str, Operand]
    around: Definition


class Spread(NamedTuple):
    """`*items` or `**entries` in a call, where the length is not known."""

    value: Value


@dataclass
class Arguments:
    positional: list[Operand | Spread] = field(default_factory=list)
    keywords: dict[str, Operand] = field(default_factory=dict)
    mappings: list[Value] = field(default_factory=list)

    def after(self, *leading: Operand) -> Arguments:
        return Arguments([*leading, *self.positional], self.keywords, self.mappings)


class PendingBlock(NamedTuple):
    """A mode block, such as `autocast("cpu")`, that has not been entered yet."""

    kind: type[ModeBlock]
    arguments: Arguments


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


class DeadEnd(Exception):
    """The current block has been closed, so the rest of the statement cannot run."""


class Retry(Exception):
    """A guess turned out wrong. The lesson is in `Lessons`; the function is lowered again."""


@dataclass
class Lessons:
    """What earlier attempts at a function found out."""

    types: dict[Hashable, Type] = field(default_factory=dict)  # for empty literals, loop variables
    revisions: dict[Hashable, int] = field(default_factory=dict)
    cells: set[str] = field(default_factory=set)

    def revise(self, key: Hashable, type_: Type) -> None:
        """Start again with a better type, unless the types for `key` do not settle."""
        self.revisions[key] = self.revisions.get(key, 0) + 1
        if self.revisions[key] <= _MOST_REVISIONS and self.types.get(key) is not type_:
            self.types[key] = type_
            raise Retry

    def require_cells(self, names: set[str]) -> None:
        if not names <= self.cells:
            self.cells |= names
            raise Retry


_MOST_REVISIONS = 4

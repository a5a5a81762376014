"""The table of native lowerings. An operator that has none keeps its loop in Python."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeVar

from embervm.ops.core import types
from embervm.ops.core.types import Type
from embervm.vm.ir.graph import Node
from embervm.vm.native.llvm.assembler import BOOL, FLOAT, INT, Assembler, Operand, Word
from embervm.vm.native.scalar.runtime import kind_of


class NotNative(Exception):
    """A loop holds something that has no native form."""


class Site(Protocol):
    """Where an operator is lowered. A lowering takes this and the operands, and gives results."""

    code: Assembler
    heap: Word
    node: Node

    def require(self, condition: Word) -> None:
        """Otherwise leave the loop, and have the operator's own kernel raise its error."""

    def charge(self, work: Operand) -> None:
        """Count work that grows with the operands."""


Lowering = Callable[..., Any]
L = TypeVar("L", bound=Lowering)
_LETTERS = {types.INT: "i", types.FLOAT: "f", types.BOOL: "b", types.NONE: "n"}
_LOWERINGS: dict[str, list[tuple[str, Lowering]]] = {}


def lowers(names: str, operands: str) -> Callable[[L], L]:
    """`operands` is a pattern for their types: `i`, `f`, `b`, `n` (None), `[i]`, `r` (iterable)."""

    def register(lowering: L) -> L:
        for name in names.split():
            _LOWERINGS.setdefault(name, []).append((operands, lowering))
        return lowering

    return register


def _spelled(type_: Type) -> str:
    if type_.name == "List":
        return f"[{_spelled(type_.args[0])}]"
    return "r" if type_.name == "Iterable" else _LETTERS.get(type_, "?")


def lowering_of(name: str, operands: Sequence[Type]) -> Lowering:
    spelled = "".join(map(_spelled, operands))
    for pattern, lowering in _LOWERINGS.get(name, ()):
        if re.fullmatch(pattern, spelled):
            return lowering
    raise NotNative


def leaves(type_: Type) -> list[Type]:
    """The numbers and lists that a value is made of. Each takes one word."""
    if type_.name == "Tuple" or type_ is types.NONE:
        return [leaf for item in type_.args for leaf in leaves(item)]
    if kind_of(type_) is None:
        raise NotNative
    return [type_]


def machine_type(leaf: Type) -> str:
    return FLOAT if leaf is types.FLOAT else BOOL if leaf is types.BOOL else INT

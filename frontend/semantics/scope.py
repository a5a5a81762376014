"""The interface through which the compiler asks what a name means."""

from __future__ import annotations

import ast
import math
import typing
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import GenericAlias
from typing import TYPE_CHECKING

from embervm.ops.core import types
from embervm.ops.core.tensor import Tensor
from embervm.ops.core.types import Type
from embervm.vm.ir.objects import Future
from embervm.vm.runtime.function import Function, Signature

if TYPE_CHECKING:
    from embervm.frontend.semantics.definition import Definition

Names = Mapping[str, object]

TYPING_NAMES = ("Any", "Callable", "Dict", "Final", "List", "Optional", "Set", "Tuple", "Union")


@dataclass(frozen=True)
class BroadcastingList:
    """A parameter of `BroadcastingList2[int]` takes a list, or one number for both its items."""

    length: int

    def __getitem__(self, item: type) -> object:
        return typing.Annotated[GenericAlias(list, item), self]


BROADCASTING_LISTS = {f"BroadcastingList{n}": BroadcastingList(n) for n in range(1, 7)}

# TorchScript knows these without an import, in type comments and in source given as text.
PREDEFINED: dict[str, object] = {
    **{name: getattr(typing, name) for name in TYPING_NAMES},
    **BROADCASTING_LISTS,
    "Tensor": Tensor,
    "Future": Future,
    "Device": types.DEVICE,
    "NoneType": types.NONE,
    "number": types.NUMBER,
    "Generator": types.GENERATOR,
    "math": math,
}


class Scope(ABC):
    """The names around a definition: the first of `tables` that has a name gives its value.

    Python source and an archive's code share one compiler, and differ in their scopes.
    """

    is_archive = False
    tables: tuple[Names, ...]

    def lookup(self, name: str) -> object:
        """The Python object that a name stands for; KeyError if there is none."""
        for table in self.tables:
            if name in table:
                return table[name]
        raise KeyError(name)

    def member(self, owner: object, name: str) -> object:
        """An attribute of an object that is known at compile time; AttributeError if absent."""
        return getattr(owner, name)

    def literal(self, expression: ast.expr, around: Definition) -> object:
        """The value of a default; NotImplemented if the expression has to be run."""
        return expression.value if isinstance(expression, ast.Constant) else NotImplemented

    @abstractmethod
    def within(self, *tables: Names) -> Scope:
        """The scope of Python source that has these names around it."""

    @abstractmethod
    def type_of_class(self, cls: type) -> Type:
        """The type of a Python class's instances; CompileError if scripts have none."""

    @abstractmethod
    def exception_field(self, cls: type, name: str) -> Type | None:
        """The type of an attribute of an exception."""

    @abstractmethod
    def function(self, thing: object) -> Function | None:
        """The function, with a signature of its own, that something callable stands for."""

    @abstractmethod
    def template(self, python: Callable[..., object]) -> Definition:
        """The definition of a Python function, to compile for one call's arguments."""

    @abstractmethod
    def custom_function(self, thing: object) -> Callable[..., object] | None:
        """What a script calls for `apply` of a custom autograd Function, which stays Python."""

    @abstractmethod
    def call_out(
        self, python: Callable[..., object], result: Type, signature: Signature | None = None
    ) -> Callable[..., object]:
        """What a script calls in order to run a function as Python."""

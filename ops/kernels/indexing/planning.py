"""What a tensor's subscript means: `select`, `slice` and `unsqueeze`, then one `index`.

Python runs these steps at once, and the compiler emits them. The compiler does not know the
tensor's rank, so what follows an ellipsis counts its dimensions from the end.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from enum import Enum, auto
from functools import reduce
from typing import Generic, NamedTuple, TypeVar

T = TypeVar("T")  # a tensor
N = TypeVar("N")  # an int


class Kind(Enum):
    POSITION = auto()
    SLICE = auto()
    NEW_AXIS = auto()
    ELLIPSIS = auto()
    TENSOR = auto()


class Part(NamedTuple, Generic[T]):
    kind: Kind
    operands: Sequence[object] = ()  # those of its view operator, after the dimension
    tensor: T | None = None  # of indices, or a mask


class Plan(NamedTuple, Generic[T, N]):
    view: T
    indices: list[T | None]  # for `index`; empty if the view is the result
    gap: tuple[int, N] | None  # where an ellipsis stands among them, and for how many Nones


class Indexer(ABC, Generic[T, N]):
    @abstractmethod
    def constant(self, number: int) -> N: ...

    @abstractmethod
    def add(self, a: N, b: N) -> N: ...

    @abstractmethod
    def subtract(self, a: N, b: N) -> N: ...

    @abstractmethod
    def rank(self, tensor: T) -> N: ...

    @abstractmethod
    def covered(self, index: T) -> N:
        """How many dimensions an index tensor picks from: a mask's own, or else one."""

    @abstractmethod
    def view(self, operator: str, tensor: T, dim: N, operands: Sequence[object]) -> T: ...

    def _taken(self, part: Part[T]) -> N:
        """How many of the tensor's dimensions the part uses up."""
        if part.tensor is not None:
            return self.covered(part.tensor)
        return self.constant(int(part.kind is not Kind.NEW_AXIS))

    def plan(self, view: T, parts: Sequence[Part[T]]) -> Plan[T, N]:
        """A slice without operands is a whole one. There is one ellipsis at most."""
        last = max((at for at, part in enumerate(parts) if part.kind is Kind.TENSOR), default=-1)
        indices: list[T | None] = []
        zero = dim = self.constant(0)
        from_end, gap = False, None
        for at, part in enumerate(parts):
            kind = part.kind
            if kind is Kind.ELLIPSIS:
                behind = reduce(self.add, map(self._taken, parts[at + 1 :]), zero)
                if at < last:
                    gap = len(indices), self.subtract(self.subtract(self.rank(view), dim), behind)
                dim, from_end = self.subtract(zero, behind), True
                continue
            if kind is Kind.POSITION:
                view = self.view("select", view, dim, part.operands)
            elif kind is Kind.NEW_AXIS:
                place = self.subtract(dim, self.constant(1)) if from_end else dim
                view = self.view("unsqueeze", view, place, ())
            elif part.operands:
                view = self.view("slice", view, dim, part.operands)
            if kind is not Kind.POSITION and at <= last:
                indices.append(part.tensor)
            if at + 1 < len(parts):
                is_counted = from_end or kind is Kind.TENSOR
                left = (
                    self._taken(part)
                    if is_counted
                    else self.constant(int(kind is not Kind.POSITION))
                )
                dim = self.add(dim, left)
        return Plan(view, indices, gap)

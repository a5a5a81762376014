"""What is left of a call once everything but its tensors' values is known: a straight line.

Where the call's course depends on those values, the trace guesses it, and checks the guess.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from operator import index
from typing import Any, NamedTuple, NoReturn

import numpy as np

from embervm.ops.core.dtypes import Array, NumpyDtype
from embervm.ops.core.tensor import Tensor, box, map_tensors
from embervm.ops.registry.operator import Operator
from embervm.vm.ir.objects import ScriptObject
from embervm.vm.ir.source import Position

_NO_TENSOR = box(np.empty((), object))


class Unspecialisable(Exception):
    """The call does something that a trace cannot repeat."""


def _refuse(*args: object, **keywords: object) -> NoReturn:
    raise Unspecialisable


class Layout(NamedTuple):
    dtype: NumpyDtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @classmethod
    def of(cls, array: Array) -> Layout:
        return cls(array.dtype, array.shape, array.strides)


def is_annotated(tensor: Tensor) -> bool:
    """Whether its dtype carries values, as those of quantized and nested tensors do."""
    return bool(tensor._array.dtype.metadata or tensor._array.dtype.names)


class Symbol:
    """A tensor in a trace. Its layout is known; its values only if it is constant."""

    def __init__(
        self, example: Tensor, origin: Hashable, is_constant: bool, root: Symbol | None = None
    ) -> None:
        self.example: Any = example
        self.layout = Layout.of(example._array)
        self.origin = origin  # names it from one attempt at tracing to the next
        self.is_constant = is_constant
        self.root = root or self  # whose memory it lies in
        self.shift = 0  # of a view: the bytes from its source's first element to its own
        self.is_external = False
        self.has_views = False
        self.twin: Symbol | None = None  # has the same elements, so kernels may read that instead
        self.successor: Symbol | None = None  # holds its values after an in-place operator

    @property
    def latest(self) -> Symbol:
        last = self
        while last.successor:
            last = last.successor
        self.successor = self.successor and last  # so that the next search is short
        return last

    def forget(self) -> None:
        self.example = None

    def __bool__(self) -> bool:
        return True

    # Primitives run on containers of symbols as they are, but must learn nothing about them.
    __eq__ = __lt__ = __hash__ = __repr__ = __format__ = _refuse


class Number(Symbol):
    """A number that each call finds anew: one that is read from a tensor, or that counts calls."""

    def __init__(self, example: Any, guess: Callable[[Number], Any]) -> None:
        super().__init__(_NO_TENSOR, None, False)
        self.example, self.guess = example, guess
        self.is_guessed = False  # and so is its example from here on

    def forget(self) -> None:
        self.example, self.guess = None, _refuse

    def __index__(self) -> int:
        return index(self.guess(self))

    def __bool__(self) -> bool:
        return bool(self.guess(self))


class Blind:
    """An array without its data. A kernel that succeeds on it depends on the layout alone."""

    def __init__(self, array: Array) -> None:
        for name in ("dtype", "shape", "strides", "ndim", "size", "itemsize", "nbytes", "flags"):
            setattr(self, name, getattr(array, name))

    __class__ = np.ndarray  # type: ignore[assignment]  # kernels must not take it for a number

    def __len__(self) -> int:
        return int(vars(self)["shape"][0])

    __array__ = __bool__ = __eq__ = __getitem__ = __repr__ = item = _refuse


def map_symbols(value: Any, change: Any) -> Any:
    return map_tensors(value, change, Symbol)


def symbols_in(value: Any) -> list[Symbol]:
    found: list[Symbol] = []
    map_symbols(value, found.append)
    return found


@dataclass(eq=False)
class Call:
    operator: Operator
    args: list[Any]  # constants and symbols, in lists and tuples
    result: Any
    position: Position | None
    writes: bool = False
    is_view: bool = False
    may_fail: bool = False  # on some values, such as an index out of range

    @property
    def has_numbers(self) -> bool:
        """Such a call runs as it is: only those on tensors and constants are improved."""
        return any(isinstance(symbol, Number) for symbol in symbols_in([self.args, self.result]))


class Assignment(NamedTuple):
    target: ScriptObject
    name: str
    value: Any


Step = Call | Assignment


def inputs_of(step: Step) -> list[Symbol]:
    return symbols_in(step.args if isinstance(step, Call) else step.value)


def outputs_of(step: Step) -> list[Symbol]:
    return symbols_in(step.result) if isinstance(step, Call) and not step.writes else []


@dataclass
class Trace:
    inputs: list[Symbol] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    result: Any = None
    is_repeatable: bool = False  # if a step fails, nothing has had an effect

    def forget_examples(self) -> None:
        """Only constants need their values from here on."""
        for symbol in [*self.inputs, *(s for step in self.steps for s in outputs_of(step))]:
            symbol.forget()


def live_steps(steps: Iterable[Step], result: Any) -> list[Step]:
    """Each step has succeeded on these layouts, so most that are unused can go."""
    used, kept = set(map(id, symbols_in(result))), []
    for step in reversed(list(steps)):
        has_effect = isinstance(step, Assignment) or step.writes or step.may_fail
        if has_effect or not used.isdisjoint(map(id, outputs_of(step))):
            used.update(map(id, inputs_of(step)))
            kept.append(step)
    return kept[::-1]

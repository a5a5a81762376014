"""The IR of a recording: ordinary nodes and values, with what is known of each tensor."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator, Sequence
from typing import NamedTuple, NoReturn

from embervm.ops.core import types
from embervm.ops.core.dtypes import Array, NumpyDtype
from embervm.ops.core.modes import state
from embervm.ops.core.tensor import Tensor, box, box_alias, box_view
from embervm.ops.symbolic.dims import example, is_static, refuse, same
from embervm.ops.symbolic.layouts import Affine, Layout, Reshape, Shape
from embervm.ops.symbolic.loops import Constant, Expr, Input
from embervm.vm.ir.graph import Node, NodeKind, Value


class Memory:
    """What a tensor and its views lie in."""

    def __init__(self, is_external: bool) -> None:
        self.is_external = is_external  # so the call may not write to it
        self.is_read = self.is_written = self.escapes = False
        self.is_read_early = False  # before a write, by another operator than the one that writes


class Symbol(Value):
    """A tensor. It is `views` of `anchor`, which is an array that exists by itself."""

    __slots__ = ("anchor", "constant", "dtype", "layout", "memory", "number", "views")

    def __init__(
        self, node: Node | None, dtype: NumpyDtype, layout: Layout, memory: Memory
    ) -> None:
        super().__init__(types.TENSOR, node)
        self.dtype, self.layout, self.memory = dtype, layout, memory
        self.anchor, self.views = self, tuple[Affine | Reshape, ...]()
        self.constant: Constant | None = None  # its values, as long as nothing writes to them
        self.number: Expr | None = None  # likewise, if it holds just one of the call's numbers

    @property
    def known(self) -> Constant | None:
        return None if self.memory.is_written else self.constant

    @property
    def is_folded(self) -> bool:
        """Whether one tensor can serve every call."""
        return self.known is not None and not self.memory.escapes


class Formula(NamedTuple):
    """What a call computes, in the loop IR."""

    operands: dict[Input, Symbol]
    results: Sequence[Expr]
    checks: Sequence[Expr]


class Call(Node):
    """A call of a tensor operator."""

    __slots__ = ("formula", "is_cheap", "is_taped", "may_fail", "reason", "results", "target")

    def __init__(self, *args: object, **details: object) -> None:
        super().__init__(NodeKind.OP, *args, **details)  # type: ignore[arg-type]
        self.results: list[Symbol] = []
        self.target: Symbol | None = None  # what it writes to
        self.formula: Formula | None = None
        self.reason = ""  # why it has none
        self.is_cheap = False  # it reads no elements, so it is made again wherever it is needed
        self.may_fail = self.is_taped = False


def symbols_read(value: Value) -> Iterator[Symbol]:
    """The tensor that a value is, or those in a container that the recording builds."""
    if isinstance(value, Symbol):
        yield value
    elif value.node and not isinstance(value.node, Call) and value.type not in types.NUMBERS:
        for part in value.node.inputs:
            yield from symbols_read(part)


class _Flags(NamedTuple):
    layout: Layout

    @property
    def c_contiguous(self) -> bool:
        return self.layout.is_dense(range(len(self.layout.shape)), operator.eq)


class _Address:
    """It can only be subtracted from another in the same memory."""

    def __init__(self, symbol: Symbol) -> None:
        self.symbol = symbol

    @property
    def data(self) -> _Address:
        return self

    def __sub__(self, other: _Address) -> int:
        mine, its = self.symbol, other.symbol
        if mine.anchor is not its.anchor:
            refuse(self)
        return (mine.layout.offset - its.layout.offset) * mine.dtype.itemsize

    __eq__ = __ne__ = __int__ = refuse


class MetaArray:
    """What a Tensor holds in a recording. Code that asks about its form works; no other does."""

    def __init__(self, symbol: Symbol, example: Tensor) -> None:
        self.symbol, self.example = symbol, example
        self.shape, self.dtype = symbol.layout.shape, symbol.dtype
        self.ndim, self.itemsize = len(self.shape), symbol.dtype.itemsize

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    @property
    def strides(self) -> Shape:
        return tuple(step * self.itemsize for step in self.symbol.layout.strides)

    @property
    def flags(self) -> _Flags:
        return _Flags(self.symbol.layout)

    @property
    def ctypes(self) -> _Address:
        return _Address(self.symbol)

    @property
    def real(self) -> MetaArray:
        return refuse(self) if self.dtype.kind == "c" else self

    def __len__(self) -> int:
        return self.shape[0]

    def item(self) -> object:
        symbol = self.symbol
        known = symbol.constant if symbol.number is None else symbol.number
        return refuse(self) if known is None or symbol.memory.is_written else known.item()

    def __bool__(self) -> bool:
        """A composite's check of its values is a guess like any other branch."""
        if state.recorder and self.symbol.known is None and self.symbol.number is None:
            return state.recorder.guess(meta_tensor(self.symbol, self.example))
        return bool(self.item())

    def __repr__(self) -> str:
        return "a tensor's elements"

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"it needs the '{name}' of an array")

    __array__ = __getitem__ = __setitem__ = __eq__ = __ne__ = refuse
    __hash__ = object.__hash__


def meta_tensor(symbol: Symbol, example: Tensor, source: Tensor | None = None) -> Tensor:
    """With a source, it shares that one's storage in the way that the example does."""
    array: Array = MetaArray(symbol, example)  # type: ignore[assignment]
    if source is None:
        return box(array)
    return (box_alias if example._base is None else box_view)(array, source)


def meta_of(tensor: Tensor) -> MetaArray:
    array: MetaArray = tensor._array  # type: ignore[assignment]
    return array


def dense_layout(array: Array, shape: Shape) -> Layout | None:
    """The layout in `shape` that has the order of the example's memory, if that has no gaps."""
    steps = [step // array.itemsize for step in array.strides]
    if not array.size:
        return Layout.dense(shape)
    order = sorted(range(array.ndim), key=lambda dim: (-steps[dim], array.shape[dim] == 1))
    layout = Layout.dense(shape, order)
    pairs = list(zip(layout.strides, steps))
    if any(n > 1 and example(own) != step for n, (own, step) in zip(array.shape, pairs)):
        return None
    # The stride of a dimension of size 1 can decide the layout of later results.
    is_free = (same(n, 1) and (not step or is_static(*shape)) for n, step in zip(shape, steps))
    return Layout(shape, tuple(step if free else own for free, (own, step) in zip(is_free, pairs)))

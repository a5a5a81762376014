"""Tensors inside a native region: strided views of buffers, and computations not yet stored.

NumPy's ufuncs and `np.where` accept them, so an operator's formula builds its own expression.
Every element is a float32; a bool is 0 or 1.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from embervm.ops.core.dtypes import Array

Shape = tuple[int, ...]
FLOAT = np.dtype(np.float32)
LINE = 16  # floats in a cache line

# What the loop generator has instructions for, by ufunc name; `elementary.py` builds on these.
INSTRUCTIONS = {
    *("add", "subtract", "multiply", "divide", "negative", "absolute", "sqrt", "copysign"),
    *("floor", "ceil", "rint", "trunc", "maximum", "minimum"),
    *("less", "less_equal", "greater", "greater_equal", "equal", "not_equal"),
}
DERIVED: dict[str, Callable[..., Any]] = {}


class Unsupported(Exception):
    """This step stays with NumPy."""


class Buffer:
    """Memory for `size` floats: a constant's, or a part of the region's arena."""

    def __init__(self, size: int, data: Array | None = None) -> None:
        self.size = size
        self.data = data
        # For padding: a value that fills it once, and where the part that kernels write lies.
        self.border: tuple[float, Any] | None = None


class Lazy(NDArrayOperatorsMixin):
    dtype = FLOAT
    shape: Shape
    view: View | None = None  # where its values are, once they have been stored
    is_shared = False  # several computations read it, so it is stored before the first

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def shared(self) -> Any:
        self.is_shared = True
        return self

    def astype(self, dtype: Any, copy: bool = True) -> Any:
        return self != 0 if dtype == np.bool_ else self

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        name = ufunc.__name__  # `out` is only ever the formula's own temporary, so it is ignored
        if method == "__call__" and name in INSTRUCTIONS:
            return Map(name, *inputs)
        if method == "__call__" and name in DERIVED:
            return DERIVED[name](*map(lazy, inputs))
        raise Unsupported(name)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        if function is not np.where:
            raise Unsupported(function.__name__)
        return Map("where", *args)

    def __bool__(self) -> bool:
        raise Unsupported("a formula that branches on values")

    def __array__(self, *args: Any, **options: Any) -> Any:
        raise Unsupported("a formula that needs an array")

    def __hash__(self) -> int:
        return id(self)


class Number(Lazy):
    shape = ()

    def __init__(self, value: float) -> None:
        self.value = float(np.float32(value))


class View(Lazy):
    """Offset and strides count elements."""

    def __init__(
        self, buffer: Buffer, offset: int, shape: Sequence[int], strides: Sequence[int]
    ) -> None:
        # These become LLVM text, so nothing but an integer will do.
        self.buffer, self.offset = buffer, operator.index(offset)
        self.shape = shape = tuple(map(operator.index, shape))
        self.strides = strides = tuple(map(operator.index, strides))
        spans = [(n - 1) * step for n, step in zip(shape, strides, strict=True)]
        first, last = (offset + sum(extreme(span, 0) for span in spans) for extreme in (min, max))
        if first < 0 or last >= buffer.size or min(shape, default=1) < 1:
            raise Unsupported("a view beyond its buffer")  # so no kernel reads out of bounds

    @property
    def view(self) -> View:  # type: ignore[override]
        return self

    @classmethod
    def fresh(cls, shape: Sequence[int], order: Sequence[int] | None = None) -> View:
        """Dense, with the dimensions in `order` from the outermost."""
        strides, size = [0] * len(shape), 1
        for dim in reversed(range(len(shape)) if order is None else order):
            strides[dim], size = size, size * shape[dim]
        return cls(Buffer(size), 0, shape, strides)

    def restrided(self, shape: Sequence[int], strides: Sequence[int], shift: int = 0) -> View:
        return View(self.buffer, self.offset + shift, shape, strides)

    def expanded(self, shape: Shape) -> View:
        own = [step * (n > 1) for n, step in zip(self.shape, self.strides)]
        return self.restrided(shape, [0] * (len(shape) - self.ndim) + own)

    def over(self, memory: Array) -> Array:
        """As an array, given the memory of its buffer."""
        strides = [step * FLOAT.itemsize for step in self.strides]
        return np.ndarray(self.shape, FLOAT, memory, self.offset * FLOAT.itemsize, strides)

    def through(self, change: Callable[[Array], Any]) -> Any:
        """Apply NumPy code that takes views. It sees these strides, over memory never touched."""
        ghost = self.over(np.empty(self.buffer.size, FLOAT))

        def view_of(array: Array) -> View:
            if array.base is not ghost.base:
                raise Unsupported("a copy in the place of a view")
            shift = (array.ctypes.data - ghost.ctypes.data) // FLOAT.itemsize
            return self.restrided(array.shape, [s // FLOAT.itemsize for s in array.strides], shift)

        found = change(ghost)
        return list(map(view_of, found)) if isinstance(found, list) else view_of(found)

    def __getitem__(self, index: Any) -> View:
        parts = index if isinstance(index, tuple) else (index,)
        picked: View = self.through(lambda a: a[parts if ... in parts else (*parts, ...)])
        return picked

    def permuted(self, *dims: int) -> View:
        return self.restrided([self.shape[d] for d in dims], [self.strides[d] for d in dims])

    @property
    def order(self) -> list[int]:
        return order_of(self.shape, self.strides)


def aligned_zeros(size: int) -> Array:
    """Floats that begin on a cache line."""
    memory = np.zeros(size + LINE, FLOAT)
    return memory[-memory.ctypes.data // FLOAT.itemsize % LINE :][:size]


def order_of(shape: Sequence[int], strides: Sequence[int]) -> list[int]:
    """Dimensions from the outermost in memory to the innermost."""
    return sorted(
        range(len(shape)), key=lambda d: -strides[d] if shape[d] > 1 and strides[d] else -math.inf
    )


class Map(Lazy):
    """One instruction on each element of its operands, broadcast together."""

    def __init__(self, instruction: str, *operands: Any) -> None:
        self.instruction = instruction
        self.operands = [lazy(operand) for operand in operands]
        shapes = {operand.shape for operand in self.operands} - {()}
        self.shape = np.broadcast_shapes(*shapes) if len(shapes) != 1 else shapes.pop()
        self.weight: int = 1 + max(getattr(operand, "weight", 0) for operand in self.operands)


class Reduction(Lazy):
    """`combine`, an instruction, over some dimensions, which stay with size 1."""

    def __init__(self, combine: str, source: Lazy, dims: Sequence[int]) -> None:
        self.combine, self.source = combine, source
        self.dims = [dim % source.ndim for dim in dims]
        self.shape = tuple(1 if d in self.dims else n for d, n in enumerate(source.shape))


class Product(Lazy):
    """`result[batch, rows, column] = Σ left[batch, rows, depth] * right[batch, depth, column]`.

    Each of batch, rows and depth is any number of dimensions, so a convolution is a product whose
    left side is a view of windows. `order` permutes the result's dimensions.
    """

    def __init__(
        self, left: View, right: View, batch: int = 0, order: Sequence[int] | None = None
    ) -> None:
        self.left, self.right, self.batch = left, right, batch
        self.depth = right.ndim - batch - 1
        shared = (*left.shape[:batch], *left.shape[left.ndim - self.depth :])
        if shared != right.shape[:-1] or left.ndim < batch + self.depth:
            raise Unsupported("sides that do not fit")  # the left one's sizes bound the loops
        natural = (*left.shape[: left.ndim - self.depth], right.shape[-1])
        self.order = list(order or range(len(natural)))
        self.shape = tuple(natural[dim] for dim in self.order)

    @property
    def natural_order(self) -> list[int]:
        return [self.order.index(dim) for dim in range(self.ndim)]


def lazy(operand: Any) -> Lazy:
    """A number or a constant array, as a region holds it."""
    if isinstance(operand, Lazy):
        return operand
    array = np.asarray(operand)
    if array.dtype.kind == "c" or not array.size:
        raise Unsupported("a constant that is complex or empty")
    if not array.ndim:
        return Number(float(array))
    compact = array[tuple(slice(None) if step else slice(1) for step in array.strides)]
    data = compact.astype(FLOAT, copy=False)
    order = order_of(data.shape, data.strides)
    dense = View.fresh(data.shape, order)
    dense.buffer.data = np.require(data.transpose(order), None, ["C", "A"]).reshape(-1)
    return dense.expanded(array.shape)


def leaves(roots: Sequence[Lazy]) -> Iterator[Lazy]:
    """What the unstored maps under `roots` are computed from, each once."""
    seen, pending = set(), list(roots)[::-1]
    while pending:
        if id(node := pending.pop()) not in seen:
            seen.add(id(node))
            if isinstance(node, Map) and node.view is None:
                pending += node.operands[::-1]
            elif not isinstance(node, Number):
                yield node.view if node.view is not None else node


def restricted(value: Lazy, pick: Callable[[Array], Array]) -> Lazy:
    """A part of a value that is not stored yet, so that the rest is never computed.

    `pick` takes a view, such as the last row of a model's logits.
    """
    shape, done = value.shape, dict[int, Lazy]()

    def part(node: Lazy) -> Lazy:
        if id(node) not in done:
            done[id(node)] = fresh_part(node)
        return done[id(node)]

    def fresh_part(node: Lazy) -> Any:
        if isinstance(node, Number):
            return node
        if node.view is not None:
            return node.view.expanded(shape).through(pick)
        if node.is_shared or node.shape != shape:
            raise Unsupported
        if isinstance(node, Map):
            return Map(node.instruction, *map(part, node.operands))
        if not (
            isinstance(node, Product) and node.right.ndim == 2 and node.order == sorted(node.order)
        ):
            raise Unsupported
        # It must pick whole rows, which are then the same rows of the left side.
        left, rows = node.left.through(pick), View.fresh(shape).through(pick)
        are_whole = rows.shape[-1:] == shape[-1:] and rows.strides[-1] == 1 < shape[-1]
        if not are_whole or left.shape != (*rows.shape[:-1], node.left.shape[-1]):
            raise Unsupported
        return Product(left, node.right)

    return part(value)

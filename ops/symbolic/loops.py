"""The loop IR: what machine code is made from. Each node has a dtype and symbolic sizes.

A node is immutable, and behaves as a NumPy array does, so a formula in plain NumPy builds it. What
has no node raises `NotSymbolic`, and the operator then keeps its kernel. A constructor compares the
sizes that must agree, which leaves the guards that keep every later call within bounds.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any, Self, TypeAlias

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from embervm.ops.core import dtypes
from embervm.ops.core.dtypes import Array, NumpyDtype
from embervm.ops.symbolic.dims import Atom, Dim, NotSymbolic, Scalar, is_static, refuse, same
from embervm.ops.symbolic.layouts import Affine, Reshape, Shape, inferred, subscripted

Operand: TypeAlias = "Expr | Array | np.generic | Dim | Scalar | complex"
BOOL, INT64 = dtypes.bool_.numpy, dtypes.int64.numpy
FLOAT32, FLOAT64 = dtypes.float32.numpy, dtypes.float64.numpy

_ON_ANY = "maximum minimum clip less less_equal greater greater_equal equal not_equal"
_ON_NUMBERS = "add subtract multiply negative positive absolute square sign"
_ON_FLOATS = """
    divide reciprocal sqrt floor ceil rint trunc copysign fabs power isnan isinf isfinite
    exp exp2 expm1 log log2 log10 log1p tanh sinh cosh sin cos tan arcsin arccos arctan arctan2
    hypot remainder fmod
"""
_ON_BITS = "bitwise_and bitwise_or bitwise_xor invert"
# The ufuncs that a map can apply, by the category of their operands.
INSTRUCTIONS = (
    frozenset(f"{_ON_ANY} {_ON_BITS} logical_and logical_or logical_xor logical_not".split()),
    frozenset(f"{_ON_ANY} {_ON_BITS} {_ON_NUMBERS} floor_divide remainder fmod".split()),
    frozenset(f"{_ON_ANY} {_ON_NUMBERS} {_ON_FLOATS}".split()),
)
_STORED = {*(np.dtype(code) for code in "?bhiqBHIefd"), dtypes.BFLOAT16}
_serials = itertools.count()


def require(condition: object, what: str) -> None:
    if not condition:
        raise NotSymbolic(f"there is no machine code for {what}")


class Expr(NDArrayOperatorsMixin):
    def __init__(self, shape: Iterable[int], dtype: NumpyDtype, *operands: Expr) -> None:
        self.shape, self.dtype, self.operands = tuple(shape), dtype, operands
        self.serial = next(_serials)  # operands are older, so this is a topological order

    def on(self, *operands: Expr) -> Self:
        """The same node with other operands."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), operands=operands, serial=next(_serials))
        return twin

    def detail(self) -> str:
        """What the printer shows besides its operands and type."""
        return ""

    def __repr__(self) -> str:
        return "a tensor's elements"

    __hash__ = object.__hash__
    __bool__ = __array__ = __float__ = __int__ = __index__ = tolist = any = refuse
    __iadd__, __isub__ = NDArrayOperatorsMixin.__add__, NDArrayOperatorsMixin.__sub__
    __imul__, __itruediv__ = NDArrayOperatorsMixin.__mul__, NDArrayOperatorsMixin.__truediv__

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    def __len__(self) -> int:
        return self.shape[0]

    def item(self) -> Any:
        refuse(self)

    def all(self) -> bool:
        refuse(self)

    # Views

    def viewed(self, view: Affine | Reshape) -> Expr:
        return View(self, view)

    def __getitem__(self, key: object) -> Expr:
        parts = key if isinstance(key, tuple) else (key,)
        require(not any(isinstance(p, Expr | np.ndarray | list) for p in parts), "such an index")
        return self.viewed(subscripted(self.shape, parts))

    def reshape(self, *shape: int | Sequence[int], copy: bool | None = None) -> Expr:
        sizes: Any = shape[0] if shape and isinstance(shape[0], Sequence) else shape
        view = Reshape.between(self.shape, inferred(sizes, self.size))
        return self.viewed(view.as_affine() or view)

    def transpose(self, dims: Sequence[int]) -> Expr:
        return self.viewed(Affine.permutation(self.shape, [dim % self.ndim for dim in dims]))

    def swapaxes(self, first: int, second: int) -> Expr:
        dims = list(range(self.ndim))
        dims[first], dims[second] = dims[second], dims[first]
        return self.transpose(dims)

    @property
    def T(self) -> Expr:
        return self.transpose(range(self.ndim)[::-1])

    @property
    def mT(self) -> Expr:
        return self.swapaxes(-1, -2)

    def ravel(self) -> Expr:
        return self.reshape([self.size])

    def squeeze(self, axis: int | Sequence[int] | None = None) -> Expr:
        dims = range(self.ndim) if axis is None else [axis] if isinstance(axis, int) else axis
        gone = {dim % self.ndim for dim in dims if self.shape[dim] == 1}
        return self[tuple(0 if dim in gone else slice(None) for dim in range(self.ndim))]

    def broadcast_to(self, shape: Sequence[int]) -> Expr:
        added = len(shape) - self.ndim
        kept = [not same(n, 1) and n == wanted for n, wanted in zip(self.shape, shape[added:])]
        fits = added >= 0 and all(is_kept or n == 1 for is_kept, n in zip(kept, self.shape))
        if not fits or any(n < 0 for n in shape):
            raise ValueError(f"cannot broadcast {self.shape} to {shape}")
        moves = tuple(((dim, 1),) * is_kept for dim, is_kept in enumerate(kept))
        return self.viewed(Affine(tuple(shape), ((),) * added + moves))

    def windows(self, dim: int, size: int, step: int, dilation: int = 1) -> Expr:
        """The windows along `dim`, with their taps in a new last dimension."""
        room = self.shape[dim] - dilation * (size - 1) - 1
        require(room >= 0 and size > 0 and step > 0 and dilation > 0, "windows that do not fit")
        shape, moves, _ = Affine.part(self.shape, dim, 0, room // step + 1)
        moves = (*moves[:dim], ((dim, step),), *moves[dim + 1 :], ((dim, dilation),))
        return self.viewed(Affine((*shape, size), moves))

    # Elements

    @property
    def real(self) -> Expr:
        require(self.dtype.kind != "c", "complex numbers")
        return self

    def copy(self, order: str = "K") -> Expr:
        return self

    def astype(self, dtype: object, order: str = "K", copy: bool = True) -> Expr:
        wanted: NumpyDtype = np.dtype(dtype)  # type: ignore[call-overload]
        require(wanted in _STORED and self.dtype in _STORED, f"{wanted} from {self.dtype}")
        return self if wanted == self.dtype else Cast(self, wanted)

    def view(self, dtype: NumpyDtype) -> Expr:
        """Between a quantized type and its integers, which are the same bits."""
        require(stored_as(dtype) == stored_as(self.dtype), "another type over the same bytes")
        return Cast(self, dtype)

    def reduce(self, ufunc: np.ufunc, axis: int | Sequence[int] | None, keepdims: bool) -> Expr:
        dims = range(self.ndim) if axis is None else [axis] if isinstance(axis, int) else axis
        along = sorted(dim % self.ndim for dim in dims) if self.ndim else []
        if ufunc.identity is None and self.dtype != BOOL:
            require(all(self.shape[dim] > 0 for dim in along), "an extreme of nothing")
        total = Reduction(ufunc.__name__, along, self) if along else self
        return total if keepdims or not along else total.squeeze(along)

    def sum(self, axis: int | Sequence[int] | None = None, keepdims: bool = False) -> Expr:
        return self.reduce(np.add, axis, keepdims)

    def max(self, axis: int | Sequence[int] | None = None, keepdims: bool = False) -> Expr:
        return self.reduce(np.maximum, axis, keepdims)

    def min(self, axis: int | Sequence[int] | None = None, keepdims: bool = False) -> Expr:
        return self.reduce(np.minimum, axis, keepdims)

    def __matmul__(self, other: Expr) -> Expr:
        left, right = self[None] if self.ndim == 1 else self, other
        right = right[:, None] if right.ndim == 1 else right
        batch: Shape = ()
        if right.ndim > 2:
            batch = broadcast_shapes(left.shape[:-2], right.shape[:-2])
            left, right = (side.broadcast_to(batch + side.shape[-2:]) for side in (left, right))
        result: Expr = Product(left, right, len(batch))
        result = result[..., 0, :] if self.ndim == 1 else result
        return result[..., 0] if other.ndim == 1 else result

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        require(method == "__call__" and not options, f"{ufunc.__name__}.{method} with options")
        if ufunc.__name__.startswith("logical_"):
            inputs = tuple(as_expr(operand).astype(BOOL) for operand in inputs)
        *taken, given = _signature(ufunc, *map(_kind_of, inputs))
        return _mapped(ufunc.__name__, given, [as_expr(*pair) for pair in zip(inputs, taken)])

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        require(function in _FUNCTIONS, f"np.{function.__name__}")
        return _FUNCTIONS[function](*args, **options)


def stored_as(dtype: NumpyDtype) -> NumpyDtype:
    return dtype[0] if dtype.names else dtype


def can_store(dtype: NumpyDtype) -> bool:
    return stored_as(dtype) in _STORED


class Input(Expr):
    """An array from outside: an operator's operand, or a parameter of a loop's body."""


class Constant(Expr):
    """`key` is equal for constants that are known to hold the same, so they can share memory."""

    def __init__(self, array: Array, key: Hashable = None) -> None:
        super().__init__(array.shape, array.dtype)
        self.array, self.key = array, key

    def detail(self) -> str:
        return "" if self.shape else str(self.array)

    def item(self) -> object:
        return self.array.item()

    def all(self) -> bool:
        return bool(self.array.all())


class Number(Expr):
    """A size or a float that the call supplies."""

    def __init__(self, value: Dim | Scalar) -> None:
        super().__init__((), INT64 if isinstance(value, Dim) else FLOAT64)
        self.value = value

    def detail(self) -> str:
        return repr(self.value)

    def item(self) -> object:
        return self.value

    def all(self) -> bool:
        return bool(self.value)


class Iota(Expr):
    """0, 1, 2..."""

    def __init__(self, length: int) -> None:
        require(length >= 0, "a negative length")
        super().__init__([length], INT64)


class View(Expr):
    def __init__(self, source: Expr, rule: Affine | Reshape) -> None:
        super().__init__(rule.shape, source.dtype, source)
        self.rule = rule

    def detail(self) -> str:
        return " ".join(map(str, self.rule[1:]))


class Map(Expr):
    """An instruction on each element. Only a size that is statically 1 is broadcast."""

    def __init__(self, instruction: str, dtype: NumpyDtype, shape: Shape, *operands: Expr) -> None:
        super().__init__(shape, dtype, *operands)
        self.instruction = instruction

    def detail(self) -> str:
        return self.instruction


class Cast(Map):
    def __init__(self, source: Expr, dtype: NumpyDtype) -> None:
        super().__init__("cast", dtype, source.shape, source)


class Reduction(Expr):
    """`combine` over `dims`, which stay with size 1. Of two operands, it sums their products."""

    def __init__(self, combine: str, dims: Sequence[int], *operands: Expr) -> None:
        shape, dtype = operands[0].shape, operands[0].dtype
        is_known = dtype.kind in "biuf" and combine in INSTRUCTIONS[dtypes.category(dtype)]
        require(is_known, f"{combine} over {dtype}")
        super().__init__((1 if d in dims else n for d, n in enumerate(shape)), dtype, *operands)
        self.combine, self.dims = combine, list(dims)

    def detail(self) -> str:
        return f"{self.combine} {self.dims}"


class Product(Expr):
    """`result[batch, rows, column] = Σ left[batch, rows, depth] * right[batch, depth, column]`.

    Each of batch, rows and depth is any number of dimensions, so a convolution is a product whose
    left side is a view of windows. The right side may be narrower than the left, and int16 sums
    exactly into int32. `order` permutes the result's dimensions.
    """

    def __init__(self, left: Expr, right: Expr, batch: int) -> None:
        self.batch, self.depth = batch, right.ndim - batch - 1
        shared = left.shape[:batch] + left.shape[left.ndim - self.depth :]
        if left.ndim < batch + self.depth or shared != right.shape[:-1]:
            raise ValueError(f"cannot multiply {left.shape} and {right.shape}")
        shape = (*left.shape[: left.ndim - self.depth], right.shape[-1])
        super().__init__(shape, accumulator(left.dtype), left, right)
        self.order = list(range(len(shape)))

    def detail(self) -> str:
        return f"batch={self.batch} depth={self.depth}"


def accumulator(dtype: NumpyDtype) -> NumpyDtype:
    require(dtype in (FLOAT32, FLOAT64, np.int16), f"products of {dtype}")
    return np.dtype(np.int32) if dtype == np.int16 else dtype


class Convolution(Expr):
    """Of `[batch, channel, places...]`. It becomes one of several kinds of product."""

    def __init__(
        self, image: Expr, weight: Expr, stride: Shape, padding: Shape, dilation: Shape, groups: int
    ) -> None:
        require(is_static(*weight.shape, *stride, *padding, *dilation, groups), "such a filter")
        sizes = zip(image.shape[2:], weight.shape[2:], padding, dilation)
        rooms = [n + 2 * pad - gap * (taps - 1) - 1 for n, taps, pad, gap in sizes]
        fits = image.shape[1] == weight.shape[1] * groups and all(room >= 0 for room in rooms)
        require(fits and min(weight.shape) > 0, "a filter that does not fit")
        places = [room // step + 1 for room, step in zip(rooms, stride)]
        shape = (image.shape[0], weight.shape[0], *places)
        super().__init__(shape, accumulator(image.dtype), image, weight)
        self.stride, self.padding, self.dilation, self.groups = stride, padding, dilation, groups

    def detail(self) -> str:
        return f"stride={self.stride} padding={self.padding} groups={self.groups}"


class Concatenation(Expr):
    def __init__(self, parts: Sequence[Expr], dim: int) -> None:
        first = parts[0]
        self.dim = dim = dim % first.ndim
        for part in parts:
            pairs = enumerate(zip(part.shape, first.shape))
            if part.ndim != first.ndim or any(d != dim and a != b for d, (a, b) in pairs):
                raise ValueError(f"cannot join {part.shape} to {first.shape}")
            require(part.dtype == first.dtype, "joining several types")
        length = sum(part.shape[dim] for part in parts)
        super().__init__(Affine.part(first.shape, dim, 0, length).shape, first.dtype, *parts)

    def detail(self) -> str:
        return str(self.dim)


class Pad(Expr):
    def __init__(self, source: Expr, widths: Sequence[tuple[int, int]], fill: Operand) -> None:
        require(all(min(pair) >= 0 for pair in widths), "negative padding")
        shape = [
            before + n + after for n, (before, after) in zip(source.shape, widths, strict=True)
        ]
        super().__init__(shape, source.dtype, source, as_expr(fill, source.dtype))
        self.widths = list(widths)

    def detail(self) -> str:
        return str(self.widths)


class Check(Expr):
    """Its first operand, provided that the second is true everywhere. Else the region fails."""

    def __init__(self, value: Expr, condition: Expr) -> None:
        super().__init__(value.shape, value.dtype, value, condition)


class Gather(Expr):
    """`result[i] = source[indices[0][i], indices[1][i], ..., i]`, for each place `i`.

    So the source has one dimension for each index, and then the result's own. Use `indexing`.
    """

    def __init__(self, source: Expr, *indices: Expr) -> None:
        super().__init__(source.shape[len(indices) :], source.dtype, source, *indices)


class Scatter(Expr):
    """`base`, after each of `values` was combined, in order, into the place that it names.

    `target` is the view of `base` from which a `Gather` would take the same places.
    """

    def __init__(
        self, base: Expr, target: Affine, combine: str | None, values: Expr, *indices: Expr
    ) -> None:
        super().__init__(base.shape, base.dtype, base, values, *indices)
        self.target, self.combine = target, combine

    def detail(self) -> str:
        return self.combine or ""


class Update(Expr):
    """`base`, after `value` was written through a chain of views. `order` is that of its memory."""

    def __init__(
        self, base: Expr, order: Sequence[int], views: Sequence[Affine | Reshape], value: Expr
    ) -> None:
        super().__init__(base.shape, base.dtype, base, value)
        self.order, self.views = order, views


class Loop(Expr):
    """A body that runs on parts of the operands. Only its own variables differ between rounds."""

    parameters: Sequence[Input]
    results: Sequence[Expr]
    rows: Atom | None


class Pick(Expr):
    """One of the results of a loop."""

    def __init__(self, loop: Loop, index: int, shape: Shape, dtype: NumpyDtype) -> None:
        super().__init__(shape, dtype, loop)
        self.index = index

    def detail(self) -> str:
        return str(self.index)


def for_promotion(operand: Any) -> Any:
    """All of an operand that PyTorch's type promotion looks at."""
    if isinstance(operand, Expr):
        return np.empty((1,) * operand.ndim, operand.dtype)
    return operand.example if isinstance(operand, Dim | Scalar) else operand


def _kind_of(operand: Operand) -> NumpyDtype | type:
    """A Python number gives way to an array's type, as in NumPy."""
    if isinstance(operand, Expr | np.ndarray | np.generic):
        return operand.dtype
    weak: dict[type, NumpyDtype | type] = {bool: BOOL, Dim: int, Scalar: float}
    return weak.get(type(operand), type(operand))


@cache
def _signature(ufunc: np.ufunc, *kinds: NumpyDtype | type) -> tuple[NumpyDtype, ...]:
    require(all(isinstance(k, type) or k in _STORED for k in kinds), f"arithmetic on {kinds}")
    found: tuple[NumpyDtype, ...] = ufunc.resolve_dtypes((*kinds, None))
    is_known = found[0] in _STORED and ufunc.__name__ in INSTRUCTIONS[dtypes.category(found[0])]
    require(is_known and len(set(found[:-1])) == 1, f"{ufunc.__name__} of {found[0]}")
    return found


def as_expr(operand: Operand, dtype: NumpyDtype | None = None) -> Expr:
    if isinstance(operand, Dim | Scalar):
        operand = Number(operand)
    if isinstance(operand, Expr) and not (isinstance(operand, Constant) and not operand.shape):
        return operand if dtype is None or dtype == operand.dtype else operand.astype(dtype)
    array = np.asarray(operand.array if isinstance(operand, Constant) else operand)
    array = array if dtype is None else array.astype(dtype, copy=False)
    require(can_store(array.dtype), f"a constant of {array.dtype}")
    return Constant(array)


def broadcast_shapes(*shapes: Shape) -> Shape:
    result = [1] * max(map(len, shapes))
    for shape in shapes:
        for dim, n in enumerate(shape, len(result) - len(shape)):
            if same(n, 1) or same(n, result[dim]):
                continue
            if same(result[dim], 1):
                result[dim] = n
            elif n == result[dim]:
                result[dim] = n if is_static(n) else result[dim]
            elif result[dim] == 1:
                result[dim] = n
            elif n != 1:
                raise ValueError(f"cannot broadcast {shapes}")
    return tuple(result)


_ON_SIZES: dict[str, Callable[..., int]] = {
    "add": lambda a, b: a + b,
    "subtract": lambda a, b: a - b,
    "multiply": lambda a, b: a * b,
    "floor_divide": lambda a, b: a // b,
    "remainder": lambda a, b: a % b,
    "fmod": lambda a, b: a % b if a >= 0 and b > 0 else refuse(a),
    "negative": lambda a: -a,
}


def _mapped(instruction: str, dtype: NumpyDtype, operands: Sequence[Expr]) -> Expr:
    """Traced code does its arithmetic on sizes in 0-d tensors, which stay sizes here."""
    are_numbers = all(isinstance(x, Number | Constant) and not x.shape for x in operands)
    if are_numbers and dtype == INT64 and instruction in _ON_SIZES:
        size = _ON_SIZES[instruction](*[operand.item() for operand in operands])
        require(-(2**62) < size < 2**62, "sizes that overflow")
        return as_expr(size, INT64)
    shape = broadcast_shapes(*(operand.shape for operand in operands))
    return Map(instruction, dtype, shape, *(_fitted(operand, shape) for operand in operands))


def _fitted(operand: Expr, shape: Shape) -> Expr:
    pairs = zip(reversed(operand.shape), reversed(shape))
    return (
        operand if all(same(a, 1) or same(a, b) for a, b in pairs) else operand.broadcast_to(shape)
    )


def where(condition: Operand, if_true: Operand, if_false: Operand) -> Expr:
    kinds = [_kind_of(if_true), _kind_of(if_false)]
    dtype = np.result_type(*(kind() if isinstance(kind, type) else kind for kind in kinds))
    operands = [as_expr(condition, BOOL), as_expr(if_true, dtype), as_expr(if_false, dtype)]
    return _mapped("where", dtype, operands)


def multiply_add(left: Operand, right: Expr, addend: Operand) -> Expr:
    """With one rounding, where the processor can. That is allowed only inside one operator."""
    operands = [as_expr(operand, right.dtype) for operand in (left, right, addend)]
    return _mapped("multiply_add", right.dtype, operands)


def full(shape: Sequence[int], value: Operand, dtype: NumpyDtype) -> Expr:
    return as_expr(value, dtype).broadcast_to(shape)


_FUNCTIONS: dict[object, Callable[..., object]] = {
    np.where: where,
    np.broadcast_to: Expr.broadcast_to,
    np.concatenate: lambda parts, axis=0: Concatenation(list(map(as_expr, parts)), axis),
    np.copy: Expr.copy,
    np.ones_like: lambda like: full(like.shape, 1, like.dtype),
    np.zeros_like: lambda like: full(like.shape, 0, like.dtype),
    np.ndim: lambda array: array.ndim,
    np.shape: lambda array: array.shape,
    np.result_type: lambda array: array.dtype,
}


def topological(roots: Iterable[Expr], descend: Callable[[Expr], bool] | None = None) -> list[Expr]:
    """The nodes under `roots`, operands first."""
    seen = set(pending := list(roots))
    while pending:
        node = pending.pop()
        if descend is None or descend(node):
            fresh = [operand for operand in node.operands if operand not in seen]
            seen.update(fresh)
            pending += fresh
    return sorted(seen, key=lambda node: node.serial)


def instantiate(roots: Sequence[Expr], inputs: dict[Expr, Expr]) -> list[Expr]:
    """Copies of `roots`, with something in the place of each input."""
    done = dict(inputs)
    for node in topological(roots):
        if node not in done:
            done[node] = node.on(*[done[x] for x in node.operands]) if node.operands else node
    return [done[root] for root in roots]

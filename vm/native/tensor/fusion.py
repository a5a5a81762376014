"""The kernels of a region, in order. This decides what is fused, and the layout of the rest.

A value stays an expression over stored leaves until something needs it in memory. Whoever does
chooses the place, so a result lands straight in a padded frame, a concatenation or an output.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Sequence
from functools import reduce
from itertools import product as combinations

import numpy as np

from embervm.ops.core.dtypes import Array, NumpyDtype
from embervm.ops.symbolic.dims import all_same, example, is_static, same
from embervm.ops.symbolic.layouts import Affine, Layout, Reshape, Shape
from embervm.ops.symbolic.loops import (
    BOOL,
    Constant,
    Expr,
    Map,
    Product,
    Reduction,
    stored_as,
    topological,
)
from embervm.vm.native.llvm.jit import VectorUnit
from embervm.vm.native.tensor.driver import Require, Status, Step
from embervm.vm.native.tensor.memory import Buffer, Load, Stored, Strided, aligned_zeros
from embervm.vm.native.tensor.nests import map_kernel, reduction_kernel
from embervm.vm.native.tensor.products import product_kernel

_FEW_TERMS, _MOST_TAPS = 8, 64  # a sum of so few is written out, and fuses with what follows
_CHEAP = 4  # nodes; an expression that reads no memory is computed again by each reader


def _is_fusible(node: Expr) -> bool:
    return isinstance(node, Map | Load)


class Fuser:
    def __init__(self, unit: VectorUnit) -> None:
        self.unit = unit
        self.steps: list[Step] = []
        self.homes: dict[Expr, Stored] = {}
        self.uses: dict[Expr, int] = {}  # of expressions that several others read

    def home(self, value: Expr) -> Stored | None:
        return value if isinstance(value, Stored) else self.homes.get(value)

    def parts(self, value: Expr, descend: Callable[[Expr], bool] = _is_fusible) -> list[Expr]:
        """What is yet to be computed for the value, and the leaves of that."""
        found = topological([value], lambda node: node not in self.homes and descend(node))
        return [self.homes.get(node, node) for node in found]

    def buffers(self, value: Expr) -> set[Buffer]:
        return {
            node.buffer for node in self.parts(value, lambda _: True) if isinstance(node, Stored)
        }

    # Storing

    def stored(self, value: Expr, order: Sequence[int] | None = None) -> Stored:
        """The value in memory. `order` is a wish for its layout, if it is not there yet."""
        if (home := self.home(value)) is not None:
            return home
        (root,), product = self.fused([value], value.shape, may_fuse=True)
        shape = value.shape if product is not None else self.moving_shape(root)
        layout = Layout.dense(shape, order or self.order_of(root))
        target = Stored.fresh(layout, value.dtype)
        self.emit(target, root, product)
        self.homes[value] = home = target.placed(layout.broadcast(value.shape))
        return home

    def dense(self, value: Expr, order: Sequence[int] | None = None) -> Stored:
        """The value in memory with exactly this layout; row-major by default."""
        order = range(value.ndim) if order is None else order
        view = self.stored(value, order)
        return view if view.layout.is_dense(order) else self.copied(view, order)

    def copied(self, value: Expr, order: Sequence[int]) -> Stored:
        layout = Layout.dense(value.shape, order)
        if isinstance(value, Stored) and value.is_known:
            return value.derived(layout, lambda array: _laid_out(array, layout))
        self.assign(target := Stored.fresh(layout, value.dtype), value)
        return target

    def with_unit_stride(self, value: Expr, dim: int) -> Stored:
        """The value in memory, contiguous along `dim`."""
        order = sorted(range(value.ndim), key=lambda d: d == dim % value.ndim)
        view = self.stored(value, order)
        is_fine = same(view.layout.strides[dim], 1) or same(view.shape[dim], 1)
        return view if is_fine else self.copied(view, order)

    def assign(self, target: Stored, value: Expr, is_home: bool = True) -> None:
        """Compute a value straight into a part of a buffer, which may then be where it lives."""
        is_whole = all_same(value.shape, target.shape)
        (root,), product = self.fused([value], target.shape, may_fuse=is_whole)
        self.emit(target, root, product)
        if is_home and is_whole and self.home(value) is None:
            self.homes[value] = target

    def assign_together(self, stores: Sequence[tuple[Stored, Expr]]) -> None:
        roots, _ = self.fused([value for _, value in stores], stores[0][0].shape, may_fuse=False)
        self.steps.append(map_kernel(self.unit, [(t, root) for (t, _), root in zip(stores, roots)]))

    def emit(self, target: Stored, value: Expr, product: Product | None) -> None:
        if any(same(n, 0) for n in target.shape):
            return
        if product is not None:
            self.steps.append(product_kernel(self.unit, target, value, product))
        else:
            self.steps.append(map_kernel(self.unit, [(target, value)]))

    def fused(
        self, roots: Sequence[Expr], shape: Shape, may_fuse: bool, are_read: bool = False
    ) -> tuple[list[Expr], Product | None]:
        """Store what one loop over `shape` should not compute, but for one product.

        That is whatever has other readers, or is smaller than the loop. With `are_read`, the roots
        are not about to be stored themselves, so the same goes for them.
        """
        nodes = topological(roots, lambda node: node not in self.homes and _is_fusible(node))
        readers, size, product = Counter(roots), math.prod(shape), None
        inside: list[Expr] = []
        outside: list[Expr] = []
        for node in reversed(nodes):
            if (
                not readers[node]
                or node in self.homes
                or not isinstance(node, Map | Load | Product)
            ):
                continue
            is_own = readers[node] >= self.uses.get(node, 1) and same(node.size, size)
            is_own = is_own or (not are_read and any(node is root for root in roots))
            if not isinstance(node, Product) and (is_own or self.is_cheap(node)):
                inside.append(node)
                readers.update(node.operands)
            elif is_own and may_fuse and product is None and all_same(node.shape, shape):
                product = node
            else:
                outside.append(node)
        for node in reversed(outside):
            self.stored(node)
        rebuilt: dict[Expr, Expr] = {}

        def latest(node: Expr) -> Expr:
            return self.homes.get(node, rebuilt.get(node, node))

        for node in reversed(inside):
            rebuilt[node] = node.on(*map(latest, node.operands))
        assert product is None or isinstance(product, Product)
        return list(map(latest, roots)), None if product in self.homes else product

    def is_cheap(self, node: Expr) -> bool:
        if isinstance(node, Map) and node.instruction in ("cast", "positive"):
            source = self.homes.get(node.operands[0], node.operands[0])
            if not source.operands:
                return True
        parts = self.parts(node)
        return len(parts) <= _CHEAP and not any(isinstance(p, Stored | Product) for p in parts)

    # Layouts

    def moving_shape(self, value: Expr) -> Shape:
        """Its shape, with 1 wherever it only repeats itself."""
        leaves = [leaf for leaf in self.parts(value) if isinstance(leaf, Strided)]
        strides = [leaf.layout.broadcast(value.shape).strides for leaf in leaves]
        moves = (any(not same(each[dim], 0) for each in strides) for dim in range(value.ndim))
        return tuple(n if is_moving else 1 for n, is_moving in zip(value.shape, moves))

    def order_of(self, value: Expr) -> list[int]:
        """The layout that suits a value: its product's, or that of its largest operand."""
        candidates = []
        for leaf in self.parts(value):
            if isinstance(leaf, Product) and all_same(leaf.shape, value.shape):
                return [leaf.order.index(dim) for dim in range(leaf.ndim)]
            if isinstance(leaf, Stored):
                layout = leaf.layout.broadcast(value.shape)
                moving = sum(not same(step, 0) for step in layout.strides)
                candidates.append((moving, leaf.buffer.constant is None, layout.order))
        return max(candidates, key=lambda each: each[:2])[2] if candidates else [*range(value.ndim)]

    # Views

    def view(self, value: Expr, rule: Affine | Reshape) -> Expr:
        if isinstance(rule, Reshape):
            view = self.stored(value)
            return (view if view.layout.viewed(rule) else self.dense(view)).viewed(rule)
        repeats = math.prod(map(example, rule.shape)) > example(value.size)
        if self.home(value) is None and repeats and _is_fusible(value) and not self.is_cheap(value):
            self.stored(value)
        (value,), product = self.fused([value], value.shape, may_fuse=not repeats, are_read=True)
        moved = None if product is None else _product_view(product, rule)
        if product is not None and moved is None:
            return self.stored(value).viewed(rule)
        return _pushed(value, rule, {} if product is None or moved is None else {product: moved})

    def padded(
        self, value: Expr, widths: Sequence[tuple[int, int]], fill: Expr, order: Sequence[int]
    ) -> Stored:
        shape = [before + n + after for n, (before, after) in zip(value.shape, widths)]
        if (
            isinstance(value, Stored)
            and value.is_known
            and isinstance(fill, Constant)
            and is_static(*shape)
        ):
            how = "pad", tuple(widths), fill.item()
            return value.derived(how, lambda a: np.pad(a, widths, constant_values=fill.array))
        inner = whole = Stored.fresh(Layout.dense(shape, order), value.dtype)
        borders = []
        for dim in order:
            (before, after), n = widths[dim], value.shape[dim]
            if same(before, after) and not same(before, 0):  # one kernel fills both sides
                both = Affine.part(inner.shape, dim, 0, before)
                borders.append(
                    inner.viewed(Affine((2, *both.shape), (((dim, before + n),), *both.moves)))
                )
            else:
                borders += [inner.part(dim, 0, before), inner.part(dim, before + n, after)]
            inner = inner.part(dim, before, n)
        self.assign(inner, value)
        for border in borders:
            self.assign(border, fill, is_home=False)
        return whole

    # Reductions

    def reduced(
        self, combine: str, dims: Sequence[int], *terms: Expr, most_taps: int = _MOST_TAPS
    ) -> Expr:
        """`combine` over `dims` of one term, or the sum of the products of two."""
        shape = terms[0].shape
        operands, _ = self.fused(terms, shape, may_fuse=False, are_read=True)
        order = self.order_of(Map("positive", terms[0].dtype, shape, *operands))
        extents = [shape[dim] for dim in dims]
        innermost = next((dim for dim in reversed(order) if not same(shape[dim], 1)), None)
        kept = tuple(1 if dim in dims else n for dim, n in enumerate(shape))
        count = math.prod(extents)
        if is_static(*extents) and count and not all(same(n, 1) for n in kept):
            is_window = innermost not in dims or max(extents) < _FEW_TERMS
            if count <= (most_taps if is_window else _FEW_TERMS):
                taps = (
                    Affine.box(kept, ())._replace(starts=tuple(zip(dims, tap)))
                    for tap in combinations(*map(range, extents))
                )
                return _written_out(
                    combine, [[_pushed(x, tap, {}) for x in operands] for tap in taps]
                )
        reduction = Reduction(combine, dims, *operands)
        target = Stored.fresh(Layout.dense(kept, order), reduction.dtype)
        self.steps.append(reduction_kernel(self.unit, target, reduction, order))
        return target

    def require(self, condition: Expr, status: Status) -> None:
        (condition,), _ = self.fused([condition], condition.shape, may_fuse=False, are_read=True)
        condition = _pushed(condition, Affine.box(self.moving_shape(condition), ()), {})
        if condition.shape:
            condition = self.reduced("minimum", range(condition.ndim), condition)
        assert condition.dtype == BOOL
        self.steps.append(Require(self.stored(condition), status))


def mapped(instruction: str, *operands: Expr, dtype: NumpyDtype | None = None) -> Map:
    """Of operands that are known to broadcast to the first."""
    return Map(instruction, dtype or operands[0].dtype, operands[0].shape, *operands)


def _written_out(combine: str, taps: Sequence[Sequence[Expr]]) -> Expr:
    if len(taps[0]) == 1:
        return reduce(lambda a, b: mapped(combine, a, b), (term for (term,) in taps))
    first: Expr = mapped("multiply", *taps[0])
    return reduce(lambda total, pair: mapped("multiply_add", *pair, total), taps[1:], first)


def _pushed(value: Expr, rule: Affine, done: dict[Expr, Expr]) -> Expr:
    """The view of an expression, as the expression of the views of its leaves."""
    for node in topological([value], _is_fusible):
        if isinstance(node, Strided):
            done[node] = node.placed(node.layout.broadcast(value.shape).indexed(rule))
        elif _is_fusible(node):
            done[node] = node.on(*[done[operand] for operand in node.operands])
            done[node].shape = rule.shape
        else:
            done.setdefault(node, node)
    result = done[value]
    is_number = not all_same(result.shape, rule.shape)
    return Map("positive", stored_as(result.dtype), rule.shape, result) if is_number else result


def _product_view(product: Product, rule: Affine) -> Product | None:
    """If the view keeps whole rows, it is the product of the same rows of the left side.

    So what is left out, such as all but the last token's logits, is never computed.
    """
    left, right = product.operands
    assert isinstance(left, Stored)
    moves = [tuple((product.order[dim], step) for dim, step in each) for each in rule.moves]
    starts = tuple((product.order[dim], at) for dim, at in rule.starts if not same(at, 0))
    whole = [*range(product.batch), product.ndim - 1]
    places = []
    for dim in whole:
        readers = [at for at, each in enumerate(moves) if any(moved == dim for moved, _ in each)]
        length = product.shape[product.order.index(dim)]
        if (
            len(readers) != 1
            or moves[readers[0]] != ((dim, 1),)
            or not same(rule.shape[readers[0]], length)
        ):
            return None
        places += readers
    natural = [*places[:-1], *(at for at in range(len(moves)) if at not in places), places[-1]]
    depths = range(left.ndim - product.depth, left.ndim)
    shape = (*(rule.shape[at] for at in natural[:-1]), *(left.shape[dim] for dim in depths))
    moved = (*(moves[at] for at in natural[:-1]), *(((dim, 1),) for dim in depths))
    twin = product.on(left.viewed(Affine(shape, moved, starts)), right)
    twin.shape, twin.order = rule.shape, [natural.index(at) for at in range(len(moves))]
    return twin


def _laid_out(array: Array, layout: Layout) -> Array:
    memory = aligned_zeros([array.size], array.dtype)
    strides = [step * array.itemsize for step in layout.strides]
    result: Array = np.ndarray(array.shape, array.dtype, memory.view(np.uint8), 0, strides)
    result[...] = array
    return result

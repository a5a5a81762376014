"""What each node of the loop IR becomes: an expression for `fusion.py`, or kernels of its own."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from functools import reduce, singledispatchmethod

import numpy as np

from embervm.ops.core.dtypes import Array
from embervm.ops.symbolic.control import Blocks, Scan
from embervm.ops.symbolic.dims import example, is_static, loop_variable, same
from embervm.ops.symbolic.layouts import Affine, Layout
from embervm.ops.symbolic.loops import (
    INT64,
    Check,
    Concatenation,
    Constant,
    Convolution,
    Expr,
    Gather,
    Iota,
    Loop,
    Map,
    Pad,
    Pick,
    Product,
    Reduction,
    Scatter,
    Update,
    View,
    as_expr,
    instantiate,
    stored_as,
    topological,
)
from embervm.vm.native.llvm.jit import VectorUnit
from embervm.vm.native.tensor.convolution import convolve
from embervm.vm.native.tensor.driver import Recurrence, Status, blocks_kernel
from embervm.vm.native.tensor.fusion import Fuser, mapped
from embervm.vm.native.tensor.memory import LINE, Load, Stored, Strided, shared
from embervm.vm.native.tensor.nests import scatter_kernel

_DEEPEST = 48  # maps in one kernel, from leaf to root
_CACHED_WEIGHT = 2 << 20  # bytes; one row times a larger weight is bound by memory, packed or not
_STREAMS = 8  # rows of such a weight that are read side by side


class Schedule(Fuser):
    def __init__(self, unit: VectorUnit, mixes: bool) -> None:
        super().__init__(unit)
        self.mixes = mixes
        self.values: dict[Expr, Expr] = {}  # for each node that will still be read
        self.depths: dict[Expr, int] = {}
        self.results: dict[Expr, Sequence[Stored]] = {}  # of loops

    def run(self, roots: Sequence[Expr]) -> list[Expr]:
        nodes = topological(roots)
        readers = Counter([*roots, *(operand for node in nodes for operand in node.operands)])
        for node in nodes:
            operands = [self.values[operand] for operand in node.operands]
            for operand in node.operands:
                readers[operand] -= 1
                if not readers[operand]:
                    del self.values[operand]
            self.values[node] = value = self.lower(node, *operands)
            self.uses[value] = self.uses.get(value, 1) + readers[node] - 1
            if isinstance(value, Map) and value not in self.homes:
                unstored = (self.depths.get(x, 0) for x in operands if x not in self.homes)
                self.depths[value] = 1 + max(unstored, default=0)
                if self.depths[value] > _DEEPEST:
                    self.stored(value)
        return [self.values[root] for root in roots]

    def exported(self, value: Expr, layout: Layout) -> Stored:
        """The value in a buffer of its own, for the caller to pass."""
        view = self.dense(value, order := layout.order)
        is_whole = same(view.layout.offset, 0) and same(view.buffer.size, view.size * view.itemsize)
        if not (view.buffer.is_temporary and is_whole):
            self.assign(view := Stored.fresh(Layout.dense(value.shape, order), value.dtype), value)
        view.buffer.is_passed = True
        return view.placed(Layout.dense(value.shape, order))

    @singledispatchmethod
    def lower(self, node: Expr, *operands: Expr) -> Expr:
        assert not operands, node
        return node

    @lower.register
    def _constant(self, node: Constant) -> Expr:
        return Stored.of(node) if node.shape else node

    @lower.register
    def _iota(self, node: Iota) -> Expr:
        return Strided(Layout(node.shape, (1,)), INT64)

    @lower.register
    def _view(self, node: View, source: Expr) -> Expr:
        return self.view(source, node.rule)

    @lower.register
    def _map(self, node: Map, *operands: Expr) -> Expr:
        dtype = stored_as(node.dtype)
        if node.instruction == "cast" and dtype == operands[0].dtype:
            return operands[0]
        is_known = node.shape and is_static(*node.shape) and all(map(_is_known, operands))
        if is_known and node.instruction != "multiply_add":  # which NumPy lacks
            return _folded(node, operands)
        return Map(node.instruction, dtype, node.shape, *operands)

    @lower.register
    def _reduction(self, node: Reduction, *operands: Expr) -> Expr:
        return self.reduced(node.combine, node.dims, *operands)

    @lower.register
    def _convolution(self, node: Convolution, image: Expr, weight: Expr) -> Expr:
        return convolve(self, node, image, weight, self.mixes)

    @lower.register
    def _product(self, node: Product, left: Expr, right: Expr) -> Expr:
        rows = math.prod(node.shape[node.batch : -1])
        side = self.stored(left) if node.dtype.kind == "f" else self.with_unit_stride(left, -1)
        is_packed = _is_known(right) and (
            not same(rows, 1) or right.size * right.itemsize <= _CACHED_WEIGHT
        )
        is_vector = same(node.shape[-1], 1) or (
            same(rows, 1) and not (is_packed or _is_near(right))
        )
        if is_vector and node.depth == 1 and node.dtype.kind == "f":
            return self.dot(node, side, self.stored(right))
        return node.on(side, right if _is_known(right) else self.with_unit_stride(right, -1))

    def dot(self, node: Product, left: Stored, right: Stored) -> Expr:
        """A product with one row or column reads each element once, so it is a reduction."""
        depth, shape = left.ndim - 1, (*left.shape, right.shape[-1])
        own = [((dim, 1),) for dim in range(right.ndim)]
        own[node.batch : node.batch] = [()] * (depth - node.batch)  # type: ignore[list-item]
        sides = [
            left.viewed(Affine(shape, (*Affine.box(left.shape, ()).moves, ()))),
            right.viewed(Affine(shape, tuple(own))),
        ]
        length, is_large = shape[depth], example(right.size) * right.itemsize > _CACHED_WEIGHT // 4
        if is_large and same(right.layout.strides[-1], 1) and same(length % _STREAMS, 0):
            # Going down a column would take a cache line from each row. This takes whole rows.
            split = (*shape[:depth], length // _STREAMS, _STREAMS, shape[-1])
            moves = Affine.box(shape, ()).moves
            rule = Affine(split, (*moves[:depth], ((depth, _STREAMS),), *moves[depth:]))
            terms = (mapped("cast", side.viewed(rule), dtype=node.dtype) for side in sides)
            partial = self.stored(self.reduced("add", [depth + 1], *terms), range(len(split)))
            total = self.reduced("add", [depth, depth + 1], partial)
        else:
            terms = (mapped("cast", side, dtype=node.dtype) for side in sides)
            total = self.reduced("add", [depth], *terms, most_taps=_STREAMS)
        return self.view(total, Affine.permutation(total.shape, [*range(depth), total.ndim - 1]))

    @lower.register
    def _concatenation(self, node: Concatenation, *parts: Expr) -> Expr:
        order = self.order_of(max(parts, key=lambda part: example(part.size)))
        whole, start = Stored.fresh(Layout.dense(node.shape, order), node.dtype), 0
        for part in parts:
            starts = [start if dim == node.dim else 0 for dim in range(node.ndim)]
            self.assign(whole.viewed(Affine.box(part.shape, starts)), part)
            start += part.shape[node.dim]
        return whole

    @lower.register
    def _pad(self, node: Pad, source: Expr, fill: Expr) -> Expr:
        return self.padded(source, node.widths, fill, self.order_of(source))

    @lower.register
    def _check(self, node: Check, value: Expr, condition: Expr) -> Expr:
        self.require(condition, Status.FAILED)
        return value

    def places(self, source: Stored, indices: Sequence[Expr]) -> tuple[Stored, Stored]:
        """The source without its indexed dimensions, and the offsets along those.

        They are clamped, since another thread may have changed an index after it was checked.
        """
        shape, strides, offset = source.layout
        terms = []
        for index, length, stride in zip(indices, shape, strides):
            inside = mapped("clip", index, as_expr(0, INT64), as_expr(length - 1, INT64))
            terms.append(mapped("multiply", inside, as_expr(stride, INT64)))
        offsets = self.stored(reduce(lambda a, b: mapped("add", a, b), terms))
        rest = Layout(shape[len(indices) :], strides[len(indices) :], offset)
        return source.placed(rest), offsets

    @lower.register
    def _gather(self, node: Gather, source: Expr, *indices: Expr) -> Expr:
        return Load(*self.places(self.stored(source), indices))

    def overwritable(self, base: Expr, order: Sequence[int], *read: Expr) -> Stored:
        """The base in memory that nothing else needs: where it is, if that will do."""
        view = self.home(base)
        if view is not None and view.buffer.is_temporary and view.layout.is_dense(order):
            needed = (self.buffers(value) for value in (*read, *self.values.values()))
            if not any(view.buffer in buffers for buffers in needed):
                return view
        target = Stored.fresh(Layout.dense(base.shape, order), base.dtype)
        self.assign(target, base, is_home=False)
        return target

    def detached(self, value: Expr, base: Expr) -> Expr:
        """The value, stored apart if it reads what is about to be overwritten."""
        reads_base = (home := self.home(base)) is not None and home.buffer in self.buffers(value)
        return self.copied(value, self.order_of(value)) if reads_base else value

    @lower.register
    def _scatter(self, node: Scatter, base: Expr, values: Expr, *indices: Expr) -> Expr:
        (values,), _ = self.fused([values], values.shape, may_fuse=False, are_read=True)
        whole = self.overwritable(base, range(node.ndim), values, *indices)
        target, offsets = self.places(whole.viewed(node.target), indices)
        self.steps.append(scatter_kernel(self.unit, target, offsets, values, node.combine))
        return whole

    @lower.register
    def _update(self, node: Update, base: Expr, value: Expr) -> Expr:
        value = self.detached(value, base)
        target = whole = self.overwritable(base, node.order, value)
        for rule in node.views:
            target = target.viewed(rule)
        self.assign(target, value, is_home=False)
        return whole

    # Loops

    def body(self, loop: Loop, parameters: Sequence[Stored]) -> tuple[Schedule, list[Expr]]:
        inner = Schedule(self.unit, self.mixes)
        return inner, inner.run(instantiate(loop.results, dict(zip(loop.parameters, parameters))))

    def in_lines(self, value: Expr) -> Stored:
        """The value in memory, row-major, with each long row at the start of a cache line."""
        *leading, length = value.shape
        line = LINE // value.itemsize
        if is_static(length) and length <= 4 * line:
            return self.dense(value)
        padded = Layout.dense((*leading, ((length + line - 1) // line // 2 * 2 + 1) * line))
        room = math.prod(padded.shape)
        self.assign(
            view := Stored.fresh(padded._replace(shape=value.shape), value.dtype, room), value
        )
        return view

    @lower.register
    def _blocks(self, node: Blocks, *operands: Expr) -> Expr:
        *batch, length, _ = node.shape
        cut = [self.stored(operand) for operand in operands[: node.cut]]
        whole = [self.in_lines(operand) for operand in operands[node.cut :]]
        order = cut[0].layout.order if cut[0].layout.order[-1] == node.ndim - 1 else None
        result = Stored.fresh(Layout.dense(node.shape, order), node.dtype)
        counters = [loop_variable(0, n) for n in (*batch, length)]
        starts = tuple((dim, counter.dim) for dim, counter in enumerate(counters))
        moves = ((len(batch), 1),), ((len(batch) + 1, 1),)
        rows = node.rows.dim if node.rows else length

        def block(view: Stored) -> Stored:
            return view.viewed(Affine((rows, view.shape[-1]), moves, starts))

        matrices = [view.viewed(Affine(view.shape[-2:], moves, starts[:-1])) for view in whole]
        inner, (value,) = self.body(node, [*map(block, cut), *matrices])
        inner.assign(block(result), value)
        outside = {view.buffer for view in (*cut, *whole, result)}
        self.steps.append(blocks_kernel(node, counters, inner.steps, outside))
        return result

    @lower.register
    def _scan(self, node: Scan, data: Expr, *operands: Expr) -> Expr:
        given, initial = self.stored(data), operands[: node.states]
        whole = [self.stored(operand) for operand in operands[node.states :]]
        counts = whole.pop() if node.rows else None
        state = [Stored.fresh(Layout.dense(part.shape), part.dtype) for part in initial]
        for target, part in zip(state, initial):
            self.assign(target, part, is_home=False)
        output = Stored.fresh(Layout.dense(node.shape), node.dtype)
        start, batch = loop_variable(0, node.shape[0]), state[0].shape[0]
        rows = node.rows.dim if node.rows else batch
        active = [part.part(0, 0, rows) for part in state]
        inner, results = self.body(node, [given.part(0, start.dim, rows), *active, *whole])
        inner.assign(here := output.part(0, start.dim, rows), results[0])
        stored = [
            here,
            *(
                inner.copied(x, range(2)) if inner.home(x) is None else inner.stored(x)
                for x in results[1:]
            ),
        ]
        inner.assign_together(list(zip(active, stored)))
        self.steps.append(Recurrence(node, start, batch, counts, inner.steps))
        self.results[output] = [output, *state]
        return output

    @lower.register
    def _pick(self, node: Pick, loop: Expr) -> Expr:
        return self.results[loop][node.index]


def _is_known(value: Expr) -> bool:
    return isinstance(value, Constant) or (isinstance(value, Stored) and value.is_known)


def _is_near(right: Expr) -> bool:
    """Whether a product's right side is small, and its rows can be read as they lie."""
    if not (isinstance(right, Stored) and is_static(*right.shape)):
        return False
    return same(right.layout.strides[-1], 1) and right.size * right.itemsize <= _CACHED_WEIGHT // 4


def _folded(node: Map, operands: Sequence[Expr]) -> Expr:
    """A map of constants, such as the scale of a batch norm, is computed now."""

    def compute() -> Array:
        arrays, name = [operand.array for operand in operands], node.instruction
        if name == "cast":
            return np.asarray(arrays[0]).astype(stored_as(node.dtype))
        with np.errstate(all="ignore"):
            return np.broadcast_to(getattr(np, name)(*arrays), node.shape)

    keys = [x.key if isinstance(x, Stored) else (x.dtype, x.array.tobytes()) for x in operands]
    key = (node.instruction, node.dtype, *keys) if all(keys) else None
    return Stored.of(Constant(shared(key, compute), key))

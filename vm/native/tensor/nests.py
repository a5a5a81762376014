"""Kernels for maps, reductions and scatters over strided views."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from embervm.ops.core.dtypes import is_floating
from embervm.ops.symbolic.dims import example, is_static, same
from embervm.ops.symbolic.loops import Expr, Reduction
from embervm.vm.native.llvm.assembler import FLOAT, Integer, Variable, Word
from embervm.vm.native.llvm.jit import VectorUnit
from embervm.vm.native.tensor.instructions import INSTRUCTIONS, in_memory, in_registers, widened
from embervm.vm.native.tensor.memory import Stored
from embervm.vm.native.tensor.writer import Axis, Cursors, Kernel, Lanes, Nest, Row

_PIECE = 1024  # elements of a lone axis that make one unit of work
_RUN = 32  # terms that one lane adds in a row; the sums of such runs are added in float64
_FEW_LEAVES = 3  # whose strides fit in registers
_ACCUMULATORS = 4  # independent ones hide an addition's latency


def _sweep(
    nest: Nest,
    axes: Sequence[Axis],
    lanes: int,
    row: Callable[[Cursors, Axis], Callable[..., None]],
) -> int:
    """Visit every element, with vectors along the last axis. Return the extent for threads."""
    *outer, inner = axes or [nest.still]
    is_even = same(inner.extent % lanes, 0)
    if outer or (is_static(inner.extent) and inner.extent <= _PIECE):
        with nest.shared_rows(outer) as cursors:
            nest.vectors(nest.size(inner.extent), lanes, row(cursors, inner), is_even)
        return math.prod(axis.extent for axis in outer)
    first = nest.begin * _PIECE
    length = (nest.end * _PIECE).at_most(nest.size(inner.extent)) - first
    nest.vectors(length, lanes, row(nest.moved(nest.starts, inner, first), inner), is_even)
    return (inner.extent + _PIECE - 1) // _PIECE


def map_kernel(unit: VectorUnit, stores: Sequence[tuple[Stored, Expr]]) -> Kernel:
    """Store each expression in its view. All have one shape, and they may share parts."""
    first, values = stores[0][0], [value for _, value in stores]
    nest = Nest(unit, [*values, *(target for target, _ in stores)], first.shape)
    axes = nest.axes(first.layout.order)
    if len(axes) > 1 and 2 * example(axes[-1].extent) < nest.lanes <= example(axes[-2].extent):
        axes[-2:] = axes[-1], axes[-2]  # scattering beats leaving most lanes empty
    if axes and len(nest.places) <= _FEW_LEAVES and same(axes[-1].extent % nest.lanes, 0):
        nest.is_generic = all(same(step, 0) or same(step, 1) for step in axes[-1].strides)

    def row(cursors: Cursors, axis: Axis) -> Callable[[Integer, Lanes], None]:
        along = Row(nest, cursors, axis, values)

        def body(index: Integer, lanes: Lanes) -> None:
            known = along.values(index, lanes)
            for target, value in stores:
                along.put(target, known[value], index, lanes)

        return body

    return nest.finish(_sweep(nest, axes, nest.lanes, row), first.size * len(nest.nodes))


def scatter_kernel(
    unit: VectorUnit, target: Stored, offsets: Expr, values: Expr, combine: str | None
) -> Kernel:
    """Places may repeat, so one thread visits them in order."""
    nest, element = Nest(unit, [values, offsets, target], target.shape), in_memory(target.dtype)
    *outer, inner = nest.axes(range(target.ndim)) or [nest.still]
    with nest.shared_rows(outer) as cursors:
        row = Row(nest, cursors, inner, [values, offsets])
        stride = row.stride(target)
        is_slice = offsets not in row.varying and not same(stride, 0)

        def body(index: Integer, lanes: Lanes) -> None:
            known = row.values(index, lanes)
            start, value = row.origins[target], known[values]
            row.origins[target] = start.offset(known[offsets], element)
            if combine:
                old = nest.load(row.address(target, index), element, stride, lanes)
                value = INSTRUCTIONS[combine](widened(old, target.dtype), value)
            row.put(target, value, index, lanes)
            row.origins[target] = start

        nest.vectors(nest.size(inner.extent), nest.lanes if is_slice else 1, body, not is_slice)
    return nest.finish(math.prod(axis.extent for axis in outer), 0)


class _Reducer(Nest):
    def __init__(self, unit: VectorUnit, target: Stored, reduction: Reduction) -> None:
        super().__init__(unit, [*reduction.operands, target], reduction.operands[0].shape)
        self.target, self.terms = target, reduction.operands
        self.combine = INSTRUCTIONS[reduction.combine]
        dtype, name = reduction.dtype, reduction.combine
        low, high = (-math.inf, math.inf) if is_floating(dtype) else (0, 1)
        if dtype.kind in "iu":
            low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        identities = {"add": 0, "multiply": 1, "maximum": low, "minimum": high}
        self.identity = self.literal(identities[name], in_registers(dtype))
        self.is_blocked = name == "add" and is_floating(dtype)

    def accumulate(self, total: Variable, row: Row, index: Integer, lanes: Lanes) -> None:
        known, before = row.values(index, lanes), total.get()
        terms = [known[term] for term in self.terms]
        after = (
            INSTRUCTIONS["multiply_add"](*terms, before)
            if terms[1:]
            else self.combine(before, *terms)
        )
        total.set(lanes.mask.choose(after, before) if lanes.mask else after)

    def over(
        self,
        axes: Sequence[Axis],
        cursors: Cursors,
        lanes: int,
        run: int,
        partial: Callable[[Cursors, Integer], Word],
    ) -> Word:
        """Combine the `partial` results of runs along the last axis."""
        *outer, inner = axes
        length = self.size(inner.extent)
        is_one_run = not self.is_blocked or (isinstance(length, int) and length <= run)
        if is_one_run and not outer:
            return partial(cursors, length)
        wide = FLOAT if self.is_blocked else self.identity.element
        total = self.variable(self.identity.cast("fpext", wide).spread(lanes))

        def add(cursors: Cursors, count: Integer) -> None:
            total.set(self.combine(total.get(), partial(cursors, count).cast("fpext", wide)))

        def nest(depth: int, cursors: Cursors) -> None:
            if depth < len(outer):
                with self.count(self.size(outer[depth].extent)) as index:
                    nest(depth + 1, self.moved(cursors, outer[depth], index))
            elif is_one_run:
                add(cursors, length)
            else:
                with self.count(length, 0, run) as first:
                    add(self.moved(cursors, inner, first), (length - first).at_most(run))

        nest(0, cursors)
        return total.get().cast("fptrunc", self.identity.element)

    def across(self, kept: Sequence[Axis], reduced: Sequence[Axis]) -> int:
        """Each lane is one result."""
        is_wide = is_static(kept[-1].extent) and not kept[-1].extent % (_ACCUMULATORS * self.lanes)

        def row(start: Cursors, axis: Axis) -> Callable[[Integer, Lanes], None]:
            def body(index: Integer, lanes: Lanes) -> None:
                def partial(cursors: Cursors, count: Integer) -> Word:
                    total = self.variable(self.identity.spread(lanes.width))
                    with self.count(count) as step:
                        here = Row(self, self.moved(cursors, reduced[-1], step), axis, self.terms)
                        self.accumulate(total, here, index, lanes)
                    return total.get()

                result = self.over(reduced, start, lanes.width, _RUN, partial)
                Row(self, start, axis, []).put(self.target, result, index, lanes)

            return body

        return _sweep(self, kept, self.lanes * (_ACCUMULATORS if is_wide else 1), row)

    def along(self, kept: Sequence[Axis], reduced: Sequence[Axis]) -> int:
        """The lanes share one result, and are combined at the end."""
        inner, lanes = reduced[-1], self.lanes
        wide = lanes * (_ACCUMULATORS if example(inner.extent) >= 2 * _ACCUMULATORS * lanes else 1)

        def partial(cursors: Cursors, count: Integer) -> Word:
            row = Row(self, cursors, inner, self.terms)
            done: Integer = 0
            total = self.variable(self.identity.spread(wide))
            for width in dict.fromkeys((wide, lanes)):
                if width < wide:
                    total = self.variable(self.folded(total.get(), width))
                with self.count(stop := count & -width, done, width) as index:
                    self.accumulate(total, row, index, Lanes(width))
                done = stop
                if same(inner.extent % width, 0):
                    return self.folded(total.get(), 1)
            with self.when(self.word(count) > done):
                self.accumulate(total, row, done, self.inside(count - done, lanes))
            return self.folded(total.get(), 1)

        with self.shared_rows(kept) as cursors:
            result = self.over(reduced, cursors, 1, _RUN * wide, partial)
            Row(self, cursors, self.still, []).put(self.target, result, 0, Lanes(1))
        return math.prod(axis.extent for axis in kept)

    def folded(self, total: Word, lanes: int) -> Word:
        while (half := total.lanes // 2) >= lanes:
            total = self.combine(total.shuffled(range(half)), total.shuffled(range(half, 2 * half)))
        return total


def reduction_kernel(
    unit: VectorUnit, target: Stored, reduction: Reduction, order: Sequence[int]
) -> Kernel:
    """`order` is that of the source's dimensions in memory."""
    nest, source = _Reducer(unit, target, reduction), reduction.operands[0]
    kept = nest.axes([dim for dim in order if dim not in reduction.dims])
    reduced = nest.axes([dim for dim in order if dim in reduction.dims]) or [nest.still]
    innermost = next((dim for dim in reversed(order) if not same(source.shape[dim], 1)), None)
    schedule = nest.across if kept and innermost not in reduction.dims else nest.along
    return nest.finish(schedule(kept, reduced), source.size * len(nest.nodes))

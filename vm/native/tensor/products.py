"""The microkernel for matrix products and convolutions: a tile of sums held in registers.

The right side is read in panels two vectors wide, which constants are packed for. That width is
the same for every tile, so one packed copy serves all sizes. Whatever is computed elementwise from
the product is computed on each tile before it is stored.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from embervm.ops.core.dtypes import Array, NumpyDtype
from embervm.ops.symbolic.dims import example, is_static, same
from embervm.ops.symbolic.layouts import Layout
from embervm.ops.symbolic.loops import Expr, Product
from embervm.vm.native.llvm.assembler import C_INT, POINTER, VOID, Integer, Word, vector
from embervm.vm.native.llvm.jit import VectorUnit
from embervm.vm.native.tensor.instructions import converted, in_memory, in_registers, widened
from embervm.vm.native.tensor.memory import LINE, Stored, aligned_zeros
from embervm.vm.native.tensor.writer import Axis, Cursors, Kernel, Lanes, Nest, Row, merged_axes

_CACHED_BYTES = 256 << 10  # of the left side, so that a block of rows stays in the second cache
_STREAMED_BYTES = 400 << 10  # a right side beyond this comes from far away, and is prefetched
_NEAR_BYTES = 32 << 10  # with so small a right side, results are best written row after row
_RUN = 512  # terms that are added in a row, before their sum joins the tile's


def panel_width(unit: VectorUnit, sums: NumpyDtype) -> int:
    return 2 * unit.bytes // sums.itemsize


def in_panels(array: Array, batch: int, width: int) -> Array:
    """`[batch..., panel, depth..., width]`, with zeros after the last column.

    Integers are multiplied two depths at a time, so there those two stand side by side.
    """
    is_paired = array.dtype.kind == "i"
    if is_paired:
        array = array.reshape(*array.shape[:-2], -1, 2, array.shape[-1])
    *leading, columns = array.shape
    shape = [*leading[:batch], -(-columns // width), *leading[batch:], width]
    if is_paired:
        shape[-2:] = width, 2
    packed = aligned_zeros(shape, array.dtype)
    for panel, target in enumerate(np.moveaxis(packed.mT if is_paired else packed, batch, 0)):
        source = array[..., panel * width : (panel + 1) * width]
        target[..., : source.shape[-1]] = source
    return packed


class Packed(Expr):
    """A right side of this shape, whose operand is `in_panels`."""

    def __init__(self, panels: Stored, shape: Sequence[int]) -> None:
        super().__init__(shape, panels.dtype, panels)


def _tile_shape(registers: int, rows: int, vectors: int) -> tuple[int, int]:
    """The rows and vectors of the fastest tile. A cycle fits two loads and two products."""

    def cycles(tile: tuple[int, int]) -> float:
        height, width = tile
        whole, rest = divmod(rows, height)
        costs = [max(h * width, h + width + 1, 8) + 0.5 for h in (height, rest)]
        return (whole * costs[0] + bool(rest) * costs[1]) * math.ceil(vectors / width)

    tiles = [
        (h, v) for h in range(min(rows, 8), 0, -1) for v in (1, 2, 4, 8) if v > 1 or vectors == 1
    ]
    return min((t for t in tiles if t[0] * t[1] + t[1] * (t[0] > 1) < registers - 1), key=cycles)


def _moved_on(layout: Layout, dims: Sequence[int]) -> Layout:
    return Layout(tuple(layout.shape[d] for d in dims), tuple(layout.strides[d] for d in dims))


class _Tiles(Nest):
    def __init__(self, unit: VectorUnit, target: Stored, value: Expr, product: Product) -> None:
        super().__init__(unit, [value, target], target.shape)
        left, right = product.operands
        if isinstance(right, Stored) and right.is_known:
            how = product.batch, panel_width(unit, product.dtype)
            right = Packed(right.derived(how, lambda array: in_panels(array, *how)), right.shape)
        self.is_packed = isinstance(right, Packed)
        read = right.operands[0] if self.is_packed else right
        assert isinstance(left, Stored) and isinstance(read, Stored)
        self.target, self.value, self.product = target, value, product
        self.left, self.right = left, read
        self.sums, self.lanes = in_registers(product.dtype), unit.bytes // product.itemsize
        self.pair = 2 if product.dtype.kind == "i" else 1
        batch, first_depth = product.batch, left.ndim - product.depth

        natural = [product.order.index(dim) for dim in range(product.ndim)]
        outputs = [_moved_on(stream.layout, natural) for stream in self.streams]
        self.batches = [
            Axis(left.shape[d], tuple(o.strides[d] for o in outputs)) for d in range(batch)
        ]
        self.row_axes = merged_axes(outputs, range(batch, first_depth)) or [self.still]
        self.left_axes = merged_axes([left.layout], range(batch, first_depth)) or [Axis(1, (0,))]
        self.across = Axis(right.shape[-1], tuple(output.strides[-1] for output in outputs))
        self.rows, self.columns = math.prod(left.shape[batch:first_depth]), right.shape[-1]

        strides = self.right.layout.strides
        down = list(strides[batch + self.is_packed :][: product.depth])
        self.panel_stride = strides[batch] if self.is_packed else 2 * self.lanes * strides[-1]
        self.column_stride = self.pair if self.is_packed else strides[-1]
        depths, along = list(left.shape[first_depth:]), list(left.layout.strides[first_depth:])
        depths[-1], along[-1] = depths[-1] // self.pair, along[-1] * self.pair
        sides = [Layout(tuple(depths), tuple(steps)) for steps in (along, down)]
        self.depth_axes = merged_axes(sides, range(product.depth)) or [Axis(1, (0, 0))]
        self.depth = math.prod(left.shape[first_depth:])

        typical = self.rows if is_static(self.rows) else 1008  # as if any height divided it
        vectors = -(-example(self.columns) // self.lanes)
        vectors = vectors if is_static(self.columns) else max(vectors, 2)
        spare = 2 * (self.pair - 1)  # an integer product needs registers before it is added
        self.height, self.width = _tile_shape(unit.registers - spare, typical, vectors)
        self.width *= self.lanes
        self.tile = self.scratch(self.height * self.width * product.itemsize // 8)
        self.has_many_tiles = example(self.rows) > 2 * self.height
        self.streams_right = example(right.size) * right.itemsize > _STREAMED_BYTES

    def build(self) -> Kernel:
        """The shared loop runs over batches, then blocks of rows, then columns of tiles."""
        reach = min(example(self.depth), 2 * abs(example(self.left_axes[-1].strides[0]))) or 1
        fitting = _CACHED_BYTES * (4 if self.streams_right else 1) // (reach * self.left.itemsize)
        if example(self.right.size) * self.right.itemsize <= _NEAR_BYTES:
            fitting = min(fitting, _NEAR_BYTES // (example(self.columns) * self.product.itemsize))
        block = max(fitting // self.height, 2) * self.height
        if is_static(self.rows) and self.rows:
            block = -(-self.rows // (-(-self.rows // block) * self.height)) * self.height
        blocks = (self.rows + block - 1) // block
        groups = (self.columns + self.width - 1) // self.width
        extents = [*(axis.extent for axis in self.batches), blocks, groups]
        with self.count(self.end, self.begin) as job:
            *where, row_block, group = self.coordinates(job, extents)
            left, right = self.start_of(self.left), self.start_of(self.right)
            for dim, index in enumerate(where):
                left = self.step(left, self.left.dtype, index, self.left.layout.strides[dim])
                right = self.step(right, self.right.dtype, index, self.right.layout.strides[dim])
            right = self.step(right, self.right.dtype, group, self.group_stride)
            outputs = self.at(
                self.starts, [*self.batches, self.across], [*where, group * self.width]
            )
            first = row_block * block
            stop = (first + block).at_most(self.size(self.rows))
            columns = (self.size(self.columns) - group * self.width).at_most(self.width)
            self.block(left, right, outputs, first, stop, columns)
        return self.finish(math.prod(extents), self.target.size * self.depth)

    @property
    def group_stride(self) -> int:
        return self.panel_stride * max(self.width // (2 * self.lanes), 1)

    def odometer(self, axes: Sequence[Axis], first: Word) -> Callable[[], list[Word]]:
        """Gives the coordinates of one row after another, without dividing for each."""
        extents = [axis.extent for axis in axes]
        digits = [self.variable(digit) for digit in self.coordinates(first, extents)]

        def take() -> list[Word]:
            now, carry = [digit.get() for digit in digits], self.word(1)
            for digit, value, extent in list(zip(digits, now, extents))[:0:-1]:
                wraps = (value + carry).eq(self.size(extent))
                digit.set(wraps.choose(0, value + carry))
                carry = wraps.bits()
            digits[0].set(now[0] + carry)
            return now

        return take

    def block(
        self, left: Word, right: Word, outputs: Cursors, first: Word, stop: Word, columns: Word
    ) -> None:
        next_left, next_output = (self.odometer(a, first) for a in (self.left_axes, self.row_axes))
        with self.count(stop, first, self.height) as top:
            height, rows = (stop - top).at_most(self.height), list[Word]()
            for number in range(self.height):
                row = left
                for axis, index in zip(self.left_axes, next_left()):
                    row = self.step(row, self.left.dtype, index, axis.strides[0])
                # A short tile repeats its first row, and so reads nothing beyond the last.
                is_sure = not number or (is_static(self.rows) and not self.rows % self.height)
                rows.append(row if is_sure else (height > number).choose(row, rows[0]))
            self.choose_tile(rows, right, top, height, columns)
            with self.count(height) as number_:
                self.finish_row(self.at(outputs, self.row_axes, next_output()), number_, columns)

    def choose_tile(
        self, rows: list[Word], right: Word, top: Word, height: Word, columns: Word
    ) -> None:
        whole, done = [Lanes(self.lanes)] * (self.width // self.lanes), self.label()
        last = self.columns % self.width
        if not same(last, 0):
            with self.when(columns < self.width):
                if not is_static(last):
                    left_over = (columns - start for start in range(0, self.width, self.lanes))
                    pieces = [self.inside(count, self.lanes) for count in left_over]
                else:
                    counts = (min(last - start, self.lanes) for start in range(0, last, self.lanes))
                    pieces = [Lanes(self.lanes if self.is_packed else count) for count in counts]
                self.multiply(rows, right, pieces, None)
                self.jump(done)
        if not (is_static(self.columns) and self.columns < self.width):
            if short := self.rows % self.height if is_static(self.rows) else self.height // 2:
                with self.when(height <= short):
                    self.multiply(rows[:short], right, whole, top)
                    self.jump(done)
            self.multiply(rows, right, whole, top)
        self.place(done)

    def multiply(
        self, rows: list[Word], right: Word, pieces: list[Lanes], top: Word | None
    ) -> None:
        """Leave the sums in the tile."""
        zeros = [self.literal(0, self.sums).spread(piece.width) for _ in rows for piece in pieces]
        totals = [self.variable(zero) for zero in zeros]
        starts = [
            i * self.width + j * self.lanes for i in range(len(rows)) for j in range(len(pieces))
        ]
        places = [self.tile.offset(start, self.sums) for start in starts]
        *outer, inner = self.depth_axes
        is_blocked = self.pair == 1 and not (is_static(self.depth) and self.depth <= _RUN)
        is_cut = is_blocked and not (is_static(inner.extent) and inner.extent <= _RUN)
        # LLVM would regroup the integer sums of an unrolled loop, and run out of registers.
        # Tiles at the edges are too few to repay the time that LLVM takes.
        is_edge = top is None or len(rows) < self.height
        factors = (1,) if self.pair == 2 or (is_edge and self.has_many_tiles) else (4, 3, 2, 1)
        unroll = next(n for n in factors if same(inner.extent % n, 0) and not (is_cut and _RUN % n))
        ahead = self.prefetcher(top, unroll)

        def flush() -> None:
            for total, place, zero in zip(totals, places, zeros):
                place.store(total.get() + place.load(zero.type) if is_blocked else total.get())
                total.set(zero)

        def run(rows: list[Word], panel: Word, start: Integer, stop: Integer) -> None:
            with self.count(stop, start, unroll) as index:
                # Strength reduction would spend most of LLVM's time on the unrolled addresses.
                along, down = (
                    (index * self.size(stride * side.itemsize)).opaque()
                    for stride, side in zip(inner.strides, (self.left, self.right))
                )
                rows, panel = [row.offset(along, "i8") for row in rows], panel.offset(down, "i8")
                ahead(panel)
                sums = [total.get() for total in totals]
                for step in range(unroll):
                    sums = self.add_products(*self.deeper(rows, panel, inner, step), pieces, sums)
                for total, value in zip(totals, sums):
                    total.set(value)

        def nest(level: int, rows: list[Word], panel: Word) -> None:
            if level < len(outer):
                with self.count(self.size(outer[level].extent)) as index:
                    nest(level + 1, *self.deeper(rows, panel, outer[level], index))
                    if is_blocked and not is_cut and level == len(outer) - 1:
                        flush()
            elif is_cut:
                with self.count(length := self.size(inner.extent), 0, _RUN) as start:
                    run(rows, panel, start, (start + _RUN).at_most(length))
                    flush()
            else:
                run(rows, panel, 0, self.size(inner.extent))

        for place, zero in zip(places, zeros) if is_blocked else ():
            place.store(zero)
        nest(0, rows, right)
        if not is_blocked:
            flush()

    def deeper(
        self, rows: list[Word], panel: Word, axis: Axis, count: Integer
    ) -> tuple[list[Word], Word]:
        moved = [self.step(row, self.left.dtype, count, axis.strides[0]) for row in rows]
        return moved, self.step(panel, self.right.dtype, count, axis.strides[1])

    def prefetcher(self, top: Word | None, unroll: int) -> Callable[[Word], object]:
        """While one column of tiles is at work, each of its tiles fetches a part of the next."""
        if top is None or not (self.is_packed and self.streams_right):
            return lambda panel: None
        row = 2 * self.lanes * self.pair * self.right.itemsize
        lines, panels = max(unroll * row // LINE, 1), max(self.width // (2 * self.lanes), 1)
        part = top.unsigned_divide(self.height) % (lines * panels)
        panel_bytes = self.panel_stride * self.right.itemsize
        distance = (part // lines + panels) * panel_bytes + part % lines * LINE
        hints = [self.literal(value, C_INT) for value in (0, 2, 1)]
        return lambda panel: self.call(
            "llvm.prefetch.p0", panel.offset(distance, "i8"), *hints, gives=VOID
        )

    def add_products(
        self, rows: list[Word], panel: Word, pieces: list[Lanes], sums: list[Word]
    ) -> list[Word]:
        dtype, factors = self.right.dtype, []
        for number, piece in enumerate(pieces):
            shift = number // 2 * self.panel_stride + number % 2 * self.lanes * self.column_stride
            address = self.step(panel, dtype, self.size(shift))
            if self.pair == 2:
                factors.append(
                    address.load(vector(in_memory(dtype), 2 * self.lanes)).cast("sext", "i16")
                )
            else:
                loaded = self.load(address, in_memory(dtype), self.column_stride, piece)
                factors.append(converted(widened(loaded, dtype), self.product.dtype))
        totals, updated = iter(sums), []
        for row in rows:
            scalar = row.load(self.sums)
            spread = {count: scalar.spread(count) for count in {piece.width for piece in pieces}}
            for factor, piece in zip(factors, pieces):
                updated.append(self.multiply_add(spread[piece.width], factor, next(totals)))
        return updated

    def multiply_add(self, left: Word, right: Word, total: Word) -> Word:
        if self.pair == 1:
            return left.intrinsic("fmuladd", right, total)
        # LLVM knows this as pmaddwd, as VNNI's vpdpwssd, and as NEON's widening products.
        pairs = self.emit(right.type, f"bitcast {left} to {right.type}")
        terms = pairs.cast("sext", C_INT) * right.cast("sext", C_INT)
        even, odd = (terms.shuffled(range(first, terms.lanes, 2)) for first in (0, 1))
        return total + (even + odd)

    def finish_row(self, outputs: Cursors, number: Word, columns: Word) -> None:
        row = Row(self, outputs, self.across, [self.value])
        sums = self.tile.cast("inttoptr", POINTER).offset(number * self.width, self.sums)

        def piece(index: Integer, lanes: Lanes) -> None:
            total = self.load(sums.offset(index, self.sums), self.sums, 1, lanes)
            row.put(
                self.target,
                row.values(index, lanes, {self.product: total})[self.value],
                index,
                lanes,
            )

        if not is_static(self.columns):
            self.vectors(columns, self.lanes, piece)
            return
        if not self.columns % (both := 2 * self.lanes):  # two chains hide each other's latency
            self.vectors(both if self.width == both else columns, both, piece, is_even=True)
            return
        self.vectors(whole := columns & -self.lanes, self.lanes, piece, is_even=True)
        if rest := self.columns % self.lanes:
            with self.when(columns > whole):
                piece(whole, Lanes(rest))


def product_kernel(unit: VectorUnit, target: Stored, value: Expr, product: Product) -> Kernel:
    """Store `value`, an expression of `product`, whose sides are in memory."""
    return _Tiles(unit, target, value, product).build()

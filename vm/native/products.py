"""The microkernel for matrix products and convolutions: a tile of sums held in registers.

The right side is read in panels of a few vectors' width, which constants are packed for. Whatever
is computed elementwise from the product is computed on each tile before it is stored.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import cast

import numpy as np

from embervm.vm.native.llvm.jit import vector_registers
from embervm.vm.native.loops import Axis, merged_axes
from embervm.vm.native.tensors import LINE, Buffer, Lazy, Product, View, aligned_zeros, leaves
from embervm.vm.native.writer import LANES, Kernel, Writer, literal, vector

_CACHED_FLOATS = 96_000  # of the left side, so that a block of rows stays in the second-level cache
_STREAMED_FLOATS = 100_000  # a right side beyond this comes from far away, and is prefetched


def tile_shape(rows: int, columns: int) -> tuple[int, int]:
    """The rows and vectors of the fastest tile. A cycle fits two loads and two products."""

    def cycles(tile: tuple[int, int]) -> float:
        height, vectors = tile
        whole, rest = divmod(rows, height)
        costs = [max(h * vectors, h + vectors + 1, 8) + 0.5 for h in (height, rest)]
        return (whole * costs[0] + bool(rest) * costs[1]) * math.ceil(columns / (vectors * LANES))

    tiles = [(h, v) for h in range(min(rows, 8), 0, -1) for v in range(1, 9)]
    return min(
        (t for t in tiles if t[0] * t[1] + (t[1] if t[0] > 1 else 0) < vector_registers()),
        key=cycles,
    )


def packed(right: View, batch: int, width: int) -> View:
    """A constant as `[batch..., panel, depth..., width]`, with zeros after the last column."""
    assert right.buffer.data is not None
    array = right.over(right.buffer.data)
    panels = math.ceil(right.shape[-1] / width)
    view = View.fresh((*right.shape[:batch], panels, *right.shape[batch:-1], width))
    view.buffer.data = aligned_zeros(view.size)
    by_panel = np.moveaxis(view.buffer.data.reshape(view.shape), batch, 0)
    for panel, target in enumerate(by_panel):
        source = array[..., panel * width : (panel + 1) * width]
        target[..., : source.shape[-1]] = source
    return view


class _Tiles(Writer):
    def __init__(
        self, target: View, value: Lazy, product: Product, packs: dict[object, tuple[Buffer, View]]
    ) -> None:
        super().__init__()
        self.value, self.product = value, product
        left, right, batch = product.left, product.right, product.batch
        rows = range(batch, left.ndim - product.depth)
        self.rows, self.columns = math.prod(left.shape[dim] for dim in rows), right.shape[-1]
        self.height, self.vectors = tile_shape(self.rows, self.columns)
        self.width = self.vectors * LANES
        self.is_packed = right.buffer.data is not None
        if self.is_packed:
            key = id(right.buffer), right.offset, right.shape, right.strides, self.width
            if key not in packs:
                packs[key] = right.buffer, packed(right, batch, self.width)
            right = packs[key][1]
        self.panel_stride = (
            right.strides[batch] if self.is_packed else self.width * right.strides[-1]
        )
        self.others = [leaf for leaf in leaves([value]) if leaf is not product]
        outputs = [*(cast(View, leaf).expanded(target.shape) for leaf in self.others), target]
        self.outputs = [view.permuted(*product.natural_order) for view in outputs]
        self.row_axes = merged_axes([left, *self.outputs], rows)
        self.left_axes = merged_axes([left], rows)
        depths = [
            view.restrided(view.shape[span], view.strides[span])
            for view, span in (
                (left, slice(left.ndim - product.depth, None)),
                (right, slice(-1 - product.depth, -1)),
            )
        ]
        self.depth_axes = merged_axes(depths, range(product.depth)) or [Axis(1, (0, 0))]
        self.sides = [left, right, *self.outputs]
        self.pointers = [self.pointer(view) for view in self.sides]
        self.prologue.append(f"%tile = alloca [{self.height * self.width} x float], align 64")

    def build(self) -> Kernel:
        """The shared loop runs over batches, then blocks of rows, then panels."""
        batches = self.product.left.shape[: self.product.batch]
        depth = math.prod(axis.extent for axis in self.depth_axes)
        tiles, panels = math.ceil(self.rows / self.height), math.ceil(self.columns / self.width)
        reach = min(depth, self.left_axes[-1].strides[0] * 2 if self.left_axes else depth) or 1
        streams = self.is_packed and depth * self.columns > _STREAMED_FLOATS
        blocks = math.ceil(self.rows * reach / (_CACHED_FLOATS * (4 if streams else 1)))
        block = math.ceil(tiles / min(blocks, tiles))
        blocks = math.ceil(tiles / block)
        self.prefetches = streams and self.rows > self.height

        def job(index: str, _: list[str]) -> None:
            *where, row_block, panel = self.coordinates(index, [*batches, blocks, panels])
            left, right, *outputs = (
                self.at(p, where, v.strides) for p, v in zip(self.pointers, self.sides)
            )
            right = self.advance(right, panel, self.panel_stride)
            outputs = [
                self.advance(p, panel, self.width * v.strides[-1])
                for p, v in zip(outputs, self.outputs)
            ]
            first = self.let(f"mul i64 {row_block}, {block}")
            stop = self.let(f"add i64 {first}, {block}")
            stop = self.let(
                f"select i1 {self.let(f'icmp slt i64 {stop}, {tiles}')}, i64 {stop}, i64 {tiles}"
            )

            def run(columns: int) -> None:
                self.loop(
                    first, stop, lambda tile, _: self.tile(tile, left, right, outputs, columns)
                )

            last = self.columns - (panels - 1) * self.width
            if last == self.width or panels == 1:
                run(last)
            else:
                is_last = self.let(f"icmp eq i64 {panel}, {panels - 1}")
                self.branch(is_last, lambda: run(last), lambda: run(self.width))

        self.loop("%begin", "%end", job)
        extent = math.prod(batches) * blocks * panels
        return self.kernel([self.sides[-1]], extent, self.sides[-1].size * depth)

    def tile(self, tile: str, left: str, right: str, outputs: list[str], columns: int) -> None:
        widths = [min(LANES, columns - start) for start in range(0, columns, LANES)]
        first = self.let(f"mul i64 {tile}, {self.height}")
        whole, rest = divmod(self.rows, self.height)
        height = str(self.height)
        if rest:
            is_short = self.let(f"icmp eq i64 {tile}, {whole}")
            self.branch(
                is_short,
                lambda: self.sums(tile, first, rest, left, right, widths),
                lambda: self.sums(tile, first, self.height, left, right, widths),
            )
            height = self.let(f"select i1 {is_short}, i64 {rest}, i64 {self.height}")
        else:
            self.sums(tile, first, self.height, left, right, widths)
        self.loop(0, height, lambda row, _: self.finish(first, row, outputs, columns))

    def row_of(self, pointer: str, row: str, axes: Sequence[Axis], side: int) -> str:
        where = self.coordinates(row, [axis.extent for axis in axes])
        return self.at(pointer, where, [axis.strides[side] for axis in axes])

    def sums(
        self, tile: str, first: str, height: int, left: str, right: str, widths: list[int]
    ) -> None:
        if len(self.left_axes) == 1:  # evenly spaced rows need only one register
            base = self.row_of(left, first, self.left_axes, 0)
            rows = [self.advance(base, i, self.left_axes[0].strides[0]) for i in range(height)]
        else:
            rows = [
                self.row_of(left, self.let(f"add i64 {first}, {i}"), self.left_axes, 0)
                for i in range(height)
            ]
        widths = [LANES] * len(widths) if self.is_packed else widths
        step = self.sides[1].strides[-1]
        carried = [(vector(width), literal(0, width)) for _ in rows for width in widths]
        inner = self.depth_axes[-1]
        unroll = next(n for n in (4, 3, 2, 1) if inner.extent % n == 0)
        axes = [
            *self.depth_axes[:-1],
            Axis(inner.extent // unroll, tuple(s * unroll for s in inner.strides)),
        ]
        # While one panel is in use, each tile fetches a part of the next.
        parts = min(math.ceil(self.rows / self.height), self.width * unroll // LINE or 1)
        ahead = self.let(f"urem i64 {tile}, {parts}") if self.prefetches else ""

        def nest(depth: int, lefts: list[str], panel: str, totals: list[str]) -> list[str]:
            if depth < len(axes):
                along, down = axes[depth].strides

                def body(index: str, now: list[str]) -> list[str]:
                    moved = [self.advance(row, index, along) for row in lefts]
                    return nest(depth + 1, moved, self.advance(panel, index, down), now)

                return self.loop(
                    0, axes[depth].extent, body, [(t, v) for (t, _), v in zip(carried, totals)]
                )
            if ahead:
                self.prefetch(self.advance(self.advance(panel, self.panel_stride), ahead, LINE))
            for k in range(unroll):
                start = k * inner.strides[1]
                factors = [
                    self.load(self.advance(panel, start + j * LANES * step), step, w)
                    for j, w in enumerate(widths)
                ]
                updated: list[str] = []
                for row in lefts:
                    scalar = self.let(f"load float, ptr {self.advance(row, k, inner.strides[0])}")
                    spread = {width: self.splat(scalar, width) for width in dict.fromkeys(widths)}
                    for factor, width in zip(factors, widths):
                        total = totals[len(updated)]
                        updated.append(
                            self.intrinsic("fmuladd", width, spread[width], factor, total)
                        )
                totals = updated
            return totals

        totals = iter(nest(0, rows, right, [zero for _, zero in carried]))
        for i in range(height):
            for j, width in enumerate(widths):
                self.store(
                    next(totals), self.advance("%tile", i * self.width + j * LANES), 1, width
                )

    def prefetch(self, pointer: str) -> None:
        self.declarations.add("declare void @llvm.prefetch.p0(ptr, i32, i32, i32)")
        self.lines.append(f"call void @llvm.prefetch.p0(ptr {pointer}, i32 0, i32 2, i32 1)")

    def finish(self, first: str, row: str, outputs: list[str], columns: int) -> None:
        where = self.coordinates(
            self.let(f"add i64 {first}, {row}"), [axis.extent for axis in self.row_axes]
        )
        pointers = [
            self.at(p, where, [a.strides[i] for a in self.row_axes])
            for i, p in enumerate(outputs, 1)
        ]
        pointers.append(self.advance("%tile", row, self.width))
        steps = [*(view.strides[-1] for view in self.outputs), 1]

        def piece(index: str | int, width: int) -> None:
            *read, target, total = (
                self.advance(p, index, s * LANES) for p, s in zip(pointers, steps)
            )
            known = {
                id(leaf): self.load(p, s, width) for leaf, p, s in zip(self.others, read, steps)
            }
            known[id(self.product)] = self.load(total, 1, width)
            self.store(self.evaluate(self.value, known, width), target, steps[-2], width)

        whole, rest = divmod(columns, LANES)
        if whole:
            self.loop(0, whole, lambda index, _: piece(index, LANES))
        if rest:
            piece(whole, rest)


def product_kernel(
    target: View, value: Lazy, product: Product, packs: dict[object, tuple[Buffer, View]]
) -> Kernel:
    """Store `value`, an expression of `product`. `packs` keeps the constants already packed."""
    return _Tiles(target, value, product, packs).build()

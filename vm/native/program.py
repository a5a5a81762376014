"""The kernels of one region, in order. This decides what is fused, and the layout of the rest."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from embervm.vm.native import elementary
from embervm.vm.native.loops import map_kernel, reduction_kernel
from embervm.vm.native.products import product_kernel
from embervm.vm.native.tensors import (
    LINE,
    Buffer,
    Lazy,
    Map,
    Product,
    Reduction,
    View,
    lazy,
    leaves,
)
from embervm.vm.native.writer import Kernel

__all__ = ["Program", "elementary"]


class Program:
    def __init__(self, packs: dict[object, tuple[Buffer, View]]) -> None:
        self.kernels: list[Kernel] = []
        self.packs = packs

    def stored(self, value: Any, order: Sequence[int] | None = None) -> View:
        """The value in memory. `order` is a wish for its layout, if it is not there yet."""
        value = lazy(value)
        if value.view is None:
            product = self.prepare([value], value.shape, may_fuse=True)
            order = order or (
                product.natural_order if product is not None else self.order_of(value)
            )
            self.emit(target := View.fresh(value.shape, order), value, product)
            value.view = target
        view: View = value.view
        return view

    def dense(self, value: Any, order: Sequence[int] | None = None) -> View:
        """The value in memory with exactly this layout; row-major by default."""
        wanted = View.fresh(np.shape(value) if not isinstance(value, Lazy) else value.shape, order)
        view = self.stored(value, wanted.order)
        if view.expanded(view.shape).strides == wanted.expanded(view.shape).strides:
            return view
        self.assign(wanted, view)
        return wanted

    def in_lines(self, value: Lazy) -> View:
        """The value in memory, row-major, with each long row at the start of a cache line."""
        *leading, length = value.shape
        room = length + -length % LINE if length > 4 * LINE else length
        self.assign(view := View.fresh([*leading, room])[..., :length], value)
        return view

    def with_unit_stride(self, value: Any, dim: int) -> View:
        """The value in memory, contiguous along `dim`."""
        order = sorted(range(value.ndim), key=lambda d: d == dim % value.ndim)
        view = self.stored(value, order)
        return view if view.strides[dim] == 1 or view.shape[dim] == 1 else self.dense(view, order)

    def assign(self, target: View, value: Any) -> None:
        """Compute a value straight into a part of a buffer, which then is where it lives."""
        value = lazy(value)
        if value.view is not None or value.shape != target.shape:
            self.assign_together([(target, value)])
            return
        self.emit(target, value, self.prepare([value], value.shape, may_fuse=True))
        value.view = target

    def assign_together(self, stores: Sequence[tuple[View, Lazy]]) -> None:
        roots = [Map("multiply", value, 1) for _, value in stores]  # so that each is an operand
        self.prepare(roots, stores[0][0].shape, may_fuse=False)
        self.kernels.append(map_kernel(stores))

    def prepare(
        self, roots: Sequence[Lazy], shape: tuple[int, ...], may_fuse: bool
    ) -> Product | None:
        """Store what cannot be computed within one loop over `shape`, but for one product."""
        size, fused = int(np.prod(shape)), None
        seen, pending = set(), [(root, True) for root in roots]
        while pending:
            node, is_root = pending.pop()
            if (
                node.view is not None
                or id(node) in seen
                or not isinstance(node, Map | Product | Reduction)
            ):
                continue
            seen.add(id(node))
            is_own = is_root or (not node.is_shared and node.size == size)
            if isinstance(node, Map) and is_own:
                pending += [(operand, False) for operand in node.operands]
            elif (
                isinstance(node, Product)
                and is_own
                and may_fuse
                and fused is None
                and node.shape == shape
            ):
                fused = node
            elif not is_root:
                self.stored(node)
        return fused if fused is not None and fused.view is None else None

    def likely_order(self, value: Any) -> list[int]:
        """The layout that a value would get, without storing anything."""
        value = lazy(value)
        for leaf in leaves([value]):
            if leaf.shape == value.shape and isinstance(leaf, Product | View):
                return leaf.order if isinstance(leaf, View) else leaf.natural_order
        return list(range(value.ndim))

    def order_of(self, value: Lazy) -> list[int]:
        """Follow the layout of the largest operand."""
        if isinstance(value, Reduction):
            self.prepare([Map("multiply", value.source, 1)], value.source.shape, may_fuse=False)
            value = value.source
        views = [leaf.expanded(value.shape) for leaf in leaves([value]) if isinstance(leaf, View)]
        full = max(
            views, key=lambda v: (sum(map(bool, v.strides)), v.buffer.data is None), default=None
        )
        return full.order if full is not None else list(range(value.ndim))

    def emit(self, target: View, value: Lazy, product: Product | None) -> None:
        if product is not None:
            self.kernels.append(product_kernel(target, value, product, self.packs))
        elif isinstance(value, Reduction):
            self.kernels.append(reduction_kernel(target, value, self.order_of(value)))
        else:
            self.kernels.append(map_kernel([(target, value)]))

    def reshaped(self, value: Any, shape: Sequence[int]) -> View:
        view = self.stored(value)
        try:
            found: View = view.through(lambda array: array.reshape(shape, copy=False))
        except ValueError:
            found = self.dense(view).through(lambda array: array.reshape(shape, copy=False))
        return found

    def padded(
        self,
        value: Any,
        widths: Sequence[tuple[int, int]],
        fill: float,
        order: Sequence[int] | None = None,
    ) -> View:
        """The border is written once, when the arena is made."""
        whole = View.fresh([n + a + b for n, (a, b) in zip(value.shape, widths)], order)
        whole.buffer.border = fill, (whole.shape, whole.strides, tuple(widths))
        self.assign(whole[tuple(slice(a, a + n) for n, (a, _) in zip(value.shape, widths))], value)
        return whole

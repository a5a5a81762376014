"""The general loop generator: elementwise expressions and reductions over strided views."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, cast

from embervm.vm.native.tensors import Lazy, Reduction, View, leaves
from embervm.vm.native.writer import LANES, Kernel, Writer, literal, vector

_IDENTITIES = {"add": 0.0, "maximum": -math.inf, "minimum": math.inf}
_ACCUMULATORS = 4  # independent sums hide an addition's latency, and lose less precision


class Axis(NamedTuple):
    extent: int
    strides: tuple[int, ...]  # one for each view


def merged_axes(views: Sequence[View], dims: Sequence[int]) -> list[Axis]:
    """`dims` as loops, with neighbours that are contiguous in every view made one."""
    axes: list[Axis] = []
    for dim in dims:
        axis = Axis(views[0].shape[dim], tuple(view.strides[dim] for view in views))
        if axes and axes[-1].strides == tuple(step * axis.extent for step in axis.strides):
            axes[-1] = Axis(axes[-1].extent * axis.extent, axis.strides)
        elif axis.extent > 1:
            axes.append(axis)
    return axes


class _Nest(Writer):
    def __init__(self, views: Sequence[View]) -> None:
        super().__init__()
        self.roots = [self.pointer(view) for view in views]
        self.unit = Axis(1, (0,) * len(views))

    def moved(
        self, pointers: Sequence[str], count: str | int, axis: Axis, scale: int = 1
    ) -> list[str]:
        return [self.advance(p, count, step * scale) for p, step in zip(pointers, axis.strides)]

    def outer(self, axes: Sequence[Axis], body: Callable[[list[str]], None]) -> int:
        """Loop over `axes`, the first of which threads share; return its extent."""

        def nest(depth: int, pointers: list[str]) -> None:
            if depth == len(axes):
                body(pointers)
                return
            bounds: tuple[str | int, str | int] = (
                (0, axes[depth].extent) if depth else ("%begin", "%end")
            )
            self.loop(*bounds, lambda i, _: nest(depth + 1, self.moved(pointers, i, axes[depth])))

        nest(0, self.roots)
        return axes[0].extent if axes else 1

    def lanes(
        self, axis: Axis, pointers: list[str], body: Callable[[list[str], int], None]
    ) -> None:
        """Go along an axis a vector at a time, and then a narrower one for what is left."""
        whole, rest = divmod(axis.extent, LANES)
        if whole:
            self.loop(0, whole, lambda i, _: body(self.moved(pointers, i, axis, LANES), LANES))
        if rest:
            body(self.moved(pointers, whole * LANES, axis), rest)

    def loaded(
        self, inputs: Sequence[Lazy], pointers: Sequence[str], axis: Axis, width: int
    ) -> dict[int, str]:
        return {
            id(leaf): self.load(p, step, width)
            for leaf, p, step in zip(inputs, pointers, axis.strides)
        }


def _inputs(roots: Sequence[Lazy], shape: tuple[int, ...]) -> tuple[list[Lazy], list[View]]:
    found = list(leaves(roots))
    return found, [cast(View, leaf).expanded(shape) for leaf in found]


def map_kernel(stores: Sequence[tuple[View, Lazy]]) -> Kernel:
    """Store each expression in its view. All have one shape, and they may share parts."""
    targets = [target for target, _ in stores]
    inputs, views = _inputs([value for _, value in stores], targets[0].shape)
    views += targets
    nest = _Nest(views)
    *axes, inner = merged_axes(views, targets[0].order) or [nest.unit]
    if inner.extent < LANES // 2 and axes and axes[-1].extent >= LANES:
        axes[-1], inner = inner, axes[-1]  # scattering beats leaving most lanes empty
    if (
        not axes
        and (pieces := math.gcd(inner.extent // LANES, 16)) > 1
        and inner.extent % LANES == 0
    ):
        inner = Axis(inner.extent // pieces, inner.strides)
        axes = [Axis(pieces, tuple(step * inner.extent for step in inner.strides))]

    def body(pointers: list[str], width: int) -> None:
        known = nest.loaded(inputs, pointers, inner, width)
        for at, (_, value) in enumerate(stores, len(inputs)):
            nest.store(nest.evaluate(value, known, width), pointers[at], inner.strides[at], width)

    extent = nest.outer(axes, lambda pointers: nest.lanes(inner, pointers, body))
    return nest.kernel(targets, extent, targets[0].size * len(nest.lines) // 8)


def reduction_kernel(target: View, reduction: Reduction, order: Sequence[int]) -> Kernel:
    """`order` is that of the source's dimensions in memory."""
    source, combine = reduction.source, reduction.combine
    inputs, views = _inputs([source], source.shape)
    views.append(target.expanded(source.shape))
    nest = _Nest(views)
    kept = merged_axes(views, [dim for dim in order if dim not in reduction.dims])
    reduced = merged_axes(views, [dim for dim in order if dim in reduction.dims]) or [nest.unit]

    def start(width: int, count: int = 1) -> list[tuple[str, str]]:
        return [(vector(width), literal(_IDENTITIES[combine], width))] * count

    def added(total: str, pointers: Sequence[str], along: Axis, width: int) -> str:
        value = nest.evaluate(source, nest.loaded(inputs, pointers, along, width), width)
        return nest.instruction(combine, [total, value], width)

    def over(
        axes: Sequence[Axis],
        pointers: list[str],
        totals: Sequence[tuple[str, str]],
        body: Callable[..., list[str]],
    ) -> list[str]:
        if not axes:
            return body(pointers, [value for _, value in totals])

        def step(index: str, now: list[str]) -> list[str]:
            typed = [(type_, value) for (type_, _), value in zip(totals, now)]
            return over(axes[1:], nest.moved(pointers, index, axes[0]), typed, body)

        return nest.loop(0, axes[0].extent, step, totals)

    def across(pointers: list[str], width: int) -> None:
        """Each lane is one result."""
        (total,) = over(
            reduced, pointers, start(width), lambda p, t: [added(t[0], p, kept[-1], width)]
        )
        nest.store(total, pointers[-1], kept[-1].strides[-1], width)

    def along(pointers: list[str]) -> None:
        """The lanes share one result, and are combined at the end."""
        *outer, inner = reduced
        whole, rest = divmod(inner.extent, LANES)
        count = math.gcd(whole, _ACCUMULATORS)
        scalars = []
        for width, first, rounds, copies in (
            (LANES, 0, whole // count, count),
            (rest, whole * LANES, 1, 1),
        ):
            if width and rounds:
                stepping = Axis(rounds, tuple(step * width * copies for step in inner.strides))
                total, *others = over(
                    [*outer, stepping],
                    nest.moved(pointers, first, inner),
                    start(width, copies),
                    lambda p, now, w=width: [
                        added(t, nest.moved(p, i * w, inner), inner, w) for i, t in enumerate(now)
                    ],
                )
                for other in others:
                    total = nest.instruction(combine, [total, other], width)
                lane = f"shufflevector {vector(width)} {total}, {vector(width)} poison, <1 x i32>"
                scalars += [nest.let(f"{lane} <i32 {i}>") for i in range(width)]
        while len(scalars) > 1:
            scalars = [*scalars[2:], nest.instruction(combine, scalars[:2], 1)]
        nest.store(scalars[0], pointers[-1], 1, 1)

    innermost = next((dim for dim in reversed(order) if source.shape[dim] > 1), None)
    if kept and innermost not in reduction.dims:
        extent = nest.outer(kept[:-1], lambda pointers: nest.lanes(kept[-1], pointers, across))
    else:
        extent = nest.outer(kept, along)
    return nest.kernel([target], extent, source.size * 4)

"""Convolutions as products, with channels last so that a vector holds several of them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from embervm.ops.core.dtypes import Array, NumpyDtype
from embervm.ops.symbolic.dims import is_static, same
from embervm.ops.symbolic.layouts import Affine, Layout
from embervm.ops.symbolic.loops import BOOL, FLOAT32, Convolution, Expr, Product, as_expr
from embervm.vm.native.tensor.driver import Status
from embervm.vm.native.tensor.fusion import Fuser, mapped
from embervm.vm.native.tensor.memory import LINE, Stored
from embervm.vm.native.tensor.products import Packed, in_panels, panel_width

Matrix = Sequence[Sequence[int]]
_SMALL_IMAGE = 1 << 13  # elements; any layout of so few stays in the first cache


class _Winograd(NamedTuple):
    """F(m x m, 3 x 3). The filter's matrix is in whole numbers, `divisor` times too large."""

    input: Matrix
    filter: Matrix
    output: Matrix
    divisor: int


_F2 = _Winograd(  # the interpolation points 0, ±1 and infinity
    [[1, 0, -1, 0], [0, 1, 1, 0], [0, -1, 1, 0], [0, 1, 0, -1]],
    [[2, 0, 0], [1, 1, 1], [1, -1, 1], [0, 0, 2]],
    [[1, 1, 1, 0], [0, 1, -1, -1]],
    2,
)
_F4 = _Winograd(  # and ±2
    [
        [4, 0, -5, 0, 1, 0],
        [0, -4, -4, 1, 1, 0],
        [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0],
        [0, 2, -1, -2, 1, 0],
        [0, 4, 0, -5, 0, 1],
    ],
    [[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]],
    [[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]],
    24,
)
_FEWEST_CHANNELS = 32  # below this, the transforms cost more than they save
_MOST_PAIRS = 256 * 256  # of channels; beyond this, F4's weights take longer to read than to use
_LARGEST, _WIDEST_RANGE = 4096.0, 1024.0


def _channels_last(ndim: int) -> list[int]:
    return [0, *range(2, ndim), 1]


def _framed(fuser: Fuser, image: Expr, widths: Sequence[tuple[int, int]]) -> Stored:
    order = _channels_last(image.ndim)
    if not all(same(width, 0) for pair in widths for width in pair):
        return fuser.padded(image, [(0, 0), (0, 0), *widths], as_expr(0, image.dtype), order)
    is_small = is_static(image.size) and image.size < _SMALL_IMAGE and image.dtype.kind == "f"
    return fuser.stored(image, order) if is_small else fuser.with_unit_stride(image, 1)


def _windows(
    frame: Stored,
    places: Sequence[int],
    taps: Sequence[int],
    stride: Sequence[int],
    dilation: Sequence[int],
) -> Stored:
    """`[batch, places..., taps..., channel]`"""
    sliding = [((dim, step),) for steps in (stride, dilation) for dim, step in enumerate(steps, 2)]
    shape = (frame.shape[0], *places, *taps, frame.shape[1])
    return frame.viewed(Affine(shape, (((0, 1),), *sliding, ((1, 1),))))


def _in_groups(view: Stored, groups: int) -> Stored:
    """The last dimension as a group, which comes first, and a member of it."""
    last, each = view.ndim - 1, view.shape[-1] // groups
    others = tuple(((dim, 1),) for dim in range(last))
    moves = (((last, each),), *others, ((last, 1),))
    return view.viewed(Affine((groups, *view.shape[:-1], each), moves))


def convolve(fuser: Fuser, node: Convolution, image: Expr, weight: Expr, mixes: bool) -> Expr:
    """`mixes` allows Winograd's algorithm for floats."""
    filters, groups, rank = fuser.stored(weight), node.groups, node.ndim - 2
    outputs, inputs, *taps = filters.shape
    is_plain = taps == [3, 3] and (*node.stride, *node.dilation, groups) == (1,) * 5
    if is_plain and filters.is_known and min(inputs, outputs) >= _FEWEST_CHANNELS:
        if node.dtype.kind == "i" and not inputs % 2:
            return _winograd(fuser, node, image, filters, _F2)
        if node.dtype == FLOAT32 and mixes and np.isfinite(filters.array).all():
            return _winograd(
                fuser, node, image, filters, _F4 if inputs * outputs <= _MOST_PAIRS else _F2
            )
    frame = _framed(fuser, image, list(zip(node.padding, node.padding)))
    windows = _windows(frame, node.shape[2:], taps, node.stride, node.dilation)
    windows = windows.part(windows.ndim - 1, 0, inputs * groups)
    back = [0, rank + 1, *range(1, rank + 1)]  # from channels last to the result's order
    if inputs == 1 and groups == outputs > 1:
        by_tap = fuser.with_unit_stride(filters.permuted(1, *range(2, node.ndim), 0), -1)
        by_tap = by_tap.placed(by_tap.layout.broadcast(windows.shape))
        terms = (mapped("cast", side, dtype=node.dtype) for side in (windows, by_tap))
        total = fuser.reduced("add", range(rank + 1, 2 * rank + 1), *terms)
        return fuser.view(total, Affine.permutation(total.shape, [0, total.ndim - 1, *back[2:]]))
    right = filters.permuted(*range(2, node.ndim), 1, 0)
    right = right if right.is_known else fuser.dense(right)
    if groups == 1:
        product = Product(windows, right, 0)
        return fuser.view(product, Affine.permutation(product.shape, back))
    result = Stored.fresh(Layout.dense(node.shape, _channels_last(node.ndim)), node.dtype)
    target = _in_groups(result.permuted(*_channels_last(node.ndim)), groups)
    fuser.assign(target, Product(_in_groups(windows, groups), _in_groups(right, groups), 1))
    return result


def _combined(matrix: Matrix, values: Sequence[Expr]) -> list[Expr]:
    """`matrix @ values`, without the products by 0 and ±1."""

    def row(factors: Sequence[int]) -> Expr:
        pairs = ((factor, value) for factor, value in zip(factors, values) if factor)
        (first, total), *terms = sorted(pairs, key=lambda term: term[0] != 1)
        total = total if first == 1 else mapped("multiply", total, as_expr(first, total.dtype))
        for factor, value in terms:
            if abs(factor) == 1:
                total = mapped("add" if factor == 1 else "subtract", total, value)
            else:
                total = mapped("multiply_add", value, as_expr(factor, value.dtype), total)
        return total

    return [row(factors) for factors in matrix]


def _transform(fuser: Fuser, matrix: Matrix, source: Stored, target: Stored) -> None:
    """`matrix @ tile @ matrix.T` for the tile in the first two dimensions."""
    side = range(len(matrix[0]))
    columns = [_combined(matrix, [source[i, j] for i in side]) for j in side]
    rows = [_combined(matrix, row) for row in zip(*columns)]
    stores = [(target[i, j], value) for i, row in enumerate(rows) for j, value in enumerate(row)]
    fuser.assign_together(stores)  # type: ignore[arg-type]


def _check_range(fuser: Fuser, frame: Stored) -> None:
    """A tile's outputs share the rounding errors of all its inputs, so none may stand far out.

    Most of the elements that are not zero must be near the largest. A few channels tell that.
    """

    def total(combine: str, value: Expr) -> Expr:
        return fuser.stored(fuser.reduced(combine, range(value.ndim), value))

    def literal(value: float) -> Expr:
        return as_expr(value, FLOAT32)

    largest = total("maximum", mapped("absolute", frame))
    sample = frame.part(1, 0, LINE // frame.itemsize)
    scaled = mapped("multiply", mapped("absolute", sample), literal(_WIDEST_RANGE))
    is_near = mapped("greater_equal", scaled, largest, dtype=BOOL)
    votes = mapped("where", is_near, literal(3), literal(-1), dtype=FLOAT32)
    is_zero = mapped("equal", sample, literal(0), dtype=BOOL)
    balance = total("add", mapped("where", is_zero, literal(0), votes, dtype=FLOAT32))
    is_even = mapped("greater_equal", balance, literal(0), dtype=BOOL)
    is_small = mapped("less", largest, literal(_LARGEST), dtype=BOOL)
    fuser.require(mapped("logical_and", is_even, is_small), Status.OUT_OF_RANGE)


def _winograd(
    fuser: Fuser, node: Convolution, image: Expr, filters: Stored, form: _Winograd
) -> Expr:
    """Each tile of m x m outputs takes (m + 2)² products of channel vectors, in place of 9 m².

    On integers that is exact. Sums on the way may wrap, but the results do not.
    """
    (outputs, inputs, _, _), m, side = filters.shape, len(form.output), len(form.input)
    batch, tiles = node.shape[0], [(n + m - 1) // m for n in node.shape[2:]]
    widths = [(p, m * t + 2 - n - p) for n, p, t in zip(image.shape[2:], node.padding, tiles)]
    frame = _framed(fuser, image, widths).part(1, 0, inputs)
    is_exact = node.dtype.kind == "i"
    if not is_exact:
        _check_range(fuser, frame)
    width = panel_width(fuser.unit, node.dtype)

    def spread(weight: Array) -> Array:
        matrix = np.kron(form.filter, form.filter) / (1 if is_exact else form.divisor**2)
        flat = matrix.astype(FLOAT32) @ weight.transpose(2, 3, 1, 0).reshape(9, -1).astype(FLOAT32)
        return in_panels(
            flat.astype(image.dtype, copy=False).reshape(side, side, inputs, -1), 2, width
        )

    def planes(channels: int, dtype: NumpyDtype) -> Stored:
        """A gap between the planes keeps them from sharing cache sets."""
        plane = Layout.dense((batch, *tiles, channels))
        pitch = math.prod(plane.shape) + 2 * LINE // dtype.itemsize
        layout = Layout((side, side, *plane.shape), (side * pitch, pitch, *plane.strides))
        return Stored.fresh(layout, dtype, side * side * pitch)

    def tiled(view: Stored, size: int) -> Stored:
        return _windows(view, tiles, [size] * 2, [m] * 2, [1, 1]).permuted(3, 4, 0, 1, 2, 5)

    left, sums = planes(inputs, image.dtype), planes(outputs, node.dtype)
    _transform(fuser, form.input, tiled(frame, side), left)
    panels = filters.derived(("winograd", m, width), spread)
    fuser.assign(sums, Product(left, Packed(panels, (side, side, inputs, outputs)), 2))
    whole = Layout.dense((batch, outputs, *(m * t for t in tiles)), _channels_last(4))
    result = Stored.fresh(whole, node.dtype)
    _transform(fuser, form.output, sums, tiled(result, m))
    value = result.viewed(Affine.box(node.shape, ()))
    return mapped("shift_right", value, as_expr(2, node.dtype)) if is_exact else value

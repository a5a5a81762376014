"""Padding. A list of amounts holds (before, after) for the last dimension first."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np

from embervm.ops.core import layouts
from embervm.ops.core.dtypes import Array, Number
from embervm.ops.core.errors import require
from embervm.ops.core.layouts import Geometry
from embervm.ops.core.tensor import Tensor, box
from embervm.ops.dispatch.functions import aten
from embervm.ops.kernels.shape.copies import as_element
from embervm.ops.kernels.support.axes import before
from embervm.ops.registry.operator import Cast
from embervm.ops.registry.table import op
from embervm.ops.symbolic import loops
from embervm.ops.symbolic.loops import Concatenation, Expr, Pad

Shape = tuple[int, ...]


def _amounts(shape: Shape, pad: Sequence[int]) -> Iterator[tuple[int, int, int]]:
    """Each padded dimension, with the amounts before and after."""
    require(len(pad) % 2 == 0, "Padding length must be divisible by 2")
    require(
        len(pad) <= 2 * len(shape),
        "Padding length should be less than or equal to two times the input dimension",
    )
    return zip(range(len(shape) - 1, -1, -1), pad[::2], pad[1::2])


@lru_cache(maxsize=256)
def _placement(shape: Shape, pad: Shape) -> tuple[Shape, tuple[slice, ...], tuple[slice, ...]]:
    """The padded shape, where the input goes in it, and what negative amounts leave of it."""
    padded, target, kept = list(shape), [slice(None)] * len(shape), [slice(None)] * len(shape)
    for dim, left, right in _amounts(shape, pad):
        length = shape[dim] + min(left, 0) + min(right, 0)
        require(length >= 0, f"negative padding {left} and {right} exceeds the size {shape[dim]}")
        padded[dim] += left + right
        target[dim] = slice(max(left, 0), max(left, 0) + length)
        kept[dim] = slice(max(-left, 0), max(-left, 0) + length)
    return tuple(padded), tuple(target), tuple(kept)


def _padded_order(shape: Shape, input: Geometry, pad: list[int], mode: str) -> layouts.Order:
    if mode == "constant" and max(pad, default=0) <= 0:
        return layouts.preserved(shape, input)
    if mode == "constant" or (mode != "circular" and len(pad) > 2):
        return layouts.suggested(shape, input)
    return layouts.row_major(shape)


def _padded(self: Expr, pad: Sequence[int], mode: str, value: Number | None = None) -> Expr:
    widths = [(0, 0)] * self.ndim
    for dim, left, right in _amounts(self.shape, pad):
        length, lead = self.shape[dim], before(dim, self.ndim)
        loops.require(mode == "constant" or min(left, right) >= 0, "cropping while padding")
        if mode == "constant":
            loops.require(length + min(left, 0) + min(right, 0) >= 0, "cropping everything")
            self = self[(*lead, slice(max(-left, 0), length + min(right, 0)))]
            widths[dim] = max(left, 0), max(right, 0)
            continue
        margin = int(mode == "reflect")
        loops.require(
            mode == "replicate" or (left <= length - margin >= right), "padding that wraps twice"
        )
        if mode == "reflect":
            mirror = self[(*lead, slice(None, None, -1))]
            sides = (
                mirror[(*lead, slice(length - 1 - left, length - 1))],
                mirror[(*lead, slice(1, 1 + right))],
            )
        elif mode == "circular":
            sides = self[(*lead, slice(length - left, length))], self[(*lead, slice(right))]
        else:
            first, last = (self[(*lead, at, None)] for at in (0, -1))
            leading, trailing = (
                end.broadcast_to((*end.shape[:dim], n, *end.shape[dim + 1 :]))
                for end, n in ((first, left), (last, right))
            )
            sides = leading, trailing
        self = Concatenation([sides[0], self, sides[1]], dim)
    return Pad(self, widths, 0 if value is None else value) if mode == "constant" else self


@op(
    "aten::constant_pad_nd(Tensor self, SymInt[] pad, Scalar value=0) -> Tensor",
    grads={"self": lambda grad, pad: aten.constant_pad_nd(grad, [-amount for amount in pad])},
    order=lambda shape, input, pad: _padded_order(shape, input, pad, "constant"),
    formula=lambda self, pad, value: _padded(self, pad, "constant", value),
)
def constant_pad(self: Array, pad: Sequence[int], value: Number) -> Array:
    shape, target, kept = _placement(self.shape, tuple(pad))
    result = np.zeros(shape, self.dtype)
    if value:
        result[...] = as_element(value, self.dtype)
    result[target] = self[kept]
    return result


def _sources(mode: str, length: int, left: int, right: int) -> Array:
    """For each place along a padded dimension, the place that it is read from."""
    require(length > 0, f"{mode} padding needs dimensions that are not empty")
    require(length + left + right >= (mode != "circular"), "the padded size is too small")
    places = np.arange(-left, length + right)
    if mode == "replicate":
        return places.clip(0, length - 1)
    if mode == "reflect":
        require(
            max(left, right) < length,
            "Padding size should be less than the corresponding input dimension, but got: "
            f"padding ({left}, {right}) for a dimension of size {length}",
        )
        return length - 1 - abs(length - 1 - abs(places))
    require(max(left, right) <= length, "Padding value causes wrapping around more than once.")
    start = max(-left, 0)
    return start + (places - start) % max(length - start + min(right, 0), 1)


@lru_cache(maxsize=64)
def _gathers(shape: Shape, pad: Shape, mode: str) -> list[tuple[int, Array]]:
    if mode not in ("reflect", "replicate", "circular"):
        raise NotImplementedError(f"Unrecognised padding mode {mode}")
    amounts = list(_amounts(shape, pad))
    if not (amounts and len(shape) - len(amounts) in (1, 2)):
        raise NotImplementedError(
            f"Padding size {len(pad)} is not supported for {len(shape)}D input tensor: {mode} "
            "padding takes all dimensions but the channels and the batch"
        )
    return [(dim, _sources(mode, shape[dim], left, right)) for dim, left, right in amounts]


def _pad_decomposed(self: Tensor, pad: list[int], mode: str, value: float | None = None) -> Tensor:
    if mode == "constant":
        return aten.constant_pad_nd(self, pad, value or 0)
    require(not value, f'Padding mode "{mode}" doesn\'t take in value argument')
    for dim, places in _gathers(self._array.shape, tuple(pad), mode):
        self = self.index_select(dim, box(places))
    return self


@op(
    'aten::pad(Tensor self, SymInt[] pad, str mode="constant", float? value=None) -> Tensor',
    decomposition=_pad_decomposed,
    order=_padded_order,
    formula=_padded,
)
def pad_(self: Array, pad: list[int], mode: str, value: float | None = None) -> Array:
    if mode == "constant":
        return constant_pad(self, pad, value or 0)
    if value:
        raise RuntimeError(f'Padding mode "{mode}" doesn\'t take in value argument')
    for dim, places in _gathers(self.shape, tuple(pad), mode):
        self = self.take(places, dim, mode="wrap")  # the mode without a bounds check
    return self


def _declare_fixed(schema: str, mode: str, count: int | None, autocast: Cast | None) -> None:
    def amounts(padding: list[int]) -> list[int]:
        if count is not None and len(padding) != count:
            raise RuntimeError(f"padding size is expected to be {count}, but got: {len(padding)}")
        return padding

    @op(
        schema,
        autocast=autocast,
        decomposition=lambda self, padding: _pad_decomposed(self, amounts(padding), mode),
        order=lambda shape, input, pad: _padded_order(shape, input, pad, mode),
        formula=lambda self, padding: _padded(self, padding, mode),
    )
    def fixed(self: Array, padding: list[int]) -> Array:
        return pad_(self, amounts(padding), mode)


_declare_fixed("aten::_pad_circular(Tensor self, SymInt[] pad) -> Tensor", "circular", None, None)
for _name, _mode in {"reflection": "reflect", "replication": "replicate"}.items():
    for _dims in (1, 2, 3):
        _declare_fixed(
            f"aten::{_name}_pad{_dims}d(Tensor self, SymInt[{2 * _dims}] padding) -> Tensor",
            _mode,
            2 * _dims,
            None if (_mode, _dims) == ("reflect", 3) else Cast.FLOAT32,
        )

"""NumPy's arrays, seen and laid out as `layouts.py` describes them."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache

import numpy as np

from embervm.ops.core import layouts
from embervm.ops.core.dtypes import Array
from embervm.ops.core.layouts import Geometry, Order, Rule


def _element_strides(shape: Sequence[int], byte_strides: Sequence[int], unit: int) -> list[int]:
    if 0 in shape:
        return layouts.dense_strides(shape, layouts.row_major(shape))
    strides, inner = [abs(step) // unit for step in byte_strides], 1
    for dim in reversed(range(len(shape))):
        if shape[dim] == 1 and not strides[dim]:
            strides[dim] = inner
        inner = strides[dim] * shape[dim]
    return strides


def element_strides(array: Array) -> list[int]:
    """Strides as PyTorch has them. NumPy leaves zeros where a stride is never used."""
    return _element_strides(array.shape, array.strides, array.itemsize)


def geometry_of(array: Array) -> Geometry:
    return Geometry(array.shape, element_strides(array))


def allocate(
    shape: Sequence[int],
    element: np.dtype,
    order: Order,
    make: Callable[[list[int], np.dtype], Array] = np.empty,
) -> Array:
    return make([shape[dim] for dim in order], element).transpose(layouts.inverse(order))


def laid_out(array: Array, order: Order) -> Array:
    """The array, or else a copy, dense in that order. Dimensions of size 1 follow it too."""
    permuted = array.transpose(order)
    return permuted.ravel().reshape(permuted.shape).transpose(layouts.inverse(order))


def contiguous(array: Array) -> Array:
    """`laid_out` in row-major order. Below four dimensions, no unused stride suggests a format."""
    if not array.flags.c_contiguous:
        return array.copy()
    return array if array.ndim < 4 else array.ravel().reshape(array.shape)


class _Tensor(tuple[tuple[int, ...], tuple[int, ...], int]):
    """An array's shape, strides and item size, as part of a cache's key."""

    __slots__ = ()


def _key(argument: object) -> Hashable:
    if type(argument) is np.ndarray:
        return _Tensor((argument.shape, argument.strides, argument.itemsize))
    return tuple(map(_key, argument)) if type(argument) is list else argument


def _argument(key: Hashable) -> object:
    if type(key) is _Tensor:
        return Geometry(key[0], _element_strides(*key))
    return list(map(_argument, key)) if type(key) is tuple else key


@lru_cache(maxsize=1024)
def _plan(rule: Rule, shape: tuple[int, ...], unit: int, *keys: Hashable) -> tuple[Order, Order]:
    order = rule(shape, *map(_argument, keys))
    return order, tuple(step * unit for step in layouts.dense_strides(shape, order))


def order_by(rule: Rule, shape: tuple[int, ...], *arguments: object) -> Order:
    return _plan(rule, shape, 1, *map(_key, arguments))[0]


def following(rule: Rule, result: Array, arguments: Sequence[object]) -> Array:
    """A kernel's result in the order that the rule gives for these arguments."""
    if result.ndim < 2 or not result.size:
        return result
    order, strides = _plan(rule, result.shape, result.itemsize, *map(_key, arguments))
    return result if result.strides == strides else laid_out(result, order)


def empty_like(array: Array, element: np.dtype) -> Array:
    if array.ndim < 4 and array.flags.c_contiguous:
        return np.empty(array.shape, element)
    return allocate(array.shape, element, order_by(layouts.preserved, array.shape, array))


def copy_as(array: Array, element: np.dtype) -> Array:
    """A dense copy whose dimensions keep their order in memory."""
    if array.ndim < 4 and array.flags.c_contiguous:
        return array.astype(element, "C")
    order = order_by(layouts.preserved, array.shape, array)
    return array.transpose(order).astype(element, "C").transpose(layouts.inverse(order))

"""Filling arrays from a generator, so that a seed gives the numbers that it gives in PyTorch."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from embervm.ops.core.dtypes import Array, dtype_of, is_floating, is_inexact
from embervm.ops.core.errors import require
from embervm.ops.core.generator import Generator
from embervm.ops.registry.operator import Tag
from embervm.ops.registry.table import F, op
from embervm.ops.registry.variants import check_writable

_BLOCK = 16  # PyTorch turns this many uniform numbers into normal ones at a time
_DIGITS = {"bfloat16": 8, "float16": 11, "float32": 24, "float64": 53}
_WIDE_RANGE = 1 << 28  # from here on, an integer takes 64 bits of the stream


def random_op(*schemas: str, tags: tuple[Tag, ...] = (), **facts: Any) -> Callable[[F], F]:
    return op(*schemas, tags={Tag.nondeterministic_seeded, *tags}, **facts)


def in_memory_order(array: Array, like: Array) -> Array:
    """A view of `array` whose elements are numbered in the order that `like` has in memory."""
    if like.flags.c_contiguous:
        return array
    return array.transpose(sorted(range(like.ndim), key=lambda axis: -like.strides[axis]))


def fill(target: Array, values: Array) -> Array:
    check_writable(target)
    if target.size:
        ordered = in_memory_order(target, target)
        ordered[...] = values.reshape(ordered.shape)
    return target


def require_floats(name: str, array: Array) -> None:
    if not is_floating(array.dtype):
        raise NotImplementedError(f"\"{name}\" not implemented for '{dtype_of(array).title}'")


def _real_pairs(target: Array) -> Array:
    return target[..., None].view(target.real.dtype)


def fill_uniform(target: Array, low: float, high: float, generator: Generator) -> Array:
    if target.dtype.kind == "c":
        fill_uniform(_real_pairs(target), low, high, generator)
        return target
    require_floats("uniform_", target)
    values = generator.fractions(target.size, wide=target.itemsize == 8)
    if low != 0 or high != 1:
        start, end = values.dtype.type(low), values.dtype.type(high)
        if not (low <= high and np.isfinite(end - start)):
            raise RuntimeError(
                f"uniform_ expects to return a finite [from, to) range, "
                f"but found from={low:g} > to={high:g}"
            )
        # In float64, to round once as a fused multiply-add does.
        values = values.astype(np.float64) * (end - start) + start
    elif target.itemsize > 2:
        return fill(target, values)
    values = values.astype(target.dtype)
    values[values == target.dtype.type(high)] = low  # rounding must not reach the open end
    return fill(target, values)


def _normal_blocks(fractions: Array) -> Array:
    blocks = fractions.reshape(-1, 2, _BLOCK // 2)
    radius, angle = np.sqrt(-2 * np.log(1 - blocks[:, 0])), blocks[:, 1] * (2 * math.pi)
    np.multiply(radius, np.cos(angle), out=blocks[:, 0])
    np.multiply(radius, np.sin(angle), out=blocks[:, 1])
    return fractions


def fill_normal(target: Array, mean: float, std: float, generator: Generator) -> Array:
    if not std >= 0:
        raise RuntimeError(f"normal expects std >= 0.0, but found std {std:g}")
    if target.dtype.kind == "c":
        fill_normal(_real_pairs(target), mean, std / math.sqrt(2), generator)
        return target
    require_floats("normal_", target)
    count, wide = target.size, target.itemsize == 8
    if count < _BLOCK or not target.flags.c_contiguous:
        values = generator.normals(count)
    else:
        whole = count - count % _BLOCK
        # The last block is drawn anew. Only for 16-bit floats is nothing drawn and thrown away.
        values = generator.fractions(whole if target.itemsize == 2 else count, wide)
        _normal_blocks(values[:whole])
        if whole < count:
            values = np.resize(values, count) if len(values) < count else values
            values[-_BLOCK:] = _normal_blocks(generator.fractions(_BLOCK, wide))
    return fill(target, values if mean == 0 and std == 1 else values * std + mean)


def exact_integers(target: Array) -> tuple[int, int]:
    """The least and the greatest of the consecutive integers that `target` can hold."""
    if target.dtype.kind == "b":
        return 0, 1
    if is_inexact(target.dtype):
        require_floats("random_", target)
        limit = 1 << _DIGITS[dtype_of(target).name]
        return -limit, limit
    info = np.iinfo(target.dtype)
    return info.min, info.max


def fill_integers(target: Array, low: int, high: int, generator: Generator) -> Array:
    if low >= high:
        raise RuntimeError(
            f"random_ expects 'from' to be less than 'to', but got from={low} >= to={high}"
        )
    least, greatest = exact_integers(target)
    if not is_inexact(target.dtype) and (low < least or high - 1 > greatest):
        bound = "from" if low < least else "to - 1"
        raise RuntimeError(f"{bound} is out of bounds for {dtype_of(target).name}")
    words = generator.words(target.size, wide=high - low >= _WIDE_RANGE)
    if high - low < 2**64:
        words %= high - low
        words += low % 2**64
    return fill(target, words.view(np.int64))


def coin_flips(target: Array, p: float, generator: Generator) -> Array:
    """Fill with ones at the rate `p`, and zeros."""
    require(0 <= p <= 1, "bernoulli_ expects p to be in [0, 1]")
    return fill(target, generator.fractions(target.size, wide=True) < p)

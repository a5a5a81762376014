"""Window functions for spectral analysis, such as `hann_window`."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from embervm.ops.core.dtypes import Array, is_floating, numpy_dtype
from embervm.ops.core.errors import require
from embervm.ops.kernels.shape.copies import OPTIONS
from embervm.ops.registry.table import op

Shape = Callable[[Array], Array]  # of the position, which runs from -1 to 1


def sampled(shape: Shape, length: int, periodic: bool, dtype: int | None) -> Array:
    element = numpy_dtype(dtype)
    require(length >= 0, f"a window requires non-negative window_length, got {length}")
    require(is_floating(element), "a window expects floating point dtypes")
    if length <= 1:
        return np.ones(length, element)
    return shape(np.linspace(-1, 1, length, endpoint=not periodic)).astype(element)


def cosine_sum(*weights: float) -> Shape:
    return lambda x: np.add.reduce([w * np.cos(k * np.pi * x) for k, w in enumerate(weights)])


def kaiser(beta: float) -> Shape:
    return lambda x: np.i0(beta * np.sqrt(1 - x * x)) / np.i0(beta)


HANN, BLACKMAN = cosine_sum(0.5, 0.5), cosine_sum(0.42, 0.5, 0.08)


def triangle(x: Array) -> Array:
    return 1 - np.abs(x)


def _schemas(name: str, **overloads: str) -> list[str]:
    """Each of `overloads` adds a parameter to the one before it."""
    parameters = "int window_length"
    schemas = [f"aten::{name}_window({parameters}, *, {OPTIONS}) -> Tensor"]
    for overload, parameter in {"periodic": "bool periodic", **overloads}.items():
        parameters += f", {parameter}"
        schemas.append(f"aten::{name}_window.{overload}({parameters}, *, {OPTIONS}) -> Tensor")
    return schemas


def _declare(name: str, shape: Shape) -> None:
    @op(*_schemas(name))
    def window(window_length: int, dtype: int | None, periodic: bool = True) -> Array:
        return sampled(shape, window_length, periodic, dtype)


_declare("hann", HANN)
_declare("blackman", BLACKMAN)
_declare("bartlett", triangle)


@op(*_schemas("hamming", periodic_alpha="float alpha", periodic_alpha_beta="float beta"))
def hamming_window(
    window_length: int,
    dtype: int | None,
    periodic: bool = True,
    alpha: float = 0.54,
    beta: float = 0.46,
) -> Array:
    return sampled(cosine_sum(alpha, beta), window_length, periodic, dtype)


@op(*_schemas("kaiser", beta="float beta"))
def kaiser_window(
    window_length: int, dtype: int | None, periodic: bool = True, beta: float = 12.0
) -> Array:
    return sampled(kaiser(beta), window_length, periodic, dtype)

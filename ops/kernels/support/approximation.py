"""What the special functions share: double precision, polynomials and piecewise definitions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from embervm.ops.core.dtypes import Array
from embervm.ops.registry.operator import Kernel
from embervm.ops.registry.pointwise import Domain, Promotion, unary
from embervm.ops.symbolic.loops import Expr, multiply_add

Function = Callable[[Array], Array]

REAL_FLOAT: dict[str, Any] = {"promotion": Promotion.FLOAT, "domain": Domain.ORDERED}


def in_double(function: Kernel, *operands: Array) -> Array:
    """Apply a function of equally long float64 vectors to operands of any shape and precision."""
    spread = np.broadcast_arrays(*operands)
    result = function(*(operand.astype(np.float64).ravel() for operand in spread))
    return result.astype(operands[0].dtype).reshape(spread[0].shape)


def special(
    name: str, function: Function, slope: Kernel | None = None, inplace: bool = False
) -> None:
    """Declare a real function of a float64 vector as an operator."""
    unary(name, lambda self: in_double(function, self), slope, inplace=inplace, **REAL_FLOAT)


def polynomial(x: Array, coefficients: Sequence[Array | float]) -> Array:
    """By Horner's rule; the constant term comes first."""
    if isinstance(x, Expr):
        return reduce(lambda total, term: multiply_add(total, x, term), coefficients[::-1])
    total = x * coefficients[-1]
    for coefficient in coefficients[-2:0:-1]:
        total += coefficient
        total *= x
    total += coefficients[0]
    return total


def either(condition: Array, where_true: Kernel, where_false: Kernel, *vectors: Array) -> Array:
    """Like `np.where`, but each function sees only its own elements."""
    result = np.empty_like(vectors[0])
    for chosen, function in ((condition, where_true), (~condition, where_false)):
        if chosen.any():
            result[chosen] = function(*(vector[chosen] for vector in vectors))
    return result

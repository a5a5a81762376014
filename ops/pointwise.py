"""Declaring elementwise operators from one formula, with PyTorch's type promotion."""

from __future__ import annotations

import re
from collections.abc import Callable
from enum import Enum, auto
from typing import Any, TypeVar

import numpy as np

from embervm.ops import dtypes
from embervm.ops.dtypes import Array, NumpyDtype
from embervm.ops.operator import Kernel, Kind
from embervm.ops.table import op

F = TypeVar("F", bound=Kernel)
_NATIVE = frozenset({dtypes.float32.numpy, dtypes.float64.numpy})


class Promotion(Enum):
    COMMON = auto()  # the operands' common type
    FLOAT = auto()  # the same, but integers become the default float type


def pointwise(
    *schemas: str,
    operands: int = 1,
    promotion: Promotion = Promotion.COMMON,
    numbers: bool = False,
    **facts: Any,
) -> Callable[[F], F]:
    """Declare a formula over NumPy ufuncs as an elementwise operator.

    Its first `operands` parameters are promoted together: each arrives as an array of the common
    type, or as a Python number where that gives the same result. `numbers` adds the overloads with
    a number for either of two operands. The promoting kernel is returned, for others to call.
    """
    if numbers:
        schemas += _number_overloads(schemas[0])

    def declare(formula: F) -> F:
        kernel: Any = _promoting(formula, operands, promotion)
        op(*schemas, kind=Kind.POINTWISE, formula=formula, **facts)(kernel)
        promoting: F = kernel
        return promoting

    return declare


def _number_overloads(schema: str) -> tuple[str, ...]:
    found = re.fullmatch(r"([\w:]+)(?:\.\w+)?\(Tensor (\w+), Tensor (\w+)(.*)", schema)
    assert found, schema
    name, first, second, rest = found.groups()
    return (
        f"{name}.Scalar(Tensor {first}, Scalar {second}{rest}",
        f"{name}.Scalar_Tensor(Scalar {first}, Tensor {second}{rest}",
    )


def _promoting(formula: Kernel, operands: int, promotion: Promotion) -> Kernel:
    def general(*args: Any) -> Array:
        common = dtypes.result_type(*args[:operands])
        if promotion is Promotion.FLOAT and not dtypes.is_inexact(common):
            common = dtypes.numpy_dtype(None)
        working = dtypes.widened(common)
        try:
            result = formula(*[_cast(a, working) for a in args[:operands]], *args[operands:])
        except ValueError:
            check_broadcast(*args[:operands])
            raise
        return result.astype(common) if working != common and result.dtype == working else result

    # Nearly every call has float operands that agree, and those need no promotion.
    def unary(*args: Any) -> Array:
        ready = type(args[0]) is np.ndarray and args[0].dtype in _NATIVE
        return formula(*args) if ready else general(*args)

    def binary(*args: Any) -> Array:
        a, b = args[0], args[1]
        if type(a) is np.ndarray and (element := a.dtype) in _NATIVE:
            kind = type(b)
            if b.dtype is element if kind is np.ndarray else kind is float or kind is int:
                try:
                    return formula(*args)
                except ValueError:
                    pass  # `general` words the error
        return general(*args)

    return {1: unary, 2: binary}.get(operands, general)


def _cast(operand: Any, element: NumpyDtype) -> Array | None:
    return None if operand is None else np.asarray(operand).astype(element, copy=False)


def check_broadcast(*operands: Any) -> None:
    shape: tuple[int, ...] = ()
    for other in map(np.shape, operands):
        for back, (a, b) in enumerate(zip(reversed(shape), reversed(other))):
            if a != b and 1 not in (a, b):
                raise RuntimeError(
                    f"The size of tensor a ({a}) must match the size of tensor b ({b}) at "
                    f"non-singleton dimension {max(len(shape), len(other)) - 1 - back}"
                ) from None
        shape = np.broadcast_shapes(shape, other)

"""Declaring elementwise operators from one formula, with PyTorch's type promotion.

A formula is an expression over NumPy's ufuncs and `np.where`, and may ask for an operand's `dtype`
and `size`. It updates temporaries by augmented assignment, as those of 0-d operands are scalars.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import Enum, Flag, auto
from functools import cached_property
from typing import Any, Literal, TypeVar, overload

import numpy as np

from embervm.ops.core import arrays, dtypes, layouts, quantizer
from embervm.ops.core.dtypes import Array, NumpyDtype
from embervm.ops.core.tensor import AnyTensor, Tensor
from embervm.ops.registry import table
from embervm.ops.registry.operator import Kernel, Kind, Operator, parameter_names
from embervm.ops.registry.variants import in_place_variant

F = TypeVar("F", bound=Kernel)

_FLOATS = frozenset({dtypes.float32.numpy, dtypes.float64.numpy})
_INT64 = dtypes.int64.numpy
_BLOCK = 1 << 15  # elements; a formula's temporaries of this size stay in the second-level cache
_ndarray = np.ndarray
_NUMBER = np.zeros(())  # as an operand, a number counts as a 0-d tensor


class Promotion(Enum):
    COMMON = auto()  # the operands' common type; 16-bit floats compute in float32
    FLOAT = auto()  # the same, but integers become the default float type
    EXACT = auto()  # the common type, however narrow


class Domain(Flag):
    """The common types that an operator accepts. Bits are numbered by `dtypes.category`."""

    BOOL, INTEGER, FLOAT, COMPLEX = 1, 2, 4, 8
    INTEGRAL = BOOL | INTEGER
    INEXACT = FLOAT | COMPLEX
    REAL = INTEGER | FLOAT
    NUMERIC = REAL | COMPLEX
    ORDERED = BOOL | REAL
    ANY = BOOL | NUMERIC


class Constant(dict[NumpyDtype, Array]):
    """The nearest 0-d array of each type to a number; ufuncs take it faster than the number."""

    def __init__(self, value: float) -> None:
        self.value = value

    def __missing__(self, element: NumpyDtype) -> Array:
        value = self.value
        if element.kind == "b":
            value = value > 0
        elif element.kind in "iu":
            value = min(max(value, np.iinfo(element).min), np.iinfo(element).max)
        return self.setdefault(element, np.array(value, element))


ZERO, HALF, ONE = Constant(0), Constant(0.5), Constant(1)
LOWEST, HIGHEST = Constant(-np.inf), Constant(np.inf)


@dataclass(frozen=True)
class Operands:
    """How the arguments of an elementwise operator reach its formula."""

    count: int = 1  # the first parameters, which arrive as arrays of one type
    promotion: Promotion = Promotion.COMMON
    domain: Domain = Domain.ANY
    scalars: int = 0  # parameters after those, which have a say in that type but stay numbers
    check: Kernel | None = None  # sees the operands as given, when they need promotion

    def common_type(self, name: str, args: tuple[Any, ...]) -> NumpyDtype:
        if self.check:
            self.check(*args[: self.count])
        common = dtypes.result_type(*args[: self.count + self.scalars])
        if self.promotion is Promotion.FLOAT and not dtypes.is_inexact(common):
            return dtypes.numpy_dtype(None)
        if not self.domain.value >> dtypes.category(common) & 1:
            title = dtypes.from_numpy_dtype(common).title
            raise RuntimeError(f"\"{name}\" not implemented for '{title}'")
        return common

    def working_type(self, common: NumpyDtype) -> NumpyDtype:
        return common if self.promotion is Promotion.EXACT else dtypes.widened(common)

    @cached_property
    def ready_types(self) -> frozenset[NumpyDtype]:
        """Operands that all have one of these types go to the formula as they are."""
        floats = _FLOATS if Domain.FLOAT in self.domain else frozenset()
        promotes = self.promotion is Promotion.FLOAT or self.scalars
        return floats if promotes or Domain.INTEGER not in self.domain else floats | {_INT64}


def pointwise(
    *schemas: str,
    operands: int = 1,
    promotion: Promotion = Promotion.COMMON,
    domain: Domain = Domain.ANY,
    scalars: int = 0,
    check: Kernel | None = None,
    numbers: Literal["right", "either", None] = None,
    inplace: bool = True,
    blocked: bool = False,
    slopes: Mapping[str, Kernel] | None = None,
    **facts: Any,
) -> Callable[[F], F]:
    """Declare a formula as an elementwise operator, and return its kernel for others to call.

    `numbers` adds the overloads with a number for one of two operands. `blocked` suits a long
    formula of one operand. `slopes` are partial derivatives, which take what `grads` take but for
    `grad`. A formula with the keyword `out` works in place without a temporary.
    """
    if numbers:
        schemas += _number_overloads(schemas[0])[: 1 if numbers == "right" else 2]
    if slopes is not None:
        facts["grads"] = {name: _chain_rule(slope) for name, slope in slopes.items()}
    if "order" not in facts:
        facts |= {"order": layouts.elementwise, "complete": True}
    rule = Operands(operands, promotion, domain, scalars, check)
    name = re.split(r"[:.(]+", schemas[0])[1]

    def declare(formula: F) -> F:
        kernel: Any = _promoting(name, formula, rule, blocked)
        for schema in schemas:
            operator = Operator(
                schema, kernel, Kind.POINTWISE, formula=formula, operands=rule, **facts
            )
            table.add(operator)
            if inplace and schema.partition("(")[2].startswith("Tensor "):
                variant = in_place_variant(operator)
                if formula.__kwdefaults__:
                    variant.kernel = _overwriting(formula, rule, variant.kernel)
                table.add(variant)
        promoting: F = kernel
        return promoting

    return declare


def unary(name: str, formula: Kernel, slope: Kernel | None = None, **options: Any) -> Kernel:
    """Declare `name(self)`. Without a slope or `grads`, it is not differentiable."""
    slopes = {"self": slope} if slope else None
    schema = f"aten::{name}(Tensor self) -> Tensor"
    return pointwise(schema, slopes=slopes, **{"grads": {}, **options})(formula)


def of_two(ufunc: np.ufunc) -> Kernel:
    return lambda self, other: ufunc(self, other)


def binary(name: str, formula: Kernel, **options: Any) -> Kernel:
    """Declare `name(self, other)`. Without `slopes` or `grads`, it is not differentiable."""
    schema = f"aten::{name}(Tensor self, Tensor other) -> Tensor"
    return pointwise(schema, operands=2, **{"grads": {}, **options})(formula)


def _number_overloads(schema: str) -> tuple[str, ...]:
    found = re.fullmatch(r"([\w:]+)(?:\.[A-Za-z]+(\w*))?\(Tensor (\w+), Tensor (\w+)(.*)", schema)
    assert found, schema
    name, suffix, first, second, rest = found.groups("")
    return (
        f"{name}.Scalar{suffix}(Tensor {first}, Scalar {second}{rest}",
        f"{name}.Scalar_Tensor{suffix}(Scalar {first}, Tensor {second}{rest}",
    )


def conjugate(value: AnyTensor) -> AnyTensor:
    """Of a tensor or a number; a real one is returned as it is."""
    if isinstance(value, Tensor):
        return value.conj() if value.dtype.is_complex else value
    return value.conjugate()


def _chain_rule(slope: Kernel) -> Kernel:
    def rule(grad: Tensor, *saved: Any) -> AnyTensor:
        return grad * conjugate(slope(*saved))

    vars(rule)["parameter_names"] = ("grad", *parameter_names(slope))
    return rule


def _promoting(name: str, formula: Kernel, rule: Operands, blocked: bool) -> Kernel:
    count, ready = rule.count, rule.ready_types
    apply = _in_blocks(formula) if blocked else formula

    def general(*args: Any) -> Array:
        if any(map(quantizer.is_quantized, args)):
            return quantizer.rule_for(f"aten::{name}", args[0])(general, *args)
        common = rule.common_type(name, args)
        working = rule.working_type(common)
        try:
            result = apply(*[cast(a, working) for a in args[:count]], *args[count:])
        except ValueError:
            check_broadcast(*args[:count])
            raise
        if working != common and result.dtype == working:
            result = result.astype(common)
        return like_operands(result, *args[:count])

    def one(*args: Any) -> Array:
        a = args[0]
        if a.dtype not in ready:
            return general(*args)
        return apply(*args) if a.flags.c_contiguous else like_operands(apply(*args), a)

    def two(*args: Any) -> Array:
        a, b = args[0], args[1]
        try:
            if type(a) is _ndarray:
                if (element := a.dtype) in ready:
                    if type(b) is _ndarray and b.dtype is element:
                        if a.flags.c_contiguous and b.flags.c_contiguous and a.ndim < 4:
                            return formula(*args)
                        return like_operands(formula(*args), a, b)
                    if _gives_way(b, a):
                        result = formula(a, np.array(b, element), *args[2:])
                        is_plain = a.flags.c_contiguous and a.ndim < 4
                        return result if is_plain else like_operands(result, a, _NUMBER)
            elif type(b) is _ndarray and b.dtype in ready and _gives_way(a, b):
                return like_operands(formula(np.array(a, b.dtype), b, *args[2:]), _NUMBER, b)
        except ValueError:
            pass  # `general` words the error
        return general(*args)

    return {1: one, 2: two}.get(count, general)


def like_operands(result: Array, *operands: object) -> Array:
    """An elementwise result in PyTorch's order. For contiguous operands, NumPy's is the same."""
    if result.ndim < 2:
        return result
    tensors = [a if type(a) is _ndarray else _NUMBER for a in operands if a is not None]
    if result.ndim < 4 and all(tensor.flags.c_contiguous for tensor in tensors):
        return result
    return arrays.following(layouts.elementwise, result, tensors)


def _gives_way(number: Any, array: Array) -> bool:
    """Whether it plainly takes the type of `array`, which is one of the ready types."""
    kind = type(number)
    if kind is _ndarray:  # traced code holds its numbers as 0-d tensors
        return bool(array.ndim and not number.ndim and number.dtype.kind in "i" + array.dtype.kind)
    return kind is int or (kind is float and array.dtype in _FLOATS)


def _overwriting(formula: Kernel, rule: Operands, through_copy: Kernel) -> Kernel:
    ready, has_other = rule.ready_types, rule.count == 2

    def overwrite(self: Array, *rest: Any) -> Array:
        if type(self) is _ndarray and self.dtype in ready and 0 not in self.strides:
            try:
                if not has_other or (type(rest[0]) is _ndarray and rest[0].dtype is self.dtype):
                    return formula(self, *rest, out=self)
                if _gives_way(rest[0], self):
                    return formula(self, np.array(rest[0], self.dtype), *rest[1:], out=self)
            except ValueError:
                pass  # nothing was written, and the other way words the error
        return through_copy(self, *rest)

    return overwrite


def _in_blocks(formula: Kernel) -> Kernel:
    def apply(x: Array, *rest: Any) -> Array:
        if x.size < 2 * _BLOCK:
            return formula(x, *rest)
        result = np.empty_like(x)
        order = sorted(range(x.ndim), key=result.strides.__getitem__, reverse=True)
        source, target = x.transpose(order).reshape(-1), result.transpose(order).reshape(-1)
        for start in range(0, x.size, _BLOCK):
            target[start : start + _BLOCK] = formula(source[start : start + _BLOCK], *rest)
        return result

    return apply


@overload
def cast(operand: np.typing.ArrayLike, element: NumpyDtype) -> Array: ...
@overload
def cast(operand: None, element: NumpyDtype) -> None: ...
def cast(operand: np.typing.ArrayLike | None, element: NumpyDtype) -> Array | None:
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


def check_same_dtype(*operands: Any) -> None:
    """A `check` for operators that do not promote tensors."""
    found = [dtypes.dtype_of(operand) for operand in operands if hasattr(operand, "dtype")]
    if len(set(found)) > 1:
        raise RuntimeError(f"expected tensors of the same dtype, but got {found}")

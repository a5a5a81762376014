"""Elementwise choices between values: by a mask, by order, or by being finite."""

from __future__ import annotations

import cmath
from importlib import import_module

import numpy as np

from embervm.ops.core import dtypes, layouts
from embervm.ops.core.dtypes import Array, NumpyDtype
from embervm.ops.core.tensor import AnyTensor, Tensor
from embervm.ops.dispatch.functions import aten, wrapper
from embervm.ops.registry.operator import Kernel, Kind, Tag
from embervm.ops.registry.pointwise import (
    HIGHEST,
    LOWEST,
    ZERO,
    Domain,
    binary,
    cast,
    check_broadcast,
    of_two,
    pointwise,
)
from embervm.ops.registry.table import composite, op, synonym
from embervm.ops.symbolic import loops
from embervm.ops.symbolic.loops import Expr, as_expr, for_promotion

# The ufunc behind `np.clip`, whose wrapper costs more than a small array does. With numbers for
# bounds it is also three times as fast as `np.maximum`.
clip: np.ufunc = import_module("numpy._core.umath").clip
_MANY = 2048  # elements


def passed(grad: Tensor, condition: Tensor) -> Tensor:
    """The gradient where the condition holds; elsewhere zero, even if it is not finite."""
    return aten.where(condition, grad, 0)


def _is_zero(operand: Array) -> bool:
    return not operand.ndim and not any(operand.tobytes())


def _kept(values: Array, mask: Array) -> Array:
    """Zero where the mask is not set, as in gradients. `np.where` would mispredict its branches."""
    return (values.view(f"u{values.itemsize}") * mask).view(values.dtype)


def _chosen(condition: Expr, self: Expr, other: Expr) -> Expr:
    common = dtypes.result_type(for_promotion(self), for_promotion(other))
    return loops.where(condition, as_expr(self, common), as_expr(other, common))


@op(
    "aten::where.self(Tensor condition, Tensor self, Tensor other) -> Tensor",
    "aten::where.ScalarOther(Tensor condition, Tensor self, Scalar other) -> Tensor",
    "aten::where.ScalarSelf(Tensor condition, Scalar self, Tensor other) -> Tensor",
    "aten::where.Scalar(Tensor condition, Scalar self, Scalar other) -> Tensor",
    kind=Kind.POINTWISE,
    grads={
        "self": passed,
        "other": lambda grad, condition: aten.where(condition, 0, grad),
    },
    order=layouts.elementwise,
    formula=_chosen,
)
def where(condition: Array, self: Array, other: Array) -> Array:
    if condition.dtype.char not in "?B":
        raise RuntimeError(
            "where expected condition to be a boolean tensor, "
            f"but got a tensor with dtype {dtypes.dtype_of(condition).title}"
        )
    if not (type(self) is type(other) is np.ndarray and self.dtype is other.dtype):
        common = dtypes.result_type(self, other)
        self, other = cast(self, common), cast(other, common)
    try:
        if condition.size > _MANY and condition.dtype.kind == "b" and self.dtype.kind == "f":
            if _is_zero(other):
                return _kept(self, condition)
            if _is_zero(self):
                return _kept(other, ~condition)
        return np.where(condition, self, other)
    except ValueError:
        check_broadcast(condition, self, other)
        raise


@composite("aten::where(Tensor condition) -> Tensor[]", tags={Tag.dynamic_output_shape})
def where_true(condition: Tensor) -> list[Tensor]:
    return list(aten.nonzero(condition if condition.ndim else condition.unsqueeze(0)).unbind(1))


@wrapper("where", function=False, method=True)
def where_method(self: Tensor, condition: Tensor, other: AnyTensor) -> AnyTensor:
    return aten.where(condition, self, other)


def _fill_value(value: Array, element: NumpyDtype) -> Array:
    if hasattr(value, "ndim"):
        if value.ndim:
            raise RuntimeError(
                "masked_fill only supports a 0-dimensional value tensor, "
                f"but got tensor with {value.ndim} dimension(s)."
            )
        value = value.item()
    if element.kind != "c" and not value.imag:
        value = value.real
    converted = np.array(value, element)
    if cmath.isinf(converted.item()) and cmath.isfinite(value):
        title = dtypes.from_numpy_dtype(element).title
        raise RuntimeError(f"value cannot be converted to type {title} without overflow")
    return converted


@op(
    "aten::masked_fill.Scalar(Tensor self, Tensor mask, Scalar value) -> Tensor",
    "aten::masked_fill.Tensor(Tensor self, Tensor mask, Tensor value) -> Tensor",
    kind=Kind.POINTWISE,
    formula=lambda self, mask, value: loops.where(mask, as_expr(value, self.dtype), self),
    inplace=True,
    grads={
        "self": lambda grad, mask: grad.masked_fill(mask, 0),
        "value": lambda grad, mask: passed(grad, mask),
    },
    order=layouts.row_major,
)
def masked_fill(self: Array, mask: Array, value: Array) -> Array:
    if mask.dtype.kind != "b":
        raise RuntimeError(
            "masked_fill only supports boolean masks, "
            f"but got mask with dtype {dtypes.dtype_of(mask).title}"
        )
    return where(mask, _fill_value(value, self.dtype), self)


def _between(self: Tensor, min: AnyTensor, max: AnyTensor) -> Tensor:
    if min is None or max is None:
        return self <= max if min is None else self >= min
    return (self >= min) & (self <= max)


def _clamped(self: Array, min: Array, max: Array) -> Array:
    if min is None and max is None:
        raise RuntimeError("torch.clamp: At least one of 'min' or 'max' must not be None")
    low = LOWEST[self.dtype] if min is None else min
    return clip(self, low, HIGHEST[self.dtype] if max is None else max)


def _to_self(grad: Tensor, self: Tensor, min: AnyTensor, max: AnyTensor) -> Tensor:
    return passed(grad, _between(self, min, max))


def _to_min(grad: Tensor, self: Tensor, min: Tensor, max: Tensor | None) -> Tensor:
    return passed(grad, self < min if max is None else (self < min) & (min < max))


def _to_max(grad: Tensor, self: Tensor, min: Tensor | None, max: Tensor) -> Tensor:
    return passed(grad, self > max if min is None else (self > max) | (max < min))


pointwise(
    "aten::clamp(Tensor self, Scalar? min=None, Scalar? max=None) -> Tensor",
    scalars=2,
    domain=Domain.REAL,
    grads={"self": _to_self},
)(_clamped)
pointwise(
    "aten::clamp.Tensor(Tensor self, Tensor? min=None, Tensor? max=None) -> Tensor",
    operands=3,
    domain=Domain.ORDERED,
    grads={"self": _to_self, "min": _to_min, "max": _to_max},
)(_clamped)


@pointwise(
    "aten::clamp_min(Tensor self, Scalar min) -> Tensor",
    "aten::clamp_min.Tensor(Tensor self, Tensor min) -> Tensor",
    operands=2,
    domain=Domain.ORDERED,
    grads={
        "self": lambda grad, self, min: passed(grad, self >= min),
        "min": lambda grad, self, min: passed(grad, self < min),
    },
)
def clamp_min(self: Array, min: Array, *, out: Array | None = None) -> Array:
    return clip(self, min, HIGHEST[self.dtype], out)


@pointwise(
    "aten::clamp_max(Tensor self, Scalar max) -> Tensor",
    "aten::clamp_max.Tensor(Tensor self, Tensor max) -> Tensor",
    operands=2,
    domain=Domain.ORDERED,
    grads={
        "self": lambda grad, self, max: passed(grad, self <= max),
        "max": lambda grad, self, max: passed(grad, self > max),
    },
)
def clamp_max(self: Array, max: Array, *, out: Array | None = None) -> Array:
    return clip(self, LOWEST[self.dtype], max, out)


def _shared(grad: Tensor, a: Tensor, b: Tensor, loses: Tensor) -> Tensor:
    """Equal operands get half each."""
    return aten.where(a == b, grad / 2, grad).masked_fill(loses, 0)


def _extrema(name: str, ufunc: np.ufunc, skipping: np.ufunc, beats: Kernel) -> None:
    """Declare `maximum` and `fmax`, or `minimum` and `fmin`."""

    def wins(self: Tensor, other: Tensor) -> Tensor:
        return beats(self, other) | (self == other) | other.isnan()

    def declare(name: str, ufunc: np.ufunc, **grads: Kernel) -> None:
        binary(name, of_two(ufunc), domain=Domain.ORDERED, inplace=False, grads=grads)

    for spelling in (f"{name}imum", f"{name}.other"):
        declare(
            spelling,
            ufunc,
            self=lambda grad, self, other: _shared(grad, self, other, beats(other, self)),
            other=lambda grad, self, other: _shared(grad, self, other, beats(self, other)),
        )
    declare(
        f"f{name}",
        skipping,
        self=lambda grad, self, other: passed(grad, wins(self, other)),
        other=lambda grad, self, other: passed(grad, ~wins(self, other)),
    )


_extrema("max", np.maximum, np.fmax, aten.gt)
_extrema("min", np.minimum, np.fmin, aten.lt)


def _finite(self: Expr, nan: float | None, posinf: float | None, neginf: float | None) -> Expr:
    if not dtypes.is_inexact(self.dtype):
        return self
    result, largest = self, np.nextafter(HIGHEST[self.dtype], ZERO[self.dtype])
    masks = self != self, self == HIGHEST[self.dtype], self == LOWEST[self.dtype]
    for mask, value, default in zip(masks, (nan, posinf, neginf), (0, largest, -largest)):
        result = loops.where(mask, as_expr(default if value is None else value, self.dtype), result)
    return result


@op(
    "aten::nan_to_num(Tensor self, float? nan=None, float? posinf=None, float? neginf=None)"
    " -> Tensor",
    inplace=True,
    grads={"self": lambda grad, self: grad * self.isfinite()},
    formula=_finite,
    order=layouts.elementwise,
)
def nan_to_num(self: Array, nan: float | None, posinf: float | None, neginf: float | None) -> Array:
    result = np.array(self)
    if dtypes.is_inexact(self.dtype):
        largest = np.nextafter(HIGHEST[self.real.dtype], ZERO[self.real.dtype])
        for part in (result.real, result.imag) if self.dtype.kind == "c" else (result,):
            masks = np.isnan(part), part == np.inf, part == -np.inf
            for mask, value, default in zip(masks, (nan, posinf, neginf), (0, largest, -largest)):
                part[mask] = default if value is None else value
    return result


synonym("aten::clamp", "aten::clip")

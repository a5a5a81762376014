"""Copying, converting and filling."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache, wraps
from typing import Any

import numpy as np

from embervm.ops.core import arrays, dtypes
from embervm.ops.core.dtypes import Array, Number, NumpyDtype, numpy_dtype
from embervm.ops.core.errors import require
from embervm.ops.core.tensor import Tensor
from embervm.ops.core.type_info import finfo
from embervm.ops.dispatch.functions import aten, wrapper
from embervm.ops.kernels.shape.views import UNCHANGED, expand
from embervm.ops.kernels.support.memory import (
    CHANNELS_LAST,
    copied,
    dimension_order,
    has_format,
    is_channels_last,
)
from embervm.ops.kernels.support.reducing import add_up, total, working
from embervm.ops.registry import table
from embervm.ops.registry.operator import Kernel, Kind, Operator, Tag, parameter_names
from embervm.ops.registry.table import composite, op
from embervm.ops.registry.variants import check_writable, in_place_variant
from embervm.ops.symbolic.dims import same
from embervm.ops.symbolic.loops import Expr, Update, View, as_expr

_SELF_OR_COPY = {Tag.may_return_input, Tag.may_copy}
_OVERWRITTEN = {"self": lambda grad: aten.zeros_like(grad)}


def _apart(index: Any, target: Array) -> Any:
    """NumPy checks indices before it writes, and not every version sees a write change them."""
    if isinstance(index, list):
        return [_apart(part, target) for part in index]
    return index.copy() if index is not None and np.may_share_memory(index, target) else index


def updating(*schemas: str, **facts: Any) -> Callable[[Kernel], Kernel]:
    """Declare `name_` from a kernel that writes into `self`, and `name` as the same on a copy.

    That copy is contiguous, unless the declaration has `order=layouts.preserved`.
    """

    def declare(update: Kernel) -> Kernel:
        names = parameter_names(update)[1:]
        at = next((at for at, name in enumerate(names) if name in ("index", "indices")), None)

        @wraps(update, assigned=())
        def in_place(self: Array, *args: object) -> Array:
            check_writable(self)
            if at is not None:
                args = (*args[:at], _apart(args[at], self), *args[at + 1 :])
            update(self, *args)
            return self

        @wraps(update, assigned=())
        def on_copy(self: Array, *args: object) -> Array:
            update(result := copied(self, None if "order" in facts else 0), *args)
            return result

        for schema in schemas:
            table.add(functional := Operator(schema, on_copy, **facts))
            table.add(replace(in_place_variant(functional), kernel=in_place, adapted=False))
        return update

    return declare


@cache
def _limits(element: NumpyDtype) -> tuple[float, float]:
    if dtypes.is_inexact(element):
        largest = finfo(dtypes.from_numpy_dtype(element)).max
        return -largest, largest
    if element.kind == "b":
        return -math.inf, math.inf
    info = np.iinfo(element)
    return info.min or -info.max, info.max  # a negative number wraps into an unsigned type


def as_element(value: Number, element: NumpyDtype) -> Number:
    """A number that NumPy can store as `element`, or an error if it does not fit."""
    if isinstance(value, complex):
        if element.kind in "cb":
            return value
        require(not value.imag, "a complex value cannot be converted to a real type")
        value = value.real
    low, high = _limits(element)
    if not low <= value <= high and (element.kind in "iu" or math.isfinite(value)):
        raise RuntimeError(f"value cannot be converted to type {element} without overflow")
    return int(value) % (high + 1) if element.kind == "u" else value


def convertible(array: Array, element: NumpyDtype) -> Array:
    """`array`, such that NumPy's cast to `element` gives what PyTorch's does."""
    if array.dtype.kind == "c" and element.kind not in "cb":
        array = array.real
    if element.itemsize == 1 and element in dtypes.FLOAT8 and array.dtype != element:
        array = array.astype(np.float32)
        if element.name == "float8_e4m3fn":  # which saturates
            return array.clip(*_limits(element))
        if element.name == "float8_e8m0fnu":  # which has neither a sign nor a zero
            return np.maximum(abs(array), 2.0**-127)
    return array


@op(
    "aten::clone(Tensor self, *, MemoryFormat? memory_format=None) -> Tensor",
    grads=UNCHANGED,
    formula=lambda self: self,
)
def clone(self: Array, memory_format: int | None) -> Array:
    return copied(self, memory_format)


@op(
    "aten::contiguous(Tensor(a) self, *, MemoryFormat memory_format=0) -> Tensor(a)",
    tags=_SELF_OR_COPY,
    grads=UNCHANGED,
    formula=lambda self: self,
)
def contiguous(self: Array, memory_format: int) -> Array:
    if memory_format == 0:
        return self if self.flags.c_contiguous else self.copy()
    if has_format(self, memory_format):
        return self
    require(memory_format != dtypes.preserve_format, "contiguous() cannot use preserve_format")
    return copied(self, memory_format)


_COPYING = "bool non_blocking=False, bool copy=False"
_FORMAT = "MemoryFormat? memory_format=None"
OPTIONS = "ScalarType? dtype=None, Layout? layout=None, Device? device=None, bool? pin_memory=None"


def _cast(self: Expr, dtype: int | None) -> Expr:
    return self if dtype is None else as_expr(self, numpy_dtype(dtype))


@op(
    *(
        f"aten::to.{overload}(Tensor(a) self, {parameters}) -> Tensor(a)"
        for overload, parameters in {
            "dtype": f"ScalarType dtype, {_COPYING}, {_FORMAT}",
            "device": f"Device device, ScalarType dtype, {_COPYING}, {_FORMAT}",
            "prim_dtype": f"ScalarType? dtype=None, {_COPYING}",
            "prim_Device": f"Device? device, ScalarType? dtype=None, {_COPYING}, *, {_FORMAT}",
            "prim_other": _COPYING,
            "dtype_layout": f"*, {OPTIONS}, {_COPYING}, {_FORMAT}",
        }.items()
    ),
    tags=_SELF_OR_COPY,
    grads=UNCHANGED,
    formula=_cast,
)
def to(
    self: Array,
    dtype: int | None = None,
    non_blocking: bool = False,
    copy: bool = False,
    memory_format: int | None = None,
) -> Array:
    element = self.dtype if dtype is None else numpy_dtype(dtype)
    if (
        element == self.dtype
        and not copy
        and (memory_format is None or _suits(self, memory_format))
    ):
        return self
    result = arrays.copy_as(convertible(self, element), element)
    if memory_format is None or memory_format == dtypes.preserve_format:
        return result
    return arrays.laid_out(result, dimension_order(result.ndim, memory_format))


def _suits(self: Array, memory_format: int) -> bool:
    """Whether `to` keeps a tensor: all that is not channels-last counts as contiguous."""
    if memory_format == dtypes.preserve_format:
        return True
    if not is_channels_last(self):
        return memory_format == dtypes.contiguous_format
    return len(CHANNELS_LAST.get(memory_format, ())) == self.ndim


@op(
    f"aten::to.other(Tensor(a) self, Tensor other, {_COPYING}, {_FORMAT}) -> Tensor(a)",
    tags=_SELF_OR_COPY,
    grads=UNCHANGED,
    formula=lambda self, other: as_expr(self, other.dtype),
)
def to_other(self: Array, other: Array, copy: bool, memory_format: int | None) -> Array:
    return to(self, dtypes.dtype_of(other), False, copy, memory_format)


@op(
    "aten::type_as(Tensor(a) self, Tensor other) -> Tensor(a)",
    tags=_SELF_OR_COPY,
    grads=UNCHANGED,
    formula=lambda self, other: as_expr(self, other.dtype),
)
def type_as(self: Array, other: Array) -> Array:
    return self if self.dtype is other.dtype else to(self, dtypes.dtype_of(other))


@op(
    f"aten::_to_copy(Tensor self, *, {OPTIONS}, bool non_blocking=False, {_FORMAT}) -> Tensor",
    grads=UNCHANGED,
    formula=_cast,
)
def to_copy(self: Array, dtype: int | None, memory_format: int | None) -> Array:
    return to(self, dtype, False, True, memory_format)


@op(
    "aten::cpu(Tensor(a) self) -> Tensor(a)",
    "aten::cuda(Tensor(a) self, Device? device=None, bool non_blocking=False) -> Tensor(a)",
    "aten::pin_memory(Tensor(a) self, Device? device=None) -> Tensor(a)",
    tags={Tag.may_return_input, Tag.never_raises},
    grads=UNCHANGED,
    formula=lambda self: self,
)
def on_cpu(self: Array) -> Array:
    return self


def _declare_cast(method: str, target: dtypes.dtype) -> None:
    @wrapper(method, function=False, method=True)
    def cast(self: Tensor, memory_format: int | None = None) -> Tensor:
        return aten.to(self, target, False, False, memory_format)

    @op(
        f"aten::_cast_{target.title}(Tensor(a) self, bool non_blocking=False) -> Tensor(a)",
        tags=_SELF_OR_COPY,
        grads=UNCHANGED,
        formula=lambda self: _cast(self, target),
    )
    def old_cast(self: Array) -> Array:
        return to(self, target)


for _method, _target in {
    "bool": dtypes.bool_,
    "byte": dtypes.uint8,
    "char": dtypes.int8,
    "short": dtypes.int16,
    "int": dtypes.int32,
    "long": dtypes.int64,
    "half": dtypes.float16,
    "bfloat16": dtypes.bfloat16,
    "float": dtypes.float32,
    "double": dtypes.float64,
    "cfloat": dtypes.complex64,
    "cdouble": dtypes.complex128,
}.items():
    _declare_cast(_method, _target)


@op(
    "aten::copy_(Tensor(a!) self, Tensor src, bool non_blocking=False) -> Tensor(a!)",
    grads={**_OVERWRITTEN, "src": lambda grad: grad},
    formula=lambda src: src,
)
def copy_(self: Array, src: Array, non_blocking: bool = False) -> Array:
    if 0 in self.strides or not self.flags.writeable:
        check_writable(self)
    if src.shape != self.shape:
        src = expand(src, self.shape)
    self[...] = src if src.dtype is self.dtype else convertible(src, self.dtype)
    return self


@composite("aten::copy(Tensor self, Tensor src, bool non_blocking=False) -> Tensor")
def copy(self: Tensor, src: Tensor) -> Tensor:
    return self.clone().copy_(src)


@op(
    "aten::fill_.Scalar(Tensor(a!) self, Scalar value) -> Tensor(a!)",
    "aten::zero_(Tensor(a!) self) -> Tensor(a!)",
    "aten::copy_.int(Tensor(a!) self, int other) -> Tensor(a!)",
    "aten::copy_.float(Tensor(a!) self, float other) -> Tensor(a!)",
    grads=_OVERWRITTEN,
    formula=lambda value: value,
)
def fill_(self: Array, value: Number = 0) -> Array:
    self[...] = as_element(value, self.dtype)
    return self


@op(
    "aten::fill_.Tensor(Tensor(a!) self, Tensor value) -> Tensor(a!)",
    grads={**_OVERWRITTEN, "value": lambda grad: grad},
    formula=lambda value: value,
)
def fill_from_tensor_(self: Array, value: Array) -> Array:
    require(not value.ndim, "fill_ only supports a 0-dimension value tensor")
    self[...] = convertible(value, self.dtype)
    return self


@composite(
    "aten::fill.Scalar(Tensor self, Scalar value) -> Tensor",
    "aten::fill.Tensor(Tensor self, Tensor value) -> Tensor",
)
def fill(self: Tensor, value: Tensor | Number) -> Tensor:
    return self.clone().fill_(value)


def _summed_to_size(self: Expr, size: list[int] | None) -> Expr:
    if size is None:
        return self
    wanted = [1] * (self.ndim - len(size)) + size
    summed = [
        dim
        for dim, (n, own) in enumerate(zip(wanted, self.shape))
        if not same(n, own) and (n == 1 or n != own)
    ]
    element = self.dtype if dtypes.is_inexact(self.dtype) or not summed else dtypes.int64.numpy
    return self.astype(dtypes.widened(element)).sum(summed, True).astype(element).reshape(size)


@op(
    "aten::sum_to_size(Tensor(a) self, SymInt[] size) -> Tensor(a)",
    "aten::_grad_sum_to_size(Tensor(a) self, int[]? size) -> Tensor(a)",
    tags=_SELF_OR_COPY,
    grads={"self": lambda grad, self_shape: grad.expand(self_shape)},
    formula=_summed_to_size,
)
def sum_to_size(self: Array, size: list[int] | None) -> Array:
    if size is None or (size and tuple(size) == self.shape):
        return self
    added = self.ndim - len(size)
    if added < 0 or any(n not in (1, own) for n, own in zip(size, self.shape[added:])):
        raise RuntimeError(f"size {size} is not expandable to size {list(self.shape)}.")
    summed = tuple(d for d in range(self.ndim) if d < added or size[d - added] == 1)
    if dtypes.is_inexact(self.dtype):
        sums = add_up(working(self), summed, True).astype(self.dtype, copy=False)
    else:
        sums = total(self, summed, np.int64, None, True)
    return np.asarray(sums, order="C").reshape(size)


def _declare_scatter(name: str, parameters: str) -> None:
    """A copy of `self` in which one view is replaced by `src`."""
    take = getattr(aten, name)
    schema = f"aten::{name}_scatter(Tensor self, Tensor src, {parameters}) -> Tensor"

    def formula(self: Expr, src: Expr, *args: object) -> Expr:
        (view,) = (each for each in table.overloads(f"aten::{name}") if each.kind is Kind.VIEW)
        part = (view.formula or view.kernel)(self, *args)
        assert isinstance(part, View)
        return Update(
            self, range(self.ndim), [part.rule], src.astype(self.dtype).broadcast_to(part.shape)
        )

    @composite(schema, adapted=True, formula=formula)
    def scatter(self: Tensor, src: Tensor, *args: Any) -> Tensor:
        part = take(result := self.clone(), *args)
        if part.shape != src.shape:
            raise RuntimeError(
                f"expected src to have a size equal to the slice of self. "
                f"src size = {list(src.shape)}, slice size = {list(part.shape)}"
            )
        part.copy_(src)
        return result


_declare_scatter("select", "int dim, SymInt index")
_declare_scatter("slice", "int dim=0, SymInt? start=None, SymInt? end=None, SymInt step=1")
_declare_scatter("diagonal", "int offset=0, int dim1=0, int dim2=1")

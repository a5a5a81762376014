"""Tensors made from a shape or a rule. Memory is never left unset: `empty` gives zeros."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from embervm.ops.core import arrays, dtypes
from embervm.ops.core.dtypes import Array, Number, NumpyDtype, numpy_dtype
from embervm.ops.core.errors import ArgumentValueError, require
from embervm.ops.kernels.shape.copies import OPTIONS, as_element, convertible
from embervm.ops.kernels.support.axes import existing_axis
from embervm.ops.kernels.support.memory import CHANNELS_LAST, copied, restride, span
from embervm.ops.registry.table import op
from embervm.ops.symbolic import loops
from embervm.ops.symbolic.dims import Dim, Scalar
from embervm.ops.symbolic.loops import Expr, Iota

_FORMATTED = f"{OPTIONS}, MemoryFormat? memory_format=None"


@op(
    f"aten::zeros(SymInt[] size, *, {OPTIONS}) -> Tensor",
    grads={},
    formula=lambda size, dtype: loops.full(size, 0, numpy_dtype(dtype)),
)
def zeros(
    size: Sequence[int],
    dtype: int | None,
    layout: object = None,
    device: object = None,
    pin_memory: object = None,
) -> Array:
    return np.zeros(size, numpy_dtype(dtype))


@op(
    f"aten::empty.memory_format(SymInt[] size, *, {_FORMATTED}) -> Tensor",
    grads={},
    formula=lambda size, dtype: loops.full(size, 0, numpy_dtype(dtype)),
)
def empty(size: Sequence[int], dtype: int | None, memory_format: int | None) -> Array:
    result = zeros(size, dtype)
    return copied(result, memory_format) if memory_format in CHANNELS_LAST else result


def filled(size: Sequence[int], value: Number, element: NumpyDtype) -> Array:
    result = np.empty(size, element)
    result.fill(as_element(value, element))
    return result


@op(
    f"aten::ones(SymInt[] size, *, {OPTIONS}) -> Tensor",
    grads={},
    formula=lambda size, dtype: loops.full(size, 1, numpy_dtype(dtype)),
)
def ones(size: Sequence[int], dtype: int | None) -> Array:
    return filled(size, 1, numpy_dtype(dtype))


def _full(size: Sequence[int], fill_value: Number, dtype: int | None) -> Expr:
    like = fill_value.example if isinstance(fill_value, Dim | Scalar) else fill_value
    return loops.full(size, fill_value, numpy_dtype(dtype, dtypes.number_dtype(like)))


@op(
    f"aten::full(SymInt[] size, Scalar fill_value, *, {OPTIONS}) -> Tensor", grads={}, formula=_full
)
def full(size: Sequence[int], fill_value: Number, dtype: int | None) -> Array:
    return filled(size, fill_value, numpy_dtype(dtype, dtypes.number_dtype(fill_value)))


@op(
    f"aten::scalar_tensor(Scalar s, *, {OPTIONS}) -> Tensor",
    grads={},
    formula=lambda s, dtype: loops.as_expr(s, numpy_dtype(dtype)),
)
def scalar_tensor(s: Number, dtype: int | None) -> Array:
    return filled((), s, numpy_dtype(dtype))


def _declare_constant(name: str, value: int | None) -> None:
    """`new_NAME` and `NAME_like`; without a value, the caller gives one."""
    given = "Scalar fill_value, " * (value is None)

    @op(
        f"aten::new_{name}(Tensor self, SymInt[] size, {given}*, {OPTIONS}) -> Tensor",
        grads={},
        formula=lambda self, size, dtype, fill_value: loops.full(
            size, fill_value, numpy_dtype(dtype, self.dtype)
        ),
    )
    def new(
        self: Array, size: list[int], dtype: int | None, fill_value: Number = value or 0
    ) -> Array:
        return filled(size, fill_value, numpy_dtype(dtype, self.dtype))

    @op(
        f"aten::{name}_like(Tensor self, {given}*, {_FORMATTED}) -> Tensor",
        grads={},
        formula=lambda self, dtype, fill_value: loops.full(
            self.shape, fill_value, numpy_dtype(dtype, self.dtype)
        ),
    )
    def like(
        self: Array, dtype: int | None, memory_format: int | None, fill_value: Number = value or 0
    ) -> Array:
        element = numpy_dtype(dtype, self.dtype)
        result = arrays.empty_like(self, element)
        result.fill(as_element(fill_value, element))
        return result if memory_format is None else copied(result, memory_format)


for _name, _value in {"empty": 0, "zeros": 0, "ones": 1, "full": None}.items():
    _declare_constant(_name, _value)


@op(f"aten::empty_strided(SymInt[] size, SymInt[] stride, *, {OPTIONS}) -> Tensor", grads={})
def empty_strided(size: list[int], stride: list[int], dtype: int | None) -> Array:
    return restride(zeros([max(span(size, stride) + 1, 0)], dtype), size, stride, 0)


@op(
    f"aten::new_empty_strided(Tensor self, SymInt[] size, SymInt[] stride, *, {OPTIONS}) -> Tensor",
    grads={},
)
def new_empty_strided(self: Array, size: list[int], stride: list[int], dtype: int | None) -> Array:
    return empty_strided(size, stride, dtypes.dtype_of(self) if dtype is None else dtype)


@op(f"aten::empty_permuted(SymInt[] size, int[] physical_layout, *, {OPTIONS}) -> Tensor", grads={})
def empty_permuted(size: list[int], physical_layout: list[int], dtype: int | None) -> Array:
    valid = sorted(physical_layout) == list(range(len(size)))
    require(valid, "physical_layout must name each dimension of size once")
    return zeros([size[dim] for dim in physical_layout], dtype).transpose(
        np.argsort(physical_layout).tolist()
    )


@op(
    f"aten::eye(SymInt n, *, {OPTIONS}) -> Tensor",
    f"aten::eye.m(SymInt n, SymInt m, *, {OPTIONS}) -> Tensor",
    grads={},
    formula=lambda n, dtype, m: (Iota(n)[:, None] == Iota(n if m is None else m)).astype(
        numpy_dtype(dtype)
    ),
)
def eye(n: int, dtype: int | None, m: int | None = None) -> Array:
    return np.eye(n, m, dtype=numpy_dtype(dtype))


def _check_range(start: float, end: float, step: float) -> None:
    require(step > 0 or step < 0, "step must be nonzero")
    if not (math.isfinite(start) and math.isfinite(end)):
        raise RuntimeError(f"unsupported range: {start} -> {end}")
    require((end - start) * step >= 0, "upper bound and lower bound inconsistent with step sign")


def _progression(start: float, step: float, count: int, element: NumpyDtype) -> Array:
    if element.kind in "iu":
        start, step = int(start), int(step)
    return (start + step * np.arange(count)).astype(element, copy=False)


def _counted(end: int, dtype: int | None, start: int, step: int) -> Expr:
    loops.require(all(isinstance(n, int | Dim) for n in (start, end, step)), "a range of floats")
    loops.require((end - start) * step >= 0, "a range that runs the wrong way")
    numbers = Iota((end - start + step - (1 if step > 0 else -1)) // step)
    numbers = numbers if step == 1 else numbers * step
    return (numbers + start).astype(numpy_dtype(dtype, dtypes.int64.numpy))


@op(
    f"aten::arange(Scalar end, *, {OPTIONS}) -> Tensor",
    f"aten::arange.start(Scalar start, Scalar end, *, {OPTIONS}) -> Tensor",
    f"aten::arange.start_step(Scalar start, Scalar end, Scalar step=1, *, {OPTIONS}) -> Tensor",
    grads={},
    formula=_counted,
)
def arange(end: float, dtype: int | None, start: float = 0, step: float = 1) -> Array:
    whole = isinstance(start + end + step, int)
    element = numpy_dtype(dtype, dtypes.int64.numpy if whole else None)
    _check_range(start, end, step)
    require(element.kind not in "bc", "arange is not implemented for bool and complex types")
    if whole or element == np.int64:
        if not int(step):
            raise ArgumentValueError("step must be nonzero")
        return np.arange(int(start), int(end), int(step)).astype(element, copy=False)
    return _progression(start, step, math.ceil((end - start) / step), element)


@op(f"aten::range.step(Scalar start, Scalar end, Scalar step=1, *, {OPTIONS}) -> Tensor", grads={})
def closed_range(start: float, end: float, step: float, dtype: int | None) -> Array:
    _check_range(start, end, step)
    return _progression(start, step, int((end - start) / step + 1), numpy_dtype(dtype))


@op("aten::_dim_arange(Tensor like, int dim) -> Tensor", grads={})
def dim_arange(like: Array, dim: int) -> Array:
    return np.arange(like.shape[existing_axis(dim, like.ndim)])


def _spaced_schemas(name: str, more: str = "") -> list[str]:
    return [
        f"aten::{name}{'' if a == b == 'Scalar' else f'.{a}_{b}'}"
        f"({a} start, {b} end, int steps, {more}*, {OPTIONS}) -> Tensor"
        for a in ("Scalar", "Tensor")
        for b in ("Scalar", "Tensor")
    ]


def _ends(
    first: Array | Number, last: Array | Number, dtype: int | None
) -> tuple[Number, Number, NumpyDtype]:
    require(np.ndim(first) == np.ndim(last) == 0, "start and end must be 0-dimensional")
    start, end = np.asarray(first).item(), np.asarray(last).item()
    element = numpy_dtype(dtype, dtypes.number_dtype(1.0 + start + end))
    fits = element.kind == "c" or not isinstance(start + end, complex)
    require(fits, "a complex start or end needs a complex dtype")
    return (int(start), int(end), element) if element.kind in "iu" else (start, end, element)


def _spaced(start: Number, end: Number, steps: int) -> Array:
    """Each half is counted from its own end, so that both ends are exact."""
    require(steps >= 0, "number of steps must be non-negative")
    index, step = np.arange(steps), (end - start) / max(steps - 1, 1)
    return np.where(
        index < max(steps // 2, 1), start + step * index, end - step * (steps - 1 - index)
    )


@op(*_spaced_schemas("linspace"), grads={})
def linspace(start: Number, end: Number, steps: int, dtype: int | None) -> Array:
    start, end, element = _ends(start, end, dtype)
    return _spaced(start, end, steps).astype(element)


@op(*_spaced_schemas("logspace", "float base=10., "), grads={})
def logspace(start: Number, end: Number, steps: int, base: float, dtype: int | None) -> Array:
    start, end, element = _ends(start, end, dtype)
    return convertible(base ** _spaced(start, end, steps), element).astype(element)


def _declare_triangle_indices(name: str, upper: bool) -> None:
    @op(f"aten::{name}(int row, int col, int offset=0, *, {OPTIONS}) -> Tensor", grads={})
    def indices(row: int, col: int, offset: int, dtype: int | None) -> Array:
        require(row >= 0 and col >= 0, "row and col must be non-negative")
        inside = np.tri(row, col, offset - upper, bool) ^ upper
        return np.array(inside.nonzero(), numpy_dtype(dtype, dtypes.int64.numpy))


_declare_triangle_indices("tril_indices", upper=False)
_declare_triangle_indices("triu_indices", upper=True)

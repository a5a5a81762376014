"""Tensors made from data: numbers, nested sequences, NumPy arrays and other tensors."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from embervm.ops.core import dtypes, pytorch
from embervm.ops.core.dtypes import Array, NumpyDtype, numpy_dtype
from embervm.ops.core.errors import ArgumentTypeError, ArgumentValueError
from embervm.ops.core.limits import checkpoint
from embervm.ops.core.modes import state
from embervm.ops.core.tensor import Tensor, adopt, box, tensors_in
from embervm.ops.dispatch.functions import FUNCTION_WRAPPERS, OpFunction, aten, wrapper
from embervm.ops.kernels.shape.copies import as_element, to
from embervm.ops.kernels.shape.views import UNCHANGED
from embervm.ops.registry.operator import Tag
from embervm.ops.registry.table import op, primitive

_NUMBERS = {bool, int, float, complex}
_PLACED = "*, ScalarType? dtype=None, Device? device=None"


def _plain(data: object, found: set[NumpyDtype]) -> object:
    """`data` as NumPy can read it. The types of its numbers are added to `found`."""
    if isinstance(data, list | tuple | range):
        checkpoint(data)
        kinds = set(map(type, data))
        if not kinds <= _NUMBERS:
            return [_plain(item, found) for item in data]
        found.update(dtypes.number_dtype(kind()) for kind in kinds)
    elif isinstance(data, Tensor):
        if data._array.size != 1:
            raise ArgumentValueError("only one element tensors can be converted to Python scalars")
        found.add(data._array.dtype)
        return data._array.item()
    elif isinstance(data, np.ndarray | np.generic):
        found.add(dtypes.from_numpy_dtype(data.dtype.newbyteorder("=")).numpy)
    elif isinstance(data, int | float | complex):
        found.add(dtypes.number_dtype(data))
    else:
        error = ArgumentTypeError if isinstance(data, str) else RuntimeError
        raise error(f"Could not infer dtype of {type(data).__name__}")
    return data


def _check_fit(numbers: Array, element: NumpyDtype) -> None:
    """Arrays are cast as by `to`, but numbers that were written out must keep their value."""
    if numbers.dtype.kind == "c" and element.kind not in "cb":
        raise ArgumentTypeError("must be real number, not complex")
    if element.kind in "iu" and numbers.dtype != element:
        for extreme in (numbers.min(), numbers.max()):
            as_element(np.asarray(extreme).item(), element)


def _declare_typed_list(item: str, depth: int, otherwise: dtypes.dtype) -> None:
    """Only its static type tells what an empty list holds."""
    signature = f"{item}{'_list' * depth}({item}{'[]' * depth} data, {_PLACED}) -> Tensor"

    @op(f"aten::tensor.{signature}", f"aten::as_tensor.{signature}", grads={})
    def typed(data: list[object], dtype: int | None, device: object = None) -> Array:
        array = tensor(data, dtype) if depth > 1 else to(np.array(data, otherwise.numpy), dtype)
        return array.astype(otherwise.numpy) if dtype is None and not array.size else array


for _depth in (1, 2, 3):
    _declare_typed_list("int", _depth, dtypes.int64)
    _declare_typed_list("bool", _depth, dtypes.bool_)


@op(
    *(
        f"aten::{name}.{overload}({parameter}, {_PLACED}) -> Tensor"
        for name in ("tensor", "as_tensor")
        for overload, parameter in {
            **{number: f"{number} t" for number in ("float", "int", "bool", "complex")},
            "list": "t[] data",
            "any": "Any data",
        }.items()
    ),
    f"aten::tensor.Tensor(Tensor data, {_PLACED}) -> Tensor",
    grads={},
)
def tensor(data: object, dtype: int | None, device: object = None) -> Array:
    found: set[NumpyDtype] = set()
    plain = _plain(data._array if isinstance(data, Tensor) else data, found)
    element = numpy_dtype(dtype, reduce(dtypes.promote_types, found) if found else None)
    try:
        array = np.array(plain, order="C")
    except ValueError:
        raise ArgumentValueError("expected sequences of equal length at each dimension") from None
    if array.size and not isinstance(data, Tensor | np.ndarray):
        _check_fit(array, element)
    return to(array, dtypes.from_numpy_dtype(element))


@op(
    f"aten::as_tensor(Tensor(a) data, {_PLACED}) -> Tensor(a)",
    tags={Tag.may_return_input, Tag.may_copy},
    grads=UNCHANGED,
    formula=lambda self, dtype: self.astype(dtypes.numpy_dtype(dtype, self.dtype)),
)
def as_tensor(self: Array, dtype: int | None, device: object = None) -> Array:
    return to(self, dtype)


@primitive(
    f"aten::tensor.leaf(Any data, {_PLACED}, bool requires_grad) -> Tensor", tags={Tag.autograd}
)
def leaf(
    data: object,
    dtype: int | None = None,
    device: object = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> Tensor:
    result = box(tensor(pytorch.memory_of(data) if pytorch.is_tensor(data) else data, dtype))
    if state.tracer:
        result = _assembled(data, result.dtype)
    return aten.requires_grad_(result) if requires_grad else result


def _assembled(data: Any, dtype: dtypes.dtype) -> Tensor:
    """A new tensor made by operators, so that a trace follows the tensors in `data`."""
    if isinstance(data, Tensor):
        return aten.to(aten.detach(data), dtype, copy=True)
    if not tensors_in(data):
        return aten.clone(box(tensor(data, dtype)))
    items = [aten.reshape(item, []) if isinstance(item, Tensor) else item for item in data]
    return aten.stack([_assembled(item, dtype) for item in items])


def _shared(data: object, dtype: int | None = None, device: object = None) -> Tensor:
    if pytorch.is_tensor(data):
        from embervm.ops.autograd.pytorch_tensors import borrow  # not for `import embervm` to pay

        data = borrow(data)
    if isinstance(data, Tensor | np.ndarray):
        return aten.to(data if isinstance(data, Tensor) else adopt(data), dtype)
    return leaf(data, dtype=dtype)


class _FromData(OpFunction):
    """Scripts see the overloads. Python skips them, as they would make NumPy's numbers plain."""

    def __init__(self, name: str, python: Callable[..., Tensor]) -> None:
        super().__init__(name)
        self._python = python

    @np.errstate(all="ignore")
    def __call__(self, /, *args: object, **keywords: object) -> Tensor:
        return self._python(*args, **keywords)


_tensor = FUNCTION_WRAPPERS["tensor"] = _FromData("aten::tensor", leaf)
FUNCTION_WRAPPERS["as_tensor"] = _FromData("aten::as_tensor", _shared)


@wrapper("new_tensor", function=False, method=True)
def new_tensor(
    self: Tensor,
    data: Any,
    dtype: int | None = None,
    device: Any = None,
    requires_grad: bool = False,
) -> Tensor:
    result: Tensor = _tensor(data, dtype=self.dtype if dtype is None else dtype)
    if requires_grad:
        return result.requires_grad_()
    return result


@primitive("prim::nested_list(Tensor self) -> Any")
def nested_list(self: Tensor) -> Any:
    return self.tolist()

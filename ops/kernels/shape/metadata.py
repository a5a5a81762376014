"""What a tensor says about itself, and the conversions between tensors and numbers."""

from __future__ import annotations

from typing import Any, NoReturn, cast

import numpy as np

from embervm.ops.core import arrays, dtypes, layouts
from embervm.ops.core.arrays import element_strides
from embervm.ops.core.dtypes import Array, Number, numpy_dtype
from embervm.ops.core.errors import ArgumentTypeError, require
from embervm.ops.core.tensor import Tensor, item, truth
from embervm.ops.dispatch.functions import wrapper
from embervm.ops.kernels.support.axes import existing_axis
from embervm.ops.kernels.support.memory import (
    CHANNELS_LAST,
    has_format,
    is_channels_last,
    storage_offset,
)
from embervm.ops.registry.operator import Kind, Tag
from embervm.ops.registry.table import expressions, op, primitive, synonym
from embervm.ops.symbolic.dims import Dim
from embervm.ops.symbolic.loops import as_expr


def _no_length() -> NoReturn:
    raise ArgumentTypeError("len() of a 0-d tensor")


_expression = expressions(
    {
        "CPU": dtypes.CPU,
        "device": dtypes.device,
        "device_index": vars(dtypes.device)["index"].__get__,
        "device_type": vars(dtypes.device)["type"].__get__,
        "dtype_of": dtypes.dtype_of,
        "element_strides": element_strides,
        "existing_axis": existing_axis,
        "has_format": has_format,
        "is_floating": dtypes.is_floating,
        "item": item,
        "no_length": _no_length,
        "storage_offset": storage_offset,
        "truth": truth,
    }
)

for _schema, _text in {
    "aten::size(Tensor self) -> int[]": "[*self.shape]",
    "prim::shape(Tensor self) -> int[]": "[*self.shape]",
    "aten::dim(Tensor self) -> int": "self.ndim",
    "aten::numel(Tensor self) -> int": "self.size",
    "aten::stride(Tensor self) -> int[]": "element_strides(self)",
    "aten::storage_offset(Tensor self) -> int": "storage_offset(self)",
    "aten::element_size(Tensor self) -> int": "self.itemsize",
    "aten::get_device(Tensor self) -> int": "-1",
    "aten::is_floating_point(Tensor self) -> bool": "is_floating(self.dtype)",
    "aten::is_complex(Tensor self) -> bool": "self.dtype.kind == 'c'",
    "aten::is_signed(Tensor self) -> bool": "self.dtype.kind not in 'ub'",
    "aten::is_conj(Tensor self) -> bool": "False",
    "aten::is_neg(Tensor self) -> bool": "False",
    "aten::_is_zerotensor(Tensor self) -> bool": "False",
    "aten::is_distributed(Tensor self) -> bool": "False",
    "aten::dense_dim(Tensor self) -> int": "self.ndim",
    "aten::sparse_dim(Tensor self) -> int": "0",
    "aten::is_pinned(Tensor self) -> bool": "False",
    "aten::is_same_size(Tensor self, Tensor other) -> bool": "self.shape == other.shape",
    "aten::is_contiguous(Tensor self) -> bool": "self.flags.c_contiguous",
    "aten::is_contiguous.memory_format(Tensor self, MemoryFormat memory_format) -> bool": (
        "has_format(self, memory_format)"
    ),
    "prim::dtype(Tensor a) -> ScalarType": "int(dtype_of(a))",
    "prim::device(Tensor a) -> Device": "CPU",
    "prim::layout(Tensor a) -> Layout": "0",
    "prim::itemsize(Tensor a) -> int": "a.itemsize",
    "prim::nbytes(Tensor a) -> int": "a.nbytes",
    "prim::is_cpu(Tensor a) -> bool": "True",
    **{
        f"prim::is_{kind}(Tensor a) -> bool": "False"
        for kinds in ("cuda ipu maia meta mps mtia vulkan xla xpu", "mkldnn nested")
        for kind in kinds.split()
    },
    "prim::is_quantized(Tensor a) -> bool": "a.dtype.names is not None",
    "prim::is_sparse(Tensor a) -> bool": "False",
    "prim::is_sparse_csr(Tensor a) -> bool": "False",
}.items():
    _expression(_schema, _text, kind=Kind.OPAQUE, tags={Tag.never_raises})

for _schema, _text in {
    "aten::size.int(Tensor self, int dim) -> int": (
        "self.shape[dim if -self.ndim <= dim < self.ndim else existing_axis(dim, self.ndim)]"
    ),
    "aten::stride.int(Tensor self, int dim) -> int": (
        "element_strides(self)[existing_axis(dim, self.ndim)]"
    ),
    "aten::len.Tensor(Tensor t) -> int": "len(t) if t.ndim else no_length()",
    "aten::item(Tensor self) -> Scalar": "item(self)",
    "aten::is_nonzero(Tensor self) -> bool": "truth(self)",
    "aten::Bool.Tensor(Tensor a) -> bool": "truth(a)",
}.items():
    _expression(_schema, _text, kind=Kind.OPAQUE)

_expression("aten::device(str a) -> Device", "device(a)")
_expression("aten::device.with_index(str type, int index) -> Device", "device(type, index)")
# After a false cast, `self.type` could be a tensor's method, and `self.index` a list's.
_expression("prim::type(Device self) -> str", "device_type(self)", tags={Tag.never_raises})
_expression("prim::index(Device self) -> int?", "device_index(self)", tags={Tag.never_raises})
synonym("aten::dim", "aten::ndimension")
synonym("aten::numel", "aten::nelement", "aten::sym_numel")
synonym("aten::size", "aten::sym_size")
synonym("aten::stride", "aten::sym_stride")


@op("aten::is_set_to(Tensor self, Tensor tensor) -> bool")
def is_set_to(self: Array, tensor: Array) -> bool:
    same_place = self.ctypes.data == tensor.ctypes.data and self.shape == tensor.shape
    return same_place and element_strides(self) == element_strides(tensor)


@op("aten::is_non_overlapping_and_dense(Tensor self) -> bool")
def is_dense(self: Array) -> bool:
    geometry = arrays.geometry_of(self)
    return layouts.is_dense(geometry, layouts.preserved(self.shape, geometry))


@op("aten::is_strides_like_format(Tensor self, MemoryFormat memory_format) -> bool")
def suggests_format(self: Array, memory_format: int) -> bool:
    return len(CHANNELS_LAST.get(memory_format, ())) == self.ndim and is_channels_last(self)


@primitive("aten::data_ptr(Tensor self) -> int")
def data_ptr(self: Tensor) -> int:
    return int(self._array.ctypes.data) if self._array.size else 0


@wrapper("is_tensor")
def is_tensor(obj: Any) -> bool:
    return isinstance(obj, Tensor)


@op("aten::Float.Tensor(Tensor a) -> float")
def to_float(a: Array) -> float:
    value = item(a)
    if type(value) is complex:
        require(not value.imag, "value cannot be converted to type double without overflow")
    return float(value.real)


@op("aten::Int.Tensor(Tensor a) -> int")
def to_int(a: Array) -> int:
    value = item(a)
    if isinstance(value, Dim):  # traced code keeps its sizes in tensors
        return cast(int, value)
    if not -(2**63) <= value.real < 2**63 or value.imag:
        raise RuntimeError("value cannot be converted to type int64_t without overflow")
    return int(value.real)


@op("aten::ScalarImplicit(Tensor a) -> Scalar")
def implicit_number(a: Array) -> Number:
    require(not a.ndim, "Cannot input a tensor of dimension other than 0 as a scalar argument")
    return item(a)


@op("aten::FloatImplicit(Tensor a) -> float")
def implicit_float(a: Array) -> float:
    implicit_number(a)
    return to_float(a)


@op("aten::ComplexImplicit(Tensor a) -> complex")
def implicit_complex(a: Array) -> complex:
    return complex(implicit_number(a))


@op("aten::_tensor_to_list(Tensor self) -> int[]")
def tensor_to_list(self: Array) -> list[int]:
    require(self.ndim == 1 and self.dtype.kind == "i", "expected a vector of integers")
    return list(self.tolist())


@op("aten::_list_to_tensor(int[] self) -> Tensor")
def list_to_tensor(self: list[int]) -> Array:
    return np.array(self, np.int32)


@op("aten::IntImplicit(Tensor a) -> int")
def implicit_int(a: Array) -> int:
    value = implicit_number(a)
    if not isinstance(value, int | Dim):
        raise RuntimeError(f"Cannot input a tensor of type {a.dtype} as an integral argument")
    return +value


@op(
    "aten::Complex.Tensor(Tensor a) -> complex",
    "aten::Complex.Tensor_Tensor(Tensor a, Tensor b) -> complex",
    *(f"aten::Complex.Tensor_{t}(Tensor x, {t} y) -> complex" for t in ("float", "int", "bool")),
    *(f"aten::Complex.{t}_Tensor({t} x, Tensor y) -> complex" for t in ("float", "int", "bool")),
)
def to_complex(a: Array | Number, b: Array | Number = 0) -> complex:
    return complex(item(np.asarray(a)), item(np.asarray(b)))


@op(
    "prim::NumToTensor.Scalar(Scalar a) -> Tensor",
    "prim::NumToTensor.bool(bool a) -> Tensor",
    tags={Tag.never_raises},
    grads={},
    formula=lambda a: as_expr(a),
)
def number_to_tensor(a: Number) -> Array:
    return np.array(a)


@op("aten::_shape_as_tensor(Tensor self) -> Tensor", grads={})
def shape_as_tensor(self: Array) -> Array:
    return np.array(self.shape, np.int64)


@op(
    "aten::result_type.Tensor(Tensor tensor, Tensor other) -> ScalarType",
    "aten::result_type.Scalar(Tensor tensor, Scalar other) -> ScalarType",
    "aten::result_type.Scalar_Tensor(Scalar scalar, Tensor tensor) -> ScalarType",
    "aten::result_type.Scalar_Scalar(Scalar scalar1, Scalar scalar2) -> ScalarType",
)
def result_type(first: Array | Number, second: Array | Number) -> int:
    # Specialised code passes stand-ins for arrays, so only a dtype and a rank are read.
    operands = (
        side if isinstance(side, int | float | complex) else np.empty([0] * side.ndim, side.dtype)
        for side in (first, second)
    )
    return int(dtypes.from_numpy_dtype(dtypes.result_type(*operands)))


@op("aten::promote_types(ScalarType type1, ScalarType type2) -> ScalarType")
def promote_types(type1: int, type2: int) -> int:
    common = dtypes.promote_types(numpy_dtype(type1), numpy_dtype(type2))
    return int(dtypes.from_numpy_dtype(common))


@op("aten::can_cast(ScalarType from_, ScalarType to) -> bool")
def can_cast(from_: int, to: int) -> bool:
    return dtypes.can_cast(numpy_dtype(from_), numpy_dtype(to))

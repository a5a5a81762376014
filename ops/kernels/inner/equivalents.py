"""Operators that are another one under a different name, or a line of others."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping

from embervm.ops.core import dtypes
from embervm.ops.core.errors import require
from embervm.ops.core.tensor import Tensor
from embervm.ops.dispatch.functions import aten
from embervm.ops.kernels.shape.copies import OPTIONS
from embervm.ops.registry.operator import Heap, Tag
from embervm.ops.registry.table import composite, primitive, synonym

_PAIR = "(Tensor, Tensor)"
_PAD_MODES = ("reflect", "replicate", "circular", "constant")


def declare(equivalents: Mapping[str, Callable[..., object]], **facts: object) -> None:
    """Each function takes the arguments of its schema, in order."""
    for schema, function in equivalents.items():
        composite(f"aten::{schema}", adapted=True, **facts)(function)


for _name, _others in {
    "conj": "_conj",
    "conj_physical": "_conj_physical",
    "logcumsumexp": "_logcumsumexp",
    "linalg_eigvals": "_linalg_eigvals",
    "stack": "_stack",
    "index_put": "_unsafe_index_put",
    "pin_memory": "_pin_memory",
    "_infer_size": "broadcast_shapes",
    "as_strided_copy": "_reshape_alias_copy",
    "view_copy": "_reshape_copy",
}.items():
    synonym(f"aten::{_name}", f"aten::{_others}")
synonym("prim::data", "aten::data")
synonym("quantized::batch_norm2d", "aten::quantized_batch_norm")

# Casts that may change nothing


def _autocast(self: Tensor, enabled: bool, sources: tuple[int, ...], target: int) -> Tensor:
    return self.to(target) if enabled and self.dtype in sources else self


_ENABLED = "Tensor(a) self, bool cuda_enabled, bool cpu_enabled"
declare(
    {
        "lift_fresh(Tensor(a) self) -> Tensor(a)": lambda self: self,
        "lift(Tensor(a) self) -> Tensor(a)": lambda self: self,
        "to_dense(Tensor(a) self, ScalarType? dtype=None, *, bool? masked_grad=None)"
        " -> Tensor(a)": lambda self, dtype, _: self if dtype is None else self.to(dtype),
        f"_autocast_to_reduced_precision({_ENABLED}, ScalarType cuda_dtype, ScalarType cpu_dtype)"
        " -> Tensor(a)": lambda self, _, enabled, __, dtype: _autocast(
            self, enabled, (dtypes.float32,), dtype
        ),
        f"_autocast_to_full_precision({_ENABLED}) -> Tensor(a)": lambda self, _, enabled: _autocast(
            self, enabled, (dtypes.float16, dtypes.bfloat16), dtypes.float32
        ),
    },
    tags={Tag.may_return_input, Tag.may_copy},
)

# Fused arithmetic


def _add_relu(self: Tensor, other: Tensor | float, alpha: float) -> Tensor:
    return self.add(other, alpha=alpha).relu()


def _addmm_activation(
    self: Tensor, mat1: Tensor, mat2: Tensor, beta: float, alpha: float, use_gelu: bool
) -> Tensor:
    total = self.addmm(mat1, mat2, beta=beta, alpha=alpha)
    return total.gelu() if use_gelu else total.relu()


def _scaled_mm(
    self: Tensor,
    mat2: Tensor,
    scale_a: Tensor,
    scale_b: Tensor,
    bias: Tensor | None,
    scale_result: Tensor | None,
    out_dtype: int | None,
    use_fast_accum: bool,
) -> Tensor:
    product = (self.float() * scale_a) @ (mat2.float() * scale_b)
    product = product if bias is None else product + bias
    product = product if scale_result is None else product / scale_result
    return product.to(self.dtype if out_dtype is None else out_dtype)


def _trilinear(
    i1: Tensor,
    i2: Tensor,
    i3: Tensor,
    expand1: list[int],
    expand2: list[int],
    expand3: list[int],
    sumdim: list[int],
    unroll_dim: int,
) -> Tensor:
    """One `einsum`, in which each factor lacks the dimensions that it would be expanded by."""
    rank = i1.ndim + len(expand1)
    *inputs, output = (
        "".join(chr(ord("a") + dim) for dim in range(rank) if not {dim, dim - rank} & set(lacking))
        for lacking in (expand1, expand2, expand3, sumdim)
    )
    return aten.einsum(f"{','.join(inputs)}->{output}", [i1, i2, i3])


declare(
    {
        "_add_relu.Tensor(Tensor self, Tensor other, *, Scalar alpha=1) -> Tensor": _add_relu,
        "_add_relu.Scalar(Tensor self, Scalar other, Scalar alpha=1) -> Tensor": _add_relu,
    },
    inplace=True,
)
declare(
    {
        "_addmm_activation(Tensor self, Tensor mat1, Tensor mat2, *, Scalar beta=1, "
        "Scalar alpha=1, bool use_gelu=False) -> Tensor": _addmm_activation,
        "_scaled_mm(Tensor self, Tensor mat2, Tensor scale_a, Tensor scale_b, Tensor? bias=None, "
        "Tensor? scale_result=None, ScalarType? out_dtype=None, bool use_fast_accum=False)"
        " -> Tensor": _scaled_mm,
        "_trilinear(Tensor i1, Tensor i2, Tensor i3, int[] expand1, int[] expand2, int[] expand3, "
        "int[] sumdim, int unroll_dim=1) -> Tensor": _trilinear,
        # Doubles hold these sums exactly, and their product is BLAS's.
        "_int_mm(Tensor self, Tensor mat2) -> Tensor": (
            lambda self, mat2: self.double().mm(mat2.double()).int()
        ),
        "_weight_int8pack_mm(Tensor self, Tensor mat2, Tensor scales) -> Tensor": (
            lambda self, mat2, scales: (self.float().mm(mat2.float().t()) * scales).to(self.dtype)
        ),
        "_saturate_weight_to_fp16(Tensor weight) -> Tensor": lambda w: w.clamp(-65504, 65504),
        "_euclidean_dist(Tensor x1, Tensor x2) -> Tensor": lambda x1, x2: aten.cdist(x1, x2, 2, 1),
        f"_aminmax(Tensor self) -> {_PAIR}": lambda self: tuple(self.aminmax()),
        f"_aminmax.dim(Tensor self, int dim, bool keepdim=False) -> {_PAIR}": (
            lambda self, dim, keepdim: tuple(self.aminmax(dim=dim, keepdim=keepdim))
        ),
        "_is_all_true(Tensor self) -> Tensor": lambda self: self.all(),
        "_is_any_true(Tensor self) -> Tensor": lambda self: self.any(),
        "linalg__powsum(Tensor self, Scalar ord=2, int[1]? dim=None, bool keepdim=False, *, "
        "ScalarType? dtype=None) -> Tensor": lambda self, ord, dim, keepdim, dtype: (
            self.to_dense(dtype).abs().pow(ord).sum(dim, keepdim)
        ),
    }
)

# Copies and shapes


def _chunk_cat(tensors: list[Tensor], dim: int, num_chunks: int) -> Tensor:
    pieces = []
    for tensor in tensors:
        at = dim % tensor.ndim
        amounts = [0, 0] * (tensor.ndim - at - 1) + [0, -tensor.size(at) % num_chunks]
        padded = aten.constant_pad_nd(tensor, amounts)
        pieces.append(padded.reshape([*tensor.shape[:at], num_chunks, -1]))
    return aten.cat(pieces, -1)


def _masked_index(self: Tensor, mask: Tensor, indices: list[Tensor | None], fill: float) -> Tensor:
    return aten.index(self, _clamped(self, indices)).masked_fill(~mask, fill)


def _clamped(self: Tensor, indices: list[Tensor | None]) -> list[Tensor | None]:
    return [None if i is None else i.clamp(-n, n - 1) for i, n in zip(indices, self.shape)]


_FORMAT = "*, MemoryFormat? memory_format=None) -> Tensor"
declare(
    {
        "_conj_copy(Tensor self) -> Tensor": lambda self: self.conj().clone(),
        "_lazy_clone(Tensor self) -> Tensor": lambda self: self.clone(),
        "_neg_view(Tensor self) -> Tensor": lambda self: -self,
        "_neg_view_copy(Tensor self) -> Tensor": lambda self: -self,
        "zero(Tensor self) -> Tensor": lambda self: self.clone().zero_(),
        f"resize(Tensor self, SymInt[] size, {_FORMAT}": (
            lambda self, size, format: self.clone().resize_(size, memory_format=format)
        ),
        f"resize_as(Tensor self, Tensor the_template, {_FORMAT}": (
            lambda self, other, format: self.clone().resize_as_(other, memory_format=format)
        ),
        "embedding_renorm(Tensor self, Tensor indices, float max_norm, float norm_type)"
        " -> Tensor": lambda self, *rest: aten.embedding_renorm_(self.clone(), *rest),
        "_index_put_impl(Tensor self, Tensor?[] indices, Tensor values, bool accumulate=False, "
        "bool unsafe=False) -> Tensor": lambda self, *rest: self.index_put(*rest[:-1]),
        "_unsafe_masked_index(Tensor self, Tensor mask, Tensor?[] indices, Scalar fill)"
        " -> Tensor": _masked_index,
        "_unsafe_masked_index_put_accumulate(Tensor self, Tensor mask, Tensor?[] indices, "
        "Tensor values) -> Tensor": lambda self, mask, indices, values: self.index_put(
            _clamped(self, indices), values.masked_fill(~mask, 0), True
        ),
        "_chunk_cat(Tensor[] tensors, int dim, int num_chunks) -> Tensor": _chunk_cat,
        "_pad_enum(Tensor self, SymInt[] pad, int mode, float? value=None) -> Tensor": (
            lambda self, pad, mode, value: aten.pad(self, pad, _PAD_MODES[mode], value)
        ),
        f"_efficientzerotensor(SymInt[] size, *, {OPTIONS}) -> Tensor": (
            lambda size, dtype, *place: aten.zeros(size, dtype=dtype)
        ),
        "flatten_dense_tensors(Tensor[] tensors) -> Tensor": (
            lambda tensors: aten.cat([tensor.flatten() for tensor in tensors])
        ),
    }
)


@composite("aten::unflatten_dense_tensors(Tensor(a) flat, Tensor[] tensors) -> Tensor(a)[]")
def unflatten_dense_tensors(flat: Tensor, tensors: list[Tensor]) -> list[Tensor]:
    sizes = [math.prod(tensor.shape) for tensor in tensors]
    pieces = flat.narrow(0, 0, sum(sizes)).split(sizes)
    return [piece.view(tensor.shape) for piece, tensor in zip(pieces, tensors)]


@composite(
    "aten::_reshape_from_tensor(Tensor(a) self, Tensor shape) -> Tensor(a)",
    tags={Tag.may_copy, Tag.dynamic_output_shape},
)
def reshape_from_tensor(self: Tensor, shape: Tensor) -> Tensor:
    return self.reshape(shape.tolist())


# Checks


@primitive(
    "aten::_assert_async(Tensor self) -> ()",
    "aten::_assert_async.msg(Tensor self, str assert_msg) -> ()",
    "aten::_assert_scalar(Scalar self, str assert_msg) -> ()",
    writes={Heap.OUTSIDE},
)
def assert_true(self: Tensor | float, assert_msg: str = "Expected a nonzero value") -> None:
    require(self, assert_msg)

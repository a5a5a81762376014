"""Operators whose result lies over the memory of their input."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NoReturn

import numpy as np

from embervm.ops.core.arrays import element_strides
from embervm.ops.core.dtypes import Array, numpy_dtype
from embervm.ops.core.errors import require
from embervm.ops.core.tensor import Tensor, box
from embervm.ops.dispatch.functions import aten
from embervm.ops.kernels.support.axes import axes, axis, before, existing_axis
from embervm.ops.kernels.support.memory import restride
from embervm.ops.registry.operator import Tag
from embervm.ops.registry.pointwise import conjugate
from embervm.ops.registry.table import composite, synonym, view
from embervm.ops.symbolic.layouts import Affine, inferred
from embervm.ops.symbolic.loops import Expr

UNCHANGED = {"self": lambda grad: grad}
RESHAPED = {"self": lambda grad, self_shape: grad.reshape(self_shape)}


@view("aten::alias(Tensor(a) self) -> Tensor(a)", tags={Tag.never_raises}, grads=UNCHANGED)
def alias(self: Array) -> Array:
    return self


view("aten::detach(Tensor(a) self) -> Tensor(a)", tags={Tag.never_raises}, grads={})(alias)


# The same elements in another shape


def _refuse_shape(self: Array, shape: Sequence[int]) -> NoReturn:
    require(min(shape, default=0) >= -1, f"invalid shape dimension in {list(shape)}")
    require(shape.count(-1) < 2, "only one dimension can be inferred")
    require(
        self.size or -1 not in shape,
        f"cannot reshape tensor of 0 elements into shape {list(shape)} because the unspecified "
        "dimension size -1 can be any value and is ambiguous",
    )
    raise RuntimeError(f"shape '{list(shape)}' is invalid for input of size {self.size}")


@view(
    "aten::reshape(Tensor(a) self, SymInt[] shape) -> Tensor(a)",
    "aten::_unsafe_view(Tensor(a) self, SymInt[] size) -> Tensor(a)",
    tags={Tag.may_copy},
    grads=RESHAPED,
)
def reshape(self: Array, shape: Sequence[int]) -> Array:
    try:
        result = self.reshape(shape)
    except ValueError:
        _refuse_shape(self, shape)
    for length in shape:
        if length < -1:  # NumPy infers any negative length
            _refuse_shape(self, shape)
    return result


@view("aten::view(Tensor(a) self, SymInt[] size) -> Tensor(a)", grads=RESHAPED)
def view_(self: Array, size: Sequence[int]) -> Array:
    try:
        result = self.reshape(size, copy=False)
    except ValueError:
        reshape(self, size)
        raise RuntimeError(
            "view size is not compatible with input tensor's size and stride (at least one "
            "dimension spans across two contiguous subspaces). Use .reshape(...) instead."
        ) from None
    for length in size:
        if length < -1:
            _refuse_shape(self, size)
    return result


@view("aten::view.dtype(Tensor(a) self, ScalarType dtype) -> Tensor(a)", grads={})
def view_dtype(self: Array, dtype: int) -> Array:
    result = self.view(numpy_dtype(dtype))
    aligned = not any(step % result.itemsize for step in result.strides)
    require(aligned, "the strides must be divisible by the ratio of the element sizes")
    return result


@view("aten::view_as(Tensor(a) self, Tensor other) -> Tensor(a)", grads=RESHAPED)
def view_as(self: Array, other: Array) -> Array:
    return view_(self, other.shape)


@view(
    "aten::reshape_as(Tensor(a) self, Tensor other) -> Tensor(a)",
    tags={Tag.may_copy},
    grads=RESHAPED,
)
def reshape_as(self: Array, other: Array) -> Array:
    return reshape(self, other.shape)


@view(
    "aten::flatten.using_ints(Tensor(a) self, int start_dim=0, int end_dim=-1) -> Tensor(a)",
    tags={Tag.may_copy},
    grads=RESHAPED,
)
def flatten(self: Array, start_dim: int, end_dim: int) -> Array:
    shape = self.shape
    if end_dim == -1 and 0 <= start_dim < len(shape) and self.size:
        return self.reshape(shape[:start_dim] + (-1,))
    start, end = axis(start_dim, len(shape)), axis(end_dim, len(shape)) + 1
    require(start < end, "flatten() has invalid args: start_dim cannot come after end_dim")
    return self.reshape((*shape[:start], math.prod(shape[start:end]), *shape[end:]))


@view("aten::ravel(Tensor(a) self) -> Tensor(a)", tags={Tag.may_copy}, grads=RESHAPED)
def ravel(self: Array) -> Array:
    return self.ravel()


def _unflattened(self: Expr, dim: int, sizes: list[int]) -> Expr:
    dim %= self.ndim
    return self.reshape(
        [*self.shape[:dim], *inferred(sizes, self.shape[dim]), *self.shape[dim + 1 :]]
    )


@view(
    "aten::unflatten.int(Tensor(a) self, int dim, SymInt[] sizes) -> Tensor(a)",
    grads=RESHAPED,
    formula=_unflattened,
)
def unflatten(self: Array, dim: int, sizes: list[int]) -> Array:
    require(sizes, "unflatten: sizes must be non-empty")
    shape, dim = self.shape, existing_axis(dim, self.ndim)
    if -1 in sizes and (known := -math.prod(sizes)) > 0:
        sizes = [shape[dim] // known if n == -1 else n for n in sizes]
    if math.prod(sizes) != shape[dim] or min(sizes) < 0:
        raise RuntimeError(
            f"unflatten: Provided sizes {sizes} don't multiply up to the size of dim {dim} "
            f"({shape[dim]}) in the input tensor"
        )
    return self.reshape((*shape[:dim], *sizes, *shape[dim + 1 :]))


@view("aten::squeeze(Tensor(a) self) -> Tensor(a)", tags={Tag.never_raises}, grads=RESHAPED)
def squeeze(self: Array) -> Array:
    return self.squeeze()


@view("aten::squeeze.dim(Tensor(a) self, int dim) -> Tensor(a)", grads=RESHAPED)
def squeeze_dim(self: Array, dim: int) -> Array:
    try:
        return self.squeeze(dim) if self.shape[dim] == 1 else self
    except IndexError:
        axis(dim, self.ndim)
        return self


@view("aten::squeeze.dims(Tensor(a) self, int[] dim) -> Tensor(a)", grads=RESHAPED)
def squeeze_dims(self: Array, dim: list[int]) -> Array:
    return self.squeeze(tuple(d for d in axes(dim, self.ndim) if dim and self.shape[d] == 1))


@view("aten::unsqueeze(Tensor(a) self, int dim) -> Tensor(a)", grads=RESHAPED)
def unsqueeze(self: Array, dim: int) -> Array:
    if dim == 0:
        return self[None]
    return self[..., None] if dim == -1 else self[before(dim, self.ndim + 1) + (None,)]


def _expanded(self: Expr, size: Sequence[int]) -> Expr:
    own = [0] * (len(size) - self.ndim) + list(self.shape)
    return self.broadcast_to([kept if n == -1 else n for n, kept in zip(size, own)])


@view(
    "aten::expand(Tensor(a) self, SymInt[] size, *, bool implicit=False) -> Tensor(a)",
    "aten::broadcast_to(Tensor(a) self, SymInt[] size) -> Tensor(a)",
    grads=UNCHANGED,
    formula=_expanded,
)
def expand(self: Array, size: Sequence[int], implicit: bool = False) -> Array:
    added = len(size) - self.ndim
    if added < 0:
        raise RuntimeError(
            f"expand: the number of sizes provided ({len(size)}) must be greater or equal to "
            f"the number of dimensions in the tensor ({self.ndim})"
        )
    shape, strides = list(size), [0] * added + list(self.strides)
    for dim, length in enumerate(self.shape, added):
        if shape[dim] == -1:
            shape[dim] = length
        elif shape[dim] != length:
            if length != 1:
                raise RuntimeError(
                    f"The expanded size of the tensor ({shape[dim]}) must match the existing size "
                    f"({length}) at non-singleton dimension {dim}.  Target sizes: {list(size)}.  "
                    f"Tensor sizes: {list(self.shape)}"
                )
            strides[dim] = 0
    if self.flags.c_contiguous and self.size:
        return np.ndarray(shape, self.dtype, self, 0, strides)
    result = np.broadcast_to(self, shape)
    result.flags.writeable = self.flags.writeable
    return result


@view(
    "aten::expand_as(Tensor(a) self, Tensor other) -> Tensor(a)",
    grads=UNCHANGED,
    formula=lambda self, other: self.broadcast_to(other.shape),
)
def expand_as(self: Array, other: Array) -> Array:
    return expand(self, other.shape)


# Dimensions in another order


@view(
    "aten::transpose.int(Tensor(a) self, int dim0, int dim1) -> Tensor(a)",
    "aten::swapaxes(Tensor(a) self, int axis0, int axis1) -> Tensor(a)",
    grads={"self": lambda grad, dim0, dim1: grad.transpose(dim0, dim1)},
)
def transpose(self: Array, dim0: int, dim1: int) -> Array:
    try:
        return self.swapaxes(dim0, dim1)
    except (IndexError, OverflowError):
        axis(dim0, self.ndim)
        axis(dim1, self.ndim)
        return self


synonym("aten::transpose", "aten::swapdims")


@view(
    "aten::permute(Tensor(a) self, int[] dims) -> Tensor(a)",
    grads={"self": lambda grad, dims: grad.movedim(list(range(len(dims))), dims)},
)
def permute(self: Array, dims: list[int]) -> Array:
    try:
        return self.transpose(dims)
    except ValueError:
        require(
            len(dims) == self.ndim,
            f"permute: number of dimensions in the tensor input ({self.ndim}) does not match "
            f"the length of the desired ordering of dimensions ({len(dims)})",
        )
        axes(dims, self.ndim)
        raise


@view(
    "aten::movedim.int(Tensor(a) self, int source, int destination) -> Tensor(a)",
    "aten::movedim.intlist(Tensor(a) self, int[] source, int[] destination) -> Tensor(a)",
    grads={"self": lambda grad, source, destination: grad.movedim(destination, source)},
)
def movedim(self: Array, source: int | list[int], destination: int | list[int]) -> Array:
    old, new = ([dims] if isinstance(dims, int) else dims for dims in (source, destination))
    require(len(old) == len(new), "movedim: source and destination must have as many dims")
    moved = dict(zip(axes(new, self.ndim), axes(old, self.ndim)))
    others = (dim for dim in range(self.ndim) if dim not in moved.values())
    return self.transpose([moved[d] if d in moved else next(others) for d in range(self.ndim)])


synonym("aten::movedim", "aten::moveaxis")


@view("aten::t(Tensor(a) self) -> Tensor(a)", grads={"self": lambda grad: grad.t()})
def t(self: Array) -> Array:
    if self.ndim > 2:
        raise RuntimeError(f"t() expects a tensor with <= 2 dimensions, but self is {self.ndim}D")
    return self.T


@view("aten::numpy_T(Tensor(a) self) -> Tensor(a)", grads={"self": lambda grad: grad.T})
def reversed_dims(self: Array) -> Array:
    return self.T


@view("aten::mT(Tensor(a) self) -> Tensor(a)", grads={"self": lambda grad: grad.mT})
def matrix_transpose(self: Array) -> Array:
    return self.mT if self.ndim else self


@composite(
    "aten::mH(Tensor(a) self) -> Tensor(a)",
    "aten::adjoint(Tensor(a) self) -> Tensor(a)",
    tags={Tag.may_copy},
)
def adjoint(self: Tensor) -> Tensor:
    return conjugate(self.mT)


@composite("aten::matrix_H(Tensor(a) self) -> Tensor(a)", tags={Tag.may_copy})
def matrix_adjoint(self: Tensor) -> Tensor:
    require(self.ndim in (0, 2), "tensor.H is only supported on matrices; use tensor.mH")
    return self.mH


# Some of the elements


@view(
    "aten::select.int(Tensor(a) self, int dim, SymInt index) -> Tensor(a)",
    grads={
        "self": lambda grad, self_shape, dim, index: aten.select_scatter(
            grad.new_zeros(self_shape), grad, dim, index
        )
    },
)
def select(self: Array, dim: int, index: int) -> Array:
    try:
        return self[index, ...] if dim == 0 else self[before(dim, self.ndim) + (index, ...)]
    except IndexError:
        raise IndexError(
            f"select(): index {index} out of range for tensor of size {list(self.shape)} "
            f"at dimension {existing_axis(dim, self.ndim)}"
        ) from None


@view(
    "aten::slice.Tensor(Tensor(a) self, int dim=0, SymInt? start=None, SymInt? end=None, "
    "SymInt step=1) -> Tensor(a)",
    grads={
        "self": lambda grad, self_shape, dim, start, end, step: aten.slice_scatter(
            grad.new_zeros(self_shape), grad, dim, start, end, step
        )
    },
    formula=lambda self, dim, start, end, step: self[
        (*before(dim, self.ndim), slice(start, end, step))
    ],
)
def slice_(self: Array, dim: int, start: int | None, end: int | None, step: int) -> Array:
    if step == 1:
        if dim == 0:
            return self[start:end]
        if dim == -1:
            return self[..., start:end]
    else:
        require(step > 0, "slice step must be positive")
        step = min(step, max(self.shape, default=0) + 1)  # or the stride could overflow
    return self[before(dim, self.ndim) + (slice(start, end, step),)]


@view(
    "aten::narrow(Tensor(a) self, int dim, SymInt start, SymInt length) -> Tensor(a)",
    grads={
        "self": lambda grad, self_shape, dim, start, length: aten.slice_scatter(
            grad.new_zeros(self_shape),
            grad,
            dim,
            start,
            (start + length or None) if length else start,
        )
    },
)
def narrow(self: Array, dim: int, start: int, length: int) -> Array:
    require(self.ndim, "narrow() cannot be applied to a 0-dim tensor.")
    require(length >= 0, "narrow(): length must be non-negative.")
    leading, size = before(dim, self.ndim), self.shape[dim]
    if not -size <= start <= size:
        raise IndexError(
            f"start out of range (expected to be in range of [{-size}, {size}], but got {start})"
        )
    start += size * (start < 0)
    if start + length > size:
        raise RuntimeError(f"start ({start}) + length ({length}) exceeds dimension size ({size}).")
    return self[leading + (slice(start, start + length),)]


@composite("aten::narrow.Tensor(Tensor(a) self, int dim, Tensor start, SymInt length) -> Tensor(a)")
def narrow_at_tensor(self: Tensor, dim: int, start: Tensor, length: int) -> Tensor:
    integral = not start.ndim and start._array.dtype.kind in "iu"
    require(integral, "start must be an 0-dim integral Tensor.")
    return self.narrow(dim, int(start), length)


def _diagonal(self: Expr, offset: int, dim1: int, dim2: int) -> Expr:
    starts = (dim1 % self.ndim, max(-offset, 0)), (dim2 % self.ndim, max(offset, 0))
    length = max(min(self.shape[dim] - start for dim, start in starts), 0)
    shape, moves, _ = Affine.permutation(
        self.shape, [d for d in range(self.ndim) if d not in dict(starts)]
    )
    return self.viewed(
        Affine((*shape, length), (*moves, tuple((dim, 1) for dim, _ in starts)), starts)
    )


@view(
    "aten::diagonal(Tensor(a) self, int offset=0, int dim1=0, int dim2=1) -> Tensor(a)",
    "aten::linalg_diagonal(Tensor(a) A, *, int offset=0, int dim1=-2, int dim2=-1) -> Tensor(a)",
    grads={
        "self": lambda grad, self_shape, offset, dim1, dim2: aten.diagonal_scatter(
            grad.new_zeros(self_shape), grad, offset, dim1, dim2
        )
    },
    formula=_diagonal,
)
def diagonal(self: Array, offset: int, dim1: int, dim2: int) -> Array:
    first, second = axis(dim1, self.ndim), axis(dim2, self.ndim)
    if first == second:
        raise RuntimeError(f"diagonal dimensions cannot be identical {dim1}, {dim2}")
    result = self.diagonal(offset, first, second)
    result.flags.writeable = self.flags.writeable
    return result


def _unfold_gradient(
    grad: Tensor, self_shape: tuple[int, ...], dimension: int, size: int, step: int
) -> Tensor:
    if not self_shape:
        return grad.sum()
    dim = dimension % len(self_shape)
    positions = box(unfold(np.arange(self_shape[dim]), 0, size, step).flatten())
    windows = grad.movedim(-1, dim + 1).flatten(dim, dim + 1)
    return grad.new_zeros(self_shape).index_add(dim, positions, windows)


@view(
    "aten::unfold(Tensor(a) self, int dimension, int size, int step) -> Tensor(a)",
    grads={"self": _unfold_gradient},
    formula=lambda self, dimension, size, step: self.windows(
        axis(dimension, self.ndim), size, step
    ),
)
def unfold(self: Array, dimension: int, size: int, step: int) -> Array:
    dim, shape, strides = axis(dimension, self.ndim), list(self.shape), element_strides(self)
    length = shape[dim] if shape else 1
    require(step > 0, f"step is {step} but must be > 0")
    require(
        0 <= size <= length,
        f"maximum size for tensor at dimension {dim} is {length} but size is {size}",
    )
    if not shape:
        return self[None][:size]
    inner = strides[dim]
    shape[dim], strides[dim] = (length - size) // step + 1, inner * min(step, length)
    return restride(self, [*shape, size], [*strides, inner], None)


# The parts of complex numbers


@view("aten::real(Tensor(a) self) -> Tensor(a)", tags={Tag.may_return_input}, grads=UNCHANGED)
def real(self: Array) -> Array:
    return self.real if self.dtype.kind == "c" else self


@view("aten::imag(Tensor(a) self) -> Tensor(a)", grads={"self": lambda grad: grad * 1j})
def imag(self: Array) -> Array:
    require(self.dtype.kind == "c", "imag is not implemented for tensors with non-complex dtypes.")
    return self.imag


@view(
    "aten::view_as_real(Tensor(a) self) -> Tensor(a)",
    grads={"self": lambda grad: grad.clone(memory_format=0).view_as_complex()},
)
def view_as_real(self: Array) -> Array:
    require(self.dtype.kind == "c", "view_as_real is only supported for complex tensors")
    return self[..., None].view(self.real.dtype)


@view(
    "aten::view_as_complex(Tensor(a) self) -> Tensor(a)",
    grads={"self": lambda grad: grad.view_as_real()},
)
def view_as_complex(self: Array) -> Array:
    unit = self.itemsize
    supported = self.dtype.kind == "f" and unit >= 4
    require(supported, "view_as_complex is only supported for float and double tensors")
    require(self.shape[-1:] == (2,), "Tensor must have a last dimension of size 2")
    if self.size:
        require(self.strides[-1] == unit, "Tensor must have a last dimension with stride 1")
        odd = any(n > 1 and s % (2 * unit) for n, s in zip(self.shape[:-1], self.strides))
        require(not odd, "Tensor must have a stride divisible by 2 for all but last dimension")
    return self.view(f"c{2 * unit}")[..., 0]


@view(
    "aten::conj(Tensor(a) self) -> Tensor(a)",
    tags={Tag.may_copy, Tag.may_return_input, Tag.never_raises},
    grads={"self": lambda grad: grad.conj()},
)
def conj(self: Array) -> Array:
    """There is no lazy conjugate bit, so a complex tensor is copied."""
    return np.asarray(self.conj()) if self.dtype.kind == "c" else self


view(
    "aten::resolve_conj(Tensor(a) self) -> Tensor(a)",
    "aten::resolve_neg(Tensor(a) self) -> Tensor(a)",
    tags={Tag.may_return_input, Tag.never_raises},
    grads=UNCHANGED,
)(alias)

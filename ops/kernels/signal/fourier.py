"""Discrete Fourier transforms: three kernels, and the public family written on them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, TypeAlias

import numpy as np

from embervm.ops.core import dtypes, layouts
from embervm.ops.core.dtypes import Array, is_inexact, numpy_dtype
from embervm.ops.core.errors import require
from embervm.ops.core.tensor import Tensor
from embervm.ops.dispatch.functions import aten
from embervm.ops.kernels.shape.copies import OPTIONS
from embervm.ops.kernels.support.axes import axes
from embervm.ops.registry.operator import Cast
from embervm.ops.registry.table import composite, op

# A `normalization` divides by the number of points to the power 0, 1/2 or 1. These are the names
# under which a forward transform does so; an inverse one has them the other way round.
Norm: TypeAlias = Literal["backward", "ortho", "forward"]
_NORMS: tuple[Norm, ...] = ("backward", "ortho", "forward")


def _norm_name(normalization: int, forward: bool) -> Norm:
    return _NORMS[normalization if forward else 2 - normalization]


@op(
    "aten::_fft_c2c(Tensor self, SymInt[] dim, int normalization, bool forward) -> Tensor",
    grads={
        "self": lambda grad, dim, normalization, forward: aten._fft_c2c(
            grad, dim, normalization, not forward
        )
    },
    order=layouts.fourier,
)
def complex_to_complex(self: Array, dim: list[int], normalization: int, forward: bool) -> Array:
    transform = np.fft.fftn if forward else np.fft.ifftn
    return transform(self, None, dim, _norm_name(normalization, forward)) if dim else self.copy()


def _resized(signal: Tensor, dim: int, size: int) -> Tensor:
    """Cut the end off one dimension, or fill it up with zeros."""
    missing = size - signal.size(dim)
    if missing > 0:
        return aten.constant_pad_nd(signal, [0, 0] * (signal.ndim - 1 - dim) + [0, missing])
    return signal.narrow(dim, 0, size) if missing else signal


def _real_input_grad(
    grad: Tensor, dim: list[int], normalization: int, self_shape: Sequence[int]
) -> Tensor:
    spectrum = _resized(grad, dim[-1], self_shape[dim[-1]])
    return aten._fft_c2c(spectrum, dim, normalization, False).real


@op(
    "aten::_fft_r2c(Tensor self, int[] dim, int normalization, bool onesided) -> Tensor",
    grads={"self": _real_input_grad},
    order=layouts.real_fourier,
)
def real_to_complex(self: Array, dim: list[int], normalization: int, onesided: bool) -> Array:
    if onesided and len(dim) == 1:
        return np.fft.rfft(self, None, dim[0], _norm_name(normalization, True))
    transform = np.fft.rfftn if onesided else np.fft.fftn
    return transform(self, None, dim, _norm_name(normalization, True))


def _real_output_grad(grad: Tensor, dim: list[int], normalization: int) -> Tensor:
    spectrum = aten._fft_r2c(grad, dim, normalization, True)
    # The bins between zero and Nyquist's also stand for their mirror images.
    aten.slice(spectrum, dim[-1], 1, (grad.size(dim[-1]) + 1) // 2).mul_(2)
    return spectrum


@op(
    "aten::_fft_c2r(Tensor self, int[] dim, int normalization, SymInt last_dim_size) -> Tensor",
    grads={"self": _real_output_grad},
    order=layouts.real_fourier,
)
def complex_to_real(self: Array, dim: list[int], normalization: int, last_dim_size: int) -> Array:
    if len(dim) > 1:
        self = complex_to_complex(self, dim[:-1], normalization, False)
    return np.fft.irfft(self, last_dim_size, dim[-1], _norm_name(normalization, False))


def _extent(
    shape: Sequence[int], sizes: list[int] | None, dim: list[int] | None, mirrored: bool
) -> tuple[list[int], list[int]]:
    """The axes to transform, and the number of points along each."""
    if dim is None:
        count = len(shape) if sizes is None else len(sizes)
        require(count <= len(shape), "fft: got more sizes than the input has dimensions")
        dim = list(range(len(shape) - count, len(shape)))
    if dim and not shape:
        raise IndexError(f"Dimension specified as {dim[0]} but tensor has no dimensions")
    along = list(axes(dim, len(shape))) if dim else []
    sizes = [-1] * len(along) if sizes is None else sizes
    require(len(sizes) == len(along), "fft: dim and shape arguments must have the same length")
    points = [shape[i] if size == -1 else size for i, size in zip(along, sizes)]
    if mirrored and along and sizes[-1] == -1:
        points[-1] = 2 * (points[-1] - 1)
    if min(points, default=1) < 1:
        raise RuntimeError(f"Invalid number of data points ({min(points)}) specified")
    return along, points


def _declare(name: str, forward: bool, real_input: bool = False, real_output: bool = False) -> None:
    def transform(
        self: Tensor, s: list[int] | None, dim: list[int] | None, norm: str | None
    ) -> Tensor:
        if norm not in (None, *_NORMS):
            raise RuntimeError(f'Invalid normalization mode: "{norm}"')
        normalization = _NORMS.index(norm or "backward")
        normalization = normalization if forward else 2 - normalization
        if not is_inexact(self._array.dtype):
            self = self.to(dtypes.get_default_dtype())
        require(self.itemsize > 2, "fft: Unsupported dtype of 16 bits")
        require(not (real_input and self.is_complex()), "this fft expects a real input tensor")
        along, points = _extent(self.shape, s, dim, real_output)
        require(along or not (real_input or real_output), "fft must transform at least one axis")
        stored = [*points[:-1], points[-1] // 2 + 1] if real_output else points
        for i, size in zip(along, stored):
            self = _resized(self, i, size)
        if real_input:
            spectrum = aten._fft_r2c(self, along, normalization, True)
            return spectrum if forward else spectrum.conj_physical()
        self = self if self.is_complex() else self + 0j
        if real_output:
            return aten._fft_c2r(self.conj() if forward else self, along, normalization, points[-1])
        return aten._fft_c2c(self, along, normalization, forward)

    def transform_one(self: Tensor, n: int | None, dim: int, norm: str | None) -> Tensor:
        require(n != -1, "Invalid number of data points (-1) specified")
        return transform(self, None if n is None else [n], [dim], norm)

    for suffix, extent, kernel in (
        ("", "SymInt? n=None, int dim=-1", transform_one),
        ("2", "SymInt[1]? s=None, int[1] dim=[-2, -1]", transform),
        ("n", "SymInt[1]? s=None, int[1]? dim=None", transform),
    ):
        schema = f"aten::fft_{name}{suffix}(Tensor self, {extent}, str? norm=None) -> Tensor"
        composite(schema, autocast=Cast.FLOAT32)(kernel)


_declare("fft", forward=True)
_declare("ifft", forward=False)
_declare("rfft", forward=True, real_input=True)
_declare("irfft", forward=False, real_output=True)
_declare("hfft", forward=True, real_output=True)
_declare("ihfft", forward=False, real_input=True)


def _declare_shift(name: str, direction: int) -> None:
    @composite(f"aten::fft_{name}(Tensor self, int[1]? dim=None) -> Tensor")
    def shift(self: Tensor, dim: list[int] | None) -> Tensor:
        along = list(range(self.ndim)) if dim is None else dim
        return self.roll([direction * (self.size(i) // 2) for i in along], along)


_declare_shift("fftshift", 1)
_declare_shift("ifftshift", -1)


@op(f"aten::fft_fftfreq(int n, float d=1., *, {OPTIONS}) -> Tensor")
def fftfreq(n: int, d: float, dtype: int | None) -> Array:
    cycles = (np.arange(n) + n // 2) % n - n // 2
    return (cycles / (n * d)).astype(numpy_dtype(dtype))


@op(f"aten::fft_rfftfreq(int n, float d=1., *, {OPTIONS}) -> Tensor")
def rfftfreq(n: int, d: float, dtype: int | None) -> Array:
    return (np.arange(n // 2 + 1) / (n * d)).astype(numpy_dtype(dtype))

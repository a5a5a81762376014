"""`torch.signal.windows`. Each window takes `sym` and the keywords of a tensor factory."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TypedDict, Unpack

import numpy as np

from embervm.ops.core import dtypes
from embervm.ops.core.tensor import Tensor, box
from embervm.ops.kernels.signal import tapers

__all__ = [
    "bartlett",
    "blackman",
    "cosine",
    "exponential",
    "gaussian",
    "general_cosine",
    "general_hamming",
    "hamming",
    "hann",
    "kaiser",
    "nuttall",
]


class _Factory(TypedDict, total=False):
    dtype: dtypes.dtype | None
    layout: dtypes.layout
    device: dtypes.device | str | None
    requires_grad: bool


class _Options(_Factory, total=False):
    sym: bool


def _window(
    shape: tapers.Shape,
    M: int,
    sym: bool = True,
    dtype: dtypes.dtype | None = None,
    layout: dtypes.layout = dtypes.strided,
    device: dtypes.device | str | None = None,
    requires_grad: bool = False,
) -> Tensor:
    if M < 0:
        raise ValueError(f"a window requires non-negative window length, got M={M}")
    if dtype not in (None, dtypes.float32, dtypes.float64):
        raise ValueError(f"a window expects float32 or float64 dtypes, got: {dtype}")
    if layout is not dtypes.strided:
        raise ValueError(f"a window is implemented for strided tensors only, got: {layout}")
    return box(tapers.sampled(shape, M, not sym, dtype)).requires_grad_(requires_grad)


def _half_width(M: int, sym: bool) -> float:
    """The distance in samples from the window's middle to its edge."""
    return (M - sym) / 2


def bartlett(M: int, **options: Unpack[_Options]) -> Tensor:
    return _window(tapers.triangle, M, **options)


def blackman(M: int, **options: Unpack[_Options]) -> Tensor:
    return _window(tapers.BLACKMAN, M, **options)


def hann(M: int, **options: Unpack[_Options]) -> Tensor:
    return _window(tapers.HANN, M, **options)


def hamming(M: int, **options: Unpack[_Options]) -> Tensor:
    return general_hamming(M, **options)


def nuttall(M: int, **options: Unpack[_Options]) -> Tensor:
    return general_cosine(M, a=[0.3635819, 0.4891775, 0.1365995, 0.0106411], **options)


def general_hamming(M: int, *, alpha: float = 0.54, **options: Unpack[_Options]) -> Tensor:
    return general_cosine(M, a=[alpha, 1 - alpha], **options)


def general_cosine(M: int, *, a: Iterable[float], **options: Unpack[_Options]) -> Tensor:
    if not (weights := list(a)):
        raise ValueError("Coefficients cannot be empty")
    return _window(tapers.cosine_sum(*weights), M, **options)


def kaiser(M: int, *, beta: float = 12.0, **options: Unpack[_Options]) -> Tensor:
    if beta < 0:
        raise ValueError(f"beta must be non-negative, got: {beta} instead.")
    return _window(tapers.kaiser(beta), M, **options)


def cosine(M: int, *, sym: bool = True, **options: Unpack[_Factory]) -> Tensor:
    half = _half_width(M, sym)
    return _window(lambda x: np.cos(np.pi * x * half / (2 * half + 1)), M, sym, **options)


def gaussian(M: int, *, std: float = 1.0, sym: bool = True, **options: Unpack[_Factory]) -> Tensor:
    if std <= 0:
        raise ValueError(f"Standard deviation must be positive, got: {std} instead.")
    half = _half_width(M, sym)
    return _window(lambda x: np.exp(-((x * half / std) ** 2) / 2), M, sym, **options)


def exponential(
    M: int,
    *,
    center: float | None = None,
    tau: float = 1.0,
    sym: bool = True,
    **options: Unpack[_Factory],
) -> Tensor:
    if tau <= 0:
        raise ValueError(f"Tau must be positive, got: {tau} instead.")
    if sym and center is not None:
        raise ValueError("Center must be None for symmetric windows")
    half = _half_width(M, sym)
    shift = 0 if center is None else half - center
    return _window(lambda x: np.exp(-np.abs(x * half + shift) / tau), M, sym, **options)

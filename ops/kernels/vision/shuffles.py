"""Moving elements between the channels and the pixels of images."""

from __future__ import annotations

import math

import numpy as np

from embervm.ops.core import layouts
from embervm.ops.core.dtypes import Array
from embervm.ops.core.errors import require
from embervm.ops.dispatch.functions import aten
from embervm.ops.registry.table import op, synonym
from embervm.ops.symbolic.loops import Expr


def _check(self: Array, factor: int, name: str) -> None:
    if self.ndim < 3 or factor < 1:
        raise RuntimeError(
            f"{name} expects input to have at least 3 dimensions and a positive factor, "
            f"but got {self.ndim} dimensions and {factor}"
        )


def _shuffled(self: Expr, upscale_factor: int) -> Expr:
    (*lead, channels, height, width), n = self.shape, upscale_factor
    blocks = self.reshape([*lead, channels // n**2, n, n, height, width])
    woven = blocks.transpose([*range(len(lead) + 1), -2, -4, -1, -3])
    return woven.reshape([*lead, channels // n**2, height * n, width * n])


@op(
    "aten::pixel_shuffle(Tensor self, int upscale_factor) -> Tensor",
    grads={"self": lambda grad, upscale_factor: aten.pixel_unshuffle(grad, upscale_factor)},
    order=layouts.suggested,
    formula=_shuffled,
)
def pixel_shuffle(self: Array, upscale_factor: int) -> Array:
    _check(self, upscale_factor, "pixel_shuffle")
    (*lead, channels, height, width), n = self.shape, upscale_factor
    require(
        channels % n**2 == 0,
        "pixel_shuffle expects the channels to be divisible by the square of upscale_factor",
    )
    images = math.prod(lead) * channels // n**2
    blocks = self.reshape(images, n, n, height, width)
    result = np.empty((images, height, n, width, n), self.dtype)
    for column in range(n):  # so that NumPy's innermost loop is a whole row
        result[..., column] = blocks[:, :, column].swapaxes(1, 2)
    return result.reshape(*lead, channels // n**2, height * n, width * n)


def _unshuffled(self: Expr, downscale_factor: int) -> Expr:
    (*lead, channels, height, width), n = self.shape, downscale_factor
    blocks = self.reshape([*lead, channels, height // n, n, width // n, n])
    stacked = blocks.transpose([*range(len(lead) + 1), -3, -1, -4, -2])
    return stacked.reshape([*lead, channels * n**2, height // n, width // n])


@op(
    "aten::pixel_unshuffle(Tensor self, int downscale_factor) -> Tensor",
    grads={"self": lambda grad, downscale_factor: aten.pixel_shuffle(grad, downscale_factor)},
    formula=_unshuffled,
    order=layouts.suggested,
)
def pixel_unshuffle(self: Array, downscale_factor: int) -> Array:
    _check(self, downscale_factor, "pixel_unshuffle")
    (*lead, channels, height, width), n = self.shape, downscale_factor
    require(
        height % n == width % n == 0,
        "pixel_unshuffle expects height and width to be divisible by downscale_factor",
    )
    blocks = self.reshape(math.prod(lead) * channels, height // n, n, width // n, n)
    result = blocks.transpose(0, 2, 4, 1, 3).copy()
    return result.reshape(*lead, channels * n**2, height // n, width // n)


def _interleaved(self: Expr, groups: int) -> Expr:
    batch, channels, *size = self.shape
    grouped = self.reshape([batch, groups, channels // groups, *size])
    return grouped.swapaxes(1, 2).reshape(self.shape)


@op(
    "aten::channel_shuffle(Tensor self, SymInt groups) -> Tensor",
    grads={"self": lambda grad, groups: aten.channel_shuffle(grad, grad.shape[1] // groups or 1)},
    formula=_interleaved,
    order=layouts.suggested,
)
def channel_shuffle(self: Array, groups: int) -> Array:
    _check(self, groups, "channel_shuffle")
    batch, channels, *size = self.shape
    require(channels % groups == 0, "Number of channels must be divisible by groups")
    grouped = self.reshape(batch, groups, channels // groups, *size)
    return grouped.swapaxes(1, 2).copy().reshape(self.shape)


synonym("aten::channel_shuffle", "aten::native_channel_shuffle")

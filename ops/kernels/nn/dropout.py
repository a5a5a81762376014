"""Layers that draw while they train: the dropouts, and the randomised leaky ReLU."""

from __future__ import annotations

import math

import numpy as np

from embervm.ops.core import layouts
from embervm.ops.core.dtypes import Array, widened
from embervm.ops.core.errors import require
from embervm.ops.core.generator import Generator
from embervm.ops.core.tensor import Tensor, Values
from embervm.ops.dispatch.functions import aten
from embervm.ops.kernels.random.drawing import coin_flips, random_op, require_floats
from embervm.ops.registry.operator import Kind, Tag

_SELU_FLOOR = 1.7580993408473766  # SELU tends to minus this, which alpha dropout drops to


def _drops(train: bool | None, p: float) -> bool:
    if not 0 <= p <= 1:
        raise RuntimeError(f"dropout probability has to be between 0 and 1, but got {p:g}")
    return bool(train and p)


@random_op("aten::_dropout_mask(Tensor input, float p, bool channels) -> Tensor", grads={})
def dropout_mask(input: Array, p: float, channels: bool, generator: Generator) -> Array:
    """One for each element, or each channel, that is kept; zero for the others."""
    require_floats("dropout", input.real)
    if channels:
        require(input.ndim >= 2, "Feature dropout requires at least 2 dimensions in the input")
        mask = np.empty(input.shape[:2] + (1,) * (input.ndim - 2), input.dtype)
    else:
        mask = np.empty_like(input)
    return coin_flips(mask, 1 - p, generator) if p < 1 else np.zeros_like(mask)


def _scale_and_shift(mask: Values, p: float, alpha: bool) -> tuple[Values, Values | None]:
    """What keeps the mean as it was, and with `alpha` the variance."""
    if p == 1:
        return mask, None
    if not alpha:
        return mask / (1 - p), None
    gain = 1 / math.sqrt((_SELU_FLOOR**2 * p + 1) * (1 - p))
    return mask * gain, (mask - (1 - p)) * (_SELU_FLOOR * gain)


def _declare_dropout(name: str, channels: bool, alpha: bool) -> None:
    def on_arrays(input: Array, p: float, train: bool, generator: Generator) -> Array:
        if not _drops(train, p):
            return input
        scale, shift = _scale_and_shift(dropout_mask(input, p, channels, generator), p, alpha)
        return np.asarray(input * scale if shift is None else input * scale + shift, input.dtype)

    def on_tensors(input: Tensor, p: float, train: bool, generator: object) -> Tensor:
        if not _drops(train, p):
            return input
        scale, shift = _scale_and_shift(aten._dropout_mask(input, p, channels), p, alpha)
        return input * scale if shift is None else input * scale + shift

    def in_place(self: Tensor, p: float, train: bool) -> Tensor:
        if not _drops(train, p):
            return self
        scale, shift = _scale_and_shift(aten._dropout_mask(self, p, channels), p, alpha)
        return self.mul_(scale) if shift is None else self.mul_(scale).add_(shift)

    def active(train: bool, p: float) -> bool:
        return train and p > 0

    random_op(
        f"aten::{name}(Tensor input, float p, bool train) -> Tensor",
        tags=(Tag.may_return_input,),
        aliases="input",
        active=active,
        decomposition=on_tensors,
    )(on_arrays)
    random_op(
        f"aten::{name}_(Tensor(a!) self, float p, bool train) -> Tensor(a!)",
        kind=Kind.COMPOSITE,
        active=active,
    )(in_place)


_declare_dropout("dropout", channels=False, alpha=False)
_declare_dropout("feature_dropout", channels=True, alpha=False)
_declare_dropout("alpha_dropout", channels=False, alpha=True)
_declare_dropout("feature_alpha_dropout", channels=True, alpha=True)


@random_op(
    "aten::native_dropout(Tensor input, float p, bool? train) -> (Tensor, Tensor)",
    kind=Kind.COMPOSITE,
)
def native_dropout(input: Tensor, p: float, train: bool | None) -> tuple[Tensor, Tensor]:
    if not _drops(train is not False, p):
        return input.clone(), aten.ones_like(input).bool()
    mask = aten._dropout_mask(input, p, False)
    return input * _scale_and_shift(mask, p, alpha=False)[0], mask.bool()


_SLOPES = (
    "Scalar lower=0.125, Scalar upper=0.3333333333333333, bool training=False,"
    " Generator? generator=None"
)


@random_op(
    f"aten::_rrelu_slopes(Tensor input, {_SLOPES}) -> Tensor",
    active=lambda training: training,
    grads={},
)
def rrelu_slopes(
    input: Array, lower: float, upper: float, training: bool, generator: Generator
) -> Array:
    require_floats("rrelu", input)
    require(lower <= upper, "Lower bound should be less than or equal to the upper bound")
    slopes, leaks = np.ones(input.shape, widened(input.dtype)), input <= 0
    share = generator.fractions(int(np.count_nonzero(leaks)), wide=True) if training else 0.5
    slopes[leaks] = share * (upper - lower) + lower
    return slopes.astype(input.dtype, copy=False)


@random_op(
    f"aten::rrelu(Tensor self, {_SLOPES}) -> Tensor",
    f"aten::rrelu_with_noise(Tensor self, Tensor(b!) noise, {_SLOPES}) -> Tensor",
    kind=Kind.COMPOSITE,
    active=lambda training: training,
    inplace=True,
    order=layouts.row_major,
)
def rrelu(
    self: Tensor,
    lower: float,
    upper: float,
    training: bool,
    generator: Generator | None,
    noise: Tensor | None = None,
) -> Tensor:
    slopes = aten._rrelu_slopes(self, lower, upper, training, generator)
    if noise is not None and training:
        noise.copy_(slopes)
    return self * slopes

"""The layers of mobile-optimised archives: float weights, with a clamp fused in."""

from __future__ import annotations

from typing import Any

import numpy as np

from embervm.ops.core.dtypes import Array
from embervm.ops.kernels.linalg.products import linear
from embervm.ops.kernels.nn.convolution import convolution
from embervm.ops.registry.opaque import Opaque
from embervm.ops.registry.operator import Operator
from embervm.ops.registry.table import add, op

_BOUNDS = "Scalar? output_min=None, Scalar? output_max=None"


class Context(Opaque):
    """Its state is the arguments that it was packed from: the layer's own, then the bounds."""

    def restore(self, *state: Any) -> None:
        *self.arguments, self.low, self.high = state

    def state(self) -> tuple[object, ...]:
        return *self.arguments, self.low, self.high

    def layer(self, input: Array) -> Array:
        raise NotImplementedError


class LinearContext(Context, name="xnnpack.LinearOpContext"):
    state_text = "(Tensor, Tensor?, Scalar?, Scalar?)"

    def layer(self, input: Array) -> Array:
        return linear(input, *self.arguments)


class Conv2dContext(Context, name="xnnpack.Conv2dOpContext"):
    state_text = "(Tensor, Tensor?, int[], int[], int[], int, Scalar?, Scalar?)"

    def layer(self, input: Array) -> Array:
        weight, bias, stride, padding, dilation, groups = self.arguments
        return convolution(input, weight, bias, stride, padding, dilation, False, [0], groups)


class TransposeConv2dContext(Context, name="xnnpack.TransposeConv2dOpContext"):
    state_text = "(Tensor, Tensor?, int[], int[], int[], int[], int, Scalar?, Scalar?)"

    def layer(self, input: Array) -> Array:
        weight, bias, stride, padding, extra, dilation, groups = self.arguments
        return convolution(input, weight, bias, stride, padding, dilation, True, extra, groups)


def run(input: Array, context: Context) -> Array:
    result = context.layer(input)
    if context.low is not None:
        np.maximum(result, context.low, out=result)
    if context.high is not None:
        np.minimum(result, context.high, out=result)
    return result


def _declare(name: str, cls: type[Context], parameters: str) -> None:
    packing = f"prepacked::{name}_clamp_prepack({parameters}, {_BOUNDS}) -> {cls.qualified_name}"
    add(Operator(packing, cls, adapted=True))
    running = f"prepacked::{name}_clamp_run(Tensor X, {cls.qualified_name} W_prepack) -> Tensor"
    op(running)(run)


_START, _END = "Tensor W, Tensor? B, int[2] stride, int[2] padding", "int[2] dilation, int groups"
_declare("linear", LinearContext, "Tensor W, Tensor? B=None")
_declare("conv2d", Conv2dContext, f"{_START}, {_END}")
_declare("conv2d_transpose", TransposeConv2dContext, f"{_START}, int[2] output_padding, {_END}")

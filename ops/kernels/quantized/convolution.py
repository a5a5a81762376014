"""Convolutions with 8-bit weights. One in a single dimension is held as one of height 1."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from embervm.ops.core import dtypes
from embervm.ops.core.dtypes import Array
from embervm.ops.core.errors import require
from embervm.ops.core.quantizer import dequantize, integers_of, quantizer_of
from embervm.ops.kernels.nn.convolution import convolution, convolved
from embervm.ops.kernels.nn.windows import per_dimension
from embervm.ops.kernels.quantized.linear import Weights, bias_of, evened, unpack, weight_of
from embervm.ops.kernels.quantized.tensors import quantize_dynamically
from embervm.ops.registry.table import op, synonym
from embervm.ops.symbolic import loops
from embervm.ops.symbolic.loops import Expr

_LISTS = ("stride", "padding", "dilation", "output_padding")


class PackedConvolution(Weights):
    rank: ClassVar[int]
    state_text = "(str, Tensor[], Tensor?[])"

    def restore(self, version: Any, *fields: Any) -> None:
        """Each version comes to the same numbers: the rank, `_LISTS`, groups and `transpose`."""
        if isinstance(version, np.ndarray):  # the first has no number, and starts with the weight
            weight, (bias, *lists, groups) = version, fields
            listed = [number.item() for numbers in lists for number in numbers]
            numbers = [self.rank, *listed, *[0] * self.rank, groups.item(), 0]
        elif version == "2":
            (packed, weight), optional = fields
            numbers, bias = packed.tolist(), optional[0] if optional else None
        else:
            require(version == 3, f"packed convolutions of version {version!r} are not known")
            numbers, (_, weight, bias) = fields
        require(
            len(numbers) == len(_LISTS) * self.rank + 3 and weight.ndim == self.rank + 2,
            f"expected the weight and options of a convolution in {self.rank} dimensions",
        )
        self.numbers, self.weight, self.bias = numbers, weight, bias
        self.stride, self.padding, self.dilation, self.output_padding = (
            numbers[at : at + self.rank] for at in range(1, len(numbers) - 2, self.rank)
        )
        self.groups, self.transpose = numbers[-2], bool(numbers[-1])
        self.output_axis = int(self.transpose)
        self.check_weight()
        outputs = weight.shape[1] * self.groups if self.transpose else len(weight)
        require(bias is None or bias.shape == (outputs,), f"bias should have {outputs} elements")

    def state(self) -> tuple[object, ...]:
        return "2", [np.array(self.numbers, np.int16), self.weight], [self.bias]

    def sums(self, steps: Array) -> Array:
        geometry = self.stride, self.padding, self.dilation, self.transpose, self.output_padding
        return convolution(steps, self.float_steps(), None, *geometry, self.groups)

    def integer_sums(self, steps: Expr, weight: Expr) -> Expr:
        is_depthwise = weight.shape[:2] == (self.groups, 1) and self.groups > 1
        loops.require(
            not self.transpose and (self.groups == 1 or is_depthwise or not weight.shape[1] % 2),
            "such a quantized convolution",
        )
        if self.groups == 1:
            steps, weight = evened(steps, -1 - self.rank), evened(weight, 1)
        return convolved(steps, weight, self.stride, self.padding, self.dilation, self.groups)


class PackedConv2d(PackedConvolution, name="quantized.Conv2dPackedParamsBase"):
    rank = 2


class PackedConv3d(PackedConvolution, name="quantized.Conv3dPackedParamsBase"):
    rank = 3


def _reshaped(weight: Array, shape: tuple[int, ...]) -> Array:
    found = quantizer_of(weight)
    found = replace(found, shape=shape) if found.is_per_channel else found
    return found.holding(integers_of(weight).reshape(shape))


def _declare_packing(name: str, rank: int, cls: type[PackedConvolution], transpose: bool) -> None:
    extra = "int[] output_padding, " * transpose

    @op(
        f"quantized::{name}_prepack(Tensor weight, Tensor? bias, int[] stride, int[] padding, "
        f"{extra}int[] dilation, int groups) -> {cls.qualified_name}"
    )
    def prepack(
        weight: Array,
        bias: Array | None,
        stride: list[int],
        padding: list[int],
        dilation: list[int],
        groups: int,
        output_padding: list[int] | None = None,
    ) -> PackedConvolution:
        numbers, lists = [cls.rank], (stride, padding, dilation, output_padding or [0])
        for label, values, neutral in zip(_LISTS, lists, (1, 0, 1, 0)):
            numbers += [neutral] * (cls.rank - rank) + [*per_dimension(values, rank, label)]
        if rank == 1 and weight.ndim == 3:
            weight = _reshaped(weight, (*weight.shape[:2], 1, weight.shape[2]))
        return cls(3, [*numbers, groups, int(transpose)], [None, weight, bias])

    @op(f"quantized::{name}_unpack({cls.qualified_name} packed_weights) -> (Tensor, Tensor?)")
    def unpack_to_rank(packed: PackedConvolution) -> tuple[Array, Array | None]:
        weight, bias = unpack(packed)
        return _reshaped(weight, (*weight.shape[:2], *weight.shape[-rank:])), bias


def _declare_run(name: str, rank: int, cls: type[PackedConvolution], relu: bool) -> None:
    operands = f"Tensor qx, {cls.qualified_name} packed_weight"
    output = "float output_scale, int output_zero_point) -> Tensor"
    has_old_form = rank > 1 and "transpose" not in name

    @op(
        f"quantized::{name}{'.new' * has_old_form}({operands}, {output}",
        formula=lambda input, packed, scale, zero_point: static(input, packed, scale, zero_point),
    )
    def static(input: Array, packed: PackedConvolution, scale: float, zero_point: int) -> Array:
        if rank == 1:
            return packed.apply(input[..., None, :], scale, zero_point, relu, cls.rank)[..., 0, :]
        return packed.apply(input, scale, zero_point, relu, rank)

    if has_old_form:
        repeated = "int[] stride, int[] padding, int[] dilation, int groups"
        op(f"quantized::{name}({operands}, {repeated}, {output}")(
            lambda input, packed, stride, padding, dilation, groups, scale, zero_point: static(
                input, packed, scale, zero_point
            )
        )
    if relu:
        return

    @op(f"quantized::{name}_dynamic({operands}, bool reduce_range=False) -> Tensor")
    def dynamic(input: Array, packed: PackedConvolution, reduce_range: bool) -> Array:
        """As in PyTorch, the result is rounded and clamped to the range of the input."""
        quantized = quantize_dynamically(input, dtypes.quint8, reduce_range)
        chosen = quantizer_of(quantized)
        return dequantize(static(quantized, packed, chosen.scale, chosen.zero_point))


def _declare_methods(cls: type[PackedConvolution]) -> None:
    rank, packed = f"{cls.rank}d", f"{cls.qualified_name} packed_weights"
    methods = cls.script_type.methods

    def declare_option(option: str, type_: str, convert: type) -> None:
        methods[option] = f"quantized::conv{rank}_{option}"
        op(f"{methods[option]}({packed}) -> {type_}")(lambda self: convert(getattr(self, option)))
        synonym(methods[option], f"quantized::conv_transpose{rank}_{option}")

    for option in _LISTS:
        declare_option(option, "int[]", list)
    declare_option("groups", "int", int)
    declare_option("transpose", "int", int)
    op(f"embervm::packed_weight.conv{rank}({packed}) -> Tensor")(weight_of)
    op(f"embervm::packed_bias.conv{rank}({packed}) -> Tensor?")(bias_of)
    methods.update(
        weight="embervm::packed_weight",
        bias="embervm::packed_bias",
        unpack=f"quantized::conv{rank}_unpack",
    )


for _rank, _cls in ((1, PackedConv2d), (2, PackedConv2d), (3, PackedConv3d)):
    for _name, _transpose in ((f"conv{_rank}d", False), (f"conv_transpose{_rank}d", True)):
        _declare_packing(_name, _rank, _cls, _transpose)
        _declare_run(_name, _rank, _cls, relu=False)
    _declare_run(f"conv{_rank}d_relu", _rank, _cls, relu=True)
_declare_methods(PackedConv2d)
_declare_methods(PackedConv3d)
synonym("quantized::conv2d_prepack", "quantized::conv_prepack")
synonym("quantized::conv2d_unpack", "quantized::conv_unpack")

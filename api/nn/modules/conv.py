"""Convolutions and their transposes."""

from embervm.nn import functional as F
from embervm.nn.modules.layer import (
    Device,
    Dtype,
    Layer,
    Sizes,
    fill_weight_and_bias,
    per_dimension,
    require_one_of,
)
from embervm.ops.core.tensor import Tensor

__all__ = ["Conv1d", "Conv2d", "Conv3d", "ConvTranspose1d", "ConvTranspose2d", "ConvTranspose3d"]


class _ConvNd(Layer):
    __constants__ = [
        "in_channels",
        "out_channels",
        "kernel_size",
        "stride",
        "padding",
        "dilation",
        "output_padding",
        "groups",
        "padding_mode",
        "_dims",
    ]
    _unnamed = 2
    transposed = False

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        groups: int,
        bias: bool,
        padding_mode: str,
        dtype: Dtype,
        **window: Sizes | str,
    ) -> None:
        if groups <= 0:
            raise ValueError("groups must be a positive integer")
        for name, channels in (("in_channels", in_channels), ("out_channels", out_channels)):
            if channels % groups:
                raise ValueError(f"{name} must be divisible by groups")
        super().__init__(
            in_channels=in_channels,
            out_channels=out_channels,
            groups=groups,
            padding_mode=padding_mode,
        )
        for name, sizes in window.items():
            setattr(
                self, name, sizes if isinstance(sizes, str) else per_dimension(sizes, self._dims)
            )
        whole, grouped = (
            (in_channels, out_channels) if self.transposed else (out_channels, in_channels)
        )
        shape = (whole, grouped // groups, *self.kernel_size)
        self._add_parameters(dtype, weight=shape, bias=(out_channels,) if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        fill_weight_and_bias(self.weight, self.bias)

    def _shown(self) -> dict[str, object]:
        zeros, ones = (0,) * self._dims, (1,) * self._dims
        return self._shown_without(
            padding=zeros,
            dilation=ones,
            output_padding=zeros,
            groups=1,
            padding_mode="zeros",
            bias=True,
        )


class _Conv(_ConvNd):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: Device = None,
        dtype: Dtype = None,
    ) -> None:
        require_one_of("padding_mode", padding_mode, "zeros", "reflect", "replicate", "circular")
        if isinstance(padding, str):
            require_one_of("a padding string", padding, "same", "valid")
        if padding == "same" and set(per_dimension(stride, 1)) != {1}:
            raise ValueError("padding='same' is not supported for strided convolutions")
        super().__init__(
            in_channels,
            out_channels,
            groups,
            bias,
            padding_mode,
            dtype,
            kernel_size=kernel_size,
            stride=stride,
            padding=padding,
            dilation=dilation,
            output_padding=0,
        )
        if isinstance(padding, str):
            spans = [step * (size - 1) for step, size in zip(self.dilation, self.kernel_size)]
            totals = spans if padding == "same" else [0] * self._dims
        else:
            totals = [2 * side for side in self.padding]
        self._reversed_padding_repeated_twice = [
            side for total in reversed(totals) for side in (total // 2, total - total // 2)
        ]

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        if self.padding_mode == "zeros":
            return self._function(
                input, weight, bias, self.stride, self.padding, self.dilation, self.groups
            )
        padded = F.pad(input, self._reversed_padding_repeated_twice, self.padding_mode)
        return self._function(padded, weight, bias, self.stride, 0, self.dilation, self.groups)

    def forward(self, input: Tensor) -> Tensor:
        return self._conv_forward(input, self.weight, self.bias)


class _ConvTranspose(_ConvNd):
    transposed = True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Sizes = 1,
        padding_mode: str = "zeros",
        device: Device = None,
        dtype: Dtype = None,
    ) -> None:
        require_one_of("padding_mode", padding_mode, "zeros")
        super().__init__(
            in_channels,
            out_channels,
            groups,
            bias,
            padding_mode,
            dtype,
            kernel_size=kernel_size,
            stride=stride,
            padding=padding,
            dilation=dilation,
            output_padding=output_padding,
        )

    def _padding_to_reach(self, input: Tensor, output_size: list[int]) -> list[int]:
        if len(output_size) != self._dims and len(output_size) != input.dim():
            raise ValueError(f"output_size must have {self._dims} or {input.dim()} elements")
        padding: list[int] = []
        for axis in range(self._dims):
            span = self.dilation[axis] * (self.kernel_size[axis] - 1) + 1
            steps = input.size(axis - self._dims) - 1
            least = steps * self.stride[axis] + span - 2 * self.padding[axis]
            wanted, most = output_size[axis - self._dims], least + self.stride[axis] - 1
            if wanted < least or wanted > most:
                raise ValueError(
                    f"requested an output size of {wanted}, but valid sizes are {least} to {most}"
                )
            padding.append(wanted - least)
        return padding

    def forward(self, input: Tensor, output_size: list[int] | None = None) -> Tensor:
        if output_size is None:
            extra = list(self.output_padding)
        else:
            extra = self._padding_to_reach(input, output_size)
        return self._function(
            input,
            self.weight,
            self.bias,
            self.stride,
            self.padding,
            extra,
            self.groups,
            self.dilation,
        )


class Conv1d(_Conv):
    _dims = 1
    _function = staticmethod(F.conv1d)


class Conv2d(_Conv):
    _dims = 2
    _function = staticmethod(F.conv2d)


class Conv3d(_Conv):
    _dims = 3
    _function = staticmethod(F.conv3d)


class ConvTranspose1d(_ConvTranspose):
    _dims = 1
    _function = staticmethod(F.conv_transpose1d)


class ConvTranspose2d(_ConvTranspose):
    _dims = 2
    _function = staticmethod(F.conv_transpose2d)


class ConvTranspose3d(_ConvTranspose):
    _dims = 3
    _function = staticmethod(F.conv_transpose3d)

"""The entry points of single backends for layers, and the forms that also give what was saved."""

from __future__ import annotations

import math
from functools import partial

from embervm.ops.core import dtypes
from embervm.ops.core.errors import require
from embervm.ops.core.tensor import Tensor
from embervm.ops.core.type_info import finfo
from embervm.ops.dispatch.functions import aten, function_named
from embervm.ops.kernels.inner.equivalents import declare
from embervm.ops.kernels.nn.losses import NONE, counted_weight
from embervm.ops.kernels.support.precision import widen
from embervm.ops.registry.table import composite, synonym

_PAIR = "(Tensor, Tensor)"


def _declare_convolution(name: str, rank: int, *options: str) -> None:
    defaults = {"stride": 1, "padding": 0, "output_padding": 0, "dilation": 1}
    options = "stride", "padding", *options
    parameters = ", ".join(f"SymInt[{rank}] {o}={[defaults[o]] * rank}" for o in options)
    general = getattr(aten, f"conv{'_transpose' * ('output_padding' in options)}{rank}d")
    declare(
        {
            f"{name}(Tensor self, Tensor weight, SymInt[{rank}] kernel_size, Tensor? bias=None, "
            f"{parameters}) -> Tensor": lambda self, weight, _, bias, *rest: general(
                self, weight, bias, **dict(zip(options, rest))
            )
        }
    )


_declare_convolution("thnn_conv2d", 2)
_declare_convolution("slow_conv3d", 3)
synonym("aten::thnn_conv2d", "aten::_slow_conv2d_forward")
synonym("aten::slow_conv3d", "aten::slow_conv3d_forward")
for _rank in (2, 3):
    _declare_convolution(f"slow_conv_dilated{_rank}d", _rank, "dilation")
    _declare_convolution(f"slow_conv_transpose{_rank}d", _rank, "output_padding", "dilation")

# What the oldest archives resize with
_SIZES = {"": ("int", "int"), ".size_list": ("int[]", "int")}
_SCALES = {".scale_list": ("int", "int[]"), ".size_list_scale_list": ("int[]", "int[]")}


def _upsample(
    input: Tensor,
    size: int | list[int] | None,
    scale: int | list[int] | None,
    mode: str,
    align_corners: bool | None = None,
) -> Tensor:
    return function_named("aten::__interpolate")(input, size, scale, mode, align_corners)


for _overload, (_size, _scale) in (_SIZES | _SCALES).items():
    _start = f"{_overload}(Tensor input, {_size}? size=None, {_scale}? scale_factor=None"
    declare(
        {
            f"__upsample_bilinear{_start}) -> Tensor": partial(
                _upsample, mode="bilinear", align_corners=True
            )
        }
    )
    if _overload in _SIZES:
        declare(
            {
                f"__upsample_nearest{_start}) -> Tensor": partial(_upsample, mode="nearest"),
                f'__upsample{_start}, str mode="nearest", bool? align_corners=None)'
                " -> Tensor": _upsample,
            }
        )

# Norms

_NORMED = "Tensor input, Tensor? weight, Tensor? bias, Tensor? running_mean, Tensor? running_var"
_RESERVED = "float momentum, float eps) -> (Tensor, Tensor, Tensor, Tensor)"
_STATISTICS = ("running_mean", "running_var")


def _batch_norm(input: Tensor, *rest: object) -> tuple[Tensor, ...]:
    """With the workspace that only other devices use."""
    return *aten.native_batch_norm(input, *rest), input.new_empty([0], dtype=dtypes.uint8)


@composite(f"aten::_batch_norm_no_update({_NORMED}, {_RESERVED}", adapted=True)
def batch_norm_no_update(input: Tensor, *rest: object) -> tuple[Tensor, ...]:
    return _batch_norm(input, *rest[:4], False, *rest[4:])


@composite(f"aten::_weight_norm_interface(Tensor v, Tensor g, int dim=0) -> {_PAIR}")
def weight_norm_interface(v: Tensor, g: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    return aten._weight_norm(v, g, dim), aten.norm_except_dim(v, 2, dim).detach()


declare(
    {
        f"_batch_norm_with_update({_NORMED}, {_RESERVED}": (
            lambda *args: _batch_norm(*args[:5], True, *args[5:])
        )
    },
    mutates=_STATISTICS,
)
declare(
    {
        f"_batch_norm_impl_index({_NORMED}, bool training, float momentum, float eps, "
        "bool cudnn_enabled) -> (Tensor, Tensor, Tensor, Tensor, int)": (
            lambda *args: (*_batch_norm(*args[:-1]), 0)
        )
    },
    mutates=_STATISTICS,
    active=lambda training: training,
)


@composite(
    "aten::batch_norm_update_stats(Tensor input, Tensor? running_mean, Tensor? running_var, "
    f"float momentum) -> {_PAIR}",
    mutates=_STATISTICS,
)
def batch_norm_update_stats(
    input: Tensor, running_mean: Tensor | None, running_var: Tensor | None, momentum: float
) -> tuple[Tensor, Tensor]:
    mean = aten.native_batch_norm(input, None, None, running_mean, running_var, True, momentum, 0)[
        1
    ]
    return mean, input.detach().var([0, *range(2, input.ndim)], False)


@composite(
    "aten::_fused_rms_norm(Tensor input, int[] normalized_shape, Tensor? weight, float? eps)"
    f" -> {_PAIR}"
)
def fused_rms_norm(
    input: Tensor, normalized_shape: list[int], weight: Tensor | None, eps: float | None
) -> tuple[Tensor, Tensor]:
    result, wide = aten.rms_norm(input, normalized_shape, weight, eps), widen(input.detach())
    mean_square = (wide * wide).mean(list(range(-len(normalized_shape), 0)), True)
    return result, (mean_square + (finfo(wide.dtype).eps if eps is None else eps)).rsqrt()


# Activations and losses


@composite(
    "aten::_masked_softmax(Tensor self, Tensor mask, int? dim=None, int? mask_type=None) -> Tensor"
)
def masked_softmax(self: Tensor, mask: Tensor, dim: int | None, mask_type: int | None) -> Tensor:
    """A mask of type 1 is (batch, source); the others broadcast."""
    require(mask.dtype is dtypes.bool_, "Mask should be a boolean tensor")
    if mask_type == 1 and (self.ndim, mask.ndim) == (4, 2):
        mask = mask[:, None, None]
    return self.masked_fill(mask, -math.inf).softmax(-1 if dim is None else dim)


@composite(
    *(
        f"aten::{name}_forward(Tensor self, Tensor target, Tensor? weight, int reduction, "
        "SymInt ignore_index) -> (Tensor output, Tensor total_weight)"
        for name in ("nll_loss", "nll_loss2d")
    )
)
def nll_loss_forward(
    self: Tensor, target: Tensor, weight: Tensor | None, reduction: int, ignore_index: int
) -> tuple[Tensor, Tensor]:
    result = aten.nll_loss_nd(self, target, weight, reduction, ignore_index)
    if reduction == NONE and self.ndim > 1:
        return result, self.new_zeros([])
    return result, counted_weight(target, weight, ignore_index).to(self.dtype)


declare(
    {
        "log_sigmoid_forward(Tensor self) -> (Tensor output, Tensor buffer)": (
            lambda self: (aten.log_sigmoid(self), (-self.detach().abs()).exp())
        )
    }
)

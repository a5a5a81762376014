"""Layer, group, instance, batch, RMS and weight normalisation."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from embervm.ops.core import dtypes, layouts
from embervm.ops.core.dtypes import Array, NumpyDtype
from embervm.ops.core.errors import ArgumentValueError, require
from embervm.ops.core.tensor import Tensor
from embervm.ops.dispatch.functions import aten
from embervm.ops.kernels.nn.windows import Shape, internal
from embervm.ops.kernels.support.axes import axis
from embervm.ops.kernels.support.precision import check_floating, on_arrays, rounds_once, widen
from embervm.ops.kernels.support.reducing import NATIVE, add_up, ones, working
from embervm.ops.registry.table import composite, op
from embervm.ops.symbolic import loops
from embervm.ops.symbolic.dims import is_static
from embervm.ops.symbolic.loops import Expr, as_expr

Triple = tuple[Tensor, Tensor, Tensor]
_AFFINE = "Tensor? weight, Tensor? bias"
_OPTIONAL_AFFINE = "Tensor? weight=None, Tensor? bias=None"
_LONGEST_DOT = 1024  # terms, which BLAS shares out among enough partial sums to stay accurate
_STATISTICS = ("running_mean", "running_var")
_TRACKED = f"Tensor input, {_AFFINE}, Tensor? running_mean, Tensor? running_var"


def _mean_square(rows: Array) -> Array:
    count = rows.shape[-1]
    if count > _LONGEST_DOT:
        return add_up(rows * rows, (rows.ndim - 1,), True) / count
    return (np.vdot(rows, rows) if rows.size == count else np.vecdot(rows, rows)[..., None]) / count


def _standardized(rows: Array, eps: float) -> tuple[Array, Array, Array, Array]:
    """Each row with mean 0 and variance 1, then its mean, 1 / deviation and variance as columns."""
    count, last = rows.shape[-1], (rows.ndim - 1,)
    if count <= _LONGEST_DOT:
        mean = np.vecdot(rows, ones(count, rows.dtype))[..., None] / (count or 1)
        centred = rows - mean
    else:  # a nearly blank image lies so close to its mean that the last bits of that matter
        mean = add_up(rows, last, True) / count
        centred = rows - mean
        mean += (error := add_up(centred, last, True) / count)
        centred -= error
    variance = _mean_square(centred).reshape(mean.shape)
    scale = (variance + eps) ** -0.5
    centred *= scale
    return centred, mean, scale, variance


def _are_plain(element: NumpyDtype, shape: Shape, *parameters: Array | None) -> bool:
    """Whether an array kernel can go ahead without widening and without any further check."""
    for parameter in parameters:
        if parameter is not None and (parameter.shape != shape or parameter.dtype != element):
            return False
    return element in NATIVE and len(shape) == 1


def _standardize_grad(grads: list[Tensor], results: list[Tensor]) -> Tensor:
    (grad, mean_grad, scale_grad, variance_grad), (standard, _, scale, _) = grads, results
    count = grad.shape[-1]
    constant = (mean_grad - scale * grad.sum(-1, True)) / count
    along = (grad * standard).sum(-1, True) + scale_grad * scale
    slope = (2 * variance_grad / scale - along * scale) / count
    return grad * scale + standard * slope + constant


def _standard(values: Expr, dims: Sequence[int], eps: float) -> tuple[Expr, Expr, Expr, Expr]:
    """`_standardized` as a formula, over any dimensions. Each pass subtracts the mean anew."""
    x, count = working(values), math.prod(values.shape[dim] for dim in dims)
    mean = x.sum(dims, True) / count
    is_long = not (is_static(count) and count <= _LONGEST_DOT)
    error = (x - mean).sum(dims, True) / count if is_long else None

    def centred() -> Expr:
        return x - mean if error is None else x - mean - error

    variance = as_expr(np.square(centred())).sum(dims, True) / count
    scale = 1 / np.sqrt(variance + eps)
    return centred() * scale, mean if error is None else mean + error, scale, variance


def _scaled(x: Expr, weight: Expr | None, bias: Expr | None, shape: Sequence[int]) -> Expr:
    x = x if weight is None else x * working(weight).reshape(shape)
    return x if bias is None else x + working(bias).reshape(shape)


def _per_channel(input: Expr, *parameters: Expr | None) -> list[int]:
    loops.require(all(p is None or p.size == input.shape[1] for p in parameters), "other channels")
    return [input.shape[1], *[1] * (input.ndim - 2)]


@op(
    "embervm::standardize(Tensor rows, float eps) -> (Tensor, Tensor, Tensor, Tensor)",
    grads={"rows": _standardize_grad},
    formula=lambda rows, eps: _standard(rows, [-1], eps),
)
def standardize(rows: Array, eps: float) -> tuple[Array, Array, Array, Array]:
    check_floating(rows.dtype, "normalization")
    return _standardized(np.ascontiguousarray(working(rows)), eps)


def _affine(
    standard: Tensor, weight: Tensor | None, bias: Tensor | None, like: Tensor, shape: Sequence[int]
) -> Tensor:
    """Scale and shift in the working precision; only narrow inputs may differ from the weights."""
    for operand in (weight, bias):
        if operand is not None and operand.dtype not in (like.dtype, standard.dtype):
            raise RuntimeError(f"expected scalar type {like.dtype} but found {operand.dtype}")
    if weight is not None:
        standard = standard * weight.reshape(shape)
    if bias is not None:
        standard = standard + bias.reshape(shape)
    return standard.to(like.dtype)


def _statistics_dtype(input: Tensor, *parameters: Tensor | None) -> dtypes.dtype:
    return next((p.dtype for p in parameters if p is not None), input.dtype)


def _check_trailing(
    shape: Sequence[int], normalized: list[int], *parameters: Tensor | Expr | None
) -> None:
    require(normalized, "Expected normalized_shape to be at least 1-dimensional")
    if list(shape[-len(normalized) :]) != normalized:
        raise RuntimeError(
            f"Given normalized_shape={normalized}, expected input with shape [*, "
            f"{str(normalized)[1:]}, but got input of size {list(shape)}"
        )
    for parameter in parameters:
        if parameter is not None and list(parameter.shape) != normalized:
            raise RuntimeError(
                "Expected weight and bias to be of same shape as normalized_shape, "
                f"but got {list(parameter.shape)} and {normalized}"
            )


@composite(
    f"aten::native_layer_norm(Tensor input, SymInt[] normalized_shape, {_AFFINE}, float eps)"
    " -> (Tensor, Tensor, Tensor)",
    order=layouts.row_major,
)
def native_layer_norm(
    input: Tensor,
    normalized_shape: list[int],
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float,
) -> Triple:
    _check_trailing(input.shape, normalized_shape, weight, bias)
    rank = len(normalized_shape)
    standard, mean, scale, _ = internal.standardize(input.flatten(-rank), eps)
    result = _affine(standard.reshape(input.shape), weight, bias, input, normalized_shape)
    kept, dtype = [*input.shape[:-rank], *[1] * rank], _statistics_dtype(input, weight, bias)
    return result, mean.detach().reshape(kept).to(dtype), scale.detach().reshape(kept).to(dtype)


def _layer_norm(
    input: Tensor,
    normalized_shape: list[int],
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float,
    cudnn_enable: bool,
) -> Tensor:
    return native_layer_norm(input, normalized_shape, weight, bias, eps)[0]


def _layer_norm_formula(
    input: Expr, normalized_shape: list[int], weight: Expr | None, bias: Expr | None, eps: float
) -> Expr:
    _check_trailing(input.shape, normalized_shape, weight, bias)
    standard = _standard(input, range(-len(normalized_shape), 0), eps)[0]
    return _scaled(standard, weight, bias, normalized_shape).astype(input.dtype)


@op(
    f"aten::layer_norm(Tensor input, SymInt[] normalized_shape, {_OPTIONAL_AFFINE}, "
    "float eps=1e-05, bool cudnn_enable=True) -> Tensor",
    decomposition=_layer_norm,
    order=layouts.row_major,
    formula=_layer_norm_formula,
)
def layer_norm(
    input: Array,
    normalized_shape: list[int],
    weight: Array | None,
    bias: Array | None,
    eps: float,
    cudnn_enable: bool = True,
) -> Array:
    last, element = input.shape[-1:], input.dtype
    if not (last == tuple(normalized_shape) and _are_plain(element, last, weight, bias)):
        return on_arrays(_layer_norm, input, normalized_shape, weight, bias, eps, False)
    if 0 < input.size == last[0] <= _LONGEST_DOT:  # one row, as in decoding: plain numbers do
        result = input - float(input.ravel().dot(ones(last[0], element))) / last[0]
        result *= (_mean_square(result) + eps) ** -0.5
    else:
        result = _standardized(np.ascontiguousarray(input), eps)[0]
    if weight is not None:
        result *= weight
    if bias is not None:
        result += bias
    return result


def _rms_norm(
    input: Tensor, normalized_shape: list[int], weight: Tensor | None, eps: float | None
) -> Tensor:
    if input.ndim < len(normalized_shape):
        raise ArgumentValueError(
            f"Input tensor must have at least {len(normalized_shape)} dimensions"
        )
    _check_trailing(input.shape, normalized_shape, weight)
    wide = widen(input)
    mean_square = (wide * wide).mean(list(range(-len(normalized_shape), 0)), True)
    eps = float(np.finfo(wide.dtype.numpy).eps) if eps is None else eps
    result = wide * (mean_square + eps).rsqrt()
    return (result if weight is None else result * weight).to(input.dtype)


@op(
    "aten::rms_norm(Tensor input, SymInt[] normalized_shape, Tensor? weight=None, "
    "float? eps=None) -> Tensor",
    decomposition=_rms_norm,
    order=layouts.suggested,
)
def rms_norm(
    input: Array, normalized_shape: list[int], weight: Array | None, eps: float | None
) -> Array:
    last, element = input.shape[-1:], input.dtype
    if not (last == tuple(normalized_shape) and _are_plain(element, last, weight)):
        return on_arrays(_rms_norm, input, normalized_shape, weight, eps)
    eps = float(np.finfo(element).eps) if eps is None else eps
    result = input * (_mean_square(input) + eps) ** -0.5
    if weight is not None:
        result *= weight
    return result


def _channel_shape(input: Tensor, **parameters: Tensor | None) -> list[int]:
    """The shape in which one value for each channel broadcasts over `input`."""
    require(input.ndim >= 2, "Expected at least 2 dimensions for input tensor")
    channels = input.shape[1]
    for name, parameter in parameters.items():
        if parameter is not None and parameter.numel() != channels:
            raise RuntimeError(f"{name} should contain {channels} elements not {parameter.numel()}")
    return [channels] + [1] * (input.ndim - 2)


@composite(
    f"aten::native_group_norm(Tensor input, {_AFFINE}, SymInt N, SymInt C, SymInt HxW, int group, "
    "float eps) -> (Tensor, Tensor, Tensor)",
    order=layouts.suggested,
)
def native_group_norm(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    N: int,
    C: int,
    HxW: int,
    group: int,
    eps: float,
) -> Triple:
    shape = _channel_shape(input, weight=weight, bias=bias)
    if group < 1 or C % group:
        raise RuntimeError(
            "Expected number of channels in input to be divisible by num_groups, "
            f"but got input of shape {list(input.shape)} and num_groups={group}"
        )
    standard, mean, scale, _ = internal.standardize(input.reshape(N, group, C // group * HxW), eps)
    result = _affine(standard.reshape(input.shape), weight, bias, input, shape)
    dtype = _statistics_dtype(input, weight, bias)
    return result, mean.squeeze(2).to(dtype), scale.squeeze(2).to(dtype)


def _group_norm(
    input: Tensor,
    num_groups: int,
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float,
    cudnn_enabled: bool,
) -> Tensor:
    channels, area = _channel_shape(input)[0], math.prod(input.shape[2:])
    return native_group_norm(input, weight, bias, len(input), channels, area, num_groups, eps)[0]


def _group_norm_formula(
    input: Expr, num_groups: int, weight: Expr | None, bias: Expr | None, eps: float
) -> Expr:
    batch, channels, *places = input.shape
    groups = input.reshape([batch, num_groups, channels // num_groups, *places])
    standard = _standard(groups, range(2, groups.ndim), eps)[0]
    shape = [num_groups, channels // num_groups, *_per_channel(input, weight, bias)[1:]]
    return _scaled(standard, weight, bias, shape).astype(input.dtype).reshape(input.shape)


@op(
    f"aten::group_norm(Tensor input, int num_groups, {_OPTIONAL_AFFINE}, float eps=1e-05, "
    "bool cudnn_enabled=True) -> Tensor",
    decomposition=_group_norm,
    order=layouts.suggested,
    formula=_group_norm_formula,
)
def group_norm(
    input: Array,
    num_groups: int,
    weight: Array | None,
    bias: Array | None,
    eps: float,
    cudnn_enabled: bool,
) -> Array:
    channels = input.shape[1:2]
    plain = _are_plain(input.dtype, channels, weight, bias) and input.size
    if not plain or num_groups < 1 or channels[0] % num_groups:
        return on_arrays(_group_norm, input, num_groups, weight, bias, eps, cudnn_enabled)
    groups = np.ascontiguousarray(input).reshape(len(input), num_groups, -1)
    result = _standardized(groups, eps)[0].reshape(*input.shape[:2], -1)
    if weight is not None:
        result *= weight[:, None]
    if bias is not None:
        result += bias[:, None]
    return result.reshape(input.shape)


def _track(running: Tensor | None, observed: Tensor, momentum: float) -> None:
    if running is not None:
        kept = running.detach()
        kept.copy_(widen(kept) * (1 - momentum) + observed.detach().reshape(kept.shape) * momentum)


def _unbiased(variance: Tensor, count: int) -> Tensor:
    return variance.detach() * count / (count - 1)


@composite(
    f"aten::native_batch_norm({_TRACKED}, bool training, float momentum, float eps)"
    " -> (Tensor, Tensor, Tensor)",
    f"aten::_native_batch_norm_legit({_TRACKED}, bool training, float momentum, float eps)"
    " -> (Tensor, Tensor, Tensor)",
    mutates=_STATISTICS,
    active=lambda training: training,
    order=layouts.batch_norm,
)
def native_batch_norm(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
) -> Triple:
    shape = _channel_shape(
        input, weight=weight, bias=bias, running_mean=running_mean, running_var=running_var
    )
    check_floating(input.dtype.numpy, "batch_norm")
    dtype = _statistics_dtype(input, weight, bias, running_mean)
    if training:
        by_channel = input.transpose(0, 1)
        rows, mean, scale, variance = internal.standardize(by_channel.flatten(1), eps)
        if input.numel():
            _track(running_mean, mean, momentum)
            _track(running_var, _unbiased(variance, rows.shape[1]), momentum)
        standard = rows.reshape(by_channel.shape).transpose(0, 1).contiguous()
        mean, scale = (statistic.detach().flatten().to(dtype) for statistic in (mean, scale))
    elif running_mean is None or running_var is None:
        raise RuntimeError("running_mean and running_var must be defined in evaluation mode")
    else:
        centre, spread = (widen(s.detach()).reshape(shape) for s in (running_mean, running_var))
        standard = (widen(input) - centre) * (spread + eps).rsqrt()
        mean, scale = input.new_empty([0], dtype=dtype), input.new_empty([0], dtype=dtype)
    return _affine(standard, weight, bias, input, shape), mean, scale


@composite(
    f"aten::_native_batch_norm_legit.no_stats(Tensor input, {_AFFINE}, bool training, "
    "float momentum, float eps) -> (Tensor, Tensor, Tensor)",
    f"aten::_native_batch_norm_legit_no_training({_TRACKED}, float momentum, float eps)"
    " -> (Tensor, Tensor, Tensor)",
    order=layouts.batch_norm,
)
def batch_norm_without_update(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    momentum: float,
    eps: float,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    training: bool = False,
) -> Triple:
    return native_batch_norm(
        input, weight, bias, running_mean, running_var, training, momentum, eps
    )


def _batch_norm(input: Tensor, *rest: Any) -> Tensor:
    return input.clone() if input.shape == (0,) else native_batch_norm(input, *rest[:-1])[0]


def _batch_norm_formula(
    input: Expr,
    weight: Expr | None,
    bias: Expr | None,
    running_mean: Expr,
    running_var: Expr,
    training: bool,
    eps: float,
) -> Expr:
    shape = _per_channel(input, weight, bias, running_mean, running_var)
    if training:
        return _scaled(
            _standard(input, [0, *range(2, input.ndim)], eps)[0], weight, bias, shape
        ).astype(input.dtype)
    scale = (1 if weight is None else working(weight)) / np.sqrt(working(running_var) + eps)
    shift = (0 if bias is None else working(bias)) - working(running_mean) * scale
    return _scaled(working(input), scale, shift, shape).astype(input.dtype)


@op(
    f"aten::batch_norm({_TRACKED}, bool training, float momentum, float eps, bool cudnn_enabled)"
    " -> Tensor",
    mutates=_STATISTICS,
    active=lambda training: training,
    decomposition=_batch_norm,
    order=layouts.batch_norm,
    formula=_batch_norm_formula,
)
def batch_norm(
    input: Array,
    weight: Array | None,
    bias: Array | None,
    running_mean: Array | None,
    running_var: Array | None,
    training: bool,
    momentum: float,
    eps: float,
    cudnn_enabled: bool,
) -> Array:
    channels, element = input.shape[1:2], input.dtype
    if (
        training
        or weight is None
        or bias is None
        or running_mean is None
        or running_var is None
        or not _are_plain(element, channels, weight, bias, running_mean, running_var)
    ):
        operands = input, weight, bias, running_mean, running_var
        return on_arrays(_batch_norm, *operands, training, momentum, eps, cudnn_enabled)
    shape = channels + (1,) * (input.ndim - 2)
    scale = weight / np.sqrt(running_var + eps)
    result = input * scale.reshape(shape)
    result += (bias - running_mean * scale).reshape(shape)
    return result


@composite(
    f"aten::instance_norm({_TRACKED}, bool use_input_stats, float momentum, float eps, "
    "bool cudnn_enabled) -> Tensor",
    mutates=_STATISTICS,
    active=lambda use_input_stats: use_input_stats,
    order=layouts.row_major,
)
def instance_norm(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    use_input_stats: bool,
    momentum: float,
    eps: float,
    cudnn_enabled: bool,
) -> Tensor:
    if not use_input_stats:
        return aten.batch_norm(
            input, weight, bias, running_mean, running_var, False, 0.0, eps, False
        )
    shape = _channel_shape(
        input, weight=weight, bias=bias, running_mean=running_mean, running_var=running_var
    )
    area = math.prod(input.shape[2:])
    standard, mean, _, variance = internal.standardize(input.reshape(*input.shape[:2], area), eps)
    if running_mean is not None or running_var is not None:
        _track(running_mean, mean.mean(0), momentum)
        _track(running_var, _unbiased(variance, area).mean(0), momentum)
    return _affine(standard.reshape(input.shape), weight, bias, input, shape)


@composite("aten::norm_except_dim(Tensor v, int pow=2, int dim=0) -> Tensor")
def norm_except_dim(v: Tensor, pow: int, dim: int) -> Tensor:
    if dim == -1:  # stands for "no dimension" here
        return aten.linalg_vector_norm(v, pow)
    others = [i for i in range(v.ndim) if i != axis(dim, v.ndim)]
    return aten.linalg_vector_norm(v, pow, others, True) if others else v.abs()


@composite("aten::_weight_norm(Tensor v, Tensor g, int dim=0) -> Tensor")
@rounds_once
def weight_norm(v: Tensor, g: Tensor, dim: int) -> Tensor:
    return v * (g / norm_except_dim(v, 2, dim))

"""Convolutions in one to three dimensions. `convolution_plans.py` has the algorithms."""

from __future__ import annotations

import math
from collections.abc import Sequence

from embervm.ops.core import layouts
from embervm.ops.core.dtypes import Array, NumpyDtype
from embervm.ops.core.errors import require
from embervm.ops.core.layouts import Geometry, Shape
from embervm.ops.core.tensor import Tensor
from embervm.ops.dispatch.functions import aten
from embervm.ops.kernels.nn.convolution_plans import plan
from embervm.ops.kernels.nn.windows import internal, per_dimension
from embervm.ops.kernels.support.reducing import working
from embervm.ops.registry.operator import Cast
from embervm.ops.registry.table import composite, op
from embervm.ops.symbolic import loops
from embervm.ops.symbolic.loops import Convolution, Expr, Pad

_OPERANDS = "Tensor input, Tensor weight, Tensor? bias"
_GENERAL = (
    f"{_OPERANDS}, SymInt[] stride, SymInt[] padding, SymInt[] dilation, bool transposed, "
    "SymInt[] output_padding, SymInt groups"
)
_HINTS = "bool benchmark, bool deterministic, bool cudnn_enabled"


def _cropped(tensor: Tensor, size: Sequence[int]) -> Tensor:
    """A transposed convolution's output padding can make room for windows that it did not use."""
    fits = tensor.shape[-len(size) :] == tuple(size)
    return tensor if fits else tensor[..., *map(slice, size)]


def _input_grad(
    grad: Tensor,
    input_shape: Sequence[int],
    weight: Tensor,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    transposed: bool,
    groups: int,
) -> Tensor:
    size, kernel = input_shape[2:], weight.shape[2:]
    unused = [0]
    if not transposed:
        steps, pads, gaps = (per_dimension(v, len(size), "") for v in (stride, padding, dilation))
        geometry = zip(size, kernel, steps, pads, gaps)
        unused = [(n + 2 * pad - gap * (k - 1) - 1) % step for n, k, step, pad, gap in geometry]
    found = aten.convolution(
        grad, weight.conj(), None, stride, padding, dilation, not transposed, unused, groups
    )
    return _cropped(found, size)


def _weight_grad(
    grad: Tensor,
    input: Tensor,
    weight_shape: Sequence[int],
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    transposed: bool,
    groups: int,
) -> Tensor:
    image, per_window = (grad, input.conj()) if transposed else (input.conj(), grad)
    batch, channels, *counts = per_window.shape
    windows, depth = math.prod(counts), math.prod(weight_shape[1:])
    taps = _cropped(internal.windows(image, weight_shape[2:], stride, padding, dilation), counts)
    columns = taps.reshape(batch, groups, depth, windows).transpose(2, 3)
    rows = per_window.reshape(batch, groups, channels // groups, windows)
    if windows < channels // groups:  # a product for each sample would outweigh its operands
        rows, columns = rows.permute(1, 2, 0, 3).flatten(2), columns.transpose(0, 1).flatten(1, 2)
        return (rows @ columns).reshape(weight_shape)
    return (rows @ columns).sum(0).reshape(weight_shape)


def _order(
    shape: Shape,
    input: Geometry,
    weight: Geometry,
    bias: Geometry | None,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    transposed: bool,
    output_padding: list[int],
) -> layouts.Order:
    """Output padding of a whole stride also takes volumes to PyTorch's contiguous kernel."""
    if transposed and len(shape) == 5:
        steps, extras = (per_dimension(values, 3, "") for values in (stride, output_padding))
        if any(extra >= step for extra, step in zip(extras, steps)):
            return layouts.row_major(shape)
    return layouts.convolution(shape, input, weight)


_GRADS = {
    "input": _input_grad,
    "weight": _weight_grad,
    "bias": lambda grad: grad.sum([0, *range(2, grad.ndim)]),
}


def convolved(
    input: Expr,
    weight: Expr,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    groups: int,
) -> Expr:
    rank = weight.ndim - 2
    if input.ndim == rank + 1:
        return convolved(input[None], weight, stride, padding, dilation, groups)[0]
    steps, pads, gaps = (per_dimension(values, rank, "") for values in (stride, padding, dilation))
    return Convolution(input, weight, steps, pads, gaps, groups)


def _by_phases(
    input: Expr,
    weight: Expr,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    extra: Sequence[int],
    groups: int,
) -> Expr:
    """An ordinary convolution, with a set of channels for each phase of the stride."""
    rank, (inputs, each, *taps) = weight.ndim - 2, weight.shape
    steps, pads, gaps, extras = (
        per_dimension(v, rank, "") for v in (stride, padding, dilation, extra)
    )
    loops.require(
        all(1 in pair for pair in zip(gaps, taps)) or set(steps) == {1}, "a stride with a dilation"
    )
    counts = [-(-k // step) for k, step in zip(taps, steps)]
    ends = [(0, count * step - k) for count, step, k in zip(counts, steps, taps)]
    split = Pad(weight, [(0, 0), (0, 0), *ends], 0).reshape(
        [groups, inputs // groups, each, *_mixed(counts, steps)]
    )
    by_phase = split.transpose([0, *range(4, 3 + 2 * rank, 2), 2, 1, *range(3, 3 + 2 * rank, 2)])
    filters = by_phase[(..., *[slice(None, None, -1)] * rank)].reshape(
        [-1, inputs // groups, *counts]
    )
    reaches = [gap * (count - 1) for gap, count in zip(gaps, counts)]
    sizes = [
        (n - 1) * step + gap * (k - 1) + 1 - 2 * pad + more
        for n, step, gap, k, pad, more in zip(input.shape[2:], steps, gaps, taps, pads, extras)
    ]
    loops.require(all(size > 0 for size in sizes), "an empty result")
    skipped = [min(pad // step, reach) for pad, step, reach in zip(pads, steps, reaches)]
    beyond = [bool(more) * -(-more // step) for more, step in zip(extras, steps)]
    margins = [reach - skip + more for reach, skip, more in zip(reaches, skipped, beyond)]
    found = Convolution(input, filters, (1,) * rank, tuple(margins), gaps, groups)
    batch, _, *places = found.shape
    phases = found.reshape([batch, groups, *steps, each, *places])
    woven = phases.transpose(
        [0, 1, 2 + rank, *_mixed(range(3 + rank, 3 + 2 * rank), range(2, 2 + rank))]
    )
    whole = woven.reshape([batch, groups * each, *(n * step for n, step in zip(places, steps))])
    starts = [
        pad - (skip - more) * step for pad, skip, more, step in zip(pads, skipped, beyond, steps)
    ]
    loops.require(
        all(a + n <= m for a, n, m in zip(starts, sizes, whole.shape[2:])), "such a padding"
    )
    return whole[(..., *(slice(start, start + size) for start, size in zip(starts, sizes)))]


def _mixed(first: Sequence[int], second: Sequence[int]) -> list[int]:
    return [n for pair in zip(first, second) for n in pair]


def _biased(total: Expr, bias: Expr | None, rank: int, dtype: NumpyDtype) -> Expr:
    return (total if bias is None else total + working(bias).reshape([-1, *[1] * rank])).astype(
        dtype
    )


def _formula(
    input: Expr,
    weight: Expr,
    bias: Expr | None,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    transposed: bool,
    output_padding: list[int],
    groups: int,
) -> Expr:
    if transposed:
        total = _by_phases(
            working(input), weight, stride, padding, dilation, output_padding, groups
        )
    else:
        total = convolved(working(input), weight, stride, padding, dilation, groups)
    return _biased(total, bias, weight.ndim - 2, input.dtype)


@op(
    f"aten::convolution({_GENERAL}) -> Tensor",
    f"aten::_convolution({_GENERAL}, {_HINTS}, bool allow_tf32) -> Tensor",
    f"aten::_convolution.deprecated({_GENERAL}, {_HINTS}) -> Tensor",
    autocast=Cast.LOWER,
    grads=_GRADS,
    order=_order,
    formula=_formula,
)
def convolution(
    input: Array,
    weight: Array,
    bias: Array | None,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    transposed: bool,
    output_padding: list[int],
    groups: int,
    benchmark: bool = False,
    deterministic: bool = False,
    cudnn_enabled: bool = False,
    allow_tf32: bool = False,
) -> Array:
    if input.ndim != weight.ndim:
        raise RuntimeError(f"Expected {weight.ndim}-dimensional input, but got {list(input.shape)}")
    return plan(
        weight.ndim - 2, input.shape, weight.shape, None if bias is None else bias.shape,
        input.dtype, weight.dtype, tuple(stride), tuple(padding), tuple(dilation), groups,
        tuple(output_padding) if transposed else None,
    )(input, weight, bias)  # fmt: skip


def _of_rank(rank: int, input: Tensor, weight: Tensor, *rest: object) -> Tensor:
    """`convolution`, where the batch dimension may be missing."""
    if weight.ndim != rank + 2:
        raise RuntimeError(f"conv{rank}d expected a {rank + 2}D weight, but got {weight.ndim}D")
    if input.ndim == rank + 1:
        return aten.convolution(input.unsqueeze(0), weight, *rest).squeeze(0)
    return aten.convolution(input, weight, *rest)


def _with_named_padding(
    rank: int,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: list[int],
    padding: str,
    dilation: list[int],
    groups: int,
) -> Tensor:
    require(padding in ("same", "valid"), f"Invalid padding string: '{padding}'")
    pads = [0]
    if padding == "same":
        require(set(stride) == {1}, "padding='same' is not supported for strided convolutions")
        gaps = per_dimension(dilation, rank, "dilation")
        totals = [gap * (k - 1) for k, gap in zip(weight.shape[2:], gaps)]
        pads = [total // 2 for total in totals]
        if any(total % 2 for total in totals):
            input = aten.constant_pad_nd(input, [n for t in totals[::-1] for n in (0, t % 2)])
    return _of_rank(rank, input, weight, bias, stride, pads, dilation, False, [0], groups)


@composite(
    f"aten::_convolution_mode({_OPERANDS}, SymInt[] stride, str padding, SymInt[] dilation, "
    "SymInt groups) -> Tensor"
)
def convolution_mode(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: list[int],
    padding: str,
    dilation: list[int],
    groups: int,
) -> Tensor:
    return _with_named_padding(
        weight.ndim - 2, input, weight, bias, stride, padding, dilation, groups
    )


def _declare(rank: int) -> None:
    name, ints, ones, zeros = f"aten::conv{rank}d", f"SymInt[{rank}]", [1] * rank, [0] * rank
    start = f"{_OPERANDS}=None, {ints} stride={ones}"
    end = f"{ints} dilation={ones}, SymInt groups=1) -> Tensor"

    @op(
        f"{name}({start}, {ints} padding={zeros}, {end}",
        autocast=Cast.LOWER,
        decomposition=lambda input, weight, bias, stride, padding, dilation, groups: _of_rank(
            rank, input, weight, bias, stride, padding, dilation, False, [0], groups
        ),
        order=layouts.convolution if rank > 1 else None,
        formula=lambda input, weight, bias, stride, padding, dilation, groups: _formula(
            input, weight, bias, stride, padding, dilation, False, [], groups
        ),
    )
    def conv(
        input: Array,
        weight: Array,
        bias: Array | None,
        stride: list[int],
        padding: list[int],
        dilation: list[int],
        groups: int,
    ) -> Array:
        return plan(
            rank, input.shape, weight.shape, None if bias is None else bias.shape,
            input.dtype, weight.dtype, tuple(stride), tuple(padding), tuple(dilation), groups,
        )(input, weight, bias)  # fmt: skip

    @composite(f'{name}.padding({start}, str padding="valid", {end}')
    def conv_with_named_padding(
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        stride: list[int],
        padding: str,
        dilation: list[int],
        groups: int,
    ) -> Tensor:
        return _with_named_padding(rank, input, weight, bias, stride, padding, dilation, groups)

    @composite(
        f"aten::conv_transpose{rank}d{'.input' * (rank > 1)}({start}, {ints} padding={zeros}, "
        f"{ints} output_padding={zeros}, SymInt groups=1, {ints} dilation={ones}) -> Tensor"
    )
    def conv_transpose(
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        stride: list[int],
        padding: list[int],
        output_padding: list[int],
        groups: int,
        dilation: list[int],
    ) -> Tensor:
        return _of_rank(
            rank, input, weight, bias, stride, padding, dilation, True, output_padding, groups
        )


for _rank in (1, 2, 3):
    _declare(_rank)


@composite("aten::conv_tbc(Tensor self, Tensor weight, Tensor bias, int pad=0) -> Tensor")
def conv_tbc(self: Tensor, weight: Tensor, bias: Tensor, pad: int) -> Tensor:
    result = aten.conv1d(self.permute(1, 2, 0), weight.permute(2, 1, 0), bias, 1, pad)
    return result.permute(2, 0, 1).contiguous()

"""Operators in terms of maps, reductions and products. Pointwise ones and views need no entry.

A lowering gets the program and then the arguments that it names. Constants arrive as NumPy arrays,
so whatever is computed from them alone is computed now.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from embervm.vm.native.elementary import decay
from embervm.vm.native.program import Program
from embervm.vm.native.tensors import Lazy, Map, Product, Reduction, Unsupported, View, lazy

LOWERINGS: dict[str, Callable[..., Any]] = {}
_SCORES = 100_000  # floats of attention scores at a time, so that they stay in the cache


def lowering(*names: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        LOWERINGS.update({f"aten::{name}": function for name in names})
        return function

    return register


def require(condition: object) -> None:
    if not condition:
        raise Unsupported


def affine(value: Any, weight: Any, bias: Any) -> Any:
    value = value if weight is None else value * weight
    return value if bias is None else value + bias


def sigmoid(x: Any) -> Any:
    return 1 / (1 + np.exp(-x))


# Copies. Nothing in a region is ever overwritten, so a copy is its source.

lowering("clone", "contiguous", "to", "type_as", "_to_copy")(lambda program, self: self)
lowering("where")(lambda program, condition, self, other: Map("where", condition, self, other))
lowering("masked_fill")(lambda program, self, mask, value: Map("where", mask, value, self))
lowering("pow")(lambda program, self, exponent: np.power(lazy(self), exponent))
lowering("copy_", "copy")(lambda program, self, src: program.stored(src).expanded(self.shape))


@lowering("clamp")
def _clamp(program: Program, self: Any, min: Any, max: Any) -> Any:
    self = self if min is None else Map("maximum", self, min)
    return self if max is None else Map("minimum", self, max)


@lowering("cat")
def concatenated(program: Program, tensors: Sequence[Any], dim: int) -> View:
    first = lazy(tensors[0])
    dim %= first.ndim
    shape = [
        sum(t.shape[dim] for t in tensors) if d == dim else n for d, n in enumerate(first.shape)
    ]
    whole, start = View.fresh(shape, program.likely_order(first)), 0
    for tensor in tensors:
        program.assign(
            whole[(*[slice(None)] * dim, slice(start, start := start + tensor.shape[dim]))], tensor
        )
    return whole


@lowering("stack")
def stacked(program: Program, tensors: Sequence[Any], dim: int) -> View:
    shape = list(tensors[0].shape)
    dim %= len(shape) + 1
    whole = View.fresh([*shape[:dim], len(tensors), *shape[dim:]])
    for index, tensor in enumerate(tensors):
        program.assign(whole[(*[slice(None)] * dim, index)], tensor)
    return whole


@lowering("pad", "constant_pad_nd")
def _pad(
    program: Program, self: Any, pad: list[int], mode: str = "constant", value: Any = None
) -> View:
    require(min(pad, default=0) >= 0)
    widths = [(0, 0)] * (self.ndim - len(pad) // 2) + list(zip(pad[::2], pad[1::2]))[::-1]
    if mode == "constant":
        return program.padded(self, widths, float(value or 0), program.likely_order(self))
    require(mode in ("reflect", "replicate"))
    view = program.stored(self)
    for dim, (before, after) in enumerate(widths):
        if before or after:
            lead, n, step = (
                [slice(None)] * dim,
                view.shape[dim],
                -view.strides[dim] * (mode == "reflect"),
            )

            def edge(
                start: int, count: int, of: View = view, dim: int = dim, step: int = step
            ) -> View:
                shape, strides = list(of.shape), list(of.strides)
                shape[dim], strides[dim] = count, step
                return of.restrided(shape, strides, start * of.strides[dim])

            parts = [edge(before if step else 0, before)] if before else []
            parts += [
                view[(*lead, slice(None))],
                *([edge(n - 1 - bool(step), after)] if after else []),
            ]
            view = concatenated(program, parts, dim)
    return view


@lowering("repeat")
def _repeat(program: Program, self: Any, repeats: list[int]) -> View:
    view = program.stored(self)
    view = view.expanded((1,) * (len(repeats) - view.ndim) + view.shape)
    shape = [extent for pair in zip(repeats, view.shape) for extent in pair]
    return view.restrided(shape, [step for stride in view.strides for step in (0, stride)])


@lowering("glu")
def _glu(program: Program, self: Any, dim: int) -> Any:
    a, b = program.stored(self).through(lambda array: np.split(array, 2, dim))
    return a * sigmoid(b)


@lowering("prelu")
def _prelu(program: Program, self: Any, weight: Any) -> Any:
    return np.where(self > 0, self, self * per_channel(program, weight, self.ndim))


# Reductions and norms


def per_channel(program: Program, value: Any, ndim: int) -> Any:
    shape = [-1, *[1] * (ndim - 2)]
    return (
        program.reshaped(value, shape)
        if isinstance(value, Lazy)
        else None
        if value is None
        else value.reshape(shape)
    )


def _dims(value: Any, dim: Any) -> list[int]:
    require(value.ndim)
    return [dim] if isinstance(dim, int) else dim or list(range(value.ndim))


def mean_of(value: Any, dims: Sequence[int]) -> Any:
    total = Reduction("add", lazy(value), dims)
    return total * (total.size / value.size)


lowering("sum")(lambda program, self, dim=None: Reduction("add", self, _dims(self, dim)))
lowering("amax")(lambda program, self, dim: Reduction("maximum", self, _dims(self, dim)))
lowering("amin")(lambda program, self, dim: Reduction("minimum", self, _dims(self, dim)))
lowering("mean")(lambda program, self, dim=None: mean_of(self, _dims(self, dim)))


def exponentials(program: Program, value: Any, dim: int) -> tuple[Any, Any, Any]:
    """For softmax: the maximum, the exponentials of what is left, and their sum."""
    view = program.stored(value)
    largest = Reduction("maximum", view, _dims(view, dim)).shared()
    powers = program.stored(decay(view - largest))
    return largest, powers, Reduction("add", powers, [dim])


@lowering("softmax", "_softmax")
def _softmax(program: Program, self: Any, dim: int) -> Any:
    _, powers, total = exponentials(program, self, dim)
    return powers * (1 / total)


@lowering("log_softmax", "_log_softmax")
def _log_softmax(program: Program, self: Any, dim: int) -> Any:
    largest, _, total = exponentials(program, self, dim)
    return self - largest - np.log(total)


def standardised(program: Program, value: Any, count: int, eps: float) -> Any:
    """Over the last `count` dimensions."""
    view, dims = program.stored(value), range(-count, 0)
    mean = mean_of(view, dims).shared()
    centred = view - mean
    return (view - mean) * (1 / np.sqrt(mean_of(centred * centred, dims) + eps))


@lowering("layer_norm")
def _layer_norm(
    program: Program, input: Any, normalized_shape: list[int], weight: Any, bias: Any, eps: float
) -> Any:
    return affine(standardised(program, input, len(normalized_shape), eps), weight, bias)


@lowering("group_norm")
def _group_norm(
    program: Program, input: Any, num_groups: int, weight: Any, bias: Any, eps: float
) -> Any:
    grouped = program.reshaped(input, [input.shape[0], num_groups, -1, *input.shape[2:]])
    value = program.reshaped(standardised(program, grouped, input.ndim - 1, eps), input.shape)
    return affine(value, *(per_channel(program, part, input.ndim) for part in (weight, bias)))


@lowering("instance_norm")
def _instance_norm(
    program: Program, input: Any, weight: Any, bias: Any, use_input_stats: bool, eps: float
) -> Any:
    require(use_input_stats)
    value = standardised(program, input, input.ndim - 2, eps)
    return affine(value, *(per_channel(program, part, input.ndim) for part in (weight, bias)))


@lowering("batch_norm")
def _batch_norm(
    program: Program,
    input: Any,
    weight: Any,
    bias: Any,
    running_mean: Any,
    running_var: Any,
    training: bool,
    eps: float,
) -> Any:
    require(not training)
    scale = affine(1 / np.sqrt(running_var + eps), weight, None)
    shift = affine(-running_mean, scale, bias)
    return affine(input, *(per_channel(program, part, input.ndim) for part in (scale, shift)))


# Products


def transposed(view: View) -> View:
    return view.permuted(*range(view.ndim - 2), view.ndim - 1, view.ndim - 2)


def columns_of(program: Program, right: Any) -> View:
    """The right side of a product: a constant, which gets packed, or with contiguous rows."""
    view = program.stored(right)
    return view if view.buffer.data is not None else program.with_unit_stride(view, -1)


def matmul(program: Program, left: Any, right: Any) -> Any:
    a, b = program.stored(left), program.stored(right)
    b = columns_of(program, b[:, None] if b.ndim == 1 else b)
    if b.ndim == 2:
        return Product(a, b)
    a = a[None] if a.ndim == 1 else a
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return Product(a.expanded(batch + a.shape[-2:]), b.expanded(batch + b.shape[-2:]), len(batch))


lowering("matmul")(lambda program, self, other: matmul(program, self, other))
lowering("mm", "bmm")(lambda program, self, mat2: matmul(program, self, mat2))


@lowering("linear")
def linear(program: Program, input: Any, weight: Any, bias: Any) -> Any:
    require(weight.ndim == 2)
    return affine(matmul(program, input, transposed(program.stored(weight))), None, bias)


@lowering("addmm")
def _addmm(program: Program, self: Any, mat1: Any, mat2: Any, beta: float, alpha: float) -> Any:
    addend = None if beta == 0 else self if beta == 1 else self * beta
    return affine(matmul(program, mat1, mat2), None if alpha == 1 else alpha, addend)


@lowering("baddbmm")
def _baddbmm(
    program: Program, self: Any, batch1: Any, batch2: Any, beta: float, alpha: float
) -> Any:
    return _addmm(program, self, batch1, batch2, beta, alpha)


@lowering("scaled_dot_product_attention")
def _attention(
    program: Program,
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any,
    is_causal: bool,
    scale: float | None,
    masks: Any,
) -> View:
    """A row that is masked out entirely gives zeros."""
    require(query.shape[:-2] == key.shape[:-2] == value.shape[:-2])
    *batch, length, width = query.shape
    shape = (*batch, length, key.shape[-2])
    if is_causal:
        require(attn_mask is None)
        attn_mask = np.triu(np.full(shape[-2:], -np.inf, np.float32), 1)
    elif "attn_mask" in masks:
        attn_mask = np.where(attn_mask, np.float32(0), np.float32(-np.inf))
    bias = None if attn_mask is None else program.stored(attn_mask).expanded(shape)
    queries, keys, values = (program.stored(part) for part in (query, key, value))
    result = View.fresh(
        (*batch, length, value.shape[-1]),
        queries.order if queries.order[-1] == queries.ndim - 1 else None,
    )
    is_small = math.prod(shape) <= _SCORES
    rows = length if is_small else max(_SCORES // shape[-1] // 6, 1) * 6
    for head in [(...,)] if is_small else np.ndindex(*batch):
        across = program.in_lines(
            transposed(keys[head]) * (width**-0.5 if scale is None else scale)
        )
        down = values[head] if rows >= length else program.dense(values[head])
        for start in range(0, length, rows):
            part = (*head, slice(start, start + rows), slice(None))
            scores = matmul(program, queries[part], across)
            scores = program.in_lines(affine(scores, None, None if bias is None else bias[part]))
            largest = Reduction("maximum", scores, [-1])
            powers = program.in_lines(
                decay(scores - (largest if bias is None else np.maximum(largest, -3.4e38)))
            )
            total = Reduction("add", powers, [-1]).shared()
            weighted = matmul(program, powers, down) / (
                total if bias is None else np.maximum(total, 1e-30)
            )
            program.assign(result[part], weighted)
    return result


# Recurrent cells


def _gates(program: Program, value: Any, count: int) -> list[View]:
    parts: list[View] = program.stored(value).through(lambda array: np.split(array, count, -1))
    return parts


def _lstm_step(
    program: Program, given: Any, state: Sequence[Any], w_hh: Any, b_hh: Any
) -> list[Any]:
    i, f, g, o = _gates(program, linear(program, state[0], w_hh, b_hh) + given, 4)
    cell = program.stored(sigmoid(f) * state[1] + sigmoid(i) * np.tanh(g))
    return [(sigmoid(o) * np.tanh(cell)).shared(), cell]


def _gru_step(
    program: Program, given: Any, state: Sequence[Any], w_hh: Any, b_hh: Any
) -> list[Any]:
    reset, update, new = _gates(program, given, 3)
    own_reset, own_update, own_new = _gates(program, linear(program, state[0], w_hh, b_hh), 3)
    candidate = np.tanh(new + sigmoid(reset + own_reset) * own_new)
    return [(candidate + sigmoid(update + own_update) * (state[0] - candidate)).shared()]


def _recurrent(name: str, step: Callable[..., list[Any]]) -> None:
    @lowering(f"{name}_cell")
    def cell(
        program: Program, input: Any, hx: Any, w_ih: Any, w_hh: Any, b_ih: Any, b_hh: Any
    ) -> Any:
        given = program.stored(linear(program, input, w_ih, b_ih))
        state = step(program, given, hx if isinstance(hx, list) else [hx], w_hh, b_hh)
        return tuple(state) if len(state) > 1 else state[0]

    @lowering(name)
    def layers(
        program: Program,
        input: Any,
        hx: Any,
        params: list[Any],
        has_biases: bool,
        num_layers: int,
        bidirectional: bool,
        batch_first: bool,
    ) -> Any:
        directions, each = 1 + bidirectional, 4 if has_biases else 2
        sequence = program.stored(input)
        sequence = sequence.permuted(1, 0, 2) if batch_first else sequence
        require(len(params) == num_layers * directions * each and sequence.shape[0] <= 512)
        initial = [program.stored(part) for part in (hx if isinstance(hx, list) else [hx])]
        size, final = initial[0].shape[-1], []
        for layer in range(num_layers):
            outputs = View.fresh((*sequence.shape[:2], size * directions))
            for direction in range(directions):
                at = layer * directions + direction
                w_ih, w_hh, b_ih, b_hh = [*params[at * each : (at + 1) * each], None, None][:4]
                given, w_hh = (
                    program.stored(linear(program, sequence, w_ih, b_ih)),
                    program.stored(w_hh),
                )
                state: list[Any] = [part[at] for part in initial]
                for time in range(sequence.shape[0])[:: -1 if direction else 1]:
                    state = step(program, given[time], state, w_hh, b_hh)
                    program.assign(
                        outputs[time, :, direction * size : (direction + 1) * size], state[0]
                    )
                final.append(state)
            sequence = outputs
        sequence = sequence.permuted(1, 0, 2) if batch_first else sequence
        return sequence, *(stacked(program, parts, 0) for parts in zip(*final))


_recurrent("lstm", _lstm_step)
_recurrent("gru", _gru_step)

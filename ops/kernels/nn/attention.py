"""Scaled dot-product attention."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from embervm.ops.core import dtypes, layouts
from embervm.ops.core.dtypes import Array
from embervm.ops.core.errors import require
from embervm.ops.core.tensor import Tensor
from embervm.ops.dispatch.functions import aten
from embervm.ops.kernels.reduction.softmax import are_sound, softmax
from embervm.ops.kernels.support.precision import on_arrays, widen
from embervm.ops.kernels.support.reducing import NATIVE, add_up, working
from embervm.ops.registry.operator import Cast, Tag
from embervm.ops.registry.table import composite, op
from embervm.ops.symbolic.control import Blocks
from embervm.ops.symbolic.dims import same
from embervm.ops.symbolic.loops import Expr, Iota, broadcast_shapes, where

_CACHED_SCORES = 1 << 16  # more than this many are worked through head by head
_ROWS = 256  # of one head at a time: with fewer, BLAS spends its time packing the keys
_OPERANDS = "Tensor query, Tensor key, Tensor value"
_DRAWS: dict[str, Any] = {
    "tags": {Tag.nondeterministic_seeded},
    "active": lambda dropout_p: dropout_p > 0,
}


def _scale(scale: float | None, features: int) -> float:
    return 1 / math.sqrt(features or 1) if scale is None else scale


def _scores(
    query: Tensor, key: Tensor, mask: Tensor | None, is_causal: bool, scale: float | None
) -> Tensor:
    scores = (widen(query) * _scale(scale, query.shape[-1])) @ widen(key).transpose(-2, -1)
    if is_causal:
        future = aten.ones(scores.shape[-2:], dtype=dtypes.bool_).triu(1)
        scores = scores.masked_fill(future, -math.inf)
    if mask is None:
        return scores
    if mask.dtype is dtypes.bool_:
        return scores.masked_fill_(~mask, -math.inf)
    require(
        mask.dtype in (query.dtype, dtypes.float32),
        "Expected attn_mask dtype to be bool or float or to match query dtype",
    )
    return scores.add_(mask)


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None,
    dropout_p: float,
    is_causal: bool,
    scale: float | None,
    enable_gqa: bool,
) -> Tensor:
    require(
        query.dtype is key.dtype is value.dtype,
        "Expected query, key, and value to have the same dtype",
    )
    require(
        min(query.ndim, key.ndim, value.ndim) >= 2,
        "Expected query, key, and value to all be at least 2 dimensional",
    )
    if enable_gqa:
        key, value = (t.repeat_interleave(_sharing(query, t), -3) for t in (key, value))
    scores = _scores(query, key, attn_mask, is_causal, scale)
    weights = scores.softmax(-1) if attn_mask is None else aten._safe_softmax(scores, -1)
    return (aten.dropout(weights, dropout_p, dropout_p > 0) @ widen(value)).to(query.dtype)


def _sharing(query: Array | Tensor | Expr, shared: Array | Tensor | Expr) -> int:
    """How many of the query's heads use each head of the key or value."""
    count, rest = divmod(query.shape[-3], shared.shape[-3])
    require(not rest, "Number of heads in key and value must divide the number of heads in query")
    return count


def _products(query: Array, key: Array, bias: Array | None) -> Array:
    scores: Array = query @ key.swapaxes(-1, -2)
    if bias is not None:
        scores += bias
    return scores


def _weights(query: Array, key: Array, bias: Array | None) -> Array:
    return softmax(_products(query, key, bias), -1)


def _mixed_block(query: Array, key: Array, value: Array, bias: Array | None) -> Array:
    """With many sources, it is less work to normalise the result than the weights."""
    if key.shape[-2] > 2 * value.shape[-1] and query.size and key.size:
        powers = _products(query, key, bias)
        sums = add_up(np.exp(powers, powers), (powers.ndim - 1,), True)
        if are_sound(sums) and np.isfinite(result := powers @ value).all():
            return np.divide(result, sums, result)
    return _weights(query, key, bias) @ value


def _mixed(query: Array, key: Array, value: Array, bias: Array | None) -> Array:
    lead, sources = query.shape[:-2], key.shape[-2]
    scores = math.prod(query.shape[:-1]) * sources
    is_large = scores > _CACHED_SCORES and (lead or len(query) > 2 * _ROWS)
    if not (is_large and lead == key.shape[:-2] == value.shape[:-2]):
        return _mixed_block(query, key, value, bias)
    result = np.empty(query.shape[:-1] + value.shape[-1:], value.dtype)
    biases = None if bias is None else np.broadcast_to(bias, (*query.shape[:-1], sources))
    step = max(_CACHED_SCORES * lead[0] // scores, 1) if lead else _ROWS
    for start in range(0, len(query), step):
        part = slice(start, start + step) if step > 1 else start
        keys, values = (key[part], value[part]) if lead else (key, value)
        result[part] = _mixed(query[part], keys, values, None if biases is None else biases[part])
    return result


def _bias(allowed: Array, element: dtypes.NumpyDtype) -> Array:
    return np.where(allowed, element.type(0), element.type(-np.inf))


def _formula(
    query: Expr,
    key: Expr,
    value: Expr,
    attn_mask: Expr | None,
    is_causal: bool,
    scale: float | None,
    enable_gqa: bool,
) -> Expr:
    """A few rows of one head at a time, so that their scores stay in the cache."""
    element, factor = dtypes.widened(query.dtype), _scale(scale, query.shape[-1])
    (length, _), sources = query.shape[-2:], key.shape[-2]
    zero, masked, bias = element.type(0), element.type(-np.inf), attn_mask
    if bias is not None:
        bias = where(bias, zero, masked) if bias.dtype.kind == "b" else bias.astype(element)
    if is_causal:
        bias = where(Iota(length)[:, None] >= Iota(sources), zero if bias is None else bias, masked)

    def attend(query: Expr, *rest: Expr) -> Expr:
        *biases, keys, values = rest
        scores = sum(biases, (query @ keys) * factor)
        largest = scores.max(-1, True)
        # A row that is masked throughout gives zeros.
        powers = np.exp(
            scores - (largest if attn_mask is None else where(largest == masked, 0, largest))
        )
        total = powers.sum(-1, True)
        return (powers @ values) / (total if attn_mask is None else where(total == 0, 1, total))

    shared = [key.mT, value]
    batch = (
        query.shape[:-2]
        if enable_gqa
        else broadcast_shapes(*(x.shape[:-2] for x in (query, *shared)))
    )
    cut = [working(query).broadcast_to((*batch, *query.shape[-2:]))]
    cut += [] if bias is None else [bias.broadcast_to((*batch, length, sources))]
    heads = (*batch[:-1], key.shape[-3], _sharing(query, key)) if enable_gqa else batch
    cut = [x.reshape((*heads, *x.shape[-2:])) for x in cut]
    shared = [
        working(x[..., None, :, :] if enable_gqa else x).broadcast_to((*heads, *x.shape[-2:]))
        for x in shared
    ]
    result = attend(*cut, *shared) if same(length, 1) else Blocks(attend, cut, shared)
    return result.astype(query.dtype).reshape((*batch, length, value.shape[-1]))


@op(
    f"aten::scaled_dot_product_attention({_OPERANDS}, Tensor? attn_mask=None, float dropout_p=0., "
    "bool is_causal=False, *, float? scale=None, bool enable_gqa=False) -> Tensor",
    autocast=Cast.LOWER,
    decomposition=_attention,
    **_DRAWS,
    order=layouts.attention,
    formula=_formula,
)
def scaled_dot_product_attention(
    query: Array,
    key: Array,
    value: Array,
    attn_mask: Array | None,
    dropout_p: float,
    is_causal: bool,
    scale: float | None,
    enable_gqa: bool,
) -> Array:
    element, options = query.dtype, (attn_mask, dropout_p, is_causal, scale, enable_gqa)
    if (
        dropout_p
        or element not in NATIVE
        or not element == key.dtype == value.dtype
        or not 2 <= query.ndim == key.ndim == value.ndim
        or (attn_mask is not None and (is_causal or attn_mask.dtype not in (element, bool)))
    ):
        return on_arrays(_attention, query, key, value, *options)
    if enable_gqa:
        key, value = (shared.repeat(_sharing(query, shared), -3) for shared in (key, value))
    bias = np.tri(query.shape[-2], key.shape[-2], dtype=bool) if is_causal else attn_mask
    if bias is not None and bias.dtype.kind == "b":
        bias = _bias(bias, element)
    result = _mixed(query * _scale(scale, query.shape[-1]), key, value, bias)
    if attn_mask is not None and bias is not None and np.isnan(result[..., :1]).any():
        sees_nothing = np.atleast_1d(bias == -np.inf).all(-1, keepdims=True)
        np.copyto(result, 0, where=sees_nothing)
    return result


@composite(
    f"aten::_scaled_dot_product_flash_attention_for_cpu({_OPERANDS}, float dropout_p=0., "
    "bool is_causal=False, *, Tensor? attn_mask=None, float? scale=None)"
    " -> (Tensor output, Tensor logsumexp)",
    order=(layouts.preserved, lambda shape: (0, 2, 1)),
)
def flash_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    dropout_p: float,
    is_causal: bool,
    attn_mask: Tensor | None,
    scale: float | None,
) -> tuple[Tensor, Tensor]:
    require(not dropout_p, "flash attention for the CPU does not support dropout > 0")
    key, value = (t.repeat_interleave(_sharing(query, t), -3) for t in (key, value))
    scores = _scores(query, key, attn_mask, is_causal, scale)
    output = aten._safe_softmax(scores, -1) @ widen(value)
    totals = scores.detach().logsumexp(-1)
    return output.to(query.dtype), totals.masked_fill(totals == -math.inf, 0)

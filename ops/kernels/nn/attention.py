"""Scaled dot-product attention, and the fused layers that exported transformers call."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from embervm.ops.core import dtypes, layouts
from embervm.ops.core.dtypes import Array
from embervm.ops.core.errors import require
from embervm.ops.core.tensor import Tensor
from embervm.ops.dispatch.functions import aten
from embervm.ops.kernels.linalg.products import linear
from embervm.ops.kernels.nn.activations import gelu
from embervm.ops.kernels.nn.normalization import layer_norm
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
        np.copyto(
            result, 0, where=np.atleast_1d(bias == -np.inf).all(-1, keepdims=True)
        )  # nothing to attend to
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


# TransformerEncoder's fast path hands its layers a nested tensor: sequences of differing lengths.
# Here that is the padded batch, with the lengths as metadata of its NumPy dtype. Every engine
# passes an array on as it is, so the lengths arrive without a second kind of tensor.


def _nested(padded: Array, lengths: Array | None) -> Array:
    if lengths is None:
        return padded
    return padded.view(np.dtype(padded.dtype.type, metadata={"lengths": lengths}))


def _unnested(array: Array) -> tuple[Array, Array | None]:
    metadata = array.dtype.metadata
    return (array.view(array.dtype.type), metadata.get("lengths")) if metadata else (array, None)


def _present(lengths: Array, longest: int) -> Array:
    return np.arange(longest) < lengths[:, None]


@op("aten::_nested_tensor_from_mask_left_aligned(Tensor t, Tensor mask) -> bool")
def is_left_aligned(t: Array, mask: Array) -> bool:
    require(
        t.ndim == 3 and mask.shape == t.shape[:2] and mask.dtype == bool,
        "expected a (batch, position, feature) input and a boolean (batch, position) mask",
    )
    return bool((mask[:, :-1] >= mask[:, 1:]).all())


@op(
    "aten::_nested_tensor_from_mask(Tensor t, Tensor mask, bool mask_check=True) -> Tensor",
    tags={Tag.dynamic_output_shape},
)
def nested_tensor_from_mask(t: Array, mask: Array, mask_check: bool) -> Array:
    require(is_left_aligned(t, mask) or not mask_check, "Mask must be left-aligned without gaps")
    lengths = np.logical_and.accumulate(mask, 1).sum(1)
    return _nested(t[:, : lengths.max(initial=0)].copy(), lengths)


@op("aten::to_padded_tensor(Tensor self, float padding, SymInt[]? output_size=None) -> Tensor")
def to_padded_tensor(self: Array, padding: float, output_size: list[int] | None) -> Array:
    padded, lengths = _unnested(self)
    if lengths is None:
        raise RuntimeError("to_padded_tensor expects the result of _nested_tensor_from_mask")
    result = np.full(output_size or padded.shape, padding, padded.dtype)
    present = _present(lengths, padded.shape[1])[..., None]
    np.copyto(result[tuple(map(slice, padded.shape))], padded, where=present)
    return result


_PROJECTIONS = "Tensor qkv_weight, Tensor qkv_bias, Tensor proj_weight, Tensor proj_bias"


@op(
    f"aten::_native_multi_head_attention({_OPERANDS}, int embed_dim, int num_head, {_PROJECTIONS}, "
    "Tensor? mask=None, bool need_weights=True, bool average_attn_weights=True, "
    "int? mask_type=None) -> (Tensor, Tensor)",
    autocast=Cast.LOWER,
)
def multi_head_attention(
    query: Array,
    key: Array,
    value: Array,
    embed_dim: int,
    num_head: int,
    qkv_weight: Array,
    qkv_bias: Array,
    proj_weight: Array,
    proj_bias: Array,
    mask: Array | None,
    need_weights: bool,
    average_attn_weights: bool,
    mask_type: int | None,
) -> tuple[Array, Array]:
    """Any mask forbids where it is not zero. Type 1 is (batch, source); the others broadcast."""
    require(
        query.ndim == 3 and query.shape[2] == embed_dim,
        "expected a 3-D query of embed_dim features",
    )
    lengths, inputs = _unnested(key)[1], [_unnested(array)[0] for array in (query, key, value)]
    if query is key is value:
        projected = linear(inputs[0], qkv_weight, qkv_bias)
        inputs = [projected[..., i * embed_dim : (i + 1) * embed_dim] for i in range(3)]
    else:
        inputs = list(map(linear, inputs, np.split(qkv_weight, 3), np.split(qkv_bias, 3)))
    features = embed_dim // max(num_head, 1)
    q, k, v = (working(x).reshape(*x.shape[:2], num_head, features).swapaxes(1, 2) for x in inputs)
    if lengths is not None:
        mask, mask_type = ~_present(lengths, k.shape[2]), 1
    bias = (
        None
        if mask is None
        else _bias((mask[:, None, None] if mask_type == 1 else mask) == 0, q.dtype)
    )
    q, element = q * _scale(None, features), proj_weight.dtype
    if need_weights:
        weights = _weights(q, k, bias)
        mixed, weights = weights @ v, weights.mean(1) if average_attn_weights else weights
    else:
        mixed, weights = _mixed(q, k, v, bias), np.empty(0)
    merged = mixed.swapaxes(1, 2).reshape(query.shape).astype(element, copy=False)
    return _nested(linear(merged, proj_weight, proj_bias), lengths), weights.astype(
        element, copy=False
    )


@op(
    "aten::_transformer_encoder_layer_fwd(Tensor src, int embed_dim, int num_heads, "
    f"{_PROJECTIONS}, bool use_gelu, bool norm_first, float eps, "
    "Tensor norm_weight_1, Tensor norm_bias_1, "
    "Tensor norm_weight_2, Tensor norm_bias_2, Tensor ffn_weight_1, Tensor ffn_bias_1, "
    "Tensor ffn_weight_2, Tensor ffn_bias_2, Tensor? mask=None, int? mask_type=None) -> Tensor"
)
def transformer_encoder_layer(
    src: Array,
    embed_dim: int,
    num_heads: int,
    qkv_weight: Array,
    qkv_bias: Array,
    proj_weight: Array,
    proj_bias: Array,
    use_gelu: bool,
    norm_first: bool,
    eps: float,
    norm_weight_1: Array,
    norm_bias_1: Array,
    norm_weight_2: Array,
    norm_bias_2: Array,
    ffn_weight_1: Array,
    ffn_bias_1: Array,
    ffn_weight_2: Array,
    ffn_bias_2: Array,
    mask: Array | None,
    mask_type: int | None,
) -> Array:
    hidden, lengths = _unnested(src)
    if lengths is not None:
        mask, mask_type = ~_present(lengths, src.shape[1]), 1

    def attend(x: Array) -> Array:
        weights = qkv_weight, qkv_bias, proj_weight, proj_bias
        return multi_head_attention(
            x, x, x, embed_dim, num_heads, *weights, mask, False, False, mask_type
        )[0]

    def feed_forward(x: Array) -> Array:
        x = linear(x, ffn_weight_1, ffn_bias_1)
        return linear(
            gelu(x, "none") if use_gelu else np.maximum(x, 0, out=x), ffn_weight_2, ffn_bias_2
        )

    for block, weight, bias in (
        (attend, norm_weight_1, norm_bias_1),
        (feed_forward, norm_weight_2, norm_bias_2),
    ):
        if norm_first:
            hidden = hidden + block(layer_norm(hidden, [embed_dim], weight, bias, eps))
        else:
            hidden = layer_norm(hidden + block(hidden), [embed_dim], weight, bias, eps)
    return _nested(hidden, lengths)

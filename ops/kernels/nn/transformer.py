"""The fused layers that `MultiheadAttention` and `TransformerEncoder` call in PyTorch's archives.

The encoder hands its layers a nested tensor: sequences of differing lengths. Here that is the
padded batch with one more feature, which is 1 at the positions that are present. So it is an
ordinary tensor to every engine.
"""

from __future__ import annotations

import math

from embervm.ops.core import dtypes
from embervm.ops.core.dtypes import Array
from embervm.ops.core.errors import require
from embervm.ops.core.tensor import Tensor
from embervm.ops.dispatch.functions import aten
from embervm.ops.kernels.support.precision import widen
from embervm.ops.registry.operator import Cast
from embervm.ops.registry.table import composite, op

_PROJECTIONS = "Tensor qkv_weight, Tensor qkv_bias, Tensor proj_weight, Tensor proj_bias"
_PADDING_MASK = 1  # a `mask_type`, for a mask of (batch, source). The others broadcast.
_BAD_MASK = "expected a (batch, position, feature) input and a boolean (batch, position) mask"


@op("aten::_nested_tensor_from_mask_left_aligned(Tensor t, Tensor mask) -> bool")
def is_left_aligned(t: Array, mask: Array) -> bool:
    require(t.ndim == 3 and mask.shape == t.shape[:2] and mask.dtype == bool, _BAD_MASK)
    return bool((mask[:, :-1] >= mask[:, 1:]).all())


@composite("aten::_nested_tensor_from_mask(Tensor t, Tensor mask, bool mask_check=True) -> Tensor")
def nested_tensor_from_mask(t: Tensor, mask: Tensor, mask_check: bool) -> Tensor:
    require(t.ndim == 3 and mask.shape == t.shape[:2] and mask.dtype is dtypes.bool_, _BAD_MASK)
    is_aligned = not mask_check or aten._nested_tensor_from_mask_left_aligned(t, mask)
    require(is_aligned, "Mask must be left-aligned without gaps")
    present = ((~mask).cumsum(1) == 0).unsqueeze(2)
    return aten.cat([t.masked_fill(~present, 0), present.to(t.dtype)], 2)


@composite(
    "aten::to_padded_tensor(Tensor self, float padding, SymInt[]? output_size=None) -> Tensor"
)
def to_padded_tensor(self: Tensor, padding: float, output_size: list[int] | None) -> Tensor:
    stranger = "to_padded_tensor expects the result of _nested_tensor_from_mask"
    require(self.ndim == 3 and self.shape[2], stranger)
    values, flags = self[..., :-1], self[..., -1:]
    padded = values.masked_fill(flags == 0, padding)
    if output_size is not None and padded.shape == tuple(output_size):
        return padded
    require(((flags == 0) | (flags == 1)).all(), stranger)
    padded = padded[:, : int(flags.any(0).sum())]
    margins = [wanted - n for wanted, n in zip(output_size or padded.shape, padded.shape)]
    require(len(margins) == 3 and min(margins) >= 0, "output_size is less than the padded size")
    widths = [width for margin in reversed(margins) for width in (0, margin)]
    return aten.constant_pad_nd(padded, widths, padding)


@composite(
    "aten::_native_multi_head_attention(Tensor query, Tensor key, Tensor value, int embed_dim, "
    f"int num_head, {_PROJECTIONS}, Tensor? mask=None, bool need_weights=True, "
    "bool average_attn_weights=True, int? mask_type=None) -> (Tensor, Tensor)",
    autocast=Cast.LOWER,
)
def multi_head_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    embed_dim: int,
    num_head: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    proj_weight: Tensor,
    proj_bias: Tensor,
    mask: Tensor | None,
    need_weights: bool,
    average_attn_weights: bool,
    mask_type: int | None,
) -> tuple[Tensor, Tensor]:
    """Any mask forbids where it is not zero. A row that may attend to nothing gives NaN."""
    fits = query.ndim == 3 and query.shape[2] == embed_dim
    require(fits, "expected a 3-D query of embed_dim features")
    require(num_head > 0 and not embed_dim % num_head, "embed_dim must divide by num_heads")
    projected = map(aten.linear, (query, key, value), qkv_weight.chunk(3), qkv_bias.chunk(3))
    q, k, v = (x.unflatten(2, [num_head, embed_dim // num_head]).transpose(1, 2) for x in projected)
    if mask is not None:
        mask = (mask[:, None, None] if mask_type == _PADDING_MASK else mask) != 0
    if need_weights:
        scores = (widen(q) / math.sqrt(q.shape[-1] or 1)) @ widen(k).mT
        weights = (scores if mask is None else scores.masked_fill(mask, -math.inf)).softmax(-1)
        mixed = (weights @ widen(v)).to(v.dtype)
        weights = (weights.mean(1) if average_attn_weights else weights).to(v.dtype)
    elif mask is None:
        mixed, weights = aten.scaled_dot_product_attention(q, k, v), v.new_zeros([0])
    else:
        mixed, weights = aten.scaled_dot_product_attention(q, k, v, ~mask), v.new_zeros([0])
        mixed = mixed.masked_fill(mask.all(-1, True), math.nan)
    return aten.linear(mixed.transpose(1, 2).flatten(2), proj_weight, proj_bias), weights


@composite(
    "aten::_transformer_encoder_layer_fwd(Tensor src, int embed_dim, int num_heads, "
    f"{_PROJECTIONS}, bool use_gelu, bool norm_first, float eps, "
    "Tensor norm_weight_1, Tensor norm_bias_1, "
    "Tensor norm_weight_2, Tensor norm_bias_2, Tensor ffn_weight_1, Tensor ffn_bias_1, "
    "Tensor ffn_weight_2, Tensor ffn_bias_2, Tensor? mask=None, int? mask_type=None) -> Tensor"
)
def transformer_encoder_layer(
    src: Tensor,
    embed_dim: int,
    num_heads: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    proj_weight: Tensor,
    proj_bias: Tensor,
    use_gelu: bool,
    norm_first: bool,
    eps: float,
    norm_weight_1: Tensor,
    norm_bias_1: Tensor,
    norm_weight_2: Tensor,
    norm_bias_2: Tensor,
    ffn_weight_1: Tensor,
    ffn_bias_1: Tensor,
    ffn_weight_2: Tensor,
    ffn_bias_2: Tensor,
    mask: Tensor | None,
    mask_type: int | None,
) -> Tensor:
    hidden, is_nested = src, src.ndim == 3 and src.shape[2] == embed_dim + 1
    if is_nested:
        hidden, mask, mask_type = src[..., :-1], src[..., -1] == 0, _PADDING_MASK

    def attend(x: Tensor) -> Tensor:
        weights = qkv_weight, qkv_bias, proj_weight, proj_bias
        options = mask, False, False, mask_type
        return multi_head_attention(x, x, x, embed_dim, num_heads, *weights, *options)[0]

    def feed_forward(x: Tensor) -> Tensor:
        x = aten.linear(x, ffn_weight_1, ffn_bias_1)
        return aten.linear(x.gelu() if use_gelu else x.relu(), ffn_weight_2, ffn_bias_2)

    for block, weight, bias in (
        (attend, norm_weight_1, norm_bias_1),
        (feed_forward, norm_weight_2, norm_bias_2),
    ):
        if norm_first:
            hidden = hidden + block(aten.layer_norm(hidden, [embed_dim], weight, bias, eps))
        else:
            hidden = aten.layer_norm(hidden + block(hidden), [embed_dim], weight, bias, eps)
    return aten.cat([hidden, src[..., -1:]], 2) if is_nested else hidden

"""Multi-head attention, with its projections and masks."""

from __future__ import annotations

import math

from embervm.ops.core.tensor import Tensor
from embervm.ops.dispatch.functions import aten

__all__ = ["multi_head_attention_forward"]


def _additive(mask: Tensor, like: Tensor) -> Tensor:
    """A mask as what is added to the scores. In a boolean one, True forbids."""
    if mask.is_floating_point():
        return mask
    return aten.zeros_like(mask, dtype=like.dtype).masked_fill(mask, -math.inf)


def _merged_masks(
    attn_mask: Tensor | None,
    key_padding_mask: Tensor | None,
    query: Tensor,
    sources: int,
    heads: int,
) -> Tensor | None:
    """One additive mask that broadcasts to (batch, head, target, source)."""
    targets, batch = query.size(0), query.size(1)
    merged: Tensor | None = None
    if attn_mask is not None:
        shape = [targets, sources] if attn_mask.dim() == 2 else [batch * heads, targets, sources]
        if list(attn_mask.size()) != shape:
            raise RuntimeError(
                f"The shape of attn_mask is {attn_mask.size()}, but should be {shape}"
            )
        if attn_mask.dim() == 3:
            attn_mask = attn_mask.unflatten(0, [batch, heads])
        merged = _additive(attn_mask, query)
    if key_padding_mask is not None:
        if key_padding_mask.size(-1) != sources or key_padding_mask.numel() != batch * sources:
            raise AssertionError(f"expected a key_padding_mask of shape {[batch, sources]}")
        padding = _additive(key_padding_mask, query).reshape(batch, 1, 1, sources)
        merged = padding if merged is None else merged + padding
    return merged


def _projected(
    input: Tensor,
    own: Tensor | None,
    packed: Tensor | None,
    bias: Tensor | None,
    part: int,
    separate: bool,
) -> Tensor:
    part_bias = None if bias is None else bias.chunk(3)[part]
    if separate and own is not None:
        return aten.linear(input, own, part_bias)
    if separate or packed is None:
        raise AssertionError("a projection weight is missing; see use_separate_proj_weight")
    return aten.linear(input, packed.chunk(3)[part], part_bias)


def _by_head(input: Tensor, heads: int, static: Tensor | None) -> Tensor:
    """From (position, batch, feature) to (batch, head, position, feature)."""
    if static is not None:
        return static.unflatten(0, [input.size(1), heads])
    return input.unflatten(2, [heads, input.size(2) // heads]).permute(1, 2, 0, 3)


def multi_head_attention_forward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    embed_dim_to_check: int,
    num_heads: int,
    in_proj_weight: Tensor | None,
    in_proj_bias: Tensor | None,
    bias_k: Tensor | None,
    bias_v: Tensor | None,
    add_zero_attn: bool,
    dropout_p: float,
    out_proj_weight: Tensor,
    out_proj_bias: Tensor | None,
    training: bool = True,
    key_padding_mask: Tensor | None = None,
    need_weights: bool = True,
    attn_mask: Tensor | None = None,
    use_separate_proj_weight: bool = False,
    q_proj_weight: Tensor | None = None,
    k_proj_weight: Tensor | None = None,
    v_proj_weight: Tensor | None = None,
    static_k: Tensor | None = None,
    static_v: Tensor | None = None,
    average_attn_weights: bool = True,
    is_causal: bool = False,
) -> tuple[Tensor, Tensor | None]:
    if query.dim() not in [2, 3] or not query.dim() == key.dim() == value.dim():
        raise AssertionError("query, key and value must all be 2-D (unbatched) or all 3-D")
    if query.size(-1) != embed_dim_to_check or embed_dim_to_check % num_heads != 0:
        raise AssertionError(
            f"was expecting embedding dimension of {embed_dim_to_check}, divisible by "
            f"{num_heads} heads, but got {query.size(-1)}"
        )
    if is_causal and attn_mask is None:
        raise RuntimeError("Need attn_mask if specifying the is_causal hint")
    batched = query.dim() == 3
    if not batched:
        query, key, value = query.unsqueeze(1), key.unsqueeze(1), value.unsqueeze(1)

    separate = use_separate_proj_weight
    q = _projected(query, q_proj_weight, in_proj_weight, in_proj_bias, 0, separate)
    k = _projected(key, k_proj_weight, in_proj_weight, in_proj_bias, 1, separate)
    v = _projected(value, v_proj_weight, in_proj_weight, in_proj_bias, 2, separate)
    sources = key.size(0) if static_k is None else static_k.size(1)
    mask = _merged_masks(attn_mask, key_padding_mask, q, sources, num_heads)
    if bias_k is not None and bias_v is not None:
        k = aten.cat([k, bias_k.expand(1, k.size(1), -1)])
        v = aten.cat([v, bias_v.expand(1, v.size(1), -1)])
    q = _by_head(q, num_heads, None)
    k = _by_head(k, num_heads, static_k)
    v = _by_head(v, num_heads, static_v)
    if add_zero_attn:
        k, v = aten.pad(k, [0, 0, 0, 1]), aten.pad(v, [0, 0, 0, 1])
    if mask is not None and k.size(2) > sources:
        mask = aten.pad(mask, [0, k.size(2) - sources])

    weights: Tensor | None = None
    if need_weights:
        scores = (q / math.sqrt(q.size(-1))) @ k.transpose(2, 3)
        shares = aten.softmax(scores if mask is None else scores + mask, -1)
        shares = aten.dropout(shares, dropout_p, training)
        mixed = shares @ v
        shares = shares.mean(1) if average_attn_weights else shares
        weights = shares if batched else shares.squeeze(0)
    else:
        mixed = aten.scaled_dot_product_attention(q, k, v, mask, dropout_p if training else 0.0)
    output = aten.linear(mixed.permute(2, 0, 1, 3).flatten(2), out_proj_weight, out_proj_bias)
    return output if batched else output.squeeze(1), weights

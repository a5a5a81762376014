"""Looking up rows of a table."""

from __future__ import annotations

from embervm.ops.core.tensor import AnyTensor, Tensor
from embervm.ops.dispatch.functions import aten

__all__ = ["embedding", "embedding_bag"]


def _padding_row(padding_idx: int | None, weight: Tensor) -> int:
    if padding_idx is None:
        return -1
    if not -weight.size(0) <= padding_idx < weight.size(0):
        raise AssertionError("Padding_idx must be within num_embeddings")
    return padding_idx % len(weight)


def embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    if max_norm is not None:
        aten._no_grad_embedding_renorm_(weight, input, max_norm, norm_type)
    return aten.embedding(
        weight, input, _padding_row(padding_idx, weight), scale_grad_by_freq, sparse
    )


def _bag_mode(mode: str) -> int:
    if mode == "sum":
        return 0
    if mode == "mean":
        return 1
    if mode == "max":
        return 2
    raise ValueError("mode has to be one of sum, mean or max")


def _bag_starts(input: Tensor, offsets: Tensor | None) -> AnyTensor:
    if input.dim() == 2:
        if offsets is not None:
            raise ValueError("if input is 2D, each row is a bag and offsets has to be None")
        return aten.arange(input.size(0), dtype=input.dtype) * input.size(1)
    if input.dim() != 1:
        raise ValueError(f"input has to be 1D or 2D Tensor, but got {input.dim()}D")
    if offsets is None or offsets.dim() != 1:
        raise ValueError("offsets has to be a 1D Tensor")
    return offsets


def embedding_bag(
    input: Tensor,
    weight: Tensor,
    offsets: Tensor | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    mode: str = "mean",
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Tensor:
    if weight.dim() != 2:
        raise ValueError(f"weight has to be a 2D Tensor, but got {weight.dim()}D")
    if mode == "max" and (scale_grad_by_freq or sparse):
        raise ValueError("max mode supports neither scale_grad_by_freq nor sparse weights")
    if per_sample_weights is not None:
        if per_sample_weights.size() != input.size():
            raise ValueError("per_sample_weights must have the same shape as the input")
        if mode != "sum":
            raise NotImplementedError("per_sample_weights is only supported for mode='sum'")
        per_sample_weights = per_sample_weights.reshape(-1)
    starts = _bag_starts(input, offsets)
    if max_norm is not None:
        aten._no_grad_embedding_renorm_(weight, input, max_norm, norm_type)
    return aten.embedding_bag(
        weight,
        input.reshape(-1),
        starts,
        scale_grad_by_freq,
        _bag_mode(mode),
        sparse,
        per_sample_weights,
        include_last_offset and input.dim() == 1,
        padding_idx,
    )[0]

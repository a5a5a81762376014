"""Dropout of elements and of whole channels."""

from __future__ import annotations

from embervm.ops.core.tensor import Tensor
from embervm.ops.dispatch.functions import aten

__all__ = [
    "alpha_dropout", "dropout", "dropout1d", "dropout2d", "dropout3d", "feature_alpha_dropout",
]  # fmt: skip


def _probability(p: float) -> float:
    if p < 0.0 or p > 1.0:
        raise ValueError(f"dropout probability has to be between 0 and 1, but got {p}")
    return p


def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    if inplace:
        return aten.dropout_(input, _probability(p), training)
    return aten.dropout(input, _probability(p), training)


def alpha_dropout(
    input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False
) -> Tensor:
    if inplace:
        return aten.alpha_dropout_(input, _probability(p), training)
    return aten.alpha_dropout(input, _probability(p), training)


def feature_alpha_dropout(
    input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False
) -> Tensor:
    if inplace:
        return aten.feature_alpha_dropout_(input, _probability(p), training)
    return aten.feature_alpha_dropout(input, _probability(p), training)


def _unbatched(input: Tensor, p: float, training: bool, inplace: bool) -> Tensor:
    result = dropout2d(input.unsqueeze(0), p, training, inplace)
    return input if inplace else result.squeeze(0)


def dropout1d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    if input.dim() not in [2, 3]:
        raise RuntimeError(f"dropout1d: Expected 2D or 3D input, but got {input.dim()}D")
    if input.dim() == 3:
        return dropout2d(input, p, training, inplace)
    return _unbatched(input, p, training, inplace)


def dropout2d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    if inplace:
        return aten.feature_dropout_(input, _probability(p), training)
    return aten.feature_dropout(input, _probability(p), training)


def dropout3d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    if input.dim() == 5:
        return dropout2d(input, p, training, inplace)
    return _unbatched(input, p, training, inplace)

"""Loss functions."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from embervm.ops.core.tensor import Tensor
from embervm.ops.dispatch.functions import aten

__all__ = [
    "binary_cross_entropy", "binary_cross_entropy_with_logits", "cosine_embedding_loss",
    "cross_entropy", "ctc_loss", "gaussian_nll_loss", "hinge_embedding_loss", "huber_loss",
    "kl_div", "l1_loss", "linear_cross_entropy", "margin_ranking_loss", "mse_loss",
    "multi_margin_loss", "multilabel_margin_loss", "multilabel_soft_margin_loss", "nll_loss",
    "poisson_nll_loss", "smooth_l1_loss", "soft_margin_loss", "triplet_margin_loss",
    "triplet_margin_with_distance_loss",
]  # fmt: skip


def _code(reduction: str, size_average: bool | None = None, reduce: bool | None = None) -> int:
    """The operators' number for a reduction. The two older flags win where either is given."""
    if reduce is not None and not reduce:
        return 0
    if size_average is not None or reduce is not None:
        return 1 if size_average is None or size_average else 2
    if reduction == "none":
        return 0
    if reduction == "mean":
        return 1
    if reduction == "sum":
        return 2
    raise ValueError(f"{reduction} is not a valid value for reduction")


def _reduced(loss: Tensor, code: int) -> Tensor:
    if code == 0:
        return loss
    return loss.mean() if code == 1 else loss.sum()


def _check_same_size(name: str, tensor: Tensor, input: Tensor) -> None:
    if tensor.size() != input.size():
        raise ValueError(
            f"{name} size ({tensor.size()}) must be the same as input size ({input.size()})"
        )


def _weighted(loss: Tensor, weight: Tensor, code: int) -> Tensor:
    _check_same_size("Weight", weight, loss)
    return (loss * weight).sum() / weight.sum() if code == 1 else _reduced(loss * weight, code)


def l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    code = _code(reduction, size_average, reduce)
    if weight is None:
        return aten.l1_loss(input, target, code)
    return _weighted(aten.l1_loss(input, target, 0), weight, code)


def mse_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    code = _code(reduction, size_average, reduce)
    if weight is None:
        return aten.mse_loss(input, target, code)
    return _weighted(aten.mse_loss(input, target, 0), weight, code)


def smooth_l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    beta: float = 1.0,
) -> Tensor:
    code = _code(reduction, size_average, reduce)
    if beta == 0.0:
        return aten.l1_loss(input, target, code)
    return aten.smooth_l1_loss(input, target, code, beta)


def huber_loss(
    input: Tensor,
    target: Tensor,
    reduction: str = "mean",
    delta: float = 1.0,
    weight: Tensor | None = None,
) -> Tensor:
    if weight is None:
        return aten.huber_loss(input, target, _code(reduction), delta)
    _check_same_size("Weight", weight, input)
    return _reduced(aten.huber_loss(input, target, 0, delta) * weight, _code(reduction))


def nll_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    code = _code(reduction, size_average, reduce)
    return aten.nll_loss_nd(input, target, weight, code, ignore_index)


def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    code = _code(reduction, size_average, reduce)
    return aten.cross_entropy_loss(input, target, weight, code, ignore_index, label_smoothing)


def linear_cross_entropy(
    input: Tensor,
    linear_weight: Tensor,
    target: Tensor,
    linear_bias: Tensor | None = None,
    weight: Tensor | None = None,
    reduction: str = "mean",
    ignore_index: int | None = None,
    label_smoothing: float = 0.0,
    options: None = None,
) -> Tensor:
    if input.dim() not in [1, 2] or linear_weight.dim() < 2:
        raise RuntimeError("expected a 1-D or 2-D input and a linear_weight of at least 2-D")
    if input.dim() == 1 and linear_weight.dim() > 2:
        raise RuntimeError("a K-dimensional loss requires a batched input")
    if linear_bias is not None and linear_bias.size() != linear_weight.size()[:-1]:
        raise RuntimeError("expected one linear_bias for each row of linear_weight")
    if ignore_index is not None and target.is_floating_point():
        raise RuntimeError("ignore_index cannot be specified when target contains probabilities")
    bias = None if linear_bias is None else linear_bias.flatten()
    scores = aten.linear(input, linear_weight.flatten(0, -2), bias)
    scores = scores.unflatten(-1, linear_weight.size()[:-1])
    ignored = -100 if ignore_index is None else ignore_index
    return aten.cross_entropy_loss(
        scores, target, weight, _code(reduction), ignored, label_smoothing
    )


def binary_cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    _check_same_size("Target", target, input)
    return aten.binary_cross_entropy(input, target, weight, _code(reduction, size_average, reduce))


def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    _check_same_size("Target", target, input)
    code = _code(reduction, size_average, reduce)
    return aten.binary_cross_entropy_with_logits(input, target, weight, pos_weight, code)


def kl_div(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    log_target: bool = False,
) -> Tensor:
    if reduction == "batchmean" and size_average is None and reduce is None:
        total = aten.kl_div(input, target, 2, log_target=log_target)
        return total / input.size(0) if input.dim() > 0 else total
    return aten.kl_div(input, target, _code(reduction, size_average, reduce), log_target=log_target)


def poisson_nll_loss(
    input: Tensor,
    target: Tensor,
    log_input: bool = True,
    full: bool = False,
    size_average: bool | None = None,
    eps: float = 1e-8,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    code = _code(reduction, size_average, reduce)
    return aten.poisson_nll_loss(input, target, log_input, full, eps, code)


def gaussian_nll_loss(
    input: Tensor,
    target: Tensor,
    var: Tensor | float,
    full: bool = False,
    eps: float = 1e-6,
    reduction: str = "mean",
) -> Tensor:
    spread = var if isinstance(var, Tensor) else aten.full_like(input, var)
    if (spread < 0).any():
        raise ValueError("var has negative entry/entries")
    if spread.size() == input.size()[:-1] and input.dim() > 0:
        spread = spread.unsqueeze(-1)
    differing = [
        spread.size(i)
        for i in range(min(spread.dim(), input.dim()))
        if spread.size(i) != input.size(i)
    ]
    if spread.dim() != input.dim() or len(differing) > 1 or sum(differing) != len(differing):
        raise ValueError("var is of incorrect size")
    spread = spread.detach().clamp_min(eps) + (spread - spread.detach())  # unseen by autograd
    loss = (spread.log() + (input - target).pow(2) / spread) * 0.5
    return _reduced(loss + 0.5 * math.log(2 * math.pi) if full else loss, _code(reduction))


def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Tensor | Sequence[int],
    target_lengths: Tensor | Sequence[int],
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Tensor:
    return aten.ctc_loss(
        log_probs, targets, input_lengths, target_lengths, blank, _code(reduction), zero_infinity
    )


def soft_margin_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    return aten.soft_margin_loss(input, target, _code(reduction, size_average, reduce))


def multilabel_margin_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    return aten.multilabel_margin_loss(input, target, _code(reduction, size_average, reduce))


def multilabel_soft_margin_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    loss = (target - 1) * aten.log_sigmoid(-input) - target * aten.log_sigmoid(input)
    if weight is not None:
        loss = loss * weight
    return _reduced(loss.mean(input.dim() - 1), _code(reduction, size_average, reduce))


def multi_margin_loss(
    input: Tensor,
    target: Tensor,
    p: int = 1,
    margin: float = 1.0,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    if p != 1 and p != 2:
        raise ValueError("only p == 1 and p == 2 supported")
    if weight is not None and weight.dim() != 1:
        raise ValueError("weight must be one-dimensional")
    code = _code(reduction, size_average, reduce)
    return aten.multi_margin_loss(input, target, p, margin, weight, code)


def hinge_embedding_loss(
    input: Tensor,
    target: Tensor,
    margin: float = 1.0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    return aten.hinge_embedding_loss(input, target, margin, _code(reduction, size_average, reduce))


def cosine_embedding_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: float = 0.0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    code = _code(reduction, size_average, reduce)
    return aten.cosine_embedding_loss(input1, input2, target, margin, code)


def margin_ranking_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: float = 0.0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    code = _code(reduction, size_average, reduce)
    return aten.margin_ranking_loss(input1, input2, target, margin, code)


def _check_margin(margin: float) -> None:
    if margin <= 0:
        raise ValueError(f"margin must be greater than 0, got {margin}")


def triplet_margin_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float = 1.0,
    p: float = 2.0,
    eps: float = 1e-6,
    swap: bool = False,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    _check_margin(margin)
    code = _code(reduction, size_average, reduce)
    return aten.triplet_margin_loss(anchor, positive, negative, margin, p, eps, swap, code)


def triplet_margin_with_distance_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    *,
    distance_function: Callable[[Tensor, Tensor], Tensor] | None = None,
    margin: float = 1.0,
    swap: bool = False,
    reduction: str = "mean",
) -> Tensor:
    if distance_function is None:
        return triplet_margin_loss(
            anchor, positive, negative, margin, swap=swap, reduction=reduction
        )
    _check_margin(margin)
    code = _code(reduction)
    if not anchor.dim() == positive.dim() == negative.dim():
        raise RuntimeError("anchor, positive and negative must have the same number of dimensions")
    near, far = distance_function(anchor, positive), distance_function(anchor, negative)
    if swap:
        far = aten.minimum(far, distance_function(positive, negative))
    return _reduced((margin + near - far).clamp_min(0), code)

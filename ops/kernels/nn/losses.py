"""Loss functions, and the distances between vectors that some of them use."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from embervm.ops.core import dtypes, layouts
from embervm.ops.core.dtypes import Array, Number
from embervm.ops.core.errors import ArgumentValueError, require
from embervm.ops.core.tensor import Tensor
from embervm.ops.dispatch.functions import aten
from embervm.ops.kernels.support.precision import NARROW, check_floating, in_float32, rounds_once
from embervm.ops.kernels.support.reducing import NATIVE, total, working
from embervm.ops.registry.operator import Cast, Kernel
from embervm.ops.registry.table import composite, op, synonym
from embervm.ops.symbolic import loops
from embervm.ops.symbolic.loops import Expr

F = TypeVar("F", bound=Kernel)
NONE, MEAN, SUM = range(3)
_PAIR = "Tensor self, Tensor target"
_CLASSES = f"{_PAIR}, Tensor? weight=None, int reduction=1, SymInt ignore_index=-100"
_RANKED = "Tensor input1, Tensor input2, Tensor target, float margin=0., int reduction=1"


def loss(*signatures: str) -> Callable[[F], F]:
    schemas = [f"aten::{signature} -> Tensor" for signature in signatures]
    return lambda kernel: composite(*schemas, autocast=Cast.FLOAT32)(rounds_once(kernel))


def reduced(losses: Tensor, reduction: int) -> Tensor:
    if reduction == MEAN:
        return losses.mean()
    return losses.sum() if reduction == SUM else losses


def _reduced_array(losses: Array, count: Array | int, reduction: int) -> Array:
    if reduction == NONE:
        return losses
    return total(losses, None) / count if reduction == MEAN else total(losses, None)


def _weighted(losses: Tensor, weight: Tensor | None) -> Tensor:
    return losses if weight is None else losses * weight


def _mse_grad(grad: Tensor, self: Tensor, target: Tensor, reduction: int) -> Tensor:
    error = self - target
    return error * (grad * (2 / max(error.numel(), 1) if reduction == MEAN else 2))


def _mse_formula(self: Expr, target: Expr, reduction: int) -> Expr:
    loops.require(self.dtype == target.dtype, "a loss between two types")
    error = working(self) - working(target)
    losses = error * error if reduction == NONE else (error * error).sum()
    return (losses / error.size if reduction == MEAN else losses).astype(self.dtype)


@op(
    f"aten::mse_loss({_PAIR}, int reduction=1) -> Tensor",
    autocast=Cast.FLOAT32,
    grads={
        "self": _mse_grad,
        "target": lambda grad, self, target, reduction: _mse_grad(grad, target, self, reduction),
    },
    order=layouts.elementwise,
    formula=_mse_formula,
)
def mse_loss(self: Array, target: Array, reduction: int) -> Array:
    element = self.dtype
    if element not in NATIVE or element != target.dtype:
        element = dtypes.result_type(self, target)
        check_floating(element, "mse_loss")
        self, target = (operand.astype(dtypes.widened(element)) for operand in (self, target))
        return mse_loss(self, target, reduction).astype(element)
    error = self - target
    error *= error
    return _reduced_array(error, error.size, reduction)


@loss(f"l1_loss({_PAIR}, int reduction=1)")
def l1_loss(self: Tensor, target: Tensor, reduction: int) -> Tensor:
    return reduced((self - target).abs(), reduction)


@loss(f"smooth_l1_loss({_PAIR}, int reduction=1, float beta=1.)")
def smooth_l1_loss(self: Tensor, target: Tensor, reduction: int, beta: float) -> Tensor:
    require(beta >= 0, "smooth_l1_loss does not support negative values for beta.")
    return (
        huber_loss(self, target, reduction, beta) / beta
        if beta
        else l1_loss(self, target, reduction)
    )


@loss(f"huber_loss({_PAIR}, int reduction=1, float delta=1.)")
def huber_loss(self: Tensor, target: Tensor, reduction: int, delta: float) -> Tensor:
    require(delta > 0, "huber_loss does not support non-positive values for delta.")
    error = self - target
    size = error.abs()
    return reduced(
        aten.where(size < delta, 0.5 * error * error, delta * (size - 0.5 * delta)), reduction
    )


@loss(f"soft_margin_loss({_PAIR}, int reduction=1)")
def soft_margin_loss(self: Tensor, target: Tensor, reduction: int) -> Tensor:
    return reduced(-aten.log_sigmoid(self * target), reduction)


@loss(f"kl_div({_PAIR}, int reduction=1, *, bool log_target=False)")
def kl_div(self: Tensor, target: Tensor, reduction: int, log_target: bool) -> Tensor:
    check_floating(self.dtype.numpy, "kl_div")
    losses = target.exp() * (target - self) if log_target else target.xlogy(target) - target * self
    return reduced(losses, reduction)


@loss(
    "poisson_nll_loss(Tensor input, Tensor target, bool log_input, "
    "bool full, float eps, int reduction)"
)
def poisson_nll_loss(
    input: Tensor, target: Tensor, log_input: bool, full: bool, eps: float, reduction: int
) -> Tensor:
    losses = input.exp() - target * input if log_input else input - target * (input + eps).log()
    if full:
        stirling = target * target.log() - target + 0.5 * (2 * math.pi * target).log()
        losses = losses + stirling.masked_fill(target <= 1, 0)
    return reduced(losses, reduction)


def _bounded_log(probability: Tensor) -> Tensor:
    """At least -100, with a slope of at most 1e12, so that certainty costs a finite amount."""
    fixed = probability.detach()
    smooth = (probability + (1e-12 - fixed).clamp_min(0)).log()
    return fixed.log().clamp_min(-100) + (smooth - smooth.detach())


@loss(f"binary_cross_entropy({_PAIR}, Tensor? weight=None, int reduction=1)")
def binary_cross_entropy(
    self: Tensor, target: Tensor, weight: Tensor | None, reduction: int
) -> Tensor:
    require(self.dtype is target.dtype, "expected input and target to have the same dtype")
    for name, values in ("input", self), ("target", target):
        require(
            ((values >= 0) & (values <= 1)).all(),
            f"all elements of {name} should be between 0 and 1",
        )
    losses = _bounded_log(1 - self) * (target - 1) - target * _bounded_log(self)
    return reduced(_weighted(losses, weight), reduction)


@loss(
    f"binary_cross_entropy_with_logits({_PAIR}, Tensor? weight=None, "
    "Tensor? pos_weight=None, int reduction=1)"
)
def binary_cross_entropy_with_logits(
    self: Tensor, target: Tensor, weight: Tensor | None, pos_weight: Tensor | None, reduction: int
) -> Tensor:
    agreement = aten.log_sigmoid(self)
    if pos_weight is not None:
        agreement = agreement * ((pos_weight - 1) * target + 1)
    return reduced(_weighted((1 - target) * self - agreement, weight), reduction)


def _class_dim(scores: Array | Tensor, weight: Array | Tensor | None) -> int:
    if not scores.ndim:
        raise ArgumentValueError("Expected 1 or more dimensions (got 0)")
    dim = int(scores.ndim > 1)
    if weight is not None and weight.shape != (scores.shape[dim],):
        raise RuntimeError(
            f"weight tensor should be defined either for all {scores.shape[dim]} "
            "classes or no classes"
        )
    return dim


def _shares(target: Tensor, weight: Tensor | None, ignore_index: int) -> tuple[Tensor, Tensor]:
    """Each sample's class, 0 if it is ignored, and how much the sample counts."""
    target = target.long()
    counted = target != ignore_index
    classes = target * counted
    return classes, counted if weight is None else weight.detach().take(classes) * counted


def counted_weight(target: Tensor, weight: Tensor | None, ignore_index: int) -> Tensor:
    return _shares(target, weight, ignore_index)[1].sum()


def _nll_grad(
    grad: Tensor,
    self_shape: list[int],
    target: Tensor,
    weight: Tensor | None,
    reduction: int,
    ignore_index: int,
) -> Tensor:
    dim = int(len(self_shape) > 1)
    classes, shares = _shares(target if dim else target.reshape([]), weight, ignore_index)
    if reduction == MEAN:
        grad = grad / shares.sum()
    slopes = aten.where(shares == 0, 0, -grad * shares)
    return slopes.new_zeros(self_shape).scatter(dim, classes.unsqueeze(dim), slopes.unsqueeze(dim))


@op(f"aten::nll_loss_nd({_CLASSES}) -> Tensor", autocast=Cast.FLOAT32, grads={"self": _nll_grad})
def nll_loss(
    self: Array, target: Array, weight: Array | None, reduction: int, ignore_index: int
) -> Array:
    if self.dtype in NARROW:
        return in_float32(nll_loss, self, target, weight, reduction, ignore_index)
    check_floating(self.dtype, "nll_loss")
    dim = _class_dim(self, weight)
    require(target.dtype in (np.int64, np.uint8), "expected scalar type Long for the target")
    require(weight is None or weight.dtype == self.dtype, "expected a weight of the input's type")
    expected = self.shape[:dim] + self.shape[dim + 1 :]
    if target.shape != expected and (dim or target.size != 1):
        error = ArgumentValueError if target.shape[:1] != expected[:1] else RuntimeError
        raise error(
            f"Expected target size {list(expected)} to match the input's batch_size, "
            f"got {list(target.shape)}"
        )
    places = np.flatnonzero(target != ignore_index)
    classes = target.take(places)
    if (outside := classes[(classes < 0) | (classes >= self.shape[dim])]).size:
        raise IndexError(f"Target {outside[0]} is out of bounds.")
    area = math.prod(expected[1:])
    scores = self.reshape(math.prod(expected[:1]), self.shape[dim], area)
    picked, losses = scores[places // area, classes, places % area], np.zeros(expected, self.dtype)
    if weight is None:
        losses.put(places, -picked)
        return _reduced_array(losses, len(places), reduction)
    losses.put(places, -picked * weight[classes])
    return _reduced_array(losses, weight[classes].sum(), reduction)


synonym("aten::nll_loss_nd", "aten::nll_loss", "aten::nll_loss2d")


@loss(f"cross_entropy_loss({_CLASSES}, float label_smoothing=0.)")
def cross_entropy_loss(
    self: Tensor,
    target: Tensor,
    weight: Tensor | None,
    reduction: int,
    ignore_index: int,
    label_smoothing: float,
) -> Tensor:
    require(label_smoothing <= 1, "label_smoothing must be between 0.0 and 1.0")
    dim = _class_dim(self, weight)
    scores, smoothing = self.log_softmax(dim), max(label_smoothing, 0)
    by_class = None if weight is None else weight.reshape([-1] + [1] * (self.ndim - dim - 1))
    if target.shape == self.shape and target.dtype.is_floating_point:
        require(ignore_index < 0, "ignore_index is not supported for floating point target")
        if smoothing:
            target = target * (1 - smoothing) + smoothing / self.shape[dim]
        return reduced(-_weighted(scores * target, by_class).sum(dim), reduction)
    result = aten.nll_loss_nd(scores, target, weight, reduction, ignore_index)
    if not smoothing:
        return result
    uniform = -_weighted(scores, by_class).mean(dim).masked_fill(target == ignore_index, 0)
    if reduction == MEAN:
        uniform = uniform.sum() / counted_weight(target, weight, ignore_index)
    return result * (1 - smoothing) + reduced(uniform, reduction) * smoothing


def _as_batch(scores: Tensor) -> Tensor:
    if scores.ndim > 2 or 0 in scores.shape[-1:]:
        raise RuntimeError(
            f"Expected non-empty vector or matrix with optional 0-dim batch size, "
            f"but got: {list(scores.shape)}"
        )
    return scores if scores.ndim == 2 else scores.reshape(1, -1)


@loss(
    f"multi_margin_loss({_PAIR}, Scalar p=1, Scalar margin=1, Tensor? weight=None, int reduction=1)"
)
def multi_margin_loss(
    self: Tensor, target: Tensor, p: Number, margin: Number, weight: Tensor | None, reduction: int
) -> Tensor:
    scores = _as_batch(self)
    require(p in (1, 2), "only p == 1 and p == 2 supported")
    require(target.ndim <= 1 and target.numel() == len(scores), "inconsistent target size")
    _class_dim(scores, weight)
    classes = target.reshape(-1, 1)
    require(
        target.dtype is dtypes.int64 and (classes >= 0).all(), "target out of range, or not Long"
    )
    shortfall = (margin - scores.gather(1, classes) + scores).relu().pow(p).scatter(1, classes, 0)
    losses = _weighted(
        shortfall.mean(1), None if weight is None else weight.detach()[classes[:, 0]]
    )
    return reduced(losses.reshape(target.shape), reduction)


@loss(f"multilabel_margin_loss({_PAIR}, int reduction=1)")
def multilabel_margin_loss(self: Tensor, target: Tensor, reduction: int) -> Tensor:
    scores = _as_batch(self)
    require(
        target.shape == self.shape or target.numel() == 1 == self.numel(),
        "inconsistent target size",
    )
    labels, count = target.reshape(scores.shape), scores.shape[1]
    require(((labels >= -1) & (labels < count)).all(), "argument #2 'target' is out of range")
    listed = (labels < 0).cumsum(1) == 0  # a row's labels end at its first -1
    classes = labels.clamp_min(0)
    is_label = aten.zeros_like(labels).scatter_add(1, classes, listed.long()) > 0
    shortfall = (1 - scores.gather(1, classes).unsqueeze(2) + scores.unsqueeze(1)).relu()
    losses = (
        shortfall.masked_fill(~listed.unsqueeze(2) | is_label.unsqueeze(1), 0).sum([1, 2]) / count
    )
    return reduced(losses.reshape(self.shape[:-1]), reduction)


@loss(f"hinge_embedding_loss({_PAIR}, float margin=1., int reduction=1)")
def hinge_embedding_loss(self: Tensor, target: Tensor, margin: float, reduction: int) -> Tensor:
    apart = aten.where(target != 1, (margin - self).clamp_min(0), 0)
    return reduced(apart + aten.where(target != -1, self, 0), reduction)


@loss(f"margin_ranking_loss({_RANKED})")
def margin_ranking_loss(
    input1: Tensor, input2: Tensor, target: Tensor, margin: float, reduction: int
) -> Tensor:
    require(
        input1.ndim == input2.ndim == target.ndim,
        "margin_ranking_loss : All input tensors should have same dimension",
    )
    return reduced((-target * (input1 - input2) + margin).clamp_min(0), reduction)


@loss(f"cosine_embedding_loss({_RANKED})")
def cosine_embedding_loss(
    input1: Tensor, input2: Tensor, target: Tensor, margin: float, reduction: int
) -> Tensor:
    require(
        input1.ndim == input2.ndim == target.ndim + 1 <= 2,
        "expected a 1D target for 2D inputs, or a 0D target for 1D inputs",
    )
    first, second = ((x * x).sum(-1) + 1e-12 for x in (input1, input2))
    cosine = (input1 * input2).sum(-1) / (first * second).sqrt()
    apart = aten.where(target == -1, (cosine - margin).clamp_min(0), 0)
    return reduced(aten.where(target == 1, 1 - cosine, apart), reduction)


@loss(
    "triplet_margin_loss(Tensor anchor, Tensor positive, Tensor negative, float margin=1., "
    "float p=2., float eps=1e-06, bool swap=False, int reduction=1)"
)
def triplet_margin_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float,
    p: float,
    eps: float,
    swap: bool,
    reduction: int,
) -> Tensor:
    require(
        anchor.ndim == positive.ndim == negative.ndim,
        "anchor, positive and negative must have the same number of dimensions",
    )
    near, far = (pairwise_distance(anchor, other, p, eps, False) for other in (positive, negative))
    if swap:
        far = far.minimum(pairwise_distance(positive, negative, p, eps, False))
    return reduced((margin + near - far).clamp_min(0), reduction)


@composite(
    "aten::pairwise_distance(Tensor x1, Tensor x2, float p=2., float eps=1e-06, "
    "bool keepdim=False) -> Tensor"
)
def pairwise_distance(x1: Tensor, x2: Tensor, p: float, eps: float, keepdim: bool) -> Tensor:
    return aten.linalg_vector_norm(x1 - x2 + eps, p, -1, keepdim)


@composite("aten::cosine_similarity(Tensor x1, Tensor x2, int dim=1, float eps=1e-08) -> Tensor")
@rounds_once
def cosine_similarity(x1: Tensor, x2: Tensor, dim: int, eps: float) -> Tensor:
    require(eps >= 0, "eps must be non-negative")
    common = aten.result_type(x1, x2)
    directions = []
    for vectors in aten.broadcast_tensors([x1.to(common), x2.to(common)]):
        length = aten.linalg_vector_norm(vectors, 2, dim, True)
        # Autograd does not see the lower bound.
        directions.append(vectors / (length + (eps - length.detach()).clamp_min(0)))
    return (directions[0] * directions[1]).sum(dim)

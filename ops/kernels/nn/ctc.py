"""The loss of connectionist temporal classification, summed over all alignments."""

from __future__ import annotations

import math

from embervm.ops.core.errors import require
from embervm.ops.core.limits import paced
from embervm.ops.core.tensor import Tensor
from embervm.ops.dispatch.functions import aten
from embervm.ops.kernels.nn.losses import MEAN, loss, reduced

_IMPOSSIBLE = -1e30  # a logarithm of zero that, unlike -inf, leaves gradients finite


def _ctc_labels(targets: Tensor, lengths: Tensor, blank: int) -> Tensor:
    """Each target with blanks around its labels, padded with more blanks."""
    longest = int(lengths.max())
    places = aten.arange(longest)
    if targets.ndim == 1:
        require(
            len(targets) == lengths.sum(),
            "concatenated targets must be as long as the sum of target_lengths",
        )
        starts = lengths.cumsum(0) - lengths
        targets = targets[(starts.unsqueeze(1) + places).clamp_max(len(targets) - 1)]
    require(
        targets.shape[1] >= longest, "Expected targets to be at least as long as target_lengths"
    )
    labels = aten.full([len(lengths), 2 * longest + 1], blank)
    labels[:, 1::2] = targets[:, :longest].masked_fill(places >= lengths.unsqueeze(1), blank)
    return labels


@loss(
    *(
        f"ctc_loss.{overload}(Tensor log_probs, Tensor targets, {kind} input_lengths, "
        f"{kind} target_lengths, int blank=0, int reduction=1, bool zero_infinity=False)"
        for overload, kind in [("IntList", "int[]"), ("Tensor", "Tensor")]
    )
)
def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Tensor | list[int],
    target_lengths: Tensor | list[int],
    blank: int,
    reduction: int,
    zero_infinity: bool,
) -> Tensor:
    require(
        log_probs.ndim in (2, 3) and log_probs.numel(),
        "log_probs must be a non-empty 2D or 3D tensor",
    )
    scores = log_probs if log_probs.ndim == 3 else log_probs.unsqueeze(1)
    steps, batch, classes = scores.shape
    durations, lengths = (
        (given if isinstance(given, Tensor) else aten.tensor(given)).long().reshape(-1)
        for given in (input_lengths, target_lengths)
    )
    require(0 <= blank < classes, "blank must be in label range")
    require(
        len(durations) == len(lengths) == batch,
        "input_lengths and target_lengths must be of size batch_size",
    )
    require(
        lengths.min() >= 0 and 0 <= durations.min() <= durations.max() <= steps,
        "a length is out of range",
    )
    labels = _ctc_labels(targets.long(), lengths, blank)
    emitted = scores.gather(2, labels.expand(steps, -1, -1)).clamp_min(_IMPOSSIBLE)
    may_not_skip = labels == aten.constant_pad_nd(labels, [2, 0], blank)[:, :-2]
    running = (aten.arange(steps).unsqueeze(1) < durations).unsqueeze(2)

    # The log-probability of all alignments so far that end in each label.
    reached = scores.new_full(labels.shape, _IMPOSSIBLE)
    reached[:, 0] = 0
    for emission, is_running in paced(zip(emitted, running)):
        earlier = aten.constant_pad_nd(reached, [2, 0], _IMPOSSIBLE)
        ways = [reached, earlier[:, 1:-1], earlier[:, :-2].masked_fill(may_not_skip, _IMPOSSIBLE)]
        reached = aten.where(is_running, aten.stack(ways).logsumexp(0) + emission, reached)
    ends = 2 * lengths.unsqueeze(1) + aten.arange(2)
    losses = -aten.constant_pad_nd(reached, [1, 0], _IMPOSSIBLE).gather(1, ends).logsumexp(1)
    if scores.requires_grad:  # PyTorch's gradient is that of the scores before log_softmax
        mass = scores.masked_fill(~running, -math.inf).exp().sum([0, 2])
        losses = losses + (mass - mass.detach())
    losses = losses.masked_fill(losses > -_IMPOSSIBLE / 2, 0 if zero_infinity else math.inf)
    if reduction == MEAN:
        losses = losses / lengths.clamp_min(1)
    return reduced(losses.reshape(log_probs.shape[1:-1]), reduction)

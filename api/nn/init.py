"""Fill a tensor with initial weights, in place and unrecorded by autograd.

Each function draws what PyTorch's draws, in the same order, so one seed gives the same weights.
"""

import math
from collections.abc import Callable

from embervm.ops.core.generator import Generator
from embervm.ops.core.tensor import Tensor
from embervm.ops.dispatch.functions import aten
from embervm.ops.dispatch.mode_blocks import no_grad

__all__ = [
    "calculate_gain",
    "constant_",
    "dirac_",
    "eye_",
    "kaiming_normal_",
    "kaiming_uniform_",
    "normal_",
    "ones_",
    "orthogonal_",
    "sparse_",
    "trunc_normal_",
    "uniform_",
    "xavier_normal_",
    "xavier_uniform_",
    "zeros_",
]

_GAINS = {
    "linear": 1,
    **{f"{name}{dims}d": 1 for name in ("conv", "conv_transpose") for dims in (1, 2, 3)},
    "sigmoid": 1,
    "tanh": 5 / 3,
    "relu": math.sqrt(2),
    "selu": 3 / 4,
}
# An interval that holds less of the normal distribution than this is sampled uniformly.
_NARROW_MASS = 0.3


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor that keeps the variance of a signal through a nonlinearity."""
    if nonlinearity == "leaky_relu":
        if isinstance(param, bool) or not isinstance(param, int | float | None):
            raise ValueError(f"negative_slope {param} not a valid number")
        return math.sqrt(2 / (1 + (0.01 if param is None else param) ** 2))
    if nonlinearity not in _GAINS:
        raise ValueError(f"Unsupported nonlinearity {nonlinearity}")
    return _GAINS[nonlinearity]


def uniform_(
    tensor: Tensor, a: float = 0.0, b: float = 1.0, generator: Generator | None = None
) -> Tensor:
    with no_grad():
        return tensor.uniform_(a, b, generator=generator)


def normal_(
    tensor: Tensor, mean: float = 0.0, std: float = 1.0, generator: Generator | None = None
) -> Tensor:
    with no_grad():
        return tensor.normal_(mean, std, generator=generator)


def constant_(tensor: Tensor, val: float) -> Tensor:
    with no_grad():
        return tensor.fill_(val)


def ones_(tensor: Tensor) -> Tensor:
    return constant_(tensor, 1)


def zeros_(tensor: Tensor) -> Tensor:
    return constant_(tensor, 0)


def trunc_normal_(
    tensor: Tensor,
    mean: float = 0.0,
    std: float = 1.0,
    a: float = -2.0,
    b: float = 2.0,
    generator: Generator | None = None,
) -> Tensor:
    """Normal values that lie in [a, b], by rejection sampling."""
    if not (a <= b and std > 0):
        raise ValueError(f"expected a <= b and std > 0, got a={a}, b={b}, std={std}")
    low, high = (math.erf((bound - mean) / std / math.sqrt(2)) for bound in (a, b))
    peak = -0.5 * ((min(max(mean, a), b) - mean) / std) ** 2

    def unlikely(values: Tensor) -> Tensor:
        log_density = ((values - mean) / std) ** 2 * -0.5 - peak
        return uniform_(aten.empty_like(tensor), generator=generator).log() > log_density

    if (high - low) / 2 > _NARROW_MASS:
        return _resample(
            tensor, lambda t: normal_(t, mean, std, generator), lambda t: (t < a) | (t > b)
        )
    return _resample(tensor, lambda t: uniform_(t, a, b, generator), unlikely)


def _resample(
    tensor: Tensor, draw: Callable[[Tensor], Tensor], rejects: Callable[[Tensor], Tensor]
) -> Tensor:
    with no_grad():
        pending = rejects(draw(tensor))
        while pending.any():
            tensor.copy_(aten.where(pending, draw(aten.empty_like(tensor)), tensor))
            pending = pending & rejects(tensor)
    return tensor


def eye_(tensor: Tensor) -> Tensor:
    _require_matrix(tensor)
    with no_grad():
        tensor.zero_().diagonal().fill_(1)
    return tensor


def dirac_(tensor: Tensor, groups: int = 1) -> Tensor:
    """The weight of a convolution that passes on as many channels as it can."""
    if not 3 <= tensor.ndim <= 5:
        raise ValueError("Only tensors with 3, 4, or 5 dimensions are supported")
    if len(tensor) % groups:
        raise ValueError("dim 0 must be divisible by groups")
    with no_grad():
        centres = tensor.zero_()[(..., *(size // 2 for size in tensor.shape[2:]))]
        centres.unflatten(0, (groups, -1)).diagonal(0, 1, 2).fill_(1)
    return tensor


def xavier_uniform_(
    tensor: Tensor, gain: float = 1.0, generator: Generator | None = None
) -> Tensor:
    return _uniform_with_std(tensor, _xavier_std(tensor, gain), generator)


def xavier_normal_(tensor: Tensor, gain: float = 1.0, generator: Generator | None = None) -> Tensor:
    return normal_(tensor, 0.0, _xavier_std(tensor, gain), generator)


def kaiming_uniform_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> Tensor:
    return _uniform_with_std(tensor, _kaiming_std(tensor, a, mode, nonlinearity), generator)


def kaiming_normal_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> Tensor:
    return normal_(tensor, 0.0, _kaiming_std(tensor, a, mode, nonlinearity), generator)


def orthogonal_(tensor: Tensor, gain: float = 1, generator: Generator | None = None) -> Tensor:
    """Orthonormal rows, or columns if those are fewer. Trailing dimensions count as one."""
    if tensor.ndim < 2:
        raise ValueError("Only tensors with 2 or more dimensions are supported")
    if not tensor.numel():
        return tensor
    with no_grad():
        matrix = normal_(tensor.new_empty(tensor.flatten(1).shape), generator=generator)
        is_wide = matrix.size(0) < matrix.size(1)
        q, r = aten.linalg_qr(matrix.t() if is_wide else matrix)
        q = q * r.diagonal().sign() * gain  # the signs make the choice of q uniform
        return tensor.copy_((q.t() if is_wide else q).reshape(tensor.shape))


def sparse_(
    tensor: Tensor, sparsity: float, std: float = 0.01, generator: Generator | None = None
) -> Tensor:
    """Normal values, with the given share of each column zero."""
    _require_matrix(tensor)
    zeros = math.ceil(sparsity * len(tensor))
    with no_grad():
        for column in normal_(tensor, 0.0, std, generator).unbind(1):
            column.index_fill_(0, aten.randperm(len(column))[:zeros], 0)
    return tensor


def _require_matrix(tensor: Tensor) -> None:
    if tensor.ndim != 2:
        raise ValueError("Only tensors with 2 dimensions are supported")


def _calculate_fan_in_and_fan_out(tensor: Tensor) -> tuple[int, int]:
    if tensor.ndim < 2:
        raise ValueError(
            "Fan in and fan out can not be computed for tensor with fewer than 2 dimensions"
        )
    outputs, inputs, *window = tensor.shape
    return inputs * math.prod(window), outputs * math.prod(window)


def _xavier_std(tensor: Tensor, gain: float) -> float:
    return gain * math.sqrt(2 / max(sum(_calculate_fan_in_and_fan_out(tensor)), 1))


def _kaiming_std(tensor: Tensor, slope: float, mode: str, nonlinearity: str) -> float:
    fan = dict(zip(("fan_in", "fan_out"), _calculate_fan_in_and_fan_out(tensor))).get(mode.lower())
    if fan is None:
        raise ValueError(f"Mode {mode} not supported, please use fan_in or fan_out")
    return calculate_gain(nonlinearity, slope) / math.sqrt(max(fan, 1))


def _uniform_with_std(tensor: Tensor, std: float, generator: Generator | None) -> Tensor:
    bound = math.sqrt(3) * std
    return uniform_(tensor, -bound, bound, generator)

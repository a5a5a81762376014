"""Limits on the size of gradients, applied in place."""

from collections.abc import Iterable

from embervm.ops.core.tensor import Tensor
from embervm.ops.dispatch.functions import aten

__all__ = ["clip_grad_norm_", "clip_grad_value_"]


def _gradients(parameters: Tensor | Iterable[Tensor]) -> list[Tensor]:
    tensors = [parameters] if isinstance(parameters, Tensor) else parameters
    return [tensor.grad.detach() for tensor in tensors if tensor.grad is not None]


def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor],
    max_norm: float,
    norm_type: float | str = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """Scale the gradients, taken as one vector, down to `max_norm`. Returns their former norm."""
    gradients, order = _gradients(parameters), float(norm_type)
    if not gradients:
        return aten.zeros([])
    norms = [aten.linalg_vector_norm(gradient, order) for gradient in gradients]
    total = aten.linalg_vector_norm(aten.stack(norms), order)
    if error_if_nonfinite and not total.isfinite():
        raise RuntimeError(f"The total norm of order {order} of the gradients is non-finite")
    scale = (max_norm / (total + 1e-6)).clamp(max=1.0)
    for gradient in gradients:
        gradient.mul_(scale)
    return total


def clip_grad_value_(
    parameters: Tensor | Iterable[Tensor], clip_value: float, foreach: bool | None = None
) -> None:
    for gradient in _gradients(parameters):
        gradient.clamp_(-clip_value, clip_value)

"""The arithmetic of weight and spectral normalisation, which hooks and parametrizations share."""

from embervm.nn import functional as F
from embervm.ops.core.tensor import Tensor
from embervm.ops.dispatch.functions import aten
from embervm.ops.dispatch.mode_blocks import no_grad
from embervm.vm.runtime.module import Module


def output_dim(module: Module) -> int:
    return int(getattr(module, "transposed", False) is True)


def as_matrix(weight: Tensor, dim: int) -> Tensor:
    return weight.movedim(dim, 0).reshape(weight.size(dim), -1)


def random_directions(matrix: Tensor, eps: float) -> list[Tensor]:
    """First guesses at the left and the right singular vector."""
    guesses = (matrix.new_empty(size).normal_(0, 1) for size in matrix.shape)
    return [F.normalize(guess, dim=0, eps=eps) for guess in guesses]


def project(matrix: Tensor, source: Tensor, target: Tensor, eps: float) -> None:
    """Half a round of power iteration, in place."""
    with no_grad():
        target.copy_(F.normalize(aten.mv(matrix, source), dim=0, eps=eps))


def largest_singular_value(matrix: Tensor, u: Tensor, v: Tensor) -> Tensor:
    # Copies, since the next call writes to the vectors before this one's backward pass may run.
    value: Tensor = aten.dot(u.clone(), aten.mv(matrix, v.clone()))
    return value


def require_iterations(count: int) -> None:
    if count <= 0:
        raise ValueError(f"Expected n_power_iterations to be positive, but got {count}")

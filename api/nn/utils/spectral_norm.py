"""Spectral normalisation by a hook: `NAME` is `NAME_orig` over its largest singular value."""

from typing import TypeVar

from embervm.nn.utils import _norms
from embervm.nn.utils._recomputed import Recomputed
from embervm.ops.core.tensor import Parameter, Tensor
from embervm.vm.runtime.module import Module

__all__ = ["SpectralNorm", "remove_spectral_norm", "spectral_norm"]

M = TypeVar("M", bound=Module)

_PARTS = ("_orig", "_u", "_v")


class SpectralNorm(Recomputed):
    def __init__(
        self, name: str = "weight", n_power_iterations: int = 1, dim: int = 0, eps: float = 1e-12
    ) -> None:
        _norms.require_iterations(n_power_iterations)
        self.name, self.n_power_iterations, self.dim, self.eps = name, n_power_iterations, dim, eps

    def compute_weight(self, module: Module, do_power_iteration: bool = True) -> Tensor:
        parts: list[Tensor] = [getattr(module, self.name + part) for part in _PARTS]
        weight, u, v = parts
        matrix = _norms.as_matrix(weight, self.dim)
        for _ in range(self.n_power_iterations if do_power_iteration and module.training else 0):
            _norms.project(matrix.t(), u, v, self.eps)
            _norms.project(matrix, v, u, self.eps)
        return weight / _norms.largest_singular_value(matrix, u, v)

    def note_version(
        self, module: Module, state: object, prefix: str, metadata: dict[str, dict[str, int]]
    ) -> None:
        """PyTorch takes a state dict without this for one in an older layout."""
        metadata.setdefault("spectral_norm", {})[f"{self.name}.version"] = 1


def spectral_norm(
    module: M,
    name: str = "weight",
    n_power_iterations: int = 1,
    eps: float = 1e-12,
    dim: int | None = None,
) -> M:
    """The estimate improves with each call in training mode. `dim` is that of the outputs."""
    hook = SpectralNorm(
        name, n_power_iterations, _norms.output_dim(module) if dim is None else dim, eps
    )
    weight = hook.take_weight(module)
    u, v = _norms.random_directions(_norms.as_matrix(weight.detach(), hook.dim), eps)
    setattr(module, f"{name}_orig", weight)
    setattr(module, name, weight.detach())  # for initialisers to write to
    module.register_buffer(f"{name}_u", u)
    module.register_buffer(f"{name}_v", v)
    module.register_state_dict_post_hook(hook.note_version)
    return module


def remove_spectral_norm(module: M, name: str = "weight") -> M:
    hook = SpectralNorm.unhook(module, name)
    weight = hook.compute_weight(module, do_power_iteration=False)
    for suffix in ("", *_PARTS):
        delattr(module, name + suffix)
    for key, other in list(module._state_dict_hooks.items()):
        if other == hook.note_version:
            del module._state_dict_hooks[key]
    module.register_parameter(name, Parameter(weight))
    return module

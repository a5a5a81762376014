"""Weight normalisation by a hook: `NAME` comes from a length `NAME_g` and a direction `NAME_v`."""

from typing import TypeVar

from embervm.nn.utils._recomputed import Recomputed
from embervm.ops.core.tensor import Parameter, Tensor
from embervm.ops.dispatch.functions import aten
from embervm.vm.runtime.module import Module

__all__ = ["WeightNorm", "remove_weight_norm", "weight_norm"]

M = TypeVar("M", bound=Module)


class WeightNorm(Recomputed):
    def __init__(self, name: str, dim: int | None) -> None:
        self.name, self.dim = name, -1 if dim is None else dim

    def compute_weight(self, module: Module) -> Tensor:
        length, direction = (getattr(module, f"{self.name}_{part}") for part in "gv")
        weight: Tensor = aten._weight_norm(direction, length, self.dim)
        return weight


def weight_norm(module: M, name: str = "weight", dim: int | None = 0) -> M:
    """Each slice along `dim` gets a length of its own; with None, the whole tensor has one."""
    hook = WeightNorm(name, dim)
    weight = hook.take_weight(module)
    module.register_parameter(f"{name}_g", Parameter(aten.norm_except_dim(weight, 2, hook.dim)))
    module.register_parameter(f"{name}_v", Parameter(weight))
    hook(module, ())
    return module


def remove_weight_norm(module: M, name: str = "weight") -> M:
    weight = WeightNorm.unhook(module, name).compute_weight(module)
    for suffix in ("", "_g", "_v"):
        delattr(module, name + suffix)
    module.register_parameter(name, Parameter(weight))
    return module

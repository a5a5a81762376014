"""A weight that a hook computes anew before each call."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Self

from embervm.ops.core.tensor import Tensor
from embervm.vm.runtime.module import Module


class Recomputed(ABC):
    name: str

    @abstractmethod
    def compute_weight(self, module: Module) -> Tensor: ...

    def __call__(self, module: Module, inputs: object) -> None:
        setattr(module, self.name, self.compute_weight(module))

    @classmethod
    def _keys(cls, module: Module, name: str) -> list[int]:
        hooks = module._forward_pre_hooks.items()
        return [key for key, hook in hooks if isinstance(hook, cls) and hook.name == name]

    def take_weight(self, module: Module) -> Tensor:
        """Take the parameter out of the module, which gets this hook in its place."""
        if self._keys(module, self.name):
            raise RuntimeError(f"{type(self).__name__} is already applied to '{self.name}'")
        weight = module.get_parameter(self.name)
        delattr(module, self.name)
        module.register_forward_pre_hook(self)
        return weight

    @classmethod
    def unhook(cls, module: Module, name: str) -> Self:
        for key in cls._keys(module, name):
            hook = module._forward_pre_hooks.pop(key)
            assert isinstance(hook, cls)
            return hook
        raise ValueError(f"{cls.__name__} of '{name}' not found in {module._get_name()}")

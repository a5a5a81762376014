"""Placeholders for the parts of PyTorch that embervm lacks. They import, and raise when used."""

from __future__ import annotations

from abc import ABCMeta
from functools import cache
from types import ModuleType
from typing import NoReturn


class _Placeholder(ABCMeta):
    """A class, so that it can be a base, an annotation, or the second argument of `isinstance`."""

    _torch_name: str

    def __call__(cls, *args: object, **keywords: object) -> NoReturn:
        needs = "" if "_torch_name" in vars(cls) else f", which {cls.__name__} is derived from"
        raise NotImplementedError(
            f"embervm does not have {cls._torch_name}{needs}; it needs PyTorch"
        )

    def __getattr__(cls, name: str) -> type:
        if name.startswith(("__", "_abc_")) or "_torch_name" not in vars(cls):
            raise AttributeError(f"type object '{cls.__name__}' has no attribute '{name}'")
        return placeholder(f"{cls._torch_name}.{name}")

    def __getitem__(cls, parameters: object) -> type:
        return cls


@cache
def placeholder(torch_name: str) -> type:
    module, _, name = torch_name.rpartition(".")
    return _Placeholder(name, (), {"_torch_name": torch_name, "__module__": module})


class AbsentModule(ModuleType):
    """A package in which every name, and every submodule, is a placeholder."""

    def __init__(self, name: str) -> None:
        super().__init__(name, f"embervm does not have {name}.")
        self.__path__ = []

    def __getattr__(self, name: str) -> type:
        if name.startswith("__"):
            raise AttributeError(f"module '{self.__name__}' has no attribute '{name}'")
        return placeholder(f"{self.__name__}.{name}")

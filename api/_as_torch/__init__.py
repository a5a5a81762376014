"""`install_as_torch`: for packages that say `import torch`."""

from __future__ import annotations

import importlib
import importlib.util
import sys
from collections.abc import Sequence
from importlib.abc import Loader
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType

from embervm._as_torch.absent import AbsentModule


def install_as_torch() -> None:
    """Make `import torch`, and its submodules, give embervm's own modules in this process.

    Call it before anything imports `torch`. It cannot be undone.
    """
    embervm = sys.modules["embervm"]
    if (present := sys.modules.get("torch")) is embervm:
        return
    if present is not None:
        raise RuntimeError(
            "PyTorch is already imported, so embervm cannot take its name; "
            "call install_as_torch() before anything imports torch"
        )
    from embervm._as_torch import names  # which imports most of embervm

    sys.modules["torch"] = embervm
    sys.meta_path.insert(0, _Finder())
    names.install()


class _Finder:
    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: object = None
    ) -> ModuleSpec | None:
        if name == "torchvision.extension":
            spec = PathFinder.find_spec(name, path)
            if spec and spec.origin:
                spec.loader = _VisionExtensionLoader(name, spec.origin)
            return spec
        package, _, inner = name.partition(".")
        if package != "torch" or not inner:
            return None
        is_absent = isinstance(sys.modules.get(name.rpartition(".")[0]), AbsentModule)
        if is_absent:
            return ModuleSpec(name, _Loader(AbsentModule(name)))
        if importlib.util.find_spec(f"embervm.{inner}"):
            return ModuleSpec(name, _Loader(importlib.import_module(f"embervm.{inner}")))
        return None


class _Loader(Loader):
    """Gives a module that exists already. Python would rename one that `create_module` gave."""

    def __init__(self, module: ModuleType) -> None:
        self.module = module

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = self.module


class _VisionExtensionLoader(SourceFileLoader):
    """torchvision refuses `nms` and its kin without its C++ extension, but embervm has them."""

    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        vars(module)["_assert_has_ops"] = _has_them


def _has_them() -> None:
    pass

"""A tree of PyTorch's modules as one of embervm's, which shares its tensors."""

from __future__ import annotations

import io
from types import MethodType
from typing import Protocol, TypeGuard

from embervm.frontend.bindings.loading import load
from embervm.frontend.semantics.directives import Attribute
from embervm.frontend.semantics.foreign import module_class, native
from embervm.ops.autograd.pytorch_tensors import Shared, SharedParameter
from embervm.ops.core import pytorch
from embervm.ops.core.pytorch import TorchTensor
from embervm.ops.core.tensor import Tensor
from embervm.vm.ir.source import CompileError
from embervm.vm.runtime.hooks import Hook, HookWithOptions
from embervm.vm.runtime.module import Module


class TorchModule(Protocol):
    """What embervm uses of a `torch.nn.Module`."""

    training: bool
    _parameters: dict[str, TorchTensor | None]
    _buffers: dict[str, TorchTensor | None]
    _modules: dict[str, TorchModule | None]
    _non_persistent_buffers_set: set[str]
    forward: Hook
    _call_impl: Hook


def is_pytorch_module(value: object) -> TypeGuard[TorchModule]:
    return pytorch.is_imported() and isinstance(value, pytorch.library().nn.Module)


class Mirroring:
    """Converts one tree. What is shared within it stays shared."""

    def __init__(self) -> None:
        self.modules: dict[int, Module] = {}
        self.tensors: dict[int, Tensor] = {}
        self._kept: list[TorchModule] = []  # so that no `id` is used again
        self._machinery = vars(pytorch.library().nn.Module()).keys()

    def module(self, theirs: TorchModule) -> Module:
        if (key := id(theirs)) not in self.modules:
            theirs = self._prepared(theirs)
            if isinstance(theirs, pytorch.library().jit.ScriptModule):
                self.modules[key] = self._reloaded(theirs)
            else:
                self.modules[key] = ours = object.__new__(module_class(type(theirs)))
                self._fill(ours, theirs)
        return self.modules[key]

    def _prepared(self, theirs: TorchModule) -> TorchModule:
        if prepare := getattr(theirs, "__prepare_scriptable__", None):
            self._kept.append(theirs := prepare())
        return theirs

    def tensor(self, theirs: TorchTensor) -> Tensor:
        nn = pytorch.library().nn
        if nn.parameter.is_lazy(theirs):
            raise CompileError("a lazy module has no shapes yet; call it once before compiling it")
        if id(theirs) not in self.tensors:
            kind = SharedParameter if isinstance(theirs, nn.Parameter) else Shared
            self.tensors[id(theirs)] = kind.of(theirs) if theirs.is_leaf else native(theirs)
        return self.tensors[id(theirs)]

    def _value(self, value: object) -> object:
        if pytorch.is_tensor(value):
            return self.tensor(value)
        if is_pytorch_module(value):
            return self.module(value)
        if isinstance(value, MethodType) and is_pytorch_module(value.__self__):
            return MethodType(value.__func__, self.module(value.__self__))
        if isinstance(value, pytorch.library().jit.Attribute):
            return Attribute(self._value(value.value), value.type)
        if type(value) is list or type(value) is tuple:
            return type(value)(map(self._value, value))
        if type(value) is dict:
            return {key: self._value(item) for key, item in value.items()}
        return native(value)

    def _fill(self, ours: Module, theirs: TorchModule) -> None:
        if vars(theirs)["_backward_hooks"] or vars(theirs)["_backward_pre_hooks"]:
            raise CompileError(f"{type(theirs).__name__} has backward hooks, which would not run")
        Module.__init__(ours)
        own = vars(ours)
        for table in ("_parameters", "_buffers", "_modules"):
            own[table].update({name: self._value(v) for name, v in vars(theirs)[table].items()})
        own.update({k: self._value(v) for k, v in vars(theirs).items() if k not in self._machinery})
        own["training"] = theirs.training
        ours._non_persistent_buffers_set.update(theirs._non_persistent_buffers_set)
        for table in ("_forward_pre_hooks", "_forward_hooks"):
            with_kwargs = vars(theirs)[f"{table}_with_kwargs"]
            for key, hook in vars(theirs)[table].items():
                own[table][key] = HookWithOptions(hook, True) if key in with_kwargs else hook

    def _reloaded(self, theirs: TorchModule) -> Module:
        """What PyTorch has compiled has no Python source, but it has an archive's."""
        pytorch.library().jit.save(theirs, saved := io.BytesIO())
        ours: Module = load(io.BytesIO(saved.getvalue()))
        self._share(ours, theirs)
        return ours

    def _share(self, ours: Module, theirs: TorchModule) -> None:
        for name, tensor in [*theirs._parameters.items(), *theirs._buffers.items()]:
            if tensor is not None:
                setattr(ours, name, self.tensor(tensor))
        for name, child in theirs._modules.items():
            if child is not None:
                self._share(ours.get_submodule(name), child)


def as_module(value: object) -> object:
    """A module of PyTorch's, or a method of one, as embervm's; anything else as it is."""
    if is_pytorch_module(value):
        return Mirroring().module(value)
    if is_pytorch_module(owner := getattr(value, "__self__", None)):
        return getattr(Mirroring().module(owner), value.__name__)  # type: ignore[attr-defined]
    return value

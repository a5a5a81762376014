"""Parametrizations: a module's tensor is computed from others whenever it is read."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TypeVar

from embervm.frontend.semantics.directives import is_scripting
from embervm.ops.core.tensor import Parameter, Tensor
from embervm.ops.dispatch.mode_blocks import no_grad
from embervm.vm.runtime.containers import ModuleDict, ModuleList
from embervm.vm.runtime.module import Module

__all__ = [
    "ParametrizationList",
    "cached",
    "is_parametrized",
    "register_parametrization",
    "remove_parametrizations",
    "transfer_parametrizations_and_params",
    "type_before_parametrizations",
]

M = TypeVar("M", bound=Module)


class _Cache(threading.local):
    values: dict[Module, Tensor] | None = None


_cache = _Cache()


@contextmanager
def cached() -> Iterator[None]:
    """Compute each parametrized tensor once, however often the block reads it."""
    outer = _cache.values
    _cache.values = {} if outer is None else outer
    try:
        yield
    finally:
        _cache.values = outer


def _require_like(found: Tensor, wanted: Tensor) -> None:
    if (found.shape, found.dtype) != (wanted.shape, wanted.dtype):
        raise ValueError(
            "a parametrization may not change the shape or the dtype of a tensor, unless it is "
            f"registered with unsafe=True: {wanted.shape} of {wanted.dtype} "
            f"became {found.shape} of {found.dtype}"
        )


class ParametrizationList(ModuleList):
    """The parametrizations of one tensor, and the originals that the first of them takes."""

    __constants__ = ["_names"]

    def __init__(self, modules: Sequence[Module], original: Tensor, unsafe: bool = False) -> None:
        if not modules:
            raise ValueError("ParametrizationList requires one or more modules")
        super().__init__(modules)
        self.unsafe = unsafe
        before = original.detach()
        source: Tensor | Sequence[Tensor] = original
        with no_grad():
            for module in reversed(modules):
                with suppress(NotImplementedError):
                    source = getattr(module, "right_inverse", lambda value: value)(source)
        self.is_tensor = isinstance(source, Tensor)
        if isinstance(source, Tensor):
            original.data = source  # the same object, which an optimiser may hold
            originals = {"original": original}
        else:
            originals = {f"original{at}": _like(original, part) for at, part in enumerate(source)}
        self._names, self.ntensors = tuple(originals), len(originals)
        for name, tensor in originals.items():
            _register(self, name, tensor)
        if not unsafe:
            _require_like(self(), before)

    def right_inverse(self, value: Tensor) -> None:
        """Set the originals so that they give this value."""
        with no_grad():
            for module in reversed(self):
                if not hasattr(module, "right_inverse"):
                    raise RuntimeError(f"{type(module).__name__} does not implement right_inverse")
                value = module.right_inverse(value)
        for name, part in zip(self._names, [value] if self.is_tensor else value, strict=True):
            original = getattr(self, name)
            if part.dtype != original.dtype:
                raise ValueError(
                    f"right_inverse gives {part.dtype}, but must give {original.dtype}"
                )
            original.data = part

    def forward(self) -> Tensor:
        value: Tensor = self[0](*[getattr(self, name) for name in self._names])
        for module in self[1:]:
            value = module(value)
        return value

    def _slice(self, named: list[tuple[str, Module]]) -> ModuleList:  # type: ignore[override]
        return ModuleList(module for _, module in named)


def _like(model: Tensor, tensor: Tensor) -> Tensor:
    return Parameter(tensor, model.requires_grad) if isinstance(model, Parameter) else tensor


def _register(module: Module, name: str, tensor: Tensor) -> None:
    if isinstance(tensor, Parameter):
        module.register_parameter(name, tensor)
    else:
        module.register_buffer(name, tensor)


def _remembered(chain: Module) -> Tensor:
    values = {} if _cache.values is None else _cache.values
    if chain not in values:
        values[chain] = chain()
    return values[chain]


def _accessor(name: str) -> property:
    def read(self: Module) -> Tensor:
        chain = self.parametrizations[name]
        value: Tensor = chain() if is_scripting() else _remembered(chain)
        return value

    def write(self: Module, value: Tensor) -> None:
        self.parametrizations[name].right_inverse(value)

    return property(read, write)


def _give_accessors(module: Module, plain: type[Module]) -> None:
    """Properties belong to classes. Each change makes a new one, since copies share the old."""
    accessors = {name: _accessor(name) for name in module.parametrizations}
    module.__class__ = (
        type(f"Parametrized{plain.__name__}", (plain,), accessors) if accessors else plain
    )
    if not accessors:
        del module.parametrizations


def is_parametrized(module: Module, tensor_name: str | None = None) -> bool:
    chains = module._modules.get("parametrizations")
    if not isinstance(chains, ModuleDict):
        return False
    return len(chains) > 0 if tensor_name is None else tensor_name in chains


def type_before_parametrizations(module: Module) -> type[Module]:
    return type(module).__bases__[0] if is_parametrized(module) else type(module)


def register_parametrization(
    module: M, tensor_name: str, parametrization: Module, *, unsafe: bool = False
) -> M:
    """Make `module.NAME` the result of `parametrization`, applied to what it was before."""
    parametrization.train(module.training)
    if is_parametrized(module, tensor_name):
        if not unsafe:
            before = getattr(module, tensor_name)
            _require_like(parametrization(before), before)
        module.parametrizations[tensor_name].append(parametrization)
        return module
    original = {**module._parameters, **module._buffers}.get(tensor_name)
    if original is None:
        raise ValueError(f"{module._get_name()} has no parameter or buffer named '{tensor_name}'")
    plain = type_before_parametrizations(module)
    if not isinstance(module._parameters, dict):
        raise RuntimeError("a module that is already compiled cannot be parametrized")
    chain = ParametrizationList([parametrization], original, unsafe)
    delattr(module, tensor_name)
    if not is_parametrized(module):
        module.parametrizations = ModuleDict()
    module.parametrizations[tensor_name] = chain
    _give_accessors(module, plain)
    return module


def remove_parametrizations(module: M, tensor_name: str, leave_parametrized: bool = True) -> M:
    """Make the tensor a plain one again: with its present value, or else with its original's."""
    if not is_parametrized(module, tensor_name):
        raise ValueError(f"{module._get_name()} has no parametrization on '{tensor_name}'")
    chain, plain = module.parametrizations[tensor_name], type_before_parametrizations(module)
    if chain.is_tensor:
        tensor = chain.original
        if leave_parametrized:
            tensor.data = chain().detach()
    elif leave_parametrized:
        tensor = _like(chain.original0, chain().detach())
    else:
        raise ValueError("a tensor with several originals needs leave_parametrized=True")
    del module.parametrizations[tensor_name]
    _give_accessors(module, plain)
    _register(module, tensor_name, tensor)
    return module


def transfer_parametrizations_and_params(
    from_module: Module, to_module: M, tensor_name: str | None = None
) -> M:
    """Give another module the same parametrizations, on the same originals."""
    if not is_parametrized(from_module):
        return to_module
    for name in [tensor_name] if tensor_name else from_module.parametrizations:
        chain = from_module.parametrizations[name]
        if not hasattr(to_module, name):
            setattr(to_module, name, Parameter(getattr(from_module, name)))
        for parametrization in chain:
            register_parametrization(to_module, name, parametrization)
        for original in chain._names:
            setattr(to_module.parametrizations[name], original, getattr(chain, original))
    return to_module

"""`Module`: a tree of parameters, buffers and submodules, with PyTorch's interface.

The three tables are used through the mapping protocol alone, so that a scripted module can
replace them with views of its attributes.
"""

from __future__ import annotations

import builtins
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping
from functools import partial
from typing import TYPE_CHECKING, Any, Self, TypeVar

from embervm.ops.core import dtypes
from embervm.ops.core.modes import state
from embervm.ops.core.tape import RemovableHandle
from embervm.ops.core.tensor import Parameter, Tensor
from embervm.ops.dispatch.mode_blocks import no_grad
from embervm.vm.runtime import state_dicts
from embervm.vm.runtime.hooks import ALL_HOOKS, Hook, add_hook, call_with_hooks
from embervm.vm.runtime.state_dicts import IncompatibleKeys

T = TypeVar("T")

_TABLES = ("_parameters", "_buffers", "_modules")


class Buffer(Tensor, overrides=False):
    """A tensor that a module registers as one of its buffers."""

    persistent = True

    def __new__(cls, data: Tensor | None = None, *, persistent: bool = True) -> Self:
        source = Tensor() if data is None else data
        buffer = source.detach().as_subclass(cls)
        buffer.requires_grad, buffer.persistent = source.requires_grad, persistent
        return buffer


class Module:
    """The base of all layers and models. Subclasses assign their parts and define `forward`."""

    if TYPE_CHECKING:  # scripts take a class's annotations for the types of its attributes
        _parameters: MutableMapping[str, Tensor | None]
        _buffers: MutableMapping[str, Tensor | None]
        _modules: MutableMapping[str, Module | None]
        _non_persistent_buffers_set: set[str]

    _version = 1  # of its layout in a state dict, which records it

    def __init__(self) -> None:
        own = vars(self)
        own.update(_parameters={}, _buffers={}, _modules={}, _non_persistent_buffers_set=set())
        own.update({name: OrderedDict() for name in ALL_HOOKS})
        self.training = True

    # Calling

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(
            f'Module [{self._get_name()}] is missing the required "forward" function'
        )

    def __call__(self, /, *args: object, **kwargs: object) -> Any:
        if state.tracer:
            return state.tracer.call_module(self, args, kwargs)
        if (
            self._forward_hooks
            or self._forward_pre_hooks
            or self._backward_hooks
            or self._backward_pre_hooks
        ):
            return call_with_hooks(self, self.forward, args, kwargs)
        return self.forward(*args, **kwargs)

    def register_forward_pre_hook(
        self, hook: Hook, *, prepend: bool = False, with_kwargs: bool = False
    ) -> RemovableHandle:
        """Call `hook(module, args)` before `forward`; a result replaces the arguments."""
        return add_hook(self._forward_pre_hooks, hook, prepend, with_kwargs=with_kwargs)

    def register_forward_hook(
        self,
        hook: Hook,
        *,
        prepend: bool = False,
        with_kwargs: bool = False,
        always_call: bool = False,
    ) -> RemovableHandle:
        """Call `hook(module, args, output)` after `forward`; a result replaces the output."""
        return add_hook(
            self._forward_hooks, hook, prepend, with_kwargs=with_kwargs, always_call=always_call
        )

    def register_full_backward_pre_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """Call `hook(module, grad_output)`; a result replaces those gradients."""
        return add_hook(self._backward_pre_hooks, hook, prepend)

    def register_full_backward_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """Call `hook(module, grad_input, grad_output)`; a result replaces `grad_input`."""
        return add_hook(self._backward_hooks, hook, prepend)

    register_backward_hook = register_full_backward_hook

    # Members

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        self._register("_parameters", "parameter", name, param, Parameter)

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        self._register("_buffers", "buffer", name, tensor, Tensor)
        if persistent:
            self._non_persistent_buffers_set.discard(name)
        else:
            self._non_persistent_buffers_set.add(name)

    def add_module(self, name: str, module: Module | None) -> None:
        self._register("_modules", "child module", name, module, Module)

    register_module = add_module

    def _register(
        self, table: str, role: str, name: str, value: object, kind: builtins.type
    ) -> None:
        members = vars(self).get(table)
        if members is None:
            raise AttributeError(f"cannot assign {role} before Module.__init__() call")
        if not isinstance(name, str):
            raise TypeError(f"{role} name should be a string. Got {type(name).__name__}")
        if not name or "." in name:
            raise KeyError(f'{role} name can\'t be empty or contain ".", got {name!r}')
        if name not in members and hasattr(self, name):
            raise KeyError(f"attribute '{name}' already exists")
        if not (value is None or isinstance(value, kind)):
            raise TypeError(
                f"cannot assign '{type(value).__name__}' as {role} '{name}' "
                f"({kind.__name__} or None expected)"
            )
        members[name] = value

    def _table_holding(self, name: str) -> str | None:
        own = vars(self)
        for table in _TABLES:
            if name in own.get(table, ()):
                return table
        return None

    def __getattr__(self, name: str) -> Any:
        own = self.__dict__
        for table in _TABLES:  # every read of a weight or a layer comes this way
            if name in (members := own.get(table, ())):
                return members[name]
        raise AttributeError(f"'{type(self).__name__}' object has no attribute '{name}'")

    def __setattr__(self, name: str, value: Any) -> None:
        holder = self._table_holding(name)
        register: Callable[[str, Any], None]
        if isinstance(value, Parameter) or holder == "_parameters":
            table, register = "_parameters", self.register_parameter
        elif isinstance(value, Module) or holder == "_modules":
            table, register = "_modules", self.add_module
        elif isinstance(value, Buffer):
            table, register = "_buffers", partial(self.register_buffer, persistent=value.persistent)
        elif holder == "_buffers":
            return self.register_buffer(name, value, name not in self._non_persistent_buffers_set)
        else:
            return object.__setattr__(self, name, value)
        if name in vars(self) or holder not in (None, table):
            Module.__delattr__(self, name)
        return register(name, value)

    def __delattr__(self, name: str) -> None:
        if table := self._table_holding(name):
            del vars(self)[table][name]
            self._non_persistent_buffers_set.discard(name)
        else:
            object.__delattr__(self, name)

    def __dir__(self) -> list[str]:
        names = {*super().__dir__(), *self._parameters, *self._buffers, *self._modules}
        return sorted(name for name in names if not name[0].isdigit())

    def get_submodule(self, target: str) -> Module:
        """The descendant at a dotted path."""
        module = self
        for name in target.split(".") if target else ():
            module = module._member(module._modules, name, "submodule")
        return module

    def set_submodule(self, target: str, module: Module, strict: bool = False) -> None:
        """Put a module at a dotted path. With `strict`, one must be there already."""
        if not target or not isinstance(module, Module):
            raise ValueError("set_submodule() needs a path and an nn.Module")
        path, _, name = target.rpartition(".")
        owner = self.get_submodule(path)
        if strict or hasattr(owner, name):
            owner.get_submodule(name)
        setattr(owner, name, module)

    def get_parameter(self, target: str) -> Tensor:
        path, _, name = target.rpartition(".")
        owner = self.get_submodule(path)
        return owner._member(owner._parameters, name, "parameter")

    def get_buffer(self, target: str) -> Tensor:
        path, _, name = target.rpartition(".")
        owner = self.get_submodule(path)
        return owner._member(owner._buffers, name, "buffer")

    def _member(self, table: Mapping[str, T | None], name: str, role: str) -> T:
        found = table.get(name)
        if found is None:
            raise AttributeError(f"{self._get_name()} has no {role} `{name}`")
        return found

    # Walking the tree

    def named_children(self) -> Iterator[tuple[str, Module]]:
        return _present(self._modules.items(), remove_duplicate=True)

    def named_modules(
        self, memo: set[Module] | None = None, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Module]]:
        memo = set() if memo is None else memo
        if self in memo:
            return
        if remove_duplicate:
            memo.add(self)
        yield prefix, self
        for name, child in self._modules.items():
            if child is not None:
                yield from child.named_modules(memo, _dotted(prefix, name), remove_duplicate)

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        return self._named_tensors("_parameters", prefix, recurse, remove_duplicate)

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        return self._named_tensors("_buffers", prefix, recurse, remove_duplicate)

    def _named_tensors(
        self, table: str, prefix: str, recurse: bool, remove_duplicate: bool
    ) -> Iterator[tuple[str, Tensor]]:
        owners = self.named_modules(None, prefix, remove_duplicate) if recurse else [(prefix, self)]
        named = (
            (_dotted(path, name), tensor)
            for path, owner in owners
            for name, tensor in getattr(owner, table).items()
        )
        return _present(named, remove_duplicate)

    def children(self) -> Iterator[Module]:
        return (child for _, child in self.named_children())

    def modules(self, remove_duplicate: bool = True) -> Iterator[Module]:
        return (module for _, module in self.named_modules(remove_duplicate=remove_duplicate))

    def parameters(self, recurse: bool = True) -> Iterator[Tensor]:
        return (parameter for _, parameter in self.named_parameters(recurse=recurse))

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        return (buffer for _, buffer in self.named_buffers(recurse=recurse))

    def apply(self, fn: Callable[[Module], object]) -> Self:
        """Call `fn` on each descendant, children first, and then on this module."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    # Training

    def train(self, mode: bool = True) -> Self:
        if not isinstance(mode, bool):
            raise ValueError("training mode is expected to be boolean")
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self) -> Self:
        return self.train(False)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        for parameter in self.parameters():
            parameter.requires_grad = requires_grad
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        for parameter in self.parameters():
            if parameter.grad is not None:
                parameter.grad = None if set_to_none else parameter.grad.detach().zero_()

    # State

    def state_dict(
        self,
        destination: dict[str, Any] | None = None,
        prefix: str = "",
        keep_vars: bool = False,
    ) -> dict[str, Any]:
        """The parameters and persistent buffers by dotted name. They share their memory."""
        return state_dicts.save(self, destination, prefix, keep_vars)

    def load_state_dict(
        self, state_dict: Mapping[str, object], strict: bool = True, assign: bool = False
    ) -> IncompatibleKeys:
        """Copy values in, or with `assign` adopt the given tensors and their dtypes."""
        return state_dicts.load(self, state_dict, strict, assign)

    _save_to_state_dict = state_dicts.save_own_state
    _load_from_state_dict = state_dicts.load_own_state

    def get_extra_state(self) -> object:
        """Override this and `set_extra_state` to keep more than tensors in a state dict."""
        raise RuntimeError(f"{self._get_name()} defines no get_extra_state()")

    def set_extra_state(self, state: object) -> None:
        raise RuntimeError(f"{self._get_name()} defines no set_extra_state()")

    def _is_overridden(self, method: str) -> bool:
        return getattr(type(self), method) is not getattr(Module, method)

    def register_state_dict_pre_hook(self, hook: Hook) -> RemovableHandle:
        """Call `hook(module, prefix, keep_vars)` first."""
        return add_hook(self._state_dict_pre_hooks, hook)

    def register_state_dict_post_hook(self, hook: Hook) -> RemovableHandle:
        """Call `hook(module, state_dict, prefix, local_metadata)`, which may change the dict."""
        return add_hook(self._state_dict_hooks, hook)

    _register_state_dict_hook = register_state_dict_post_hook

    def register_load_state_dict_pre_hook(self, hook: Hook) -> RemovableHandle:
        """Call `hook(module, ...)` first, with the arguments of `_load_from_state_dict`."""
        return add_hook(self._load_state_dict_pre_hooks, hook)

    def _register_load_state_dict_pre_hook(
        self, hook: Hook, with_module: bool = False
    ) -> RemovableHandle:
        return add_hook(self._load_state_dict_pre_hooks, hook, with_module=with_module)

    def register_load_state_dict_post_hook(self, hook: Hook) -> RemovableHandle:
        """Call `hook(module, incompatible_keys)` last. It may change the lists of keys."""
        return add_hook(self._load_state_dict_post_hooks, hook)

    # Text

    def _get_name(self) -> str:
        return type(self).__name__

    def extra_repr(self) -> str:
        return ""

    def _child_reprs(self) -> list[str]:
        return [f"({name}): {child!r}" for name, child in self._modules.items()]

    def __repr__(self) -> str:
        extra, children = self.extra_repr(), self._child_reprs()
        if not children and "\n" not in extra:
            return f"{self._get_name()}({extra})"
        body = "\n".join([extra, *children] if extra else children).replace("\n", "\n  ")
        return f"{self._get_name()}(\n  {body}\n)"

    # Conversion

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Convert each tensor. A parameter keeps its identity, so what holds it stays valid."""
        for child in self.children() if recurse else ():
            child._apply(fn)
        with no_grad():
            for parameter in self.parameters(recurse=False):
                for tensor in (parameter, parameter.grad):
                    if tensor is not None and (converted := fn(tensor)) is not tensor:
                        tensor.data = converted
        for name, buffer in list(self._buffers.items()):
            if buffer is not None:
                self._buffers[name] = fn(buffer)
        return self

    def to(
        self,
        device: dtypes.device | str | int | Tensor | None = None,
        dtype: dtypes.dtype | None = None,
        non_blocking: bool = False,
        *,
        memory_format: dtypes.memory_format | None = None,
    ) -> Self:
        """Convert floating-point and complex tensors to a dtype, or to that of a tensor.

        Every device is the CPU. A memory format applies to tensors of four and five dimensions.
        """
        if isinstance(device, Tensor | dtypes.dtype):
            dtype = device.dtype if isinstance(device, Tensor) else device
        elif not isinstance(device, int | None):
            dtypes.device(device)  # refuses what is no device's name
        if memory_format is not None:
            self._apply(lambda t: t.to(memory_format=memory_format) if t.ndim in (4, 5) else t)
        if dtype is None:
            return self
        if not (isinstance(dtype, dtypes.dtype) and dtypes.is_inexact(dtype.numpy)):
            raise TypeError(
                "nn.Module.to only accepts floating point or complex dtypes, "
                f"but got desired dtype={dtype}"
            )
        return self._apply(lambda t: t.to(dtype) if dtypes.is_inexact(t.dtype.numpy) else t)

    def _to_floating(self, dtype: dtypes.dtype) -> Self:
        return self._apply(lambda t: t.to(dtype) if t.dtype.is_floating_point else t)

    def float(self) -> Self:
        return self._to_floating(dtypes.float32)

    def double(self) -> Self:
        return self._to_floating(dtypes.float64)

    def half(self) -> Self:
        return self._to_floating(dtypes.float16)

    def bfloat16(self) -> Self:
        return self._to_floating(dtypes.bfloat16)

    def type(self, dst_type: dtypes.dtype | str) -> Self:
        """Convert every tensor, integers too."""
        return self._apply(lambda t: t.type(dst_type))

    def to_empty(self, *, device: object, recurse: bool = True) -> Self:
        return self._apply(lambda t: t.empty_like(), recurse)

    def cpu(self) -> Self:
        return self

    def cuda(self, device: dtypes.device | int | None = None) -> Self:
        return self.to(device)


def _dotted(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


def _present(
    named: Iterable[tuple[str, T | None]], remove_duplicate: bool
) -> Iterator[tuple[str, T]]:
    seen: dict[int, T] = {}  # holds the values, so that their ids are not reused
    for name, value in named:
        if value is not None and not (remove_duplicate and id(value) in seen):
            seen[id(value)] = value
            yield name, value

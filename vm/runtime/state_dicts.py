"""Making the state dict of a tree of modules, and loading one into it."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from embervm.ops.autograd.pytorch_tensors import borrow
from embervm.ops.core import pytorch
from embervm.ops.core.tensor import Parameter, Tensor, adopt
from embervm.ops.dispatch.mode_blocks import no_grad

if TYPE_CHECKING:
    from embervm.vm.runtime.module import Module


_EXTRA_STATE = "_extra_state"


class IncompatibleKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]

    def __repr__(self) -> str:
        if not (self.missing_keys or self.unexpected_keys):
            return "<All keys matched successfully>"
        return "_IncompatibleKeys(missing_keys={}, unexpected_keys={})".format(*self)


def own_state(module: Module) -> dict[str, Tensor]:
    """The tensors that a module itself, without its children, puts in a state dict."""
    return {
        name: tensor
        for name, tensor in [*module._parameters.items(), *module._buffers.items()]
        if tensor is not None and name not in module._non_persistent_buffers_set
    }


def save(
    module: Module, destination: dict[str, Any] | None, prefix: str, keep_vars: bool
) -> dict[str, Any]:
    if destination is None:
        destination = OrderedDict()
        vars(destination)["_metadata"] = OrderedDict()
    metadata = {"version": module._version}
    getattr(destination, "_metadata", {})[prefix[:-1]] = metadata
    for hook in list(module._state_dict_pre_hooks.values()):
        hook(module, prefix, keep_vars)
    module._save_to_state_dict(destination, prefix, keep_vars)
    for name, child in module._modules.items():
        if child is not None:
            child.state_dict(
                destination=destination, prefix=f"{prefix}{name}.", keep_vars=keep_vars
            )
    for hook in list(module._state_dict_hooks.values()):
        changed = hook(module, destination, prefix, metadata)
        destination = destination if changed is None else changed
    return destination


def save_own_state(
    module: Module, destination: dict[str, object], prefix: str, keep_vars: bool
) -> None:
    """`Module._save_to_state_dict`"""
    for name, tensor in own_state(module).items():
        destination[prefix + name] = tensor if keep_vars else tensor.detach()
    if module._is_overridden("get_extra_state"):
        destination[prefix + _EXTRA_STATE] = module.get_extra_state()


def load(root: Module, state: Mapping[str, Any], strict: bool, assign: bool) -> IncompatibleKeys:
    if not isinstance(state, Mapping):
        raise TypeError(f"Expected state_dict to be dict-like, got {type(state)}.")
    keys = IncompatibleKeys([], [])
    errors: list[str] = []
    saved_metadata = getattr(state, "_metadata", None) or {}

    def visit(module: Module, outer: Mapping[str, Any], prefix: str) -> None:
        local = {key: value for key, value in outer.items() if key.startswith(prefix)}
        metadata = {**saved_metadata.get(prefix[:-1], {}), "assign_to_params_buffers": assign}
        module._load_from_state_dict(
            local, prefix, metadata, True, keys.missing_keys, keys.unexpected_keys, errors
        )
        for name, child in module._modules.items():
            if child is not None:
                visit(child, local, f"{prefix}{name}.")
        for hook in list(module._load_state_dict_post_hooks.values()):
            hook(module, keys)

    with no_grad():
        visit(root, state, "")
    for title, found in (("Unexpected", keys.unexpected_keys), ("Missing", keys.missing_keys)):
        if strict and found:
            quoted = ", ".join(f'"{key}"' for key in found)
            errors.insert(0, f"{title} key(s) in state_dict: {quoted}.")
    if errors:
        heading = f"Error(s) in loading state_dict for {root._get_name()}:"
        raise RuntimeError("\n\t".join([heading, *errors]))
    return keys


def load_own_state(
    module: Module,
    state_dict: dict[str, Any],
    prefix: str,
    local_metadata: Mapping[str, Any],
    strict: bool,
    missing_keys: list[str],
    unexpected_keys: list[str],
    error_msgs: list[str],
) -> None:
    """`Module._load_from_state_dict`, which subclasses override to accept older layouts."""
    for hook in list(module._load_state_dict_pre_hooks.values()):
        hook(
            module,
            state_dict,
            prefix,
            local_metadata,
            strict,
            missing_keys,
            unexpected_keys,
            error_msgs,
        )
    own = own_state(module)
    for name, current in own.items():
        key = prefix + name
        given = state_dict.get(key)
        if isinstance(given, np.ndarray | np.generic):
            given = adopt(given)
        elif pytorch.is_tensor(given):
            given = borrow(given.detach())
        if key not in state_dict:
            missing_keys += [key] * strict
        elif not isinstance(given, Tensor):
            error_msgs.append(f"expected a Tensor for {key}, but got {type(given).__name__}.")
        elif given.shape != current.shape:
            error_msgs.append(
                f"size mismatch for {key}: the state dict has {given.shape}, "
                f"the module has {current.shape}."
            )
        elif not local_metadata.get("assign_to_params_buffers"):
            current.copy_(given)
        elif name in module._parameters:
            adopted = given if isinstance(given, Parameter) else Parameter(given, False)
            adopted.requires_grad = current.requires_grad
            setattr(module, name, adopted)
        else:
            setattr(module, name, given)
    extra = prefix + _EXTRA_STATE if module._is_overridden("set_extra_state") else None
    if extra and extra in state_dict:
        module.set_extra_state(state_dict[extra])
    elif extra and strict:
        missing_keys.append(extra)
    for key in [key for key in state_dict if key != extra] if strict else ():
        name, dot, _ = key.removeprefix(prefix).partition(".")
        if key.startswith(prefix) and (module._modules if dot else own).get(name) is None:
            unexpected_keys.append(key)

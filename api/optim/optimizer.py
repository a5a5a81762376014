"""What optimisers share: groups of parameters with their settings, and state for each parameter."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias, TypeVar

from embervm.ops.core.tensor import Tensor
from embervm.ops.dispatch.functions import function_wrapper
from embervm.ops.dispatch.mode_blocks import enable_grad, no_grad

Loss = TypeVar("Loss")
Group: TypeAlias = dict[str, Any]  # "params", and the settings by name
Params: TypeAlias = Iterable[Tensor] | Iterable[tuple[str, Tensor]] | Iterable[Group]

required = object()  # as the default of a setting: each group must give its own


class Optimizer:
    """A subclass defines `step`, or `_update` for one parameter."""

    def __init__(self, params: Params, defaults: Mapping[str, object]) -> None:
        if isinstance(params, Tensor):
            raise TypeError("an optimizer takes an iterable of Tensors or dicts, not one Tensor")
        self.defaults = dict(defaults)
        self.state: defaultdict[Tensor, dict[str, Tensor]] = defaultdict(dict)
        self.param_groups: list[Group] = []
        given = list(params)
        if not given:
            raise ValueError("optimizer got an empty parameter list")
        groups = [group for group in given if isinstance(group, dict)]
        if groups and len(groups) < len(given):
            raise TypeError("an optimizer takes parameters, or dicts that group them, but not both")
        for group in groups or [{"params": given}]:
            self.add_param_group(group)

    def add_param_group(self, param_group: Group) -> None:
        given = param_group["params"]
        if isinstance(given, set):
            raise TypeError("parameters must come in a fixed order, and a set has none")
        items = [given] if isinstance(given, Tensor) else list(given)
        if names := [item[0] for item in items if isinstance(item, tuple)]:
            if len(names) < len(items):
                raise ValueError("all optimizer params should be with/without names")
            param_group["param_names"], items = names, [item[1] for item in items]
        taken = {id(parameter) for parameter in self._parameters()}
        for parameter in items:
            if not isinstance(parameter, Tensor):
                kind = f"{type(parameter).__module__}.{type(parameter).__name__}"
                raise TypeError(f"this optimizer takes embervm's Tensors, but was given {kind}")
            if not parameter.is_leaf:
                raise ValueError("can't optimize a non-leaf Tensor")
            if id(parameter) in taken:
                raise ValueError("some parameters appear in more than one parameter group")
        param_group["params"] = items
        for name, default in self.defaults.items():
            if param_group.setdefault(name, default) is required:
                raise ValueError(f"a parameter group lacks the required setting {name}")
        self.param_groups.append(param_group)

    def _parameters(self) -> list[Tensor]:
        return [parameter for group in self.param_groups for parameter in group["params"]]

    def zero_grad(self, set_to_none: bool = True) -> None:
        for parameter in self._parameters():
            if parameter.grad is not None:
                parameter.grad = None if set_to_none else parameter.grad.detach().zero_()

    def step(self, closure: Callable[[], Loss] | None = None) -> Loss | None:
        """Update each parameter that has a gradient. `closure` computes the loss afresh."""
        with enable_grad():
            loss = closure() if closure else None
        with no_grad():
            for group in self.param_groups:
                for parameter in group["params"]:
                    if (grad := parameter.grad) is not None:
                        self._update(parameter, -grad if group.get("maximize") else grad, group)
        return loss

    def _update(self, parameter: Tensor, grad: Tensor, group: Group) -> None:
        raise NotImplementedError(f"{type(self).__name__} must define step")

    def state_dict(self) -> dict[str, Any]:
        """The state and the groups, in which a parameter is its position."""
        places = {parameter: place for place, parameter in enumerate(self._parameters())}
        return {
            "state": {places[parameter]: state for parameter, state in self.state.items()},
            "param_groups": [
                group | {"params": [places[parameter] for parameter in group["params"]]}
                for group in self.param_groups
            ],
        }

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        saved: list[Group] = state_dict["param_groups"]
        if len(saved) != len(self.param_groups):
            raise ValueError("loaded state dict has a different number of parameter groups")
        if any(len(a["params"]) != len(b["params"]) for a, b in zip(saved, self.param_groups)):
            raise ValueError(
                "loaded state dict contains a parameter group that doesn't match the size of "
                "optimizer's group"
            )
        places = (place for group in saved for place in group["params"])
        state = {
            parameter: _copied_for(parameter, state_dict["state"][place])
            for place, parameter in zip(places, self._parameters())
            if place in state_dict["state"]
        }
        self.state = defaultdict(dict, state)
        self.param_groups = [
            own | group | {"params": own["params"]} for own, group in zip(self.param_groups, saved)
        ]

    def __repr__(self) -> str:
        lines = [f"{type(self).__name__} ("]
        for index, group in enumerate(self.param_groups):
            lines += [""] * (index > 0) + [f"Parameter Group {index}"]
            lines += [f"    {name}: {group[name]}" for name in sorted(group) if name != "params"]
        return "\n".join([*lines, ")"])


def _copied_for(parameter: Tensor, state: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Moments take their parameter's dtype. The count of steps keeps its own."""
    copies = dict(state)
    for name, value in state.items():
        if name == "step" or hasattr(value, "shape"):  # before PyTorch 1.12, a step was an int
            dtype = None if name == "step" else parameter.dtype
            copies[name] = function_wrapper("tensor")(value, dtype=dtype)
    return copies


def require_at_least_zero(**settings: float | Tensor) -> None:
    for name, value in settings.items():
        if not value >= 0:
            raise ValueError(f"Invalid {name} value: {value}")

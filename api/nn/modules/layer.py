"""What the layers share: keeping settings, printing them, and making parameters."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from embervm.nn import init
from embervm.ops.core import dtypes
from embervm.ops.core.tensor import Parameter, Tensor
from embervm.ops.dispatch.functions import aten
from embervm.vm.runtime.module import Module

Sizes: TypeAlias = int | Sequence[int]  # one number stands for every dimension
Device: TypeAlias = dtypes.device | str | int | None  # accepted and unused: every device is the CPU
Dtype: TypeAlias = dtypes.dtype | None


class Layer(Module):
    """A module whose settings are attributes. Its `repr` shows the public `__constants__`."""

    if TYPE_CHECKING:  # scripts take a class's annotations for the types of its attributes
        __constants__: list[str]
        _function: Callable[..., Tensor]  # where a family shares `forward`, what a member computes
        _dims: int  # and over how many spatial dimensions

    __constants__ = []
    _unnamed = 0  # how many of the first settings print as a bare value

    def __init__(self, **settings: object) -> None:
        super().__init__()
        for name, value in settings.items():
            setattr(self, name, value)

    def _add_parameters(self, dtype: Dtype, **shapes: Sequence[int] | None) -> None:
        """Register a parameter of each shape, unfilled, or an absent one for None."""
        for name, shape in shapes.items():
            self.register_parameter(name, None if shape is None else new_parameter(shape, dtype))

    def _shown(self) -> dict[str, object]:
        shown = {name: getattr(self, name) for name in self.__constants__ if name[0] != "_"}
        if "bias" in self._parameters:
            shown["bias"] = self.bias is not None
        return shown

    def _shown_without(self, **usual: object) -> dict[str, object]:
        """The settings, less those that have their usual value."""
        settings = Layer._shown(self).items()
        return {name: value for name, value in settings if (name, value) not in usual.items()}

    def extra_repr(self) -> str:
        return ", ".join(
            f"{value}" if position < self._unnamed else f"{name}={value}"
            for position, (name, value) in enumerate(self._shown().items())
        )


def new_parameter(shape: Sequence[int], dtype: Dtype) -> Parameter:
    return Parameter(aten.empty(list(shape), dtype=dtype))


def per_dimension(sizes: object, dims: int) -> tuple[Any, ...]:
    return tuple(sizes) if isinstance(sizes, Iterable) else (sizes,) * dims


def fill_by_fan(fan: int, *tensors: Tensor | None) -> None:
    """The usual initial weights: uniform within 1/sqrt(fan) of zero."""
    bound = 1 / math.sqrt(fan) if fan else 0.0
    for tensor in tensors:
        if tensor is not None:
            init.uniform_(tensor, -bound, bound)


def fill_weight_and_bias(weight: Tensor, bias: Tensor | None) -> None:
    # The bound is the same for both, but PyTorch rounds the weight's this way.
    init.kaiming_uniform_(weight, math.sqrt(5))
    fill_by_fan(math.prod(weight.shape[1:]), bias)


def require_one_of(name: str, value: object, *choices: str) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(choices)}, but got {value!r}")


def require_probability(p: float) -> None:
    if not 0 <= p <= 1:
        raise ValueError(f"dropout probability has to be between 0 and 1, but got {p}")

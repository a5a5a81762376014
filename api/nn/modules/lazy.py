"""Layers that learn their input's size at the first call, and then become the ordinary layer."""

from collections.abc import Sequence
from typing import Any, ClassVar

from embervm.nn.modules import batchnorm, conv
from embervm.nn.modules.layer import Dtype
from embervm.nn.modules.linear import Linear
from embervm.nn.parameter import UninitializedBuffer, UninitializedParameter, is_lazy
from embervm.ops.core.tensor import Tensor
from embervm.ops.dispatch.mode_blocks import no_grad
from embervm.vm.runtime.module import Module

__all__ = [
    "LazyBatchNorm1d",
    "LazyBatchNorm2d",
    "LazyBatchNorm3d",
    "LazyConv1d",
    "LazyConv2d",
    "LazyConv3d",
    "LazyConvTranspose1d",
    "LazyConvTranspose2d",
    "LazyConvTranspose3d",
    "LazyInstanceNorm1d",
    "LazyInstanceNorm2d",
    "LazyInstanceNorm3d",
    "LazyLinear",
]


class LazyModuleMixin(Module):
    """A subclass defines `initialize_parameters`, which takes the arguments of `forward`."""

    cls_to_become: ClassVar[type[Module] | None] = None

    def __init__(self, *args: object, **kwargs: object) -> None:
        super().__init__(*args, **kwargs)
        self._initialize_hook = self.register_forward_pre_hook(_initialize, with_kwargs=True)

    def _own_tensors(self) -> dict[str, Tensor | None]:
        return {**self._parameters, **self._buffers}

    def has_uninitialized_params(self) -> bool:
        return any(map(is_lazy, self._own_tensors().values()))

    def _load_from_state_dict(
        self, state_dict: dict[str, Tensor], prefix: str, *rest: Any, **named: Any
    ) -> None:
        for name, tensor in self._own_tensors().items():
            given = state_dict.get(prefix + name)
            if tensor is not None and is_lazy(tensor) and not (given is None or is_lazy(given)):
                tensor.materialize(given.shape)
        super()._load_from_state_dict(state_dict, prefix, *rest, **named)


def _initialize(module: LazyModuleMixin, args: Sequence[object], kwargs: dict[str, object]) -> None:
    with no_grad():
        module.initialize_parameters(*args, **kwargs)
    if module.has_uninitialized_params():
        raise RuntimeError(f"module {module._get_name()} has not been fully initialized")
    module._initialize_hook.remove()
    del module._initialize_hook
    if module.cls_to_become:
        module.__class__ = module.cls_to_become  # type: ignore[assignment]


class _LazyLayer(LazyModuleMixin):
    """The layer that its other base is, but for that layer's first argument."""

    _size_name: ClassVar[str]

    def __init__(self, *args: object, **kwargs: object) -> None:
        super().__init__(0, *args, **kwargs)
        for name, buffer in list(self._buffers.items()):
            if buffer is not None and buffer.ndim:
                self._buffers[name] = UninitializedBuffer(dtype=buffer.dtype)

    def _add_parameters(self, dtype: Dtype, **shapes: Sequence[int] | None) -> None:
        for name, shape in shapes.items():
            absent = shape is None
            self.register_parameter(name, None if absent else UninitializedParameter(dtype=dtype))

    def reset_parameters(self) -> None:
        if getattr(self, self._size_name) and not self.has_uninitialized_params():
            super().reset_parameters()  # type: ignore[misc]

    def _size_of(self, input: Tensor) -> int:
        raise NotImplementedError

    def _shape_of(self, name: str) -> Sequence[int]:
        raise NotImplementedError

    def initialize_parameters(self, input: Tensor, *args: object, **kwargs: object) -> None:
        setattr(self, self._size_name, self._size_of(input))
        lazy = {n: t for n, t in self._own_tensors().items() if t is not None and is_lazy(t)}
        for name, tensor in lazy.items():
            tensor.materialize(self._shape_of(name))
        if lazy:  # otherwise a state dict has filled them
            self.reset_parameters()


class LazyLinear(_LazyLayer, Linear):
    cls_to_become = Linear
    _size_name = "in_features"

    def _size_of(self, input: Tensor) -> int:
        return input.shape[-1] if is_lazy(self.weight) else int(self.weight.shape[-1])

    def _shape_of(self, name: str) -> Sequence[int]:
        return (self.out_features, self.in_features)[: 2 if name == "weight" else 1]


class _LazyConv(_LazyLayer):
    _size_name = "in_channels"

    def _size_of(self, input: Tensor) -> int:
        if input.ndim - self._dims not in (1, 2):
            raise RuntimeError(
                f"Expected {self._dims + 1}D (unbatched) or {self._dims + 2}D (batched) input to "
                f"{self._get_name()}, but got input of size: {input.shape}"
            )
        channels: int = input.shape[-self._dims - 1]
        if channels % self.groups:
            raise ValueError("in_channels must be divisible by groups")
        return channels

    def _shape_of(self, name: str) -> Sequence[int]:
        whole, grouped = (self.out_channels, self.in_channels)[:: -1 if self.transposed else 1]
        weight = (whole, grouped // self.groups, *self.kernel_size)
        return weight if name == "weight" else (self.out_channels,)


class _LazyNorm(_LazyLayer):
    _size_name = "num_features"

    def _size_of(self, input: Tensor) -> int:
        channels: int = input.shape[1]
        return channels

    def _shape_of(self, name: str) -> Sequence[int]:
        return (self.num_features,)


class _LazyInstanceNorm(_LazyNorm):
    def __init__(
        self,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,  # unlike the ordinary layer's, as in PyTorch
        track_running_stats: bool = True,
        *args: object,
        **kwargs: object,
    ) -> None:
        super().__init__(eps, momentum, affine, track_running_stats, *args, **kwargs)

    def _size_of(self, input: Tensor) -> int:
        channels: int = input.shape[-self._dims - 1]
        return channels


class LazyConv1d(_LazyConv, conv.Conv1d):
    cls_to_become = conv.Conv1d


class LazyConv2d(_LazyConv, conv.Conv2d):
    cls_to_become = conv.Conv2d


class LazyConv3d(_LazyConv, conv.Conv3d):
    cls_to_become = conv.Conv3d


class LazyConvTranspose1d(_LazyConv, conv.ConvTranspose1d):
    cls_to_become = conv.ConvTranspose1d


class LazyConvTranspose2d(_LazyConv, conv.ConvTranspose2d):
    cls_to_become = conv.ConvTranspose2d


class LazyConvTranspose3d(_LazyConv, conv.ConvTranspose3d):
    cls_to_become = conv.ConvTranspose3d


class LazyBatchNorm1d(_LazyNorm, batchnorm.BatchNorm1d):
    cls_to_become = batchnorm.BatchNorm1d


class LazyBatchNorm2d(_LazyNorm, batchnorm.BatchNorm2d):
    cls_to_become = batchnorm.BatchNorm2d


class LazyBatchNorm3d(_LazyNorm, batchnorm.BatchNorm3d):
    cls_to_become = batchnorm.BatchNorm3d


class LazyInstanceNorm1d(_LazyInstanceNorm, batchnorm.InstanceNorm1d):
    cls_to_become = batchnorm.InstanceNorm1d


class LazyInstanceNorm2d(_LazyInstanceNorm, batchnorm.InstanceNorm2d):
    cls_to_become = batchnorm.InstanceNorm2d


class LazyInstanceNorm3d(_LazyInstanceNorm, batchnorm.InstanceNorm3d):
    cls_to_become = batchnorm.InstanceNorm3d

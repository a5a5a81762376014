"""Recognising PyTorch's objects, and sharing its tensors' memory.

PyTorch is never imported: if the program has not done so, it holds none of its objects.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from types import ModuleType
from typing import Protocol, TypeGuard

from embervm.ops.core.dtypes import EXTENDED, Array


class TorchTensor(Protocol):
    """What embervm uses of a `torch.Tensor`."""

    data: TorchTensor
    grad: TorchTensor | None
    requires_grad: bool
    is_leaf: bool
    is_cpu: bool
    dtype: object
    device: object
    shape: tuple[int, ...]
    _version: int

    def data_ptr(self) -> int: ...
    def detach(self) -> TorchTensor: ...
    def is_inference(self) -> bool: ...
    def numpy(self, *, force: bool) -> Array: ...
    def register_post_accumulate_grad_hook(self, hook: Callable[[TorchTensor], None]) -> object: ...
    def stride(self) -> tuple[int, ...]: ...
    def view(self, dtype: object) -> TorchTensor: ...


def is_imported() -> bool:
    """Under `install_as_torch`, the module of that name is embervm."""
    return getattr(sys.modules.get("torch"), "__name__", None) == "torch"


_EXTENDED = {element.name: element for element in EXTENDED}


def library() -> ModuleType:
    return sys.modules["torch"]


def is_tensor(value: object) -> TypeGuard[TorchTensor]:
    return is_imported() and isinstance(value, library().Tensor)


def defines(thing: object) -> bool:
    """Whether a class or a function is PyTorch's own."""
    owner = getattr(thing, "__objclass__", thing)  # a method that is written in C has no module
    return is_imported() and str(getattr(owner, "__module__", "")).partition(".")[0] == "torch"


def mixing_error(place: str) -> TypeError:
    return TypeError(
        f"{place} was given values of both PyTorch and embervm, which only compiled code takes "
        "together; convert a tensor with embervm.as_tensor(t), or with torch.from_dlpack(t)"
    )


def memory_of(tensor: TorchTensor) -> Array:
    """Only a lazily conjugated or negated tensor is copied."""
    torch = library()
    if not tensor.is_cpu:
        raise TypeError(f"embervm takes PyTorch's tensors on the CPU, not on {tensor.device}")
    try:
        if (element := _EXTENDED.get(str(tensor.dtype).removeprefix("torch."))) is not None:
            bits = getattr(torch, f"int{8 * element.itemsize}")
            return tensor.detach().view(bits).numpy(force=True).view(element)
        return tensor.numpy(force=True)
    except (TypeError, RuntimeError) as error:  # sparse, nested or quantized
        raise TypeError(f"embervm cannot share this tensor of PyTorch's: {error}") from None


def tensor_over(array: Array) -> TorchTensor:
    torch = library()
    if array.dtype.names:
        raise TypeError("a quantized tensor cannot be given to PyTorch; dequantize() it first")
    array = array if array.flags.writeable else array.copy()  # PyTorch has no read-only tensors
    is_extended = array.dtype in EXTENDED
    tensor: TorchTensor = torch.from_numpy(
        array.view(f"i{array.itemsize}") if is_extended else array
    )
    # Without `detach`, this would be a view, and those refuse some writes in place.
    return tensor.view(getattr(torch, array.dtype.name)).detach() if is_extended else tensor

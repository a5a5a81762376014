"""The older way to name element types: `FloatTensor`, `Tensor.type` and `Tensor.new`."""

from __future__ import annotations

from typing import Any

from embervm.ops.core import dtypes
from embervm.ops.core.modes import state
from embervm.ops.core.tensor import Size, Tensor
from embervm.ops.dispatch.functions import FUNCTION_WRAPPERS, aten, wrapper
from embervm.ops.kernels.shape.literals import leaf


def construct(dtype: dtypes.dtype, args: tuple[Any, ...]) -> Tensor:
    """Integers are a shape, and anything else is data."""
    if state.tracer and state.tracer.are_sizes(args):
        return aten.empty(*args, dtype=dtype)
    if len(args) == 1 and isinstance(args[0], Tensor):
        if args[0].dtype is not dtype:
            raise TypeError(f"expected a tensor of {dtype}, but got {args[0].dtype}")
        return args[0].alias()
    if len(args) == 1 and not isinstance(args[0], Size) and hasattr(args[0], "__len__"):
        return leaf(args[0], dtype)
    return aten.empty(*args or (0,), dtype=dtype)


class TensorType:
    """Stands for the class of the tensors with one dtype."""

    def __init__(self, dtype: dtypes.dtype) -> None:
        self.dtype, self.__name__ = dtype, f"{dtype.title}Tensor"

    def __call__(self, *args: Any, device: object = None) -> Tensor:
        return construct(self.dtype, args)

    def __instancecheck__(self, instance: object) -> bool:
        return isinstance(instance, Tensor) and instance.dtype is self.dtype

    def __repr__(self) -> str:
        return f"<class 'torch.{self.__name__}'>"


_TYPES = {kind.__name__: kind for kind in map(TensorType, dtypes.dtype.by_code.values())}
FUNCTION_WRAPPERS.update(
    {name: kind for name, kind in _TYPES.items() if not name.startswith(("Complex", "Q", "UInt"))}
)


_DTYPES = {f"torch.{name}": kind.dtype for name, kind in _TYPES.items()}
_NAMES = {dtype: name for name, dtype in _DTYPES.items()}


@wrapper("type", function=False, method=True)
def type_(self: Tensor, dtype: Any = None, non_blocking: bool = False) -> Any:
    if dtype is None:
        return _NAMES[self.dtype]
    if isinstance(dtype, int):
        return aten.to(self, dtype)
    if dtype is Tensor:
        return aten.to(self, dtypes.get_default_dtype())
    if not isinstance(dtype, str):
        return aten.to(self, dtype.dtype)
    if dtype not in _DTYPES:
        raise ValueError(f"invalid type: {dtype!r}")
    return aten.to(self, _DTYPES[dtype])


@wrapper("new", function=False, method=True)
def new(self: Tensor, *args: Any, device: object = None) -> Tensor:
    return construct(self.dtype, args)

"""`Parameter`, and the tensors that stand in a lazy layer until their shapes are known."""

from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar, Self

from embervm.ops.core import dtypes
from embervm.ops.core.modes import Mode, switched
from embervm.ops.core.tensor import Parameter, Tensor, overriding_tensors
from embervm.ops.dispatch.functions import aten
from embervm.vm.runtime.module import Buffer

__all__ = ["Buffer", "Parameter", "UninitializedBuffer", "UninitializedParameter", "is_lazy"]


class _Uninitialized(Tensor):
    """Has a dtype, but refuses what needs a shape or values."""

    cls_to_become: ClassVar[type[Tensor]]

    def __new__(
        cls, requires_grad: bool = False, device: object = None, dtype: dtypes.dtype | None = None
    ) -> Self:
        tensor: Self = aten.empty([0], dtype=dtype).as_subclass(cls)
        tensor.requires_grad = requires_grad
        return tensor

    def materialize(
        self, shape: Sequence[int], device: object = None, dtype: dtypes.dtype | None = None
    ) -> None:
        """Become an ordinary, unfilled tensor in place, since an optimiser may already hold it."""
        self.data = aten.empty(list(shape), dtype=dtype or self.dtype)
        self.__class__ = self.cls_to_become  # type: ignore[assignment]
        del overriding_tensors[id(self)]

    @classmethod
    def __torch_function__(
        cls,
        func: Callable[..., object],
        types: object,
        args: Sequence[object] = (),
        kwargs: Mapping[str, object] | None = None,
    ) -> object:
        if func.__name__ == "detach":
            return args[0]
        if func.__name__ != "to":
            raise ValueError(
                f"{func.__name__}() was given an uninitialized parameter or buffer; "
                "call its lazy module once first"
            )
        with switched(Mode.FUNCTION_SUBCLASS, False):
            return func(*args, **(kwargs or {}))

    def __repr__(self) -> str:
        return f"<{type(self).__name__}>"


class UninitializedParameter(_Uninitialized, Parameter):
    cls_to_become = Parameter

    def __new__(
        cls, requires_grad: bool = True, device: object = None, dtype: dtypes.dtype | None = None
    ) -> Self:
        return super().__new__(cls, requires_grad, device, dtype)


class UninitializedBuffer(_Uninitialized):
    cls_to_become = Tensor


def is_lazy(param: object) -> bool:
    return isinstance(param, _Uninitialized)

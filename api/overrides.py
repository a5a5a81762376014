"""`torch.overrides`: the `__torch_function__` protocol."""

from embervm.ops.dispatch.overrides import (
    TorchFunctionMode,
    handle_torch_function,
    has_torch_function,
)

__all__ = ["TorchFunctionMode", "handle_torch_function", "has_torch_function"]

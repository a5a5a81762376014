"""The names of `torch._C` that programs use to switch and query modes."""

from embervm._jit.executor import SWITCHES as _SWITCHES
from embervm.frontend.semantics.directives import is_tracing as _is_tracing
from embervm.ops.core.errors import LinAlgError as _LinAlgError
from embervm.ops.dispatch.functions import aten as _aten
from embervm.ops.dispatch.mode_blocks import DisableTorchFunction, DisableTorchFunctionSubclass

__all__ = ["DisableTorchFunction", "DisableTorchFunctionSubclass", "_LinAlgError"]

_is_any_autocast_enabled = _aten._is_any_autocast_enabled
_is_torch_function_enabled = _aten._is_torch_function_enabled
_is_torch_function_all_disabled = _aten._is_torch_function_all_disabled
_is_torch_function_mode_enabled = _aten._is_torch_function_mode_enabled


def _get_tracing_state() -> bool:
    return _is_tracing()


def _log_api_usage_once(key: str) -> None:
    """PyTorch's hook for counting uses. Nothing listens here."""


globals().update(_SWITCHES)

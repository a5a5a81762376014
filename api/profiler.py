"""`torch.profiler`, for programs that name their blocks."""

from embervm.ops.dispatch.mode_blocks import record_function

__all__ = ["record_function"]

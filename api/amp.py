"""`torch.amp`: mixed precision."""

from embervm.ops.dispatch.mode_blocks import autocast

__all__ = ["autocast"]

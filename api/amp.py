"""`torch.amp`: mixed precision."""

from embervm.ops.mode_blocks import autocast

__all__ = ["autocast"]

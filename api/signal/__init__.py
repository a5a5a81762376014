"""`torch.signal`: tools for signal processing."""

from embervm.signal import windows

__all__ = ["windows"]

"""`torch.cpu`"""

from types import SimpleNamespace

from embervm.ops.dispatch.mode_blocks import cpu_autocast

__all__ = ["amp"]

amp = SimpleNamespace(autocast=cpu_autocast)

"""`torch.cuda`, for programs that ask before they choose a device: there is none."""

from types import SimpleNamespace

from embervm.ops.dispatch.mode_blocks import cuda_autocast

__all__ = ["amp", "device_count", "is_available"]

amp = SimpleNamespace(autocast=cuda_autocast)


def is_available() -> bool:
    return False


def device_count() -> int:
    return 0

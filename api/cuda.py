"""`torch.cuda`, for programs that ask before they choose a device: there is none."""


def is_available() -> bool:
    return False


def device_count() -> int:
    return 0

"""`torch.functional`: another path to the top-level tensor functions."""

import embervm


def __getattr__(name: str) -> object:
    if name.startswith("__"):
        raise AttributeError(name)
    return getattr(embervm, name)

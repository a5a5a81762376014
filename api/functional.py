"""`torch.functional`: another path to the top-level tensor functions."""

from typing import Any

import embervm


def __getattr__(name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(name)
    return getattr(embervm, name)

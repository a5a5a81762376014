"""`torch.utils.checkpoint`, for models that call it."""

from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def checkpoint(
    function: Callable[..., T],
    *args: object,
    use_reentrant: bool | None = None,
    preserve_rng_state: bool = True,
    **kwargs: object,
) -> T:
    """Call `function`. Results and gradients are PyTorch's, but no memory is saved."""
    return function(*args, **kwargs)

"""`torch.linalg`: the operators named `aten::linalg_*`."""

from typing import TYPE_CHECKING

from embervm.ops.core.errors import LinAlgError
from embervm.ops.dispatch.functions import prefixed_functions, public_names

if TYPE_CHECKING:
    from embervm._linalg_operators import *

__all__ = ["LinAlgError"]

__getattr__ = prefixed_functions("linalg")


def __dir__() -> list[str]:
    return public_names("linalg")

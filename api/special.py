"""`torch.special`: the operators named `aten::special_*`."""

from typing import TYPE_CHECKING

from embervm.ops.dispatch.functions import prefixed_functions, public_names

if TYPE_CHECKING:
    from embervm._special_operators import *

__getattr__ = prefixed_functions("special")


def __dir__() -> list[str]:
    return public_names("special")

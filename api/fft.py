"""`torch.fft`: the operators named `aten::fft_*`."""

from typing import TYPE_CHECKING

from embervm.ops.dispatch.functions import prefixed_functions, public_names

if TYPE_CHECKING:
    from embervm._fft_operators import *

__getattr__ = prefixed_functions("fft")


def __dir__() -> list[str]:
    return public_names("fft")

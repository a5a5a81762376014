"""`torch.linalg`: the operators named `aten::linalg_*`."""

from embervm.ops.errors import LinAlgError
from embervm.ops.functions import prefixed_functions

__all__ = ["LinAlgError"]

__getattr__ = prefixed_functions("linalg")

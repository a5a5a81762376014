"""`torch.linalg`: the operators named `aten::linalg_*`."""

from embervm.ops.functions import prefixed_functions

__getattr__ = prefixed_functions("linalg")

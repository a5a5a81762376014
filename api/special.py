"""`torch.special`: the operators named `aten::special_*`."""

from embervm.ops.functions import prefixed_functions

__getattr__ = prefixed_functions("special")

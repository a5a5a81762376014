"""`torch.fft`: the operators named `aten::fft_*`."""

from embervm.ops.functions import prefixed_functions

__getattr__ = prefixed_functions("fft")

"""Quantized tensors and layers, with the rounding of PyTorch's `x86` engine.

`embervm.ops.quantizer` says how an array holds a quantized tensor.
"""

from embervm.ops.kernels.quantized import (
    convolution,
    elementwise,
    embedding,
    linear,
    ordinary,
    recurrent,
    tensors,
)

__all__ = ["convolution", "elementwise", "embedding", "linear", "ordinary", "recurrent", "tensors"]

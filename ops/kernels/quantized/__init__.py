"""Quantized tensors and layers, with the rounding of PyTorch's `x86` engine.

`embervm.ops.core.quantizer` says how an array holds a quantized tensor.
"""

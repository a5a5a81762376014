"""`Parameter`, under the path that PyTorch code imports it by."""

from embervm.ops.tensor import Parameter

__all__ = ["Parameter"]

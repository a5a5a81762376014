"""`Parameter`, under the path that PyTorch code imports it by."""

from embervm.ops.core.tensor import Parameter

__all__ = ["Parameter"]

"""Tensors as text."""

from __future__ import annotations

from embervm.ops.tensor import Tensor


def tensor_text(tensor: Tensor) -> str:
    return f"tensor({tensor.tolist()})"

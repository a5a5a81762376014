"""Folding a batch norm into the layer before it, for inference."""

import copy
from typing import TypeVar

from embervm.ops.core.tensor import Parameter
from embervm.vm.runtime.module import Module

M = TypeVar("M", bound=Module)


def fuse_conv_bn_eval(conv: M, bn: Module, transpose: bool = False) -> M:
    """A copy of `conv` that computes `bn(conv(x))`."""
    if conv.training or bn.training or bn.running_mean is None:
        raise AssertionError("Fusion is only for eval mode, and needs running statistics")
    scale = (bn.running_var + bn.eps).rsqrt() * (1 if bn.weight is None else bn.weight)
    centred = (0 if conv.bias is None else conv.bias) - bn.running_mean
    bias = centred * scale + (0 if bn.bias is None else bn.bias)
    weight = conv.weight * scale.reshape(-1, *[1] * (conv.weight.ndim - 1 - transpose))
    fused, trains = copy.deepcopy(conv), conv.weight.requires_grad
    for name, tensor in (("weight", weight), ("bias", bias)):
        fused.register_parameter(name, Parameter(tensor.to(conv.weight.dtype), trains))
    return fused


def fuse_linear_bn_eval(linear: M, bn: Module) -> M:
    return fuse_conv_bn_eval(linear, bn)

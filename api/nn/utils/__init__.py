"""Helpers for gradients, for computed weights, and for sequences of unequal length."""

from embervm.nn.utils import parametrizations, parametrize, rnn
from embervm.nn.utils.clip_grad import clip_grad_norm_, clip_grad_value_
from embervm.nn.utils.spectral_norm import remove_spectral_norm, spectral_norm
from embervm.nn.utils.weight_norm import remove_weight_norm, weight_norm

__all__ = [
    "clip_grad_norm_",
    "clip_grad_value_",
    "parametrizations",
    "parametrize",
    "remove_spectral_norm",
    "remove_weight_norm",
    "rnn",
    "spectral_norm",
    "weight_norm",
]

"""Helpers for gradients and for sequences of unequal length."""

from embervm.nn.utils import rnn
from embervm.nn.utils.clip_grad import clip_grad_norm_, clip_grad_value_

__all__ = ["clip_grad_norm_", "clip_grad_value_", "rnn"]

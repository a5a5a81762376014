"""The parts of `torch.utils` that running a model needs."""

from embervm.utils import _pytree, checkpoint

__all__ = ["_pytree", "checkpoint"]

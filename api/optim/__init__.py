"""`torch.optim`: the optimisers that fine-tuning needs, with PyTorch's numbers and state dicts."""

from embervm.optim.adam import Adam, AdamW
from embervm.optim.optimizer import Optimizer
from embervm.optim.sgd import SGD

__all__ = ["SGD", "Adam", "AdamW", "Optimizer"]

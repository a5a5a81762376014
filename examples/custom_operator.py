"""Declare an operator on NumPy arrays, and use it in a module that is saved and loaded.

python examples/custom_operator.py
"""

import io

import numpy as np

import embervm as torch
from embervm import Tensor, nn


@torch.library.operator("filters::median_index(Tensor signal, int radius) -> Tensor", grads={})
def median_index(signal: np.ndarray, radius: int) -> np.ndarray:
    """For each sample, where the median of those around it is. The ends are repeated."""
    offsets = np.arange(-radius, radius + 1)
    windows = np.clip(np.arange(len(signal))[:, None] + offsets, 0, len(signal) - 1)
    middle = np.argsort(signal[windows], axis=1, kind="stable")[:, radius]
    return windows[np.arange(len(signal)), middle]


class Despike(nn.Module):
    def forward(self, signal: Tensor) -> Tensor:
        return signal[torch.ops.filters.median_index(signal, 1)]


def main() -> None:
    archive = io.BytesIO()
    torch.jit.save(torch.jit.script(Despike()), archive)
    archive.seek(0)
    despike = torch.jit.load(archive)  # it names the operator, which has to be declared to run

    signal = torch.tensor([1.0, 90.0, 0.0, 2.0, 3.0], requires_grad=True)
    filtered = despike(signal)
    filtered.sum().backward()
    print("filtered:", filtered.tolist())
    print("gradient:", signal.grad.tolist())


if __name__ == "__main__":
    main()

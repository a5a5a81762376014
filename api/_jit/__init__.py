"""The parts of `embervm.jit` that only carry PyTorch's names."""

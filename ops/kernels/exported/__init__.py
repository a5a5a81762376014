"""The operators that only the graphs of `torch.export` call."""

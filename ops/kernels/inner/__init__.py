"""Operators that PyTorch's own code, passes and optimisers write, in terms of the public ones."""

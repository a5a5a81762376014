"""From a call on Tensors to a kernel."""

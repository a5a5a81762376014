"""A TorchScript-compatible compiler and virtual machine."""

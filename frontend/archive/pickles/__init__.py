"""Reading and writing PyTorch's pickles, without importing what they name."""

"""TorchScript archives: the zip, its pickles, and the dialect of its code."""

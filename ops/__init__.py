"""Types, the operator table, tensors and their kernels."""

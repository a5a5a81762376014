"""Values and their types: dtypes, tensors, modes, limits and errors."""

"""The functions that the compiler knows: Python's built-ins, parts of its library, and `jit`'s."""

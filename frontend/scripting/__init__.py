"""Python's functions, classes and modules, as definitions."""

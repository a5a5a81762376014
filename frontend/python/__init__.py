"""From Python's functions, classes and modules to their script counterparts, and back."""

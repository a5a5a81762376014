"""The function, variables and arguments that a tool works on."""

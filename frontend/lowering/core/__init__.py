"""The state of the walk over one function: its nodes, variables and conversions."""

"""The typed IR: its graphs, structural primitives, checker and text form."""

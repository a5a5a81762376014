"""Functions and modules, as programs hold and call them."""

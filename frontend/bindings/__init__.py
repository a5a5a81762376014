"""Compiled things, as Python sees them."""

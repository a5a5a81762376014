"""Calls of functions, methods, classes and operators."""

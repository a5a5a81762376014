"""Expressions, but for calls."""

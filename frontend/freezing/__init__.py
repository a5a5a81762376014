"""Folding a module's attributes into its code."""

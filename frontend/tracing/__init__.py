"""Compiling Python code by running it on examples."""

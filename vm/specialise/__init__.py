"""Specialising a hot call: partial evaluation leaves a straight line of operators, and its guards.

A variant has no effect until its last nodes, so whenever it fails, the general code can still make
the whole call. What a variant cannot hold is a `Refusal`, and the function is split there.
"""

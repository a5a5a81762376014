"""Bytecode: the instruction set, its generation from IR, and the verifier."""

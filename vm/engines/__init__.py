"""What runs verified bytecode: an interpreter, and a translator to Python."""

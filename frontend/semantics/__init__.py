"""What names, annotations and Python's values mean to a script."""

"""Writing the files that derive from the operator table."""

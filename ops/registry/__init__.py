"""The operator table, and what a declaration says."""

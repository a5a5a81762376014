"""Python's numbers, text and containers, and the operators that steer a run."""

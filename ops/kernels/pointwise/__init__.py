"""One formula for each element."""

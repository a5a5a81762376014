"""Watching a call: the debugger, the profiler and drawings of graphs."""

"""Recording derivatives, and running them backwards."""

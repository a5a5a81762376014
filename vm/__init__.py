"""IR, passes, bytecode and the engines that run it."""

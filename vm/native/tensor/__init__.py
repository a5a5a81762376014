"""From the loop IR to machine code: a schedule of kernels, and the driver that calls them."""

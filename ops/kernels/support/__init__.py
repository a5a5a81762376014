"""What kernels of several families share. No operator is declared here."""

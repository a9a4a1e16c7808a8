"""Cases for the kernels that a provider registers, and how many of them those reach."""

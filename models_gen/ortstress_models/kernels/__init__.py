"""Cases for every kernel that a provider registers: each operator, in each version and type."""

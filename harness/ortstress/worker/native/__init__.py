"""The C sources of the worker's compiled parts, and how to build them."""

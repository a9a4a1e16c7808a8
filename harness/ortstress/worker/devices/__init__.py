"""CUDA's streams, and the simulated device."""

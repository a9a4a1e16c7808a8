"""The simulated CUDA device, and what makes a real one lag."""

"""Setting up the simulated CUDA device for one build of ORT."""

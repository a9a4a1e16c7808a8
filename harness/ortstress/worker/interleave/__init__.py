"""The interleaving detector: watch one call, stop it at each of its switch points, and run another there."""

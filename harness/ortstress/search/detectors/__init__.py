"""The harness's side of each detector on a model: what its worker needs, and what its evidence still lacks."""

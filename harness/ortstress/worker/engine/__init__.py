"""Golden runs, the hammer and the explorer, each written once over a subject."""

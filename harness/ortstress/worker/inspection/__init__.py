"""Questions about an installation or a model, which need no threads."""

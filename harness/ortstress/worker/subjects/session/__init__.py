"""An ORT session as a subject."""

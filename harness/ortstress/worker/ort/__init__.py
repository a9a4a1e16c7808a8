"""Opening ORT's sessions, and the ways of calling them."""

"""The user's own callable, around their sessions, as a subject."""

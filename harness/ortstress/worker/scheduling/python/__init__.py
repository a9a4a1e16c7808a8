"""Scheduling Python threads, by following their calls from line to line."""

"""Scheduling native threads, through the library that ``native/interleave/`` is the source of."""

"""Graphs generated at random."""

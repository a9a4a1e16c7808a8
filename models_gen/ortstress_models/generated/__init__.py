"""Graphs generated with Hypothesis."""

"""Feeds and outputs: storing them, and comparing them. Needs no ORT."""

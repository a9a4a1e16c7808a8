"""Interpreters and releases of ORT, and the worker processes that run in them."""

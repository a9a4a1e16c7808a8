"""Strategies, which choose schedules from plain data, and schedulers, which stop and resume tasks."""

"""Subjects that test the tester: native operators with known faults, their correct twins, and look-alikes.

A harness under test gets a model and the library, and nothing else from here.
"""

from planted.library import build_library
from planted.models import chain_model, splice, window_model, write_model
from planted.subjects import SUBJECTS, Subject

__all__ = ["SUBJECTS", "Subject", "build_library", "chain_model", "splice", "window_model", "write_model"]

"""``pytest -m stress --ep cuda``. The suite itself is installed with the package, so that it also runs without this."""

from ortstress.stress import pytest_generate_tests, pytestmark, test_threads_can_share_a_session

__all__ = ["pytest_generate_tests", "pytestmark", "test_threads_can_share_a_session"]

"""Exceptions of ours in code that runs inside the user's calls, where they would pass for the user's."""

from __future__ import annotations

import contextlib
import traceback
from collections.abc import Callable, Iterator

#: Each is told what we were doing, and the traceback.
witnesses: list[Callable[[str, str], None]] = []


@contextlib.contextmanager
def contained(doing: str) -> Iterator[None]:
    try:
        yield
    except Exception:
        report(doing)


def report(doing: str) -> None:
    """For the exception that is being handled."""
    for witness in witnesses:
        witness(doing, traceback.format_exc().strip())

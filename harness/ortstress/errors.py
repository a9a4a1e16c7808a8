"""What can go wrong that is not a finding."""

from __future__ import annotations

import difflib
from collections.abc import Iterable


class SetupError(Exception):
    """Wrong usage or set-up. The message names the cause and the remedy."""


class UnsupportedError(Exception):
    """This provider or release cannot run this case."""


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A sentence to append to an error, or nothing."""
    close = difflib.get_close_matches(word, list(known), n=1)
    return f" Did you mean {close[0]}?" if close else ""

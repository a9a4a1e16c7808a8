"""Telling a running service from the other targets."""

import re


def is_a_url(word: str) -> bool:
    return re.match(r"[a-z][a-z0-9+]+://", word, re.IGNORECASE) is not None

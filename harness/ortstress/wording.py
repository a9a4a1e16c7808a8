"""Numbers and names, as people read them."""

from __future__ import annotations

import math


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def one_in(rate: float) -> str:
    """A rate to two digits: "1 in 180", or a percentage when it is common."""
    if rate >= 0.1:
        return f"{rate:.0%}"
    if rate <= 0:
        return "0"
    calls = 1 / rate
    return f"1 in {round(calls, 1 - int(math.log10(calls))):,.0f}"


def size(byte_count: float) -> str:
    if byte_count >= 1 << 30:
        return f"{byte_count / (1 << 30):.1f} GiB"
    return f"{byte_count / (1 << 20):.0f} MiB" if byte_count >= 1 << 20 else f"{byte_count / 1024:.0f} KiB"


def printable(text: str) -> str:
    """Names come from models and logs from native code, and either could steer a terminal."""
    return "".join(char if char.isprintable() or char in "\n\t" else repr(char)[1:-1] for char in text)

"""Splitting tests among separate jobs."""

from __future__ import annotations

import zlib
from typing import NamedTuple

from ortstress.errors import SetupError


class Shard(NamedTuple):
    number: int
    total: int

    def holds(self, name: str) -> bool:
        """By name and not by position, so that a new test moves no other to another shard."""
        return zlib.crc32(name.encode(errors="replace")) % self.total == self.number - 1


def parse_shard(text: str, flag: str) -> Shard:
    number, _, total = text.partition("/")
    if not (number.isdecimal() and total.isdecimal() and 1 <= int(number) <= int(total)):
        raise SetupError(f"{flag} {text}: write I/N with I from 1 to N, such as 2/4.")
    return Shard(int(number), int(total))

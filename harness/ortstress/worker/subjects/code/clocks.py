"""The parts of a result that read a clock which ticks too seldom for two golden runs to differ."""

from __future__ import annotations

import re
import time
from collections.abc import Sequence
from typing import Any

from ortstress.worker.subjects.code.answers import Answer, family_of

#: After this, a clock in whole seconds has moved.
TICK_SECONDS = 1.05
#: A moment that was computed from the present lies between a day ago and about a year ahead, as an expiry does.
_BEHIND, _AHEAD = 86_400, 400 * 86_400
#: Seconds, and their thousandths down to nanoseconds.
_UNITS = (1, 1e3, 1e6, 1e9)


def timestamps_in(answers: Sequence[Answer]) -> set[str]:
    """The lone values that read as the present in the answer to every sample, which chance does not do."""
    now = time.time()
    found = [{family_of(path) for path, part in one.items() if _reads_as(now, part)} for one in answers]
    return set.intersection(*found) if found else set()


def _reads_as(now: float, part: Any) -> bool:
    if part.size != 1:
        return False
    if part.dtype.kind == "U":
        moments = (zone(now - ago) for zone in (time.localtime, time.gmtime) for ago in (0, 60))
        has_the_minute = any(time.strftime("%H:%M", moment) in part.item() for moment in moments)
        return has_the_minute or any(_is_near(now, int(one)) for one in re.findall(r"\b\d{10}\b", part.item()))
    return part.dtype.kind in "iuf" and _is_near(now, part.item())


def _is_near(now: float, number: float) -> bool:
    return any(-_BEHIND < number / unit - now < _AHEAD for unit in _UNITS)


def are_constant(paths: Sequence[str], answers: Sequence[Answer]) -> bool:
    """Whatever the sample, as a slow clock's reading is."""
    return all(len({one[path].tobytes() for one in answers if path in one}) == 1 for path in paths)

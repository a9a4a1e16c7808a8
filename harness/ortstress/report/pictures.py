"""The geometry of a finding's two pictures. Positions are percentages, so that they fit any screen."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from ortstress.protocol.evidence import Span

#: How far the timeline reaches on each side of the failing call, in lengths of that call.
_REACH = 2.5


@dataclass(frozen=True)
class Bar:
    left: float
    width: float
    span: Span
    #: In flight at the same time as the failing call.
    overlaps: bool


@dataclass(frozen=True)
class Timeline:
    threads: dict[int, list[Bar]]
    failing: Bar | None
    start: str
    end: str


@dataclass(frozen=True)
class Stretch:
    left: float
    width: float
    share: float


def duration(seconds: float) -> str:
    for unit, scale in (("µs", 1e6), ("ms", 1e3)):
        if abs(seconds) * scale < 999.5:
            return f"{seconds * scale:.3g} {unit}"
    return f"{seconds:.3g} s"


def timeline(spans: Sequence[Span]) -> Timeline | None:
    if not spans:
        return None
    start, end = min(span.start for span in spans), max(span.end for span in spans)
    failed = next((span for span in spans if span.failed), None)
    if failed and failed.end > failed.start:
        # One thread that slept for long would squeeze the calls that matter into a hairline.
        reach = _REACH * (failed.end - failed.start)
        start, end = max(start, failed.start - reach), min(end, failed.end + reach)
    scale = 100 / (end - start) if end > start else 0
    threads: dict[int, list[Bar]] = defaultdict(list)
    for span in sorted(spans, key=lambda span: span.thread):
        bars, left, right = threads[span.thread], max(start, span.start), min(end, span.end)
        if left <= right:
            overlaps = failed is not None and span.start < failed.end and failed.start < span.end
            bars.append(Bar(round((left - start) * scale, 2), round((right - left) * scale, 2), span, overlaps))
    failing = next((bar for bars in threads.values() for bar in bars if bar.span.failed), None)
    return Timeline(dict(threads), failing, duration(start), duration(end))


def stretches(profile: Sequence[float]) -> list[Stretch]:
    """The parts of an output that differ, with equal neighbours joined."""
    found, position = [], 0
    for share, same in itertools.groupby(profile):
        length = len(list(same))
        if share > 0:
            found.append(Stretch(round(100 * position / len(profile), 2), round(100 * length / len(profile), 2), share))
        position += length
    return found

"""The words for what a verdict's line owns up to. Nothing reads them back."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from ortstress.protocol.schedules import Unwatched
from ortstress.results.records import INTERLEAVE, Gap, GapKind, SwitchPoints
from ortstress.wording import count

_GAPS: dict[GapKind, str] = {
    "out-of-memory": "{subject} ran out of memory",
    "could-not-run": "{subject} could not run",
    "unfinished": "{subject} did not finish",
    "unproved": "{subject} is unproved",
    "session-untested": "{subject} alone could not be tested",
    "session-unproved": "{subject} alone is not proved",
    "session-hammered": "{subject} alone was only hammered",
    "session-unfinished": "{subject} alone had {points.tried:,} of its {points.total:,} switch points tried",
    "own-fault": "ortstress itself failed in {subject}",
}


_UNWATCHED: dict[Unwatched, str] = {
    "limit": "a call's events past our limit",
    "fork": "the rest of a call that starts a process",
    "other-threads": "the work that a call leaves to other threads",
    "long-loops": "most accesses of a long loop",
    "repeated-loops": "the repeats of parallel loops",
    "system-calls": "system calls, which this kernel cannot report",
    "library-lines": "the lines of libraries that name nothing which a call was seen to write",
    "library-state": "the objects of libraries past our limit",
    "timers": "background work on a timer",
    "long-histories": "what only many earlier calls bring about",
}


def left_out(unwatched: Collection[Unwatched]) -> str:
    return f"; not watched: {', and '.join(_UNWATCHED[one] for one in sorted(unwatched))}" if unwatched else ""


def points_tried(points: SwitchPoints, unwatched: Collection[Unwatched]) -> str:
    """It says "all" only of calls that were watched whole."""
    if not points.total:
        return f"two calls had no switch point at which to meet{left_out(unwatched)}"
    if points.tried == points.total == 1 and not unwatched:
        return "the only switch point was tried"
    share = f"{points.tried:,} of " if points.tried < points.total else "" if unwatched else "all "
    return f"{share}{count(points.total, 'switch point')} tried{left_out(unwatched)}"


def case_reason(reason: str, gaps: Sequence[Gap], *, simulated: bool = False) -> str:
    return "; ".join([reason, *map(_gap_clause, gaps)]) + " (simulated device)" * simulated


def _gap_clause(gap: Gap) -> str:
    is_the_detector = gap.subject == INTERLEAVE and gap.kind != "out-of-memory"
    subject = "the interleaving detector" if is_the_detector else gap.subject
    clause = _GAPS[gap.kind].format(subject=subject, points=gap.switch_points)
    return f"{clause}: {gap.reason}" if gap.reason else clause

"""The words for what a verdict's line owns up to. Nothing reads them back."""

from __future__ import annotations

from collections.abc import Sequence

from ortstress.results.records import INTERLEAVE, Gap, GapKind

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


def case_reason(reason: str, gaps: Sequence[Gap], *, simulated: bool = False) -> str:
    return "; ".join([reason, *map(_gap_clause, gaps)]) + " (simulated device)" * simulated


def _gap_clause(gap: Gap) -> str:
    is_the_detector = gap.subject == INTERLEAVE and gap.kind != "out-of-memory"
    subject = "the interleaving detector" if is_the_detector else gap.subject
    clause = _GAPS[gap.kind].format(subject=subject, points=gap.switch_points)
    return f"{clause}: {gap.reason}" if gap.reason else clause

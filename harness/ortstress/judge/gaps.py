"""What did not run or finish, which a verdict's own line must say."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

from ortstress.judge.steps import Ruling
from ortstress.judge.unfailed import not_run
from ortstress.results.reasons import case_reason
from ortstress.results.records import FINDINGS, INTERLEAVE, CaseResult, Gap, GapKind, ScenarioResult


def gaps_in(scenarios: Sequence[ScenarioResult], ruling: Ruling, expected: Collection[str]) -> tuple[Gap, ...]:
    """Any scenario that ran out of memory, and each ``expected`` one that proved nothing."""
    unproved = [one for one in scenarios if one.verdict in ("unsupported", "inconclusive") and one is not ruling.quoted]
    if ruling.verdict == "clean" and any(one.verdict == "clean" and one.switch_points for one in scenarios):
        # Schedules gave the verdict, and the line below it counts the scenarios that there was no need to begin.
        unproved = [one for one in unproved if one != not_run(one.name, settled=False) or one.name == INTERLEAVE]
    gaps = (_gap(one, ruling) for one in unproved if one.out_of_memory or one.name in expected)
    return () if ruling.verdict == "unsupported" else tuple(filter(None, gaps))


def with_gaps(case: CaseResult, more: Sequence[Gap]) -> CaseResult:
    return replace(case, reason=case_reason(case.reason, more), gaps=(*case.gaps, *more))


def _gap(scenario: ScenarioResult, ruling: Ruling) -> Gap | None:
    name, points = scenario.name, scenario.switch_points
    if scenario.out_of_memory:
        return Gap(name, "out-of-memory")
    if scenario.verdict == "unsupported":
        return Gap(name, "could-not-run", scenario.reason)
    # A finding ends the hunt. A hammer never finishes, and one that has only had too few calls is counted elsewhere.
    if ruling.verdict in FINDINGS or (points.tried == points.total if points else scenario.seconds_needed):
        return None
    is_explained = scenario is ruling.counted or (ruling.quoted and ruling.quoted.reason == scenario.reason)
    kind: GapKind = "unfinished" if points or name == INTERLEAVE else "unproved"
    return Gap(name, kind, None if is_explained else scenario.reason, points)

"""How many calls really ran side by side, which is all that can count towards ``clean``."""

from __future__ import annotations

from collections.abc import Sequence

from ortstress.judge.steps import Conditions
from ortstress.protocol.evidence import Evidence
from ortstress.protocol.plan import Scenario


def overlap_share(scenario: Scenario, runs: Sequence[Evidence], conditions: Conditions) -> float | None:
    """None when no call was profiled."""
    profiled = sum(run.profiled_calls for run in runs)
    if not profiled:
        return None
    if scenario.one_caller:
        return sum(run.split_calls for run in runs) / profiled
    if conditions.takes_turns and scenario.shares_a_session:
        return 0.0
    inside_together = sum(run.overlapped_calls for run in runs) / profiled
    # A device works while the callers sleep, and a cold round is mostly the making of sessions and threads.
    if not conditions.on_host or conditions.under_the_gil or scenario.age != "warm":
        return inside_together
    calls = sum(run.calls for run in runs)
    return sum(run.calls * min(inside_together, _side_by_side(run)) for run in runs) / max(1, calls)


def _side_by_side(run: Evidence) -> float:
    """The profiler also counts a call that is pre-empted or waits for a lock. That gains neither time nor CPU time."""
    if not run.seconds:
        return 1.0
    at_work = max(run.cpu_seconds, run.serial_seconds) / run.seconds
    # With 1.5 threads at work, two are for half of the time, and they do two thirds of the work.
    return min(1.0, 2 * (at_work - 1) / at_work) if at_work > 1 else 0.0


def cannot_meet(scenario: Scenario) -> bool:
    """That the calls take turns, or live in processes of their own, is the very thing being tested."""
    return scenario.locked or scenario.sharing == "per-process"


def exposed_calls(scenario: Scenario, runs: Sequence[Evidence], conditions: Conditions) -> float:
    """The calls that had a chance to show this scenario's kind of race."""
    share = 1.0 if cannot_meet(scenario) else overlap_share(scenario, runs, conditions) or 0.0
    calls = sum(run.calls for run in runs) * share
    return min(calls, sum(run.events.disturbances for run in runs)) if scenario.has_a_disturbing_caller else calls

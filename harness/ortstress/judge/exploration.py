"""What it means that the schedules which were tried did not fail."""

from __future__ import annotations

from collections.abc import Sequence

from ortstress.judge.steps import Conditions, Ruling
from ortstress.protocol.evidence import Evidence
from ortstress.protocol.plan import Plan
from ortstress.protocol.schedules import Exploration
from ortstress.results.places import place
from ortstress.results.records import INTERLEAVE, ScenarioResult, Suspect, SwitchPoints
from ortstress.wording import count

_UNGUARDED_WRITE = "two calls write here with no lock in common, and no result changed"


def switch_points(explored: Exploration) -> SwitchPoints:
    """A point is tried once all of its schedules are. While a call was not watched whole, it has at least one more."""
    every, untried = (
        {one.stops[0] for one in group} for group in (explored.planned, explored.planned - explored.tried)
    )
    all_known = explored.whole and len(explored.watched) == explored.histories
    return SwitchPoints(len(every - untried), len(every) + (not all_known and not untried))


def seconds_to_finish(runs: Sequence[Evidence]) -> float:
    explored = runs[-1].exploration
    if explored is None or explored.finished:
        return 0.0
    watching = (sum(run.seconds for run in runs) - explored.trying_seconds) / max(1, len(explored.watched))
    trying = explored.trying_seconds * len(explored.pending) / max(1, len(explored.tried))
    return trying + watching * max(1, explored.histories - len(explored.watched))


def on_exploration(
    plan: Plan, runs: Sequence[Evidence], blind_spot: str | None, conditions: Conditions
) -> ScenarioResult:
    explored = runs[-1].exploration or Exploration(obstacle="it gave no account")
    points = switch_points(explored)
    tried = f"{points.tried:,} of {count(points.total, 'switch point')} were tried"
    if explored.obstacle:
        ruling = Ruling("unsupported", explored.obstacle)
    elif blind_spot:
        ruling = Ruling("inconclusive", blind_spot)
    elif points.tried < points.total:
        ruling = Ruling("inconclusive", tried + ("; the rest could not be reached" if explored.finished else ""))
    elif not conditions.on_host:
        ruling = Ruling("inconclusive", f"{tried}, which covers only the host's side of this provider")
    else:
        ruling = Ruling("clean", f"all {count(points.total, 'switch point')} of a call were tried, for these inputs")
    suspects = {place(frames[0]): frames for frames in sorted(explored.suspects, key=repr) if frames}
    return ScenarioResult(
        plan.scenario.name,
        ruling.verdict,
        ruling.reason,
        threads=2,
        calls=sum(run.calls for run in runs),
        seconds=sum(run.seconds for run in runs),
        our_options=plan.scenario.ort_options,
        seconds_needed=None if blind_spot or not conditions.on_host else seconds_to_finish(runs) or None,
        switch_points=None if explored.obstacle else points,
        suspects=tuple(Suspect(where, _UNGUARDED_WRITE, frames) for where, frames in suspects.items()),
    )


def cut_short_by_memory(scenario: ScenarioResult) -> bool:
    """Two calls are the fewest that can share a session. What keeps them from it must not end in ``clean``."""
    return scenario.out_of_memory and scenario.name.startswith(INTERLEAVE)

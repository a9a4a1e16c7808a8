"""What it means that the schedules which were tried did not fail."""

from __future__ import annotations

from collections.abc import Sequence

from ortstress.judge.steps import Conditions, Ruling
from ortstress.protocol.evidence import Evidence
from ortstress.protocol.plan import Plan
from ortstress.protocol.schedules import Exploration
from ortstress.results.places import place
from ortstress.results.reasons import left_out, points_tried
from ortstress.results.records import INTERLEAVE, ScenarioResult, Suspect, SwitchPoints
from ortstress.wording import count

#: These leave whole stretches of a call without switch points. The others only thin them out.
_HIDE_POINTS = frozenset({"limit", "fork", "other-threads", "library-state"})
_LEAST_PROGRESS = 0.25
_UNGUARDED_WRITE = "two calls write here with no lock in common, and no result changed"


def switch_points(explored: Exploration) -> SwitchPoints:
    """A point is tried once all of its schedules are. While a call was not watched whole, it has at least one more."""
    every, untried = (
        {one.stops[0] for one in group} for group in (explored.planned, explored.planned - explored.tried)
    )
    all_known = explored.progress == 1 and not explored.unwatched & _HIDE_POINTS
    return SwitchPoints(len(every - untried), len(every) + (not all_known and not untried))


def can_prove(runs: Sequence[Evidence]) -> bool:
    """Nothing that has been seen so far keeps all the switch points from being tried."""
    explored = runs[-1].exploration if runs else None
    return not (explored and explored.unwatched & _HIDE_POINTS)


def seconds_to_finish(runs: Sequence[Evidence]) -> float:
    explored = runs[-1].exploration
    if explored is None or explored.finished:
        return 0.0
    trying = explored.trying_seconds * len(explored.pending) / max(1, len(explored.tried))
    return trying + explored.watching_seconds / max(explored.progress, _LEAST_PROGRESS)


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
        unreached = left_out(explored.unwatched & _HIDE_POINTS) or "; the rest could not be reached"
        ruling = Ruling("inconclusive", tried + (unreached if explored.finished else ""))
    elif not conditions.on_host:
        ruling = Ruling("inconclusive", f"{tried}, which covers only the host's side of this provider")
    else:
        ruling = Ruling("clean", points_tried(points, explored.unwatched))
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
        unwatched=tuple(sorted(explored.unwatched)),
        suspects=tuple(Suspect(where, _UNGUARDED_WRITE, frames) for where, frames in suspects.items()),
    )


def cut_short_by_memory(scenario: ScenarioResult) -> bool:
    """Two calls are the fewest that can share a session. What keeps them from it must not end in ``clean``."""
    return scenario.out_of_memory and scenario.name.startswith(INTERLEAVE)

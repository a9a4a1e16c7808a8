"""The hammer: many threads call at once, and the operating system decides how they meet."""

from __future__ import annotations

from dataclasses import replace

from ortstress.protocol.evidence import Evidence
from ortstress.protocol.requests import Experiment, Model
from ortstress.runtime.native import native_library
from ortstress.runtime.pool import WorkerPool
from ortstress.search.detectors.asking import evidence_from


def hammer(workers: WorkerPool, experiment: Experiment, *, fresh: bool) -> Evidence:
    plan = experiment.plan
    if plan.scenario.call == "native" and plan.session.through_c:
        assert isinstance(experiment.subject, Model)
        experiment = replace(experiment, subject=replace(experiment.subject, library=native_library("loop")))
    if plan.scenario.age != "fresh-process":
        return evidence_from(workers, experiment, fresh=fresh)
    total = Evidence()
    while True:
        total = _joined(total, evidence_from(workers, experiment, fresh=True))
        enough = experiment.enough is not None and total.events.covers(experiment.enough)
        if total.failure or enough or total.wall_seconds >= experiment.seconds:
            return total
        experiment = replace(experiment, seed=experiment.seed + 1, profile=False)


def _joined(earlier: Evidence, later: Evidence) -> Evidence:
    """Fresh processes, one after another, as one experiment. Starting them is most of its time."""
    wall, events = earlier.wall_seconds + later.wall_seconds, earlier.events + later.events
    return replace(
        later,
        events=events,
        seconds=wall,
        wall_seconds=wall,
        cpu_seconds=0.0,
        events_to_failure=events if later.failure else None,
        seconds_to_failure=wall if later.failure else None,
        profiled_calls=earlier.profiled_calls + later.profiled_calls,
        overlapped_calls=earlier.overlapped_calls + later.overlapped_calls,
    )

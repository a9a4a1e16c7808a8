"""Ways to ship in spite of a race: each is tried, and reported with its evidence and its cost."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import replace

from ortstress.followup.candidate_workarounds import workarounds_for
from ortstress.followup.recurrence import look_for
from ortstress.judge.recurrence import Recurrence
from ortstress.protocol.evidence import Evidence
from ortstress.protocol.plan import Plan
from ortstress.results.records import SIMULATED_EP, ScenarioResult, Workaround, WorkaroundOutcome
from ortstress.search.experiments import Experiments
from ortstress.search.model_experiments import ModelExperiments
from ortstress.search.plans import hammered

_OUTCOMES: dict[str, WorkaroundOutcome] = {"absent": "helps", "unproven": "unproven", "same": "fails", "other": "fails"}


def try_workarounds(
    experiments: Experiments, plan: Plan, finding: ScenarioResult, seconds: float
) -> tuple[Workaround, ...]:
    deadline = time.monotonic() + seconds
    candidates = list(workarounds_for(experiments, plan, finding))
    least = seconds / (4 * max(4, len(candidates)))
    baseline = _baseline(experiments, plan, finding, least)
    tried: list[Workaround] = []
    for done, (name, changed) in enumerate(candidates):
        left = deadline - time.monotonic()
        if changed.copies_result and tried[-1].outcome != "fails":  # A plain lock is enough.
            continue
        if left <= 0 and isinstance(experiments, ModelExperiments):
            tried.append(Workaround(name, "untried", "no time was left; `ortstress workarounds BUNDLE` tries them all"))
            continue
        is_code = not isinstance(experiments, ModelExperiments)  # It has no bundle, to try the rest from later.
        most = min(left, (2 if is_code else 3) * left / (len(candidates) - done))
        recurrence = look_for(finding, experiments, changed, least=least, most=most, is_deadline=is_code)
        if recurrence.outcome == "absent" and changed.scenario.detector.chooses_schedules:
            hammering = look_for(finding, experiments, _warm(changed), least=least, most=0)
            failed = hammering.outcome in ("same", "other")
            recurrence = hammering if failed else replace(recurrence, runs=hammering.runs)
        tried.append(as_workaround(name, recurrence, baseline))
    return tuple(tried)


def as_workaround(name: str, recurrence: Recurrence, baseline: float | None = None) -> Workaround:
    runs, outcome, failure = recurrence.runs, _OUTCOMES[recurrence.outcome], recurrence.runs[-1].failure
    speed = None if failure or runs[-1].exploration else _throughput(runs)
    return Workaround(
        name,
        outcome,
        recurrence.reason,
        sum(run.calls for run in runs),
        recurrence.excluded_rate,
        speed / baseline if speed and baseline else None,
        fails_on_one_thread=outcome == "fails" and failure is not None and failure.in_golden_runs,
    )


def _baseline(experiments: Experiments, plan: Plan, result: ScenarioResult, seconds: float) -> float | None:
    """Calls a second of the configuration that fails."""
    if experiments.ep == SIMULATED_EP:  # Its speed says nothing of a GPU's.
        return None
    if result.symptom in ("crash", "hang"):  # It cannot be run for long, so its runs up to each failure must do.
        return result.calls / result.seconds if result.seconds and result.calls > 1000 * result.episodes else None
    return _throughput([experiments.run(_warm(plan), seconds, linger=seconds)])


def _warm(plan: Plan) -> Plan:
    """For measuring throughput."""
    return hammered(replace(plan, schedule=None))


def _throughput(runs: Sequence[Evidence]) -> float | None:
    seconds = sum(run.seconds for run in runs)
    return sum(run.calls for run in runs) / seconds if seconds else None

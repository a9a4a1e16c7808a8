"""Running a changed plan to see whether a known failure is still there, as shrinking, workarounds and bisecting do."""

from __future__ import annotations

import time
from dataclasses import replace

from ortstress.judge.failed import slight_difference
from ortstress.judge.recurrence import Recurrence, on_recurrence
from ortstress.protocol.evidence import Events, Evidence
from ortstress.protocol.plan import Plan
from ortstress.results.records import ScenarioResult
from ortstress.search.experiments import Experiments
from ortstress.search.plans import hammered

#: A first look lasts this many times as long as the failure used to take. It is a guess at a cost, and proves nothing.
FIRST_LOOK = 8
#: A search of the switch points ends by itself, mostly long before this. Cut short, it would prove nothing.
_LEAST_EXPLORING_SECONDS = 5.0


def look_for(
    known: ScenarioResult, experiments: Experiments, plan: Plan, *, least: float, most: float, is_deadline: bool = False
) -> Recurrence:
    """Hunt for ``least`` seconds, and on up to ``most`` while the judge finds too little to call it absent.

    A search of the switch points may go on past ``most``, unless that ``is_deadline``.
    """
    plan = hammered(plan).control() if known.verdict == "serial-fault" else plan
    golden, deadline = experiments.golden(plan.session).report, time.monotonic() + most
    if plan.scenario.detector.chooses_schedules:
        run = experiments.run(plan, max(most, 0.0 if is_deadline else _LEAST_EXPLORING_SECONDS), linger=0.0)
        return on_recurrence(known, plan, [run], golden, experiments.conditions)
    runs: list[Evidence] = []
    seconds, enough = least, None
    while True:
        run = experiments.run(plan, seconds, enough=enough, profile=most > least, linger=0.0)
        if experiments.conditions.rounding_varies and (noise := slight_difference(run)):
            experiments.allow_rounding(noise)
            run = replace(run, failure=None)
        runs.append(run)
        recurrence = on_recurrence(known, plan, runs, golden, experiments.conditions)
        seconds, enough = deadline - time.monotonic(), Events(recurrence.calls_lacking)
        if not recurrence.calls_lacking or seconds <= 0:
            return recurrence

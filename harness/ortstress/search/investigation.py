"""After a failure: repeat it and run its control, each in fresh workers, until the judge can rule."""

from __future__ import annotations

import time
from dataclasses import replace

from ortstress.judge.failed import after_failure, slight_difference
from ortstress.judge.steps import AllowRounding, HuntAgain, RunControl
from ortstress.protocol.evidence import Evidence
from ortstress.protocol.plan import Plan
from ortstress.results.records import ScenarioResult
from ortstress.search.experiments import Experiments

#: A control opens as many sessions as it takes to match the hunts', so a model that loads slowly needs this long.
_LOADS_ALLOWED = 40


def investigate(experiments: Experiments, plan: Plan, hunts: list[Evidence], seconds: float) -> ScenarioResult | None:
    """None when the failure was only rounding noise. That is allowed from then on, and its run leaves ``hunts``."""
    golden = experiments.golden(plan.session).report
    deadline = time.monotonic() + max(seconds, _LOADS_ALLOWED * golden.load_seconds)
    controls: list[Evidence] = []
    while any(hunt.failure for hunt in hunts):
        left = deadline - time.monotonic()
        plan = replace(plan, schedule=next(hunt.failure.schedule for hunt in hunts if hunt.failure))
        match after_failure(plan, hunts, controls, golden, experiments.conditions, left):
            case HuntAgain(seconds=wanted):
                hunts.append(experiments.run(plan, min(wanted, left), fresh=True))
            case RunControl(events=wanted_events):
                controls.append(experiments.run(plan.control(), max(left, 0.1), enough=wanted_events, fresh=True))
            case AllowRounding(difference=noise):
                experiments.allow_rounding(noise)
                for runs in (hunts, controls):
                    runs[:] = [run for run in runs if not slight_difference(run)]
            case ScenarioResult() as result:
                return result
    return None

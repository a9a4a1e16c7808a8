"""After a failure: repeat it and run its control, each in fresh workers, until the judge can rule."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import replace

from ortstress.judge import rules as judge
from ortstress.judge.stats import chance_of_missing, rate_interval
from ortstress.protocol.evidence import Evidence, GoldenReport
from ortstress.results.records import Control, ScenarioResult
from ortstress.search.experiments import Experiments, Setup, seconds_exposed


def investigate(experiments: Experiments, setup: Setup, so_far: Sequence[Evidence], seconds: float) -> ScenarioResult:
    deadline = time.monotonic() + seconds
    hunts, controls = list(so_far), list[Evidence]()
    while True:
        left = deadline - time.monotonic()
        step = judge.rule_on_failure(hunts, controls, left)
        if isinstance(step, judge.Ruling):
            return _result(setup, step, hunts, controls)
        if isinstance(step, judge.HuntAgain):
            hunts.append(experiments.run(setup, min(step.seconds, left), fresh=True))
        else:
            controls.append(experiments.run(setup.control(), max(left, 0.1), calls=step.calls, fresh=True))


def golden_fault(setup: Setup, report: GoldenReport) -> ScenarioResult:
    assert report.failure is not None
    return ScenarioResult(
        setup.scenario.name,
        "serial-fault",
        "it fails in the golden runs, on one thread",
        report.failure.symptom,
        threads=1,
        calls=report.calls,
        failures=1,
        rate_interval=rate_interval(1, report.calls),
        episodes=1,
        calls_to_failure=report.calls,
        seconds_to_failure=0.0,
        failure=report.failure,
        our_options=setup.scenario.ort_options,
    )


def _result(
    setup: Setup, ruling: judge.Ruling, hunts: Sequence[Evidence], controls: Sequence[Evidence]
) -> ScenarioResult:
    failures = [hunt.failure for hunt in hunts if hunt.failure]
    in_control = [control.failure for control in controls if control.failure]
    # Golden runs know no thread and no right answer, so a failure of the hunt tells more.
    telling = in_control or [one for one in failures if not one.in_golden_runs] or failures
    # Python reads the stacks of a crash while the other threads run on, and can stop short.
    failure = max((one for one in telling if one.symptom == telling[0].symptom), key=lambda one: len(one.stacks))
    calls, failed_calls = sum(hunt.calls for hunt in hunts), sum(hunt.failures for hunt in hunts)
    control = Control(
        sum(one.calls for one in controls), sum(one.failures for one in controls), sum(one.seconds for one in controls)
    )
    if not in_control:
        control = replace(control, chance=chance_of_missing(len(failures), judge.exposure(hunts), control.calls))
    inside = ruling.verdict == "race" and (setup.scenario.one_caller or failures[0].in_golden_runs)
    reason = ruling.reason
    if inside:
        reason = f"inside the operator: wrong with ORT's own threads, right in {control.calls:,} calls without them"
    return ScenarioResult(
        setup.scenario.name,
        ruling.verdict,
        reason,
        failure.symptom,
        threads=1 if setup.scenario.one_caller else setup.threads,
        calls=calls,
        seconds=sum(hunt.seconds for hunt in hunts),
        overlap=judge.overlap_share(setup.scenario, hunts),
        failures=failed_calls,
        rate_interval=rate_interval(failed_calls, calls),
        episodes=len(failures),
        calls_to_failure=judge.exposure(hunts) // len(failures),
        seconds_to_failure=sum(map(seconds_exposed, hunts)) / len(failures),
        failure=failure,
        control=control,
        inside_operator=inside,
        our_options=setup.scenario.ort_options,
    )

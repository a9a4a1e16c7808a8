"""What a failure in one way of sharing says about the others."""

from __future__ import annotations

from ortstress.judge.memory import ran_out_of_memory
from ortstress.judge.steps import Ruling
from ortstress.protocol.evidence import Evidence
from ortstress.protocol.plan import Plan, Scenario
from ortstress.results.records import FINDINGS, ScenarioResult


def on_arrangement(result: ScenarioResult) -> Ruling:
    return Ruling(result.verdict, f"{result.symptom}: {result.reason}" if result.symptom else result.reason)


def on_failed_processes(evidence: Evidence) -> Ruling:
    if evidence.failure and ran_out_of_memory(evidence.failure):
        return Ruling("inconclusive", "memory ran out with a process for each caller; use fewer --threads")
    return Ruling("serial-fault", "it fails with one caller in each process")


def on_unsteady_golden_runs() -> Ruling:
    return Ruling("inconclusive", "its golden runs fail with ORT's own threads")


def by_association(result: ScenarioResult, failed: Plan, other: Plan) -> Ruling | None:
    """A race can be rare, so whatever shares as much as the plan that raced is not trusted either."""
    if result.verdict not in FINDINGS and result.failure is None:
        return None
    before, scenario = failed.scenario, other.scenario
    affected = before.ort_options.items() <= scenario.options.items()
    if result.inside_operator:
        affected = other.session.has_ort_threads
    elif result.verdict != "serial-fault":
        affected &= _in_common(scenario) >= _in_common(before)
    if not affected:
        return None
    same = (scenario.sharing, scenario.options, scenario.locked) == (before.sharing, before.ort_options, before.locked)
    found = f"{result.verdict} ({result.symptom}) in the scenario {result.name}"
    if same and (scenario.intra_op > 1) == result.inside_operator:
        return Ruling(result.verdict, found)
    return Ruling("inconclusive", f"not trusted, given the {found}")


def _in_common(scenario: Scenario) -> int:
    """How much the calls that run at the same time share."""
    if scenario.sharing == "per-process":
        return 0
    return 1 if scenario.locked else 3 if scenario.sharing == "shared" else 2

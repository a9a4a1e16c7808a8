"""What is particular to the verdicts of a wrapper's own scenarios."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ortstress.judge.gaps import with_gaps
from ortstress.judge.golden import on_failed_golden_runs
from ortstress.judge.steps import Conditions
from ortstress.judge.unfailed import not_applicable
from ortstress.protocol.evidence import Evidence, Failure, GoldenReport
from ortstress.protocol.plan import Plan
from ortstress.results.records import CaseResult, Gap, ScenarioResult
from ortstress.wording import count


def before_the_hunt(
    plan: Plan, golden: GoldenReport, conditions: Conditions, disturbance: Failure | None, *, has_dead_inputs: bool
) -> ScenarioResult | None:
    """What the golden runs have settled for a scenario. ``disturbance`` is how two objects failed each other there."""
    if golden.failure:
        failed = on_failed_golden_runs(plan, golden, conditions)
        reason = "its answer is read from an input that has been freed"
        return replace(failed, reason=reason) if has_dead_inputs and failed.failure else failed
    if disturbance and plan.scenario.sharing != "shared":
        report = replace(golden, failure=replace(disturbance, in_golden_runs=True))
        reason = "two objects disturb each other even on one thread: they share state"
        return replace(on_failed_golden_runs(plan, report, conditions), reason=reason)
    return None


def on_investigated(plan: Plan, result: ScenarioResult, runs: Sequence[Evidence]) -> ScenarioResult:
    """Until a call comes to its stop, calls run one after another, so a failure then is no evidence of a race."""
    if not plan.scenario.detector.chooses_schedules or result.verdict != "race" or result.schedule:
        return result
    explored = next(run for run in runs if run.failure).exploration
    if explored and not explored.tried:
        return not_applicable(
            result.name, f"following a call line by line is enough to make it fail ({result.symptom})"
        )
    reason = "it failed while no call was stopped, and not in the control; an earlier schedule may have done damage"
    return replace(result, verdict="inconclusive", reason=reason)


def may_be_state(result: ScenarioResult) -> bool:
    """A wrong answer in a control, which tries many more orders than the golden runs do."""
    return result.verdict == "serial-fault" and result.symptom == "wrong-output" and result.control is not None


def on_undecided_rounds(result: ScenarioResult, rounds: int) -> ScenarioResult:
    """The rounds that could not be judged may be just those that went wrong."""
    if not rounds or result.verdict != "clean":
        return result
    reason = f"the calls of {count(rounds, 'round')} had too many possible orders to try; use fewer --threads"
    return replace(result, verdict="inconclusive", reason=reason, excluded_rate=None)


def on_near_miss(result: ScenarioResult, near_miss: str) -> ScenarioResult:
    if not near_miss or result.verdict != "clean":
        return result
    reason = f"{near_miss}; a race cannot be ruled out, so say what counts as the same with --compare"
    return replace(result, verdict="inconclusive", reason=reason, excluded_rate=None)


def on_turned_away(result: ScenarioResult, why: str) -> ScenarioResult:
    """A service that sheds load fails only with concurrency. One that has died fails the control too."""
    if not why or result.symptom != "error":
        return result
    reason = f"under load, {why}; see its log, lift any limit on requests, and have it restarted if it dies"
    return replace(result, verdict="inconclusive", reason=reason)


def on_running_service(result: ScenarioResult) -> ScenarioResult:
    """Its control comes after the hammer, in the same process."""
    if result.verdict != "serial-fault" or result.control is None:
        return result
    reason = (
        "it passed the golden runs, failed under load, and then failed with one request at a time too; a race may "
        "have done lasting damage, or it may fail without one, and a running service cannot be made anew to tell"
    )
    return replace(result, verdict="inconclusive", reason=reason)


def with_batch_shifts(case: CaseResult, shifts: Mapping[str, float]) -> CaseResult:
    if not shifts or case.verdict != "clean":
        return case
    return replace(case, reason=f"{case.reason}; answers vary with the batch, by up to {max(shifts.values()):.1e}")


def with_own_faults(case: CaseResult, tracebacks: Mapping[str, str]) -> CaseResult:
    notes = [f"our own fault, in {doing}. Please report it:\n{traceback}" for doing, traceback in tracebacks.items()]
    return with_gaps(replace(case, notes=(*case.notes, *notes)), [Gap(doing, "own-fault") for doing in tracebacks])

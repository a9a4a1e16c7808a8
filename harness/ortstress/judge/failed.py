"""Something failed with concurrency. Is concurrency the cause?

Each worker counts once, however many of its calls failed: one serial fault can spoil all the calls after it.
Only trials that each ran in a copy of the process count one by one.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import astuple, replace

from ortstress.judge.golden import allowed_to_differ
from ortstress.judge.memory import memory_reason, ran_out_of_memory
from ortstress.judge.overlap import overlap_share
from ortstress.judge.stats import chance_of_missing, control_calls_needed, rate_interval
from ortstress.judge.steps import AllowRounding, Conditions, HuntAgain, Ruling, RunControl
from ortstress.judge.unfailed import not_applicable
from ortstress.protocol.evidence import Difference, Events, Evidence, Failure, GoldenReport
from ortstress.protocol.plan import CUDA_GRAPH, Plan
from ortstress.results.records import Control, ScenarioResult
from ortstress.wording import count

#: The accepted chance of calling a serial fault a race: the first when a few seconds buy it, the second always.
_CHEAP_CHANCE, REQUIRED_CHANCE = 1e-6, 1e-3
_CHEAP_SECONDS = 1.0
#: One control must outlast the longest road to a failure this many times, for faults that come after so many events.
_OUTLAST = 3
#: A failure that has not come back in this many times its first run, or in this many seconds, is given up on.
_GIVE_UP_FACTOR, _GIVE_UP_SECONDS = 10, 4.0
#: More failures than this are never the cheaper way to a small chance.
_MOST_FURTHER_FAILURES = 20
_NOT_CAPTURED = (
    "the model does not suit a CUDA graph, whose replays go wrong with one call at a time; "
    f"--ep-option {CUDA_GRAPH}=1 reports that as a finding"
)


def after_failure(
    plan: Plan,
    hunts: Sequence[Evidence],
    controls: Sequence[Evidence],
    golden: GoldenReport,
    conditions: Conditions,
    seconds_left: float,
) -> ScenarioResult | HuntAgain | RunControl | AllowRounding:
    # On one thread, a difference of rounding size is noise. Where the provider's rounding varies, it always is.
    for run in (*controls, *(hunts if conditions.rounding_varies else ())):
        if noise := slight_difference(run):
            return AllowRounding(noise)
    for run in (*hunts, *controls):
        if run.failure and ran_out_of_memory(run.failure):
            reason = memory_reason(run.failure, plan.callers, golden.call_bytes)
            calls = sum(hunt.calls for hunt in hunts)
            return ScenarioResult(
                plan.scenario.name, "inconclusive", reason, threads=plan.callers, calls=calls, out_of_memory=True
            )
    for failure in (run.failure for run in (*hunts, *controls) if run.failure):
        if allowed := allowed_to_differ(failure, conditions):
            return ScenarioResult(plan.scenario.name, "inconclusive", allowed, threads=plan.callers)
    step = next_step(hunts, controls, golden.load_seconds, seconds_left)
    if not isinstance(step, Ruling):
        return step
    if _cannot_be_captured(plan, controls):
        return not_applicable(plan.scenario.name, _NOT_CAPTURED)
    return _result(plan, step, hunts, controls, conditions)


def _cannot_be_captured(plan: Plan, controls: Sequence[Evidence]) -> bool:
    """A graph replays what the host decided while it was captured, so not every model suits one.

    That is no fault where only our scenario asked for graphs.
    """
    symptoms = {control.failure.symptom for control in controls if control.failure}
    return CUDA_GRAPH in plan.scenario.provider_options and bool(symptoms - {"crash", "hang"})


def slight_difference(run: Evidence) -> Difference | None:
    difference = run.failure.difference if run.failure else None
    return difference if difference and difference.slight and difference.kind == "values" else None


def next_step(
    hunts: Sequence[Evidence], controls: Sequence[Evidence], load_seconds: float, seconds_left: float
) -> Ruling | HuntAgain | RunControl:
    if any(control.failure for control in controls):
        return Ruling("serial-fault", "it fails with one call at a time too")
    failed, done = [hunt for hunt in hunts if hunt.failure], _total(controls)
    longest = Events(
        *(_OUTLAST * max(counts) for counts in zip(*(astuple(hunt.exposure) for hunt in failed), strict=True))
    )
    outlasted = len(controls) > 1 and any(control.events.covers(longest) for control in controls)
    repeated = len(failed) > 1 and any(hunt.fresh_worker for hunt in failed[1:])
    chance = _chance(hunts, controls)
    if repeated and outlasted and chance <= REQUIRED_CHANCE:
        too_dear = _cheapest(hunts, controls, load_seconds, _CHEAP_CHANCE)[0] > min(_CHEAP_SECONDS, seconds_left)
        if chance <= _CHEAP_CHANCE or too_dear:
            return Ruling("race", f"it fails with concurrency, and not in {count(done.calls, 'call')} without")
    elif seconds_left <= 0:
        return _out_of_time(failed, done.calls, repeated=repeated)

    if not controls:
        return RunControl(longest)
    if not repeated:
        since = hunts[_first_failed(hunts) + 1 :]
        if sum(hunt.seconds for hunt in since) > max(_GIVE_UP_SECONDS, _GIVE_UP_FACTOR * _until_first(hunts)):
            return _out_of_time(failed, done.calls, repeated=False)
        return HuntAgain(_hunt_seconds(hunts))
    target = _CHEAP_CHANCE if chance <= REQUIRED_CHANCE else REQUIRED_CHANCE
    if _cheapest(hunts, controls, load_seconds, target)[1]:
        return HuntAgain(_hunt_seconds(hunts))
    return RunControl(Events(*map(max, astuple(longest), astuple(_lacking(hunts, controls, target)))))


def _total(runs: Sequence[Evidence]) -> Events:
    return sum((run.exposure for run in runs), Events())


def _failures(hunts: Sequence[Evidence]) -> int:
    return sum(hunt.failures if hunt.independent_failures else hunt.failure is not None for hunt in hunts)


def _chance(hunts: Sequence[Evidence], controls: Sequence[Evidence]) -> float:
    """A serial fault could go by any kind of event, so the control is as good as the kind that it matches least."""
    pairs = zip(astuple(_total(hunts)), astuple(_total(controls)), strict=True)
    return max(
        (chance_of_missing(_failures(hunts), exposed, matched) for exposed, matched in pairs if exposed), default=1.0
    )


def _lacking(hunts: Sequence[Evidence], controls: Sequence[Evidence], chance: float, more_failures: int = 0) -> Events:
    failures = _failures(hunts) + more_failures
    pairs = zip(astuple(_total(hunts)), astuple(_total(controls)), strict=True)
    growth = failures / _failures(hunts)
    return Events(*(max(0, control_calls_needed(failures, n * growth, chance) - done) for n, done in pairs))


def _cheapest(
    hunts: Sequence[Evidence], controls: Sequence[Evidence], load_seconds: float, chance: float
) -> tuple[float, bool]:
    """The seconds still needed to reach ``chance``, and whether that way begins with one more failure."""
    done, seconds = _total(controls), sum(control.seconds for control in controls)
    seconds_per_failure = sum(hunt.wall_seconds for hunt in hunts) / _failures(hunts)
    # A fresh session also makes its first calls.
    seconds_per_session = load_seconds + 2 * done.threads / max(1, done.sessions) * seconds / max(1, done.calls)

    def cost(more: int) -> float:
        lacking = _lacking(hunts, controls, chance, more)
        calling = max(lacking.calls / max(1, done.calls), lacking.disturbances / max(1, done.disturbances)) * seconds
        return more * seconds_per_failure + calling + lacking.sessions * seconds_per_session

    best = min(range(_MOST_FURTHER_FAILURES), key=cost)
    return cost(best), best > 0


def _first_failed(hunts: Sequence[Evidence]) -> int:
    return next(position for position, hunt in enumerate(hunts) if hunt.failure)


def _until_first(hunts: Sequence[Evidence]) -> float:
    return sum(hunt.seconds for hunt in hunts[: _first_failed(hunts) + 1])


def _hunt_seconds(hunts: Sequence[Evidence]) -> float:
    return max(1.0, 3 * _until_first(hunts))


def _out_of_time(failed: Sequence[Evidence], control_calls: int, *, repeated: bool) -> Ruling:
    if not repeated:
        return Ruling("inconclusive", "it failed once, but not again in a fresh worker; run it alone, with more --time")
    return Ruling(
        "inconclusive",
        f"it failed in {count(len(failed), 'worker')} with concurrency, but the control ran out of time after "
        f"{count(control_calls, 'call')}, too few to rule out a serial fault; give more --time",
    )


def _detail(failure: Failure) -> tuple[bool, int, int]:
    return failure.operator is not None, len(failure.steps), len(failure.stacks)


def _behind_the_rate(hunts: Sequence[Evidence]) -> Sequence[Evidence]:
    """A schedule's rate is that of its own trials. The turns before it was found tried other schedules."""
    first = _first_failed(hunts)
    return hunts[first:] if hunts[first].independent_failures else hunts


def _result(
    plan: Plan, ruling: Ruling, hunts: Sequence[Evidence], controls: Sequence[Evidence], conditions: Conditions
) -> ScenarioResult:
    failures = [hunt.failure for hunt in hunts if hunt.failure]
    in_control = [control.failure for control in controls if control.failure]
    # Golden runs know no thread and no right answer, so a failure of the hunt tells more.
    clearest = in_control or [one for one in failures if not one.in_golden_runs] or failures
    # Python reads the stacks of a crash while the other threads run on, and can stop short.
    failure = max((one for one in clearest if one.symptom == clearest[0].symptom), key=_detail)
    rated = _behind_the_rate(hunts)
    calls, failed_calls = sum(hunt.calls for hunt in rated), sum(hunt.failures for hunt in rated)
    control = Control(
        sum(one.calls for one in controls), sum(one.failures for one in controls), sum(one.seconds for one in controls)
    )
    if not in_control:
        control = replace(control, chance=_chance(hunts, controls))
    by_a_helper = failure.schedule is not None and failure.schedule.stops_a_helper and len(failure.schedule.calls) == 1
    inside = ruling.verdict == "race" and (plan.scenario.one_caller or failures[0].in_golden_runs or by_a_helper)
    reason = ruling.reason
    if ruling.verdict == "race" and failure.schedule:
        reason = f"it fails when one call is stopped for another, and not in {control.calls:,} calls in either order"
    if inside:
        reason = f"inside the operator: wrong with ORT's own threads, right in {control.calls:,} calls without them"
    if inside and by_a_helper:
        reason = f"inside the operator: it fails when one of its threads is stopped, and not in {control.calls:,} calls"
    return ScenarioResult(
        plan.scenario.name,
        ruling.verdict,
        reason,
        failure.symptom,
        threads=len(failure.schedule.calls) if failure.schedule else plan.callers,
        calls=calls,
        seconds=sum(hunt.seconds for hunt in hunts),
        overlap=overlap_share(plan.scenario, hunts, conditions),
        failures=failed_calls,
        rate_interval=rate_interval(failed_calls, calls),
        episodes=len(failures),
        calls_to_failure=max(1, _total(rated).calls // _failures(rated)),
        seconds_to_failure=sum(hunt.seconds_exposed for hunt in hunts) / len(failures),
        failure=failure,
        control=control,
        inside_operator=inside,
        our_options=plan.scenario.ort_options,
    )

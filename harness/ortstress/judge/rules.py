"""From evidence to a verdict, or to the next experiment. Pure: no ORT, no clock, no files."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from ortstress.config.scenarios import ESSENTIAL, SCENARIOS
from ortstress.judge.stats import calls_behind, chance_of_missing, control_calls_needed, excluded_rate
from ortstress.protocol.evidence import Evidence, GoldenReport
from ortstress.protocol.plan import Scenario
from ortstress.results.records import FINDINGS, ScenarioResult, Verdict
from ortstress.wording import count, one_in

#: Fewer overlapping calls than this do not even exclude a failure in every sixteenth.
MIN_CALLS = 50
#: The accepted chance of calling a serial fault a race: the first when a few seconds buy it, the second always.
_CHEAP_CHANCE, _REQUIRED_CHANCE = 1e-6, 1e-3
_CHEAP_SECONDS = 3.0
#: One control must outlast the longest road to a failure this many times, for faults that come after so many calls.
_OUTLAST = 3
#: A failure that has not come back in this many times its first run, or in this many seconds, is given up on.
_GIVE_UP_FACTOR, _GIVE_UP_SECONDS = 10, 4.0


@dataclass(frozen=True)
class Ruling:
    verdict: Verdict
    reason: str


@dataclass(frozen=True)
class HuntAgain:
    seconds: float


@dataclass(frozen=True)
class RunControl:
    calls: int


def overlap_share(scenario: Scenario, hunts: Sequence[Evidence]) -> float | None:
    profiled = sum(hunt.profiled_calls for hunt in hunts)
    concurrent = sum(hunt.split_calls if scenario.one_caller else hunt.overlapped_calls for hunt in hunts)
    return concurrent / profiled if profiled else None


def concurrent_calls(scenario: Scenario, hunts: Sequence[Evidence]) -> float:
    """Under a lock no calls can overlap, and that they take turns is what is being tested."""
    return sum(hunt.calls for hunt in hunts) * (1.0 if scenario.locked else overlap_share(scenario, hunts) or 0.0)


def rule_without_failure(scenario: Scenario, hunts: Sequence[Evidence], golden: GoldenReport, cores: int) -> Ruling:
    """Nothing failed. Does that mean anything?"""
    calls = concurrent_calls(scenario, hunts)
    if not golden.sensitive:
        reason = (
            "no compared output depends on the inputs, so a mix-up cannot show; give --inputs that tell calls apart"
        )
    elif golden.shifted:
        reason = "with ORT's own threads the outputs are repeatable, but differ from one thread's beyond rounding"
    elif cores < 2:
        reason = "only one core is available, so calls never ran at the same instant; use at least two"
    elif calls == 0 and scenario.one_caller:
        reason = "no operator shared its work among ORT's own threads; larger inputs (--shape) may start them"
    elif calls == 0:
        reason = "no two calls overlapped; use larger inputs (--shape) or a quieter machine"
    elif calls < MIN_CALLS:
        reason = f"only about {count(round(calls), 'call')} overlapped, of {MIN_CALLS} needed"
    else:
        return Ruling("clean", f"no failure in about {count(round(calls), 'overlapping call')}")
    return Ruling("inconclusive", reason)


def exposure(hunts: Sequence[Evidence]) -> int:
    """Calls that had an independent chance to fail."""
    return max(1, sum(hunt.calls_to_failure or hunt.calls for hunt in hunts))


def rule_on_failure(
    hunts: Sequence[Evidence], controls: Sequence[Evidence], seconds_left: float
) -> Ruling | HuntAgain | RunControl:
    """Something failed with concurrency. Is concurrency the cause?

    Each worker counts once, however many of its calls failed: one serial fault can spoil all the calls after it.
    """
    for control in controls:
        if control.failure and control.failure.difference and control.failure.difference.may_be_noise:
            return Ruling("inconclusive", "rounding noise reaches further than in the golden runs, on one thread too")
        if control.failure:
            return Ruling("serial-fault", "it fails with one call at a time too")

    failed = [hunt for hunt in hunts if hunt.failure]
    calls, control_calls = exposure(hunts), sum(control.calls for control in controls)
    outlast = _OUTLAST * max(hunt.calls_to_failure or hunt.calls for hunt in failed)
    outlasted = len(controls) > 1 and max(control.calls for control in controls) >= outlast
    repeated = len(failed) > 1 and any(hunt.fresh_worker for hunt in failed[1:])
    chance = chance_of_missing(len(failed), calls, control_calls)
    if repeated and outlasted and chance <= _REQUIRED_CHANCE:
        if chance <= _CHEAP_CHANCE or _cheapest(hunts, controls, _CHEAP_CHANCE)[0] > min(_CHEAP_SECONDS, seconds_left):
            return Ruling("race", f"it fails with concurrency, and not in {count(control_calls, 'call')} without")
    elif seconds_left <= 0:
        return _out_of_time(failed, control_calls, repeated=repeated)

    if not controls:
        return RunControl(outlast)
    if not repeated:
        since = hunts[hunts.index(failed[0]) + 1 :]
        if sum(hunt.seconds for hunt in since) > max(_GIVE_UP_SECONDS, _GIVE_UP_FACTOR * _until_first(hunts)):
            return _out_of_time(failed, control_calls, repeated=False)
        return HuntAgain(_hunt_seconds(hunts))
    target = _CHEAP_CHANCE if chance <= _REQUIRED_CHANCE else _REQUIRED_CHANCE
    if _cheapest(hunts, controls, target)[1]:
        return HuntAgain(_hunt_seconds(hunts))
    return RunControl(max(outlast, control_calls_needed(len(failed), calls, target) - control_calls))


def _cheapest(hunts: Sequence[Evidence], controls: Sequence[Evidence], chance: float) -> tuple[float, bool]:
    """The seconds still needed to reach ``chance``, and whether that way begins with one more failure."""
    failures, calls = sum(bool(hunt.failure) for hunt in hunts), exposure(hunts)
    done = sum(control.calls for control in controls)
    seconds_per_control_call = sum(control.seconds for control in controls) / max(1, done)
    seconds_per_failure = sum(hunt.wall_seconds for hunt in hunts) / failures

    def cost(more: int) -> float:
        needed = control_calls_needed(failures + more, calls * (1 + more / failures), chance)
        return more * seconds_per_failure + max(0, needed - done) * seconds_per_control_call

    best = min(range(20), key=cost)
    return cost(best), best > 0


def _until_first(hunts: Sequence[Evidence]) -> float:
    first = next(position for position, hunt in enumerate(hunts) if hunt.failure)
    return sum(hunt.seconds for hunt in hunts[: first + 1])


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


def rule_on_case(scenarios: Sequence[ScenarioResult]) -> tuple[Ruling, float | None]:
    """The case's verdict, and the failure rate that a clean one excludes."""
    for verdict in FINDINGS:
        found = sorted((one for one in scenarios if one.verdict == verdict), key=lambda one: bool(one.our_options))
        if found:
            ours = ", ".join(f"{key}={value}" for key, value in found[0].our_options.items())
            only = f" (seen only under our setting {ours})" if ours else ""
            return Ruling(verdict, f"{found[0].name}: {found[0].reason}{only}"), None
    deciding = [one for one in scenarios if one.name in ESSENTIAL] or list(scenarios)
    ran = [one for one in deciding if one.verdict != "unsupported"]
    unsettled = [one for one in scenarios if one.failure] + [one for one in ran if one.verdict == "inconclusive"]
    if unsettled:
        return Ruling("inconclusive", f"{unsettled[0].name}: {unsettled[0].reason}"), None
    if not ran:
        return Ruling("unsupported", deciding[0].reason), None
    # Calls that had a session to themselves say nothing about sharing one.
    counted = [one for one in scenarios if one.excluded_rate and SCENARIOS[one.name].shares_a_session] or scenarios
    rate = excluded_rate(math.fsum(calls_behind(one.excluded_rate) for one in counted if one.excluded_rate))
    return Ruling("clean", f"excludes a failure rate above {one_in(rate)} at 95%"), rate

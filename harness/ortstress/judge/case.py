"""From the verdicts of a case's scenarios to its own."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import replace

from ortstress.judge.exploration import cut_short_by_memory
from ortstress.judge.gaps import gaps_in
from ortstress.judge.steps import Ruling
from ortstress.results.places import location_of
from ortstress.results.reasons import case_reason, points_tried
from ortstress.results.records import FINDINGS, INTERLEAVE, SIMULATED_EP, CaseResult, Gap, ScenarioResult
from ortstress.wording import one_in

#: A larger budget also buys more inputs, golden runs and scenarios, which take their part of it.
_TIME_MARGIN = 2


def _case(name: str, ep: str, ruling: Ruling, gaps: tuple[Gap, ...] = (), *, simulated: bool = False) -> CaseResult:
    """Every case is made here, so none from the simulated device can fail to say so."""
    simulated |= ep == SIMULATED_EP
    reason = case_reason(ruling.reason, gaps, simulated=simulated)
    return CaseResult(name, ep, ruling.verdict, reason, simulated=simulated, gaps=gaps)


def unproved_after_all(case: CaseResult, reason: str) -> CaseResult:
    reason = case_reason(reason, case.gaps, simulated=case.simulated)
    return replace(case, verdict="inconclusive", reason=reason, excluded_rate=None)


def unsupported_case(name: str, ep: str, reason: str) -> CaseResult:
    return _case(name, ep, Ruling("unsupported", reason))


def unreached_case(name: str, ep: str, seconds_for_all: float) -> CaseResult:
    reason = f"not run, for lack of --time; give this run about --time {math.ceil(_TIME_MARGIN * seconds_for_all)}s"
    return _case(name, ep, Ruling("inconclusive", reason))


def loading_case(name: str, ep: str) -> CaseResult:
    """For a bundle whose failure was in loading the model."""
    return _case(name, ep, Ruling("clean", "the model loads; `ortstress run` tests its calls"))


def as_scenario(case: CaseResult) -> ScenarioResult:
    """For a stored finding that lists no scenario."""
    return ScenarioResult("unknown", case.verdict, case.reason, case.symptom)


def on_case(
    name: str,
    ep: str,
    scenarios: Sequence[ScenarioResult],
    deciding: Collection[str] = (),
    *,
    expected: Collection[str] = (INTERLEAVE,),
    seconds: float = 0.0,
    golden_runs_flaked: bool = False,
) -> CaseResult:
    """``deciding`` names the scenarios that must be clean for the case to be; without any of them, all must.

    The case's reason says so when one of the ``expected`` scenarios did not run or finish.
    """
    chosen = [one for one in scenarios if one.name in deciding] or list(scenarios)
    ruling, rate = _rule(scenarios, chosen, seconds)
    if ruling.verdict == "clean" and golden_runs_flaked:
        reason = "its golden runs failed in a worker that other cases had used, and not again; run it alone"
        ruling, rate = Ruling("inconclusive", reason), None
    finding = ruling.quoted if ruling.verdict in FINDINGS else None
    failure = finding.failure if finding else None
    is_simulated = finding.simulated if finding else all(one.simulated for one in chosen)
    return replace(
        _case(name, ep, ruling, gaps_in(scenarios, ruling, expected), simulated=is_simulated),
        symptom=finding.symptom if finding else None,
        calls=sum(one.calls for one in scenarios),
        seconds=seconds,
        scenarios=tuple(scenarios),
        excluded_rate=rate,
        switch_points=explored.switch_points if (explored := _explored(scenarios)) else None,
        suspects=tuple({one.location: one for scenario in scenarios for one in scenario.suspects}.values()),
        location=location_of(failure) if failure else None,
    )


def _explored(scenarios: Sequence[ScenarioResult]) -> ScenarioResult | None:
    """The choice of interleavings under the user's own settings, where there was one."""
    return min((one for one in scenarios if one.switch_points), key=lambda one: bool(one.our_options), default=None)


def _exploring_makes_up_for(scenario: ScenarioResult) -> bool:
    return scenario.name in ("values", "shapes", "streams") and not (scenario.failure or scenario.out_of_memory)


def _rule(
    scenarios: Sequence[ScenarioResult], deciding: Sequence[ScenarioResult], seconds: float
) -> tuple[Ruling, float | None]:
    for verdict in FINDINGS:
        found = sorted((one for one in scenarios if one.verdict == verdict), key=lambda one: bool(one.our_options))
        if found:
            ours = ", ".join(f"{key}={value}" for key, value in found[0].our_options.items())
            only = f" (seen only under our setting {ours})" if ours else ""
            return Ruling(verdict, f"{found[0].name}: {found[0].reason}{only}", found[0]), None
    ran = [one for one in deciding if one.verdict != "unsupported"]
    if not ran:
        return Ruling("unsupported", deciding[0].reason), None
    explored, hammered = _explored(scenarios), [one for one in ran if not one.switch_points]
    unsettled = [one for one in scenarios if one.failure or cut_short_by_memory(one)]
    unsettled += [one for one in ran if one.verdict == "inconclusive"]
    exhausted = explored is not None and explored.verdict == "clean" and not explored.our_options
    # What was explored on the simulated device says nothing for a real one.
    elsewhere = explored is not None and explored.simulated and not all(one.simulated for one in ran)
    if unsettled and exhausted and not elsewhere and all(map(_exploring_makes_up_for, unsettled)):
        assert explored is not None
        return Ruling("clean", explored.reason), None
    if unsettled:
        lacking = sum(one.seconds_needed or 0 for one in ran)
        if explored and explored.seconds_needed and not elsewhere and all(map(_exploring_makes_up_for, unsettled)):
            lacking = min(lacking, explored.seconds_needed)
        needed = math.ceil(_TIME_MARGIN * (seconds + lacking))
        remedy = f"; give this case about --time {needed}s" if unsettled[0].seconds_needed else ""
        return Ruling("inconclusive", f"{unsettled[0].name}: {unsettled[0].reason}{remedy}", unsettled[0]), None
    if not hammered:
        return Ruling("clean", ran[0].reason), None
    # Each scenario can see a kind of race that the others cannot, so their calls do not add up.
    rates = sorted(((one.excluded_rate or 1.0, one.name) for one in hammered), reverse=True)
    each = ", ".join(f"{name} {one_in(rate)}" for rate, name in rates[:3])
    points = explored.switch_points if explored else None
    where = "on the simulated device, " * elsewhere
    share = f"; {where}{points_tried(points, explored.unwatched)}" if explored and points else ""
    reason = f"excludes a failure rate above {one_in(rates[0][0])} at 95% ({each}){share}"
    return Ruling("clean", reason, counted=explored), rates[0][0]

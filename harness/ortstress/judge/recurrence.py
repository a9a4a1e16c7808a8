"""Is a known failure still there, under a workaround, in another release or in a smaller model?"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from ortstress.judge.case import unproved_after_all
from ortstress.judge.exploration import on_exploration
from ortstress.judge.failed import REQUIRED_CHANCE
from ortstress.judge.memory import ran_out_of_memory
from ortstress.judge.overlap import exposed_calls
from ortstress.judge.stats import control_calls_needed, excluded_rate
from ortstress.judge.steps import Conditions
from ortstress.judge.unfailed import MIN_CALLS, blind_spot
from ortstress.protocol.evidence import Evidence, Failure, GoldenReport
from ortstress.protocol.plan import Plan
from ortstress.results.records import LOAD, CaseResult, ScenarioResult
from ortstress.wording import count, one_in


@dataclass(frozen=True)
class Recurrence:
    #: "other" is a failure of another kind, and "unproven" is too little evidence to say that it is absent.
    outcome: Literal["same", "other", "absent", "unproven"]
    reason: str
    runs: tuple[Evidence, ...]
    excluded_rate: float | None = None
    #: The further calls that would make it "absent"; 0 when calls are not what it lacks.
    calls_lacking: int = 0


def same_failure(known: ScenarioResult, seen: Failure) -> bool:
    before = known.failure
    assert before is not None
    if seen.symptom != before.symptom or (known.verdict == "race" and seen.in_golden_runs) or ran_out_of_memory(seen):
        return False
    if before.difference and seen.difference:
        return (before.difference.kind == "input-changed") == (seen.difference.kind == "input-changed")
    # Under a schedule the operator is that of the stop, and is not always looked for.
    return before.schedule is not None or before.operator == seen.operator


def calls_to_rule_out(known: ScenarioResult) -> int:
    """Its rate is known from only a few failures, so absence takes as many calls as a control would."""
    if known.schedule:  # It was chosen, and how often luck would bring it is not known.
        return MIN_CALLS
    episodes = max(1, known.episodes)
    # A failure of the golden runs came at once, and no rate was measured that could be too high.
    exposed = episodes * (known.calls_to_failure or 1) * (known.overlap or 1.0) if known.control else 0
    return max(MIN_CALLS, control_calls_needed(episodes, exposed, REQUIRED_CHANCE))


def rate_to_exclude(known: ScenarioResult) -> float:
    return excluded_rate(calls_to_rule_out(known))


def is_absent(case: CaseResult, scenarios: Collection[str], rate: float) -> bool:
    """Whether ``case`` rules out a failure that came in one of ``scenarios``, and has this ``rate_to_exclude``."""
    if case.verdict != "clean":
        return False
    if not scenarios:
        return (case.excluded_rate or 1.0) <= rate
    alike = [one for one in case.scenarios if one.name in scenarios and one.verdict == "clean"]
    # A model that once failed to load has no scenario of that name now, and any clean call settles it.
    return set(scenarios) == {LOAD} or any(one.switch_points or (one.excluded_rate or 1.0) <= rate for one in alike)


def on_recurrence(
    known: ScenarioResult, plan: Plan, runs: Sequence[Evidence], golden: GoldenReport, conditions: Conditions
) -> Recurrence:
    if failure := runs[-1].failure:
        where = "on one thread" if failure.in_golden_runs else f"within {count(runs[-1].exposure.calls, 'call')}"
        if ran_out_of_memory(failure):
            return Recurrence("unproven", "memory ran out", tuple(runs))
        return Recurrence(
            "same" if same_failure(known, failure) else "other", f"{failure.symptom} {where}", tuple(runs)
        )
    if plan.scenario.detector.chooses_schedules:
        explored = on_exploration(plan, runs, blind_spot(golden, runs), replace(conditions, on_host=True))
        return Recurrence(
            "absent" if explored.verdict == "clean" else "unproven", f"not seen: {explored.reason}", tuple(runs)
        )
    made = sum(run.calls for run in runs)
    # A serial fault needs no overlap, and neither a lock nor one intra-op thread can have any: that is their point.
    apart = plan.take_turns or (plan.scenario.one_caller and not plan.session.has_ort_threads)
    apart |= conditions.takes_turns and plan.scenario.shares_a_session
    scenario = replace(plan.scenario, locked=plan.scenario.locked or apart)
    calls, needed = exposed_calls(scenario, runs, conditions), calls_to_rule_out(known)
    seen = f"not seen in {count(made, 'call')}" + (f" ({calls:,.0f} of them overlapping)" if calls < 0.9 * made else "")
    if known.symptom == "wrong-output" and (blind := blind_spot(golden)):
        return Recurrence("unproven", f"{seen}, but {blind}", tuple(runs))
    if known.schedule and not scenario.locked:
        return Recurrence("unproven", f"{seen}, but its schedule cannot be chosen here", tuple(runs))
    if calls < needed:
        lacking = round((needed - calls) * (made / calls if calls else 1))
        reason = f"{seen}, and at its known rate it takes {needed:,}"
        return Recurrence("unproven", reason, tuple(runs), calls_lacking=max(1, lacking))
    rate = excluded_rate(calls)
    return Recurrence("absent", f"{seen}, which excludes a rate above {one_in(rate)}", tuple(runs), rate)


def on_replay(known: ScenarioResult, case: CaseResult) -> CaseResult:
    """We know how rare this failure is, so ``clean`` takes more than it would on an unknown model."""
    if case.verdict != "clean" or case.switch_points:
        return case
    seen = f"not seen in {count(case.calls, 'call')}"
    if known.schedule:
        return unproved_after_all(case, f"{seen}, but its schedule cannot be chosen here")
    if is_absent(case, (), rate_to_exclude(known)):
        return case
    reason = f"{seen}, but at its known rate it takes {calls_to_rule_out(known):,} that overlap; give more --time"
    return unproved_after_all(case, reason)

"""A scenario in which nothing failed. Does that mean anything?"""

from __future__ import annotations

import math
from collections.abc import Sequence

from ortstress.judge.exploration import on_exploration
from ortstress.judge.overlap import cannot_meet, exposed_calls, overlap_share
from ortstress.judge.simulation import not_modelled
from ortstress.judge.stats import calls_behind, excluded_rate
from ortstress.judge.steps import Conditions, Ruling
from ortstress.protocol.evidence import Evidence, GoldenReport
from ortstress.protocol.plan import Plan, Scenario
from ortstress.results.records import ScenarioResult
from ortstress.wording import count, one_in

#: ``clean`` must exclude at least this. The bug report that this project began with failed once in 180 calls.
WEAKEST_RATE = 1 / 180
MIN_CALLS = math.ceil(calls_behind(WEAKEST_RATE))
#: Estimates of the time still needed are raised by this, so that one more slice is enough.
_MARGIN = 1.05


def not_applicable(name: str, reason: str) -> ScenarioResult:
    return ScenarioResult(name, "unsupported", reason)


def not_run(name: str, *, settled: bool) -> ScenarioResult:
    reason = "not run, as the verdict was settled" if settled else "not run, for lack of --time"
    return ScenarioResult(name, "inconclusive", reason)


def unprovable(plan: Plan, golden: GoldenReport) -> ScenarioResult | None:
    return ScenarioResult(plan.scenario.name, "inconclusive", golden.unseen) if golden.unseen else None


def without_failure(
    plan: Plan, runs: Sequence[Evidence], golden: GoldenReport, conditions: Conditions
) -> ScenarioResult:
    scenario = plan.scenario
    if scenario.detector.chooses_schedules:
        return on_exploration(plan, runs, blind_spot(golden, runs), conditions)
    calls = exposed_calls(scenario, runs, conditions)
    seconds, cpu_seconds = sum(run.seconds for run in runs), sum(run.cpu_seconds for run in runs)
    parallelism = cpu_seconds / seconds if cpu_seconds and seconds else None
    blind = blind_spot(golden, runs) or _why_none_met(scenario, runs, calls, parallelism, conditions)
    ruling = Ruling("inconclusive", blind) if blind else _by_count(scenario, calls)
    short = not blind and ruling.verdict != "clean"
    return ScenarioResult(
        scenario.name,
        ruling.verdict,
        ruling.reason,
        threads=plan.callers,
        calls=sum(run.calls for run in runs),
        seconds=seconds,
        overlap=overlap_share(scenario, runs, conditions),
        parallelism=parallelism,
        excluded_rate=excluded_rate(calls) if ruling.verdict == "clean" else None,
        our_options=scenario.ort_options,
        seconds_needed=seconds_to_reach(MIN_CALLS, scenario, runs, conditions) if short else None,
    )


def seconds_to_reach(wanted: float, scenario: Scenario, runs: Sequence[Evidence], conditions: Conditions) -> float:
    """How much more calling would bring the exposed calls up to ``wanted``; 0 when there is no rate to go by."""
    exposed = exposed_calls(scenario, runs, conditions)
    if not 0 < exposed < wanted:
        return 0.0
    calls = sum(run.calls for run in runs)
    steady = [(run.steady_calls, run.steady_seconds) if run.steady_calls else (run.calls, run.seconds) for run in runs]
    seconds_per_call = sum(seconds for _, seconds in steady) / sum(made for made, _ in steady)
    return _MARGIN * (wanted - exposed) * calls / exposed * seconds_per_call


def blind_spot(golden: GoldenReport, runs: Sequence[Evidence] = ()) -> str | None:
    """Why no number of right answers would prove anything."""
    if golden.unseen:
        return golden.unseen
    if reason := not_modelled(set(golden.unmodelled).union(*(run.unmodelled for run in runs))):
        return reason
    if pairs := sorted({pair for run in runs for pair in run.unordered}):
        return f"{pairs[0]} were once unordered, but no call that was checked showed it"
    if not golden.sensitive:
        return (
            "no compared output depends on the inputs, so a mix-up cannot show; give --inputs that tell calls apart "
            "(for a model, two of one shape)"
        )
    if golden.failure:
        return "its golden runs fail with ORT's own threads"
    if golden.shifted:
        return "with ORT's own threads the outputs are repeatable, but differ from one thread's beyond rounding"
    return None


def _why_none_met(
    scenario: Scenario, runs: Sequence[Evidence], calls: float, parallelism: float | None, conditions: Conditions
) -> str | None:
    if conditions.cores < 2 and not conditions.under_the_gil:
        return "only one core is available, so calls never ran at the same instant; use at least two"
    if calls:
        return None
    if conditions.takes_turns and scenario.shares_a_session:
        return "ORT runs this provider's calls on one session in turns; --scenario per-thread can overlap them"
    if scenario.one_caller:
        return "no operator shared its work among ORT's own threads; larger inputs (--shape) may start them"
    if any(run.overlapped_calls for run in runs):
        return (
            f"no two calls overlapped but by waiting, for a lock or a core: {parallelism or 0:.2f} cores were at work; "
            "use larger inputs (--shape) or a quieter machine"
        )
    return "no two calls overlapped; use larger inputs (--shape) or a quieter machine"


def _by_count(scenario: Scenario, calls: float) -> Ruling:
    what = "disturbed call" if scenario.has_a_disturbing_caller else "overlapping call"
    what = "call" if cannot_meet(scenario) else what
    if calls >= MIN_CALLS:
        return Ruling("clean", f"no failure in about {count(round(calls), what)}")
    return Ruling(
        "inconclusive",
        f"only about {count(round(calls), what)}, and it takes {MIN_CALLS} to exclude {one_in(WEAKEST_RATE)}",
    )

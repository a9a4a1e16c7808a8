"""Ways to ship in spite of a race: each is tried, and reported with its evidence and its cost."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ortstress.followup.recurrence import look_for
from ortstress.followup.reproducer import Reproducer
from ortstress.judge.recurrence import Recurrence
from ortstress.protocol.evidence import Evidence
from ortstress.protocol.plan import CUDA, Plan
from ortstress.results.records import Workaround, WorkaroundOutcome
from ortstress.search.applicability import sessions_that_fit
from ortstress.search.plans import hammered

_OUTCOMES: dict[str, WorkaroundOutcome] = {"absent": "helps", "unproven": "unproven", "same": "fails", "other": "fails"}


def try_workarounds(finding: Reproducer, seconds: float) -> tuple[Workaround, ...]:
    deadline = time.monotonic() + seconds
    candidates = list(_candidates(finding))
    least = seconds / (4 * len(candidates))
    baseline = _baseline(finding, least)
    tried = []
    for done, (name, plan) in enumerate(candidates):
        left = deadline - time.monotonic()
        if left <= 0:
            tried.append(Workaround(name, "untried", "no time was left; `ortstress workarounds BUNDLE` tries them all"))
            continue
        most = min(left, 3 * left / (len(candidates) - done))
        recurrence = look_for(finding.result, finding.experiments, plan, least=least, most=most)
        if recurrence.outcome == "absent" and plan.scenario.detector == "interleave":  # Trials say nothing of its cost.
            hammering = look_for(finding.result, finding.experiments, _warm(plan), least=least, most=0)
            failed = hammering.outcome in ("same", "other")
            recurrence = hammering if failed else replace(recurrence, runs=hammering.runs)
        tried.append(as_workaround(name, recurrence, baseline))
    return tuple(tried)


def as_workaround(name: str, recurrence: Recurrence, baseline: float | None = None) -> Workaround:
    runs, outcome, failure = recurrence.runs, _OUTCOMES[recurrence.outcome], recurrence.runs[-1].failure
    speed = None if failure or runs[-1].exploration else _throughput(runs)
    return Workaround(
        name,
        outcome,
        recurrence.reason,
        sum(run.calls for run in runs),
        recurrence.excluded_rate,
        speed / baseline if speed and baseline else None,
        fails_on_one_thread=outcome == "fails" and failure is not None and failure.in_golden_runs,
    )


def _baseline(finding: Reproducer, seconds: float) -> float | None:
    """Calls a second of the configuration that fails."""
    result = finding.result
    if result.symptom in ("crash", "hang"):  # It cannot be run for long, so its runs up to each failure must do.
        return result.calls / result.seconds if result.seconds and result.calls > 1000 * result.episodes else None
    return _throughput([finding.experiments.run(_warm(finding.plan), seconds, linger=seconds)])


def _warm(plan: Plan) -> Plan:
    """For measuring throughput."""
    return hammered(replace(plan, schedule=None))


def _throughput(runs: Sequence[Evidence]) -> float | None:
    seconds = sum(run.seconds for run in runs)
    return sum(run.calls for run in runs) / seconds if seconds else None


def _other_ways_to_call(finding: Reproducer) -> Iterator[tuple[str, Plan]]:
    plan, scenario, case = finding.plan, finding.plan.scenario, finding.experiments.case
    locked = (
        hammered(plan) if plan.schedule and plan.schedule.own_session else _warm(plan)
    )  # Under a lock there is no interleaving to choose.
    yield "a lock", replace(locked, scenario=replace(locked.scenario, locked=True))
    if scenario.sharing == "shared" and not scenario.one_caller:
        if sessions_that_fit(case) >= plan.threads:
            yield "a session per thread", replace(plan, scenario=replace(scenario, sharing="per-thread"))
    elif not scenario.one_caller:
        shared = replace(scenario, sharing="shared")
        if not case.provider.forbids(shared, plan.session.provider_options):
            yield "one shared session", replace(plan, scenario=shared)
    yield "warm-up", replace(plan, warm_up=True)


def _candidates(finding: Reproducer) -> Iterator[tuple[str, Plan]]:
    """The likeliest first, since time may run out."""
    plan = finding.plan
    scenario, session = plan.scenario, plan.session
    if finding.result.verdict == "race" and session.has_ort_threads and "async" not in scenario.call:
        yield "one intra-op thread", replace(plan, session=session.without_ort_threads())
    if session.provider == CUDA:
        unified = {**session.provider_options, "use_ep_level_unified_stream": "1"}
        yield "unified stream", replace(plan, session=replace(session, provider_options=unified))
    if finding.result.verdict == "race":
        yield from _other_ways_to_call(finding)
    for name, key, value in (
        ("arena off", "enable_cpu_mem_arena", "False"),
        ("memory pattern off", "enable_mem_pattern", "False"),
        ("basic optimisation", "graph_optimization_level", "ORT_ENABLE_BASIC"),
        ("no optimisation", "graph_optimization_level", "ORT_DISABLE_ALL"),
    ):
        if session.options.get(key) != value:
            yield name, plan.with_options(**{key: value})

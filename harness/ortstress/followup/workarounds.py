"""Ways to ship in spite of a race: each is tried, and reported with its evidence and its cost."""

from __future__ import annotations

import time
from collections.abc import Iterator
from dataclasses import replace

from ortstress.followup.bundle.write import Reproducer
from ortstress.followup.recurrence import Recurrence, look_for
from ortstress.judge.stats import excluded_rate
from ortstress.protocol.evidence import Evidence
from ortstress.results.records import Workaround
from ortstress.search.applicability import sessions_that_fit
from ortstress.search.experiments import Setup, has_ort_threads, without_ort_threads

_OUTCOMES = {"absent": "helps", "unproven": "unproven", "same": "fails", "other": "fails"}


def try_workarounds(finding: Reproducer, seconds: float) -> tuple[Workaround, ...]:
    deadline = time.monotonic() + seconds
    candidates = list(_candidates(finding))
    least = seconds / (4 * len(candidates))
    baseline = _baseline(finding, least)
    tried = []
    for done, (name, setup) in enumerate(candidates):
        left = deadline - time.monotonic()
        if left <= 0:
            tried.append(Workaround(name, "untried", "no time was left; `ortstress workarounds BUNDLE` tries them all"))
            continue
        most = min(left, 3 * left / (len(candidates) - done))
        tried.append(
            as_workaround(name, look_for(finding.result, finding.experiments, setup, least=least, most=most), baseline)
        )
    return tuple(tried)


def as_workaround(name: str, recurrence: Recurrence, baseline: float | None = None) -> Workaround:
    evidence = recurrence.evidence
    speed = _throughput(evidence) if not evidence.failure else None
    return Workaround(
        name,
        _OUTCOMES[recurrence.outcome],
        recurrence.describe(),
        evidence.calls,
        None if evidence.failure else excluded_rate(evidence.calls),
        speed / baseline if speed and baseline else None,
    )


def _baseline(finding: Reproducer, seconds: float) -> float | None:
    """Calls a second of the configuration that fails."""
    result = finding.result
    if result.symptom in ("crash", "hang"):  # It cannot be run for long, so its runs up to each failure must do.
        return result.calls / result.seconds if result.seconds and result.calls > 1000 * result.episodes else None
    return _throughput(finding.experiments.run(finding.setup, seconds, linger=seconds))


def _throughput(evidence: Evidence) -> float | None:
    return evidence.calls / evidence.seconds if evidence.seconds else None


def _other_ways_to_call(finding: Reproducer) -> Iterator[tuple[str, Setup]]:
    setup, scenario, case = finding.setup, finding.setup.scenario, finding.experiments.case
    yield "a lock", replace(setup, locked=True)
    if scenario.sharing == "shared" and not scenario.one_caller:
        if sessions_that_fit(case) >= setup.threads:
            yield "a session per thread", replace(setup, scenario=replace(scenario, sharing="per-thread"))
    elif not scenario.one_caller:
        shared = replace(scenario, sharing="shared")
        if not case.provider.forbids(shared, setup.session.provider_options):
            yield "one shared session", replace(setup, scenario=shared)
    yield "warm-up", replace(setup, warm_up=True)


def _candidates(finding: Reproducer) -> Iterator[tuple[str, Setup]]:
    """The likeliest first, since time may run out."""
    setup = finding.setup
    scenario, session = setup.scenario, setup.session
    if finding.result.verdict == "race" and has_ort_threads(session) and scenario.call != "async":
        yield "one intra-op thread", replace(setup, session=without_ort_threads(session))
    if finding.result.verdict == "race":
        yield from _other_ways_to_call(finding)
    if session.device == "cuda":
        unified = {**session.provider_options, "use_ep_level_unified_stream": "1"}
        if finding.experiments.case.provider.name == "cuda":
            yield "unified stream", replace(setup, session=replace(session, provider_options=unified))
    for name, key, value in (
        ("arena off", "enable_cpu_mem_arena", "False"),
        ("memory pattern off", "enable_mem_pattern", "False"),
        ("basic optimisation", "graph_optimization_level", "ORT_ENABLE_BASIC"),
        ("no optimisation", "graph_optimization_level", "ORT_DISABLE_ALL"),
    ):
        if session.options.get(key) != value:
            yield name, setup.with_options(**{key: value})

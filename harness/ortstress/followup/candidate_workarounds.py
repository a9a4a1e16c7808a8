"""What a user could change about a failing plan, for each kind of subject."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import replace

from ortstress.cases.case import Case
from ortstress.protocol.plan import CUDA, Plan
from ortstress.results.records import ScenarioResult
from ortstress.search.applicability import sessions_that_fit
from ortstress.search.experiments import Experiments
from ortstress.search.model_experiments import ModelExperiments
from ortstress.search.plans import hammered
from ortstress.search.wrappers.experiments import WrapperExperiments

Candidates = Iterator[tuple[str, Plan]]


@functools.singledispatch
def workarounds_for(experiments: Experiments, plan: Plan, finding: ScenarioResult) -> Candidates:
    """The likeliest first, since time may run out."""
    yield "a lock", _locked(plan)


@workarounds_for.register
def _for_a_model(experiments: ModelExperiments, plan: Plan, finding: ScenarioResult) -> Candidates:
    scenario, session = plan.scenario, plan.session
    if finding.verdict == "race" and session.has_ort_threads and "async" not in scenario.call:
        yield "one intra-op thread", replace(plan, session=session.without_ort_threads())
    if session.provider == CUDA:
        unified = {**session.provider_options, "use_ep_level_unified_stream": "1"}
        yield "unified stream", replace(plan, session=replace(session, provider_options=unified))
    if finding.verdict == "race":
        yield from _other_ways_to_call(experiments.case, plan)
    for name, key, value in (
        ("arena off", "enable_cpu_mem_arena", "False"),
        ("memory pattern off", "enable_mem_pattern", "False"),
        ("basic optimisation", "graph_optimization_level", "ORT_ENABLE_BASIC"),
        ("no optimisation", "graph_optimization_level", "ORT_DISABLE_ALL"),
    ):
        if session.options.get(key) != value:
            yield name, plan.with_options(**{key: value})


def _other_ways_to_call(case: Case, plan: Plan) -> Candidates:
    scenario, schedule = plan.scenario, plan.schedule
    if schedule and len(schedule.calls) == 1:  # It is the only caller, lock or no lock.
        yield "a lock", _locked(plan)
        return
    # Under a lock there is no interleaving to choose.
    yield "a lock", _locked(hammered(plan if schedule and schedule.instances > 1 else replace(plan, schedule=None)))
    if scenario.sharing == "shared" and not scenario.one_caller:
        if sessions_that_fit(case) >= plan.threads:
            yield "a session per thread", _per_thread(plan)
    elif not scenario.one_caller:
        shared = replace(scenario, sharing="shared")
        if not case.provider.forbids(shared, plan.session.provider_options):
            yield "one shared session", replace(plan, scenario=shared)
    yield "warm-up", replace(plan, warm_up=True)


@workarounds_for.register
def _for_code(experiments: WrapperExperiments, plan: Plan, finding: ScenarioResult) -> Candidates:
    if experiments.is_a_service:
        yield "one request at a time", _locked(hammered(plan))  # Nothing of a response outlives its lock.
    else:
        yield "a lock around each call", _locked(plan)
        yield "a lock, and a copy of the result made inside it", replace(_locked(plan), copies_result=True)
        if plan.scenario.sharing == "shared" and not experiments.goldens.disturbance:
            yield "an object per thread", _per_thread(plan)
    if plan.scenario.age != "warm" or (plan.schedule and not plan.schedule.history):
        yield "one call before the threads start", replace(plan, warm_up=True)


def _locked(plan: Plan) -> Plan:
    return replace(plan, scenario=replace(plan.scenario, locked=True))


def _per_thread(plan: Plan) -> Plan:
    return replace(plan, scenario=replace(plan.scenario, sharing="per-thread"))

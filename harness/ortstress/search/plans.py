"""From a case and a scenario to the plan that tries it."""

from __future__ import annotations

from dataclasses import replace

from ortstress.cases.case import Case
from ortstress.cases.graphs.passthrough import write_passthrough
from ortstress.config.providers import captures_graphs
from ortstress.protocol.plan import GRAPH_OPTIONS, HAMMER, INTRA_OP, Age, Feeds, Plan, Scenario
from ortstress.runtime.probes import write_probe
from ortstress.search.applicability import sessions_that_fit
from ortstress.worker.values.feed_files import load_feed


def with_only_our_options(scenario: Scenario, case: Case) -> Scenario:
    """CUDA graphs that the user turned on are no setting of ours, so a failure under them is a plain finding."""
    theirs = GRAPH_OPTIONS if captures_graphs(case.session.provider_options) else ()
    ours = {key: value for key, value in scenario.provider_options.items() if key not in theirs}
    return replace(scenario, provider_options=ours)


def plan_for(case: Case, scenario: Scenario, threads: int) -> Plan:
    scenario = with_only_our_options(scenario, case)
    session = replace(
        case.session,
        options={INTRA_OP: str(scenario.intra_op), **case.session.options, **scenario.options},
        provider_options={**case.session.provider_options, **scenario.provider_options},
    )
    if scenario.detector.chooses_schedules:
        # The parallel executor would run a call's nodes on a helper. On the simulated device, helpers compute nothing.
        threads_kept = {} if session.simulator else {INTRA_OP: session.options[INTRA_OP]}
        session = session.without_ort_threads().with_options(**threads_kept)
    return Plan(scenario, session, threads, gpus=case.gpus, second_session=sessions_that_fit(case) > 1)


def with_other_model(plan: Plan, case: Case) -> Plan:
    """The plan with the second model that its scenario needs, if any."""
    if plan.scenario.meanwhile == "other-model":
        model, feed = write_probe(case.folder)
        return replace(plan, other_model=model, other_feed=feed)
    if plan.scenario.call == "chained":
        return replace(plan, other_model=write_passthrough(load_feed(case.feeds.files[0]), case.folder))
    return plan


def hammered(plan: Plan, feeds: Feeds | None = None) -> Plan:
    """The hammer's plan that comes nearest to a schedule, for where none can be chosen.

    Given the ``feeds``, a race between calls of one shape is hammered with that shape, as state is often kept for each.
    """
    scenario, schedule = plan.scenario, plan.schedule
    if not scenario.detector.chooses_schedules:
        return plan
    nearest = replace(scenario, detector=HAMMER)
    if schedule and schedule.stops_a_helper:
        age: Age = "fresh-session" if schedule.calls[0].opens else "warm"
        nearest = replace(nearest, one_caller=len(schedule.calls) == 1, inputs="large", age=age)
    elif schedule:
        own_session = schedule.instances > 1 or scenario.sharing != "shared"
        nearest = replace(
            nearest,
            sharing="per-thread" if own_session else "shared",
            age="warm" if schedule.history or own_session else "fresh-session",
            inputs="values" if feeds and set(schedule.inputs) <= set(feeds.values) else scenario.inputs,
        )
    return replace(plan, scenario=nearest)

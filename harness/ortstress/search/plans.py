"""From a case and a scenario to the plan that tries it."""

from __future__ import annotations

from dataclasses import replace

from ortstress.cases.case import Case
from ortstress.cases.graphs.passthrough import write_passthrough
from ortstress.protocol.plan import INTRA_OP, Plan, Scenario
from ortstress.protocol.schedules import Schedule
from ortstress.runtime.probes import write_probe
from ortstress.search.applicability import sessions_that_fit
from ortstress.worker.values.feed_files import load_feed


def plan_for(case: Case, scenario: Scenario, threads: int, schedule: Schedule | None = None) -> Plan:
    session = replace(
        case.session,
        options={INTRA_OP: str(scenario.intra_op), **case.session.options, **scenario.options},
        provider_options={**case.session.provider_options, **scenario.provider_options},
    )
    if scenario.detector == "interleave":  # Races among ORT's own threads are the hammer's.
        session = session.without_ort_threads()
    return Plan(
        scenario, session, threads, gpus=case.gpus, second_session=sessions_that_fit(case) > 1, schedule=schedule
    )


def with_other_model(plan: Plan, case: Case) -> Plan:
    """The plan with the second model that its scenario needs, if any."""
    if plan.scenario.meanwhile == "other-model":
        model, feed = write_probe(case.folder)
        return replace(plan, other_model=model, other_feed=feed)
    if plan.scenario.call == "chained":
        return replace(plan, other_model=write_passthrough(load_feed(case.feeds.files[0]), case.folder))
    return plan


def hammered(plan: Plan) -> Plan:
    """The hammer's plan that comes nearest to a schedule, for where none can be chosen."""
    scenario, schedule = plan.scenario, plan.schedule
    if scenario.detector == "hammer":
        return plan
    nearest = replace(scenario, detector="hammer")
    if schedule:
        own_session = schedule.own_session or scenario.sharing != "shared"
        nearest = replace(
            nearest,
            sharing="per-thread" if own_session else "shared",
            age="warm" if schedule.history or own_session else "fresh-session",
        )
    return replace(plan, scenario=nearest)

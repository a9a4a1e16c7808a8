"""Trying what a user could do about a race in their wrapper."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from ortstress.config.scenarios import SCENARIOS
from ortstress.judge.blame import calls_to_prove_a_remedy, on_remedy
from ortstress.protocol.evidence import Events, Evidence
from ortstress.protocol.plan import Plan
from ortstress.results.records import ScenarioResult, Workaround
from ortstress.search.wrappers.experiments import WrapperExperiments

#: The hammer gets enough for this many objects and calls, within these bounds. The schedules end by themselves, and get
#: the most: a remedy that only moves the race may pass all but the last of them.
_ROUNDS, _LEAST_SECONDS, _MOST_SECONDS = 6, 1.0, 10.0


def try_remedies(experiments: WrapperExperiments, plan: Plan, finding: ScenarioResult) -> Iterator[Workaround]:
    golden = experiments.goldens.report
    seconds = min(_MOST_SECONDS, max(_LEAST_SECONDS, _ROUNDS * (golden.load_seconds + golden.call_seconds)))

    def tried(name: str, changed: Plan, *, copies: bool = False) -> Workaround:
        exploring = replace(changed, scenario=replace(changed.scenario, detector="interleave"))
        explored = experiments.run(exploring, _MOST_SECONDS, copies=copies, repeats=False)
        age = changed.scenario.age if changed.scenario.detector == "hammer" else SCENARIOS["values"].age
        hammering = replace(changed, scenario=replace(changed.scenario, detector="hammer", age=age), schedule=None)
        enough = Events(calls_to_prove_a_remedy(finding))
        hammered = Evidence() if explored.failure else experiments.run(hammering, seconds, enough=enough, copies=copies)
        return on_remedy(name, finding, explored, hammered)

    locked = replace(plan, scenario=replace(plan.scenario, locked=True))
    yield (lock := tried("a lock around each call", locked))
    if lock.outcome == "fails":
        yield tried("a lock, and a copy of the result made inside it", locked, copies=True)
    if plan.scenario.sharing == "shared" and not experiments.goldens.disturbance:
        yield tried("an object per thread", replace(plan, scenario=replace(plan.scenario, sharing="per-thread")))
    if plan.scenario.age != "warm" or (plan.schedule and not plan.schedule.history):
        yield tried("one call before the threads start", replace(plan, warm_up=True))

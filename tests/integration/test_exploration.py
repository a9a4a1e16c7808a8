"""A search of the switch points that goes on from an earlier turn."""

from dataclasses import replace

from ortstress.cases.targets import resolve_targets
from ortstress.config.providers import find_provider
from ortstress.config.scenarios import select_scenarios
from ortstress.config.settings import check_settings
from ortstress.protocol.schedules import Stop
from ortstress.runtime.interpreters import choose_runtime
from ortstress.runtime.pool import WorkerPool
from ortstress.search.jobs import plan_jobs
from ortstress.search.model_experiments import ModelExperiments
from ortstress.search.plans import plan_for
from support import needs_interleaver


@needs_interleaver
def test_a_schedule_that_a_later_watch_does_not_suggest_cannot_keep_the_search_going():
    settings = check_settings({"seed": 1})
    provider = find_provider("cpu")
    with WorkerPool(choose_runtime(None, None, [provider])) as workers:
        (job,) = plan_jobs(workers, [provider], resolve_targets([("matmul", settings)], settings), settings)
        case = job.prepare(5)
        experiments, plan = ModelExperiments(workers, case, 1), plan_for(case, *select_scenarios(["interleave"]), 2)
        earlier = experiments.run(plan, 300).exploration
        stale = min(earlier.planned, key=repr).stopped_at(Stop("write", True, place=1, nth=0))
        later = experiments.run(plan, 300, explored=replace(earlier, planned=earlier.planned | {stale})).exploration
    assert (later.finished, later.missed) == (True, {stale})

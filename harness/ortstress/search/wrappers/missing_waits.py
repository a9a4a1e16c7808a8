"""Code that runs on a real GPU is tried on the simulated device too, as a GPU that is in time hides a missing wait."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from ortstress.config.providers import PROVIDERS
from ortstress.errors import SetupError
from ortstress.judge.case import unsupported_case
from ortstress.protocol.plan import CUDA
from ortstress.protocol.wrappers import RecordedSession
from ortstress.results.records import INTERLEAVE, SIMULATED_EP, CaseResult
from ortstress.search.budget import Budget
from ortstress.search.campaign import Campaign, Staff
from ortstress.search.experiments import Experiments, FollowUp
from ortstress.search.jobs import Job, plan_jobs
from ortstress.search.wrappers.sessions import Quiet


def waits_for_a_gpu(wrapper: Job, sessions: Sequence[RecordedSession]) -> bool:
    return not wrapper.provider.is_simulated and any(one.is_bound and one.spec.provider == CUDA for one in sessions)


def hunt_on_the_simulated_device(
    wrapper: Job, prepare: Callable[[Job, float, FollowUp], Experiments], budget: Budget, follow_up: FollowUp
) -> CaseResult:
    changes = {"ep": (SIMULATED_EP,), "scenario": (INTERLEAVE,), "op": (), "shard": None, "save_inputs": None}
    settings = wrapper.target.settings.model_copy(update=changes)
    target = replace(wrapper.target, settings=settings)
    try:
        (job,) = plan_jobs(wrapper.workers, [PROVIDERS[SIMULATED_EP]], [target], settings)
        Campaign([job], budget, Staff(prepare, follow_up, Quiet())).run()
    except SetupError as error:  # It does run on the GPU, so this is a limit of ours.
        return unsupported_case(target.name, SIMULATED_EP, str(error))
    assert job.result is not None
    return job.result

"""Which kind of experiments a job's target takes."""

from __future__ import annotations

from ortstress.protocol.wrappers import Address, Function
from ortstress.results.records import CaseResult
from ortstress.search.experiments import Experiments, FollowUp
from ortstress.search.jobs import Job
from ortstress.search.model_experiments import prepare_model
from ortstress.search.wrappers.experiments import WrapperExperiments
from ortstress.search.wrappers.running import RunningServiceExperiments


def prepare(job: Job, seconds: float, follow_up: FollowUp) -> Experiments | CaseResult:
    if isinstance(job.target.source, Function):
        return WrapperExperiments(job, job.target.source, seconds)
    if isinstance(job.target.source, Address):
        return RunningServiceExperiments(job, job.target.source, seconds)
    return prepare_model(job, seconds, follow_up)

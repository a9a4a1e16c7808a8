"""Every target on every provider, checked before any of them is hunted."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ortstress.cases.case import Case
from ortstress.cases.prepare import prepare
from ortstress.cases.targets import Target, on_provider
from ortstress.config.providers import Provider, locate
from ortstress.config.scenarios import select_scenarios
from ortstress.protocol.plan import CPU
from ortstress.protocol.replies import Installation
from ortstress.results.records import CaseResult
from ortstress.runtime.installation import inspect, require_ort, require_provider
from ortstress.runtime.options import check_provider_options, checked_options
from ortstress.runtime.pool import WorkerPool
from ortstress.search.detectors.interleave import preloading_environment, why_not_here
from ortstress.search.hunt import Hunt


@dataclass
class Job:
    """One target on one provider."""

    target: Target
    provider: Provider
    workers: WorkerPool
    installation: Installation
    options: dict[str, str]
    hunt: Hunt | None = None
    preparation_seconds: float = 0.0
    result: CaseResult | None = None

    def prepare(self, seconds: float) -> Case:
        return prepare(self.workers, self.installation, self.target, self.provider, self.options, seconds)


def plan_jobs(workers: WorkerPool, asked: Sequence[Provider], targets: Sequence[Target]) -> list[Job]:
    """Raises unless the providers start and the options exist."""
    installation = inspect(workers, asked)
    require_ort(workers, installation)
    first_scenario = select_scenarios(targets[0].settings.scenario)[0]
    if first_scenario.detector == "interleave" and not why_not_here(installation):
        workers.start_worker(preloading_environment())  # It loads while the first case is prepared.
    providers = [locate(provider, installation) for provider in asked]
    distinct = list({id(target.settings): target.settings for target in targets}.values())
    accelerators = [provider for provider in providers if provider.ort_name != CPU]
    options = {}
    for settings in distinct:
        libraries = [str(path.absolute()) for path in settings.custom_ops if path.is_file()]
        options[id(settings)] = checked_options(workers, installation, settings.option, libraries)
        for provider in accelerators or providers:
            check_provider_options(workers, provider, settings.ep_option)
    for provider in accelerators:
        require_provider(workers, provider, distinct[0].ep_option)
    return [
        Job(target, provider, workers, installation, options[id(target.settings)])
        for provider in providers
        for target in on_provider(targets, provider)
    ]

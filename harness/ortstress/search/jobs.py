"""Every target on every provider, checked before any of them is hunted."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ortstress.cases.case import Case
from ortstress.cases.kernels.registry import require_registry
from ortstress.cases.kernels.selection import operator_targets
from ortstress.cases.prepare import prepare
from ortstress.cases.saved_inputs import folder_for, save_inputs
from ortstress.cases.targets import Target, on_provider
from ortstress.config.providers import Provider
from ortstress.config.scenarios import select_scenarios
from ortstress.config.settings import Settings
from ortstress.config.shards import parse_shard
from ortstress.errors import SetupError
from ortstress.protocol.plan import CPU, CUDA
from ortstress.protocol.replies import Installation
from ortstress.protocol.wrappers import Address
from ortstress.results.records import CaseResult
from ortstress.runtime.installation import inspect, located, require_ort, require_provider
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
    #: In a sweep: it has had all its turns.
    is_done: bool = False
    #: Where its feeds are to be saved.
    inputs_folder: Path | None = None

    def prepare(self, seconds: float) -> Case:
        case = prepare(self.workers, self.installation, self.target, self.provider, self.options, seconds)
        if self.inputs_folder is None:
            return case
        return replace(case, notes=(*case.notes, save_inputs(map(Path, case.feeds.files), self.inputs_folder)))


def plan_jobs(workers: WorkerPool, asked: Sequence[Provider], targets: Sequence[Target], run: Settings) -> list[Job]:
    """Raises unless the providers start and the options exist. ``run`` holds the settings of the run itself."""
    running = next((target.name for target in targets if isinstance(target.source, Address)), None)
    if running and (simulated := next((one for one in asked if one.is_simulated), None)):
        raise SetupError(f"--ep {simulated.name} cannot reach into {running}. Give the app or the model that it runs.")
    installation = inspect(workers, asked)
    require_ort(workers, installation)
    every = [*(target.settings for target in targets), *[run] * bool(run.op)]
    distinct = list({id(settings): settings for settings in every}.values())
    first_scenario = select_scenarios(distinct[0].scenario)[0]
    has_models = run.op or not all(target.is_a_wrapper for target in targets)
    has_models = has_models and not all(
        provider.ort_name == CUDA for provider in asked
    )  # Those have their own workers.
    if has_models and first_scenario.detector.protects_pages and not why_not_here(installation):
        workers.start_worker(preloading_environment())  # It loads while the first case is prepared.
    providers = [located(provider, installation) for provider in asked]
    accelerators = [provider for provider in providers if provider.ort_name != CPU]
    options = {}
    for settings in distinct:
        libraries = [str(path.absolute()) for path in settings.custom_ops if path.is_file()]
        options[id(settings)] = checked_options(workers, installation, settings.option, libraries)
        for provider in accelerators or providers:
            check_provider_options(workers, provider, settings.ep_option)
    for provider in accelerators:
        require_provider(workers, provider, distinct[0].ep_option)
    jobs, of_wrappers = [], max(providers, key=lambda one: one.is_simulated)
    for provider in providers:
        # A wrapper chooses its own provider, and so is one case. The simulated device must be there before it does.
        own = [one for one in targets if provider is of_wrappers or not one.is_a_wrapper]
        of_operators = operator_targets(require_registry(workers, provider), workers, provider, run) if run.op else []
        named = {one.name: one for one in (*on_provider(own, provider), *of_operators)}
        jobs += [Job(one, provider, workers, installation, options[id(one.settings)]) for one in named.values()]
    if run.shard:
        shard = parse_shard(run.shard, "--shard")
        jobs = [job for job in jobs if shard.holds(job.target.name)]
        if not jobs:
            raise SetupError(f"--shard {run.shard} holds none of these cases. Use fewer shards.")
    for job in jobs:
        if root := job.target.settings.save_inputs:
            job.inputs_folder = folder_for(root, job.target.name, alone=len(jobs) == 1)
    return jobs

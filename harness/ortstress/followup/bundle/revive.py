"""From an unpacked bundle back to a case that experiments can run on."""

from __future__ import annotations

import importlib.metadata
import re
from dataclasses import dataclass, replace
from pathlib import Path

from ortstress.cases.case import NO_PORTS, Case
from ortstress.cases.prepare import LoadFailedError
from ortstress.config.providers import Provider, find_provider, wheel_for
from ortstress.config.scenarios import SCENARIOS
from ortstress.config.simulation import check_hardware
from ortstress.errors import SetupError, UnsupportedError
from ortstress.followup.bundle.read import Bundle
from ortstress.followup.reproducer import Reproducer
from ortstress.protocol.plan import CPU, Feeds, Plan
from ortstress.protocol.replies import Refused
from ortstress.protocol.requests import Describe
from ortstress.runtime.installation import require_located, require_provider
from ortstress.runtime.interpreters import Runtime, choose_runtime
from ortstress.runtime.machine import describe_environment
from ortstress.runtime.options import checked_attributes
from ortstress.runtime.pool import WorkerPool
from ortstress.runtime.simulation.folder import on_own_device
from ortstress.runtime.supervisor import Death
from ortstress.search.detectors.interleave import why_not_here
from ortstress.search.model_experiments import ModelExperiments
from ortstress.search.plans import hammered, with_only_our_options, with_other_model
from ortstress.search.simulated import on_lagging_gpu


@dataclass(frozen=True)
class Where:
    """Where to run a bundle. The defaults are where it was found."""

    ort: str | None = None
    python: Path | None = None
    ep: str | None = None

    def provider(self, bundle: Bundle) -> Provider:
        manifest = bundle.manifest
        if self.ep or manifest.finding.simulated:
            return find_provider(self.ep or "cuda-sim")
        if manifest.plugin_library:
            return find_provider(bundle.file(manifest.plugin_library))
        if not re.fullmatch(r"\w+ExecutionProvider", manifest.provider):  # It must not pass for a library's path.
            raise SetupError(f"{bundle.path} names the provider {manifest.provider!r}. Choose one with --ep.")
        return find_provider(manifest.provider)

    def runtime(self, bundle: Bundle) -> Runtime:
        provider = self.provider(bundle)
        if self.ort or self.python:
            return choose_runtime(self.ort, self.python, [provider])
        pinned = bundle.ort_requirements()
        if provider.name not in ("cpu", bundle.manifest.ep):
            pinned = [f"{wheel_for([provider])}=={pinned[0].partition('==')[2]}"]
        return choose_runtime(None if all(map(_installed_here, pinned)) else " ".join(pinned), None, [provider])


def _installed_here(requirement: str) -> bool:
    package, _, version = requirement.partition("==")
    return any(found.version == version for found in importlib.metadata.distributions(name=package))


def revive(bundle: Bundle, workers: WorkerPool, where: Where, seed: int) -> Reproducer:
    """The bundle's finding, ready to be tried. Raises ``UnsupportedError`` when the model does not load.

    When loading is the bundle's own failure and it is still there, this raises ``LoadFailedError``.
    """
    manifest, asked = bundle.manifest, where.provider(bundle)
    provider, installation = require_located(workers, asked)
    folder = workers.new_folder()
    own_options = manifest.provider_options if provider.ort_name == manifest.provider else {}
    own_options = own_options if provider.is_simulated else check_hardware(own_options)
    provider_options = {key: str(folder) if value == "." else value for key, value in own_options.items()}
    if provider.ort_name != CPU:
        check_hardware(provider_options)
        require_provider(
            workers, provider, {key: value for key, value in provider_options.items() if "shapes" not in key}
        )
    options = checked_attributes(installation, manifest.options)
    session = replace(
        provider.session(bundle.file(manifest.model), options, provider_options),
        custom_ops=tuple(map(bundle.file, manifest.custom_ops)),
    )
    session, environment = on_own_device(session, installation), describe_environment(installation)
    case = Case(manifest.name, provider, session, Feeds((), ()), NO_PORTS, folder, installation)
    signature = workers.ask(Describe(session.without_ort_threads().unarranged()))
    if isinstance(signature, Death) and manifest.loading_fails:
        raise LoadFailedError(signature.failure, case)
    if isinstance(signature, Death | Refused):
        said = signature.failure.message if isinstance(signature, Death) else signature.message
        raise UnsupportedError(f"the model does not load: {said.replace(session.model, manifest.model)}")
    feeds = Feeds(
        tuple(map(bundle.file, manifest.inputs)),
        manifest.values,
        manifest.shapes,
        tuple(map(bundle.file, manifest.invalid_inputs)),
        manifest.in_place,
        manifest.random_outputs,
    )
    scenario = SCENARIOS["values" if manifest.loading_fails else manifest.finding.name]
    # A case has only the user's options, and a scenario that finds its own among them does not run.
    users = {key: text for key, text in session.options.items() if key not in scenario.options}
    case = replace(
        case,
        session=replace(session, options=users),
        feeds=feeds,
        signature=signature,
        synthetic=not manifest.holds_user_data,
        has_edges=scenario.edges,
        subject=(manifest.operator,) if manifest.operator and provider.ort_name != manifest.provider else (),
    )
    schedule = manifest.finding.schedule
    plan = Plan(with_only_our_options(scenario, case), session, manifest.threads, gpus=case.gpus, schedule=schedule)
    plan = with_other_model(plan, case)
    if provider.needs_gpu and manifest.finding.simulated and manifest.finding.verdict == "race":
        plan = on_lagging_gpu(plan, case)
    plan = hammered(plan) if why_not_here(installation) or provider.needs_gpu else plan
    return Reproducer(ModelExperiments(workers, case, seed), plan, manifest.finding, environment, manifest.operator)

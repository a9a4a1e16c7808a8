"""From an unpacked bundle back to a case that experiments can run on."""

from __future__ import annotations

import importlib.metadata
import re
from dataclasses import dataclass, replace
from pathlib import Path

from ortstress.cases.case import Case
from ortstress.cases.prepare import LoadFailedError, session_for
from ortstress.config.providers import Provider, find_provider, locate, wheel_for
from ortstress.config.scenarios import SCENARIOS
from ortstress.errors import SetupError, UnsupportedError
from ortstress.followup.bundle.read import Bundle
from ortstress.followup.bundle.write import Reproducer
from ortstress.protocol.evidence import Refused
from ortstress.protocol.plan import CPU, Describe, Feeds
from ortstress.runtime.interpreters import Runtime, choose_runtime
from ortstress.runtime.machine import describe_environment, require_ort, require_provider
from ortstress.runtime.options import checked_attributes
from ortstress.runtime.pool import WorkerPool
from ortstress.runtime.probes import write_probe
from ortstress.runtime.supervisor import Death
from ortstress.search.experiments import Experiments, Setup, without_ort_threads


@dataclass(frozen=True)
class Where:
    """Where to run a bundle. The defaults are where it was found."""

    ort: str | None = None
    python: Path | None = None
    ep: str | None = None

    def provider(self, bundle: Bundle) -> Provider:
        manifest = bundle.manifest
        if self.ep:
            return find_provider(self.ep)
        if manifest.plugin_library:
            return find_provider(bundle.file(manifest.plugin_library))
        if not re.fullmatch(r"\w+ExecutionProvider", manifest.provider):  # It must not pass for a library's path.
            raise SetupError(f"{bundle.path} names the provider {manifest.provider!r}. Choose one with --ep.")
        return find_provider(manifest.provider)

    def runtime(self, bundle: Bundle) -> Runtime:
        provider = self.provider(bundle)
        if self.ort or self.python:
            return choose_runtime(self.ort, self.python, self.package(bundle))
        pinned = bundle.ort_requirements()
        if provider.name not in ("cpu", bundle.manifest.ep):
            pinned = [f"{wheel_for([provider])}=={pinned[0].partition('==')[2]}"]
        return choose_runtime(None if all(map(_installed_here, pinned)) else " ".join(pinned), None, None)

    def package(self, bundle: Bundle) -> str:
        return wheel_for([self.provider(bundle)])


def _installed_here(requirement: str) -> bool:
    package, _, version = requirement.partition("==")
    return any(found.version == version for found in importlib.metadata.distributions(name=package))


def revive(bundle: Bundle, workers: WorkerPool, where: Where, seed: int) -> Reproducer:
    """The bundle's finding, ready to be tried in this workers. Raises ``UnsupportedError`` when the model does not load.

    When loading is the bundle's own failure and it is still there, this raises ``LoadFailedError``.
    """
    manifest, asked = bundle.manifest, where.provider(bundle)
    installation = workers.inspect([asked])
    require_ort(workers, installation)
    provider, folder = locate(asked, installation), workers.new_folder()
    own_options = manifest.provider_options if provider.ort_name == manifest.provider else {}
    provider_options = {key: str(folder) if value == "." else value for key, value in own_options.items()}
    if provider.ort_name != CPU:
        require_provider(
            workers, provider, {key: value for key, value in provider_options.items() if "shapes" not in key}
        )
    options = checked_attributes(installation, manifest.options)
    session = replace(
        session_for(provider, bundle.file(manifest.model), options, provider_options),
        custom_ops=tuple(map(bundle.file, manifest.custom_ops)),
    )
    signature = workers.ask(Describe(without_ort_threads(session)))
    if isinstance(signature, Death) and manifest.loading_fails:
        raise LoadFailedError(signature.failure, session)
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
    users = replace(
        session, options={key: text for key, text in session.options.items() if key not in scenario.options}
    )
    case = Case(manifest.name, provider, users, feeds, signature, folder, synthetic=not manifest.holds_user_data)
    environment = describe_environment(installation)
    setup = Setup(
        scenario,
        session,
        manifest.threads,
        devices=max(1, len(environment.gpus)),
        neighbour=write_probe(workers.scratch) if scenario.meanwhile == "other-model" else None,
    )
    return Reproducer(Experiments(workers, case, seed), setup, manifest.finding, environment, manifest.operator)

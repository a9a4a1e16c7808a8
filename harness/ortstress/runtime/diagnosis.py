"""Which ORT is installed, which providers really work, and what to do about the rest."""

from __future__ import annotations

from dataclasses import dataclass

from ortstress.config.providers import PROVIDERS, Provider, find_provider, install_remedy
from ortstress.errors import SetupError
from ortstress.protocol.replies import Installation
from ortstress.results.records import Environment
from ortstress.runtime.installation import inspect, located, require_ort, require_provider
from ortstress.runtime.machine import describe_environment
from ortstress.runtime.pool import WorkerPool

#: Packages that add to ORT, and do not replace it.
_ADD_ONS = ("onnxruntime-ep-", "onnxruntime-extensions", "onnxruntime-genai", "onnxruntime-tools")
#: It forwards calls to a cloud endpoint, and runs no operator.
_NOT_A_PROVIDER = "AzureExecutionProvider"


@dataclass(frozen=True)
class ProviderState:
    name: str
    #: "works", "broken" (ORT lists it, but it does not start) or "absent".
    state: str
    remedy: str = ""


@dataclass(frozen=True)
class Diagnosis:
    interpreter: str
    environment: Environment
    providers: list[ProviderState]
    problems: list[str]


def diagnose(workers: WorkerPool, asked: list[Provider]) -> Diagnosis:
    installation = inspect(workers, [*PROVIDERS.values(), *asked])
    environment, problems, states = describe_environment(installation), [], []
    wheels = [name for name in installation.packages if not name.startswith(_ADD_ONS)]
    if len(wheels) > 1:
        problems.append(
            f"{' and '.join(wheels)} are both installed, and overwrite each other's files. "
            f"Run `pip uninstall {' '.join(wheels)}`, then install the one that you want."
        )
    if environment.cores < 2:
        problems.append("Only one core is available, so no verdict can be clean. Give this process at least two.")
    try:
        require_ort(workers, installation)
    except SetupError as error:
        problems.append(str(error))
    else:
        listed = [find_provider(name) for name in installation.providers if name != _NOT_A_PROVIDER]
        every = {provider.name: provider for provider in (*PROVIDERS.values(), *listed, *asked)}
        states = [_state(workers, provider, installation) for provider in every.values()]
        # A wheel is installed for the sake of the first provider that it has.
        purposes = {next((one.name for one in PROVIDERS.values() if one.package == wheel), "cpu") for wheel in wheels}
        needed = {provider.name for provider in asked} or {"cpu", *purposes}
        problems += [f"{one.name} is {one.state}." for one in states if one.name in needed and one.state != "works"]
    return Diagnosis(str(workers.runtime.python), environment, states, problems)


def _state(workers: WorkerPool, provider: Provider, installation: Installation) -> ProviderState:
    try:
        found = located(provider, installation)
    except SetupError:
        on_first_use = f"--ep {provider.name} installs {provider.package} in an environment of its own on first use."
        return ProviderState(
            provider.name, "absent", on_first_use if provider.is_simulated else install_remedy(provider)
        )
    try:
        require_provider(workers, found, {})
    except SetupError as error:
        return ProviderState(provider.name, "broken", str(error))
    return ProviderState(provider.name, "works")

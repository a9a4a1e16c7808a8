"""``manifest.json``: everything needed to run a bundle again. A stored format, so fields are only ever added."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Annotated

from pydantic import Field

from ortstress.config.providers import PROVIDERS
from ortstress.config.settings import MAX_THREADS
from ortstress.results.records import LOAD, Environment, ScenarioResult, Workaround
from ortstress.runtime.cuda_libraries import with_cuda_libraries

#: From 2 on, a schedule has any number of calls.
FORMAT = 2
MANIFEST = "manifest.json"


@dataclass(frozen=True)
class Reproduction:
    """What ``repro.py`` did when it was tried before being handed over."""

    runs: int
    shown: int
    #: The mean time of a run that showed the failure.
    seconds: float | None
    #: Whether ``--serial`` showed it too; None when that was not tried.
    shown_serially: bool | None


@dataclass(frozen=True, kw_only=True)
class Manifest:
    format: int = FORMAT
    name: str
    #: The provider's short name, and ORT's.
    ep: str
    provider: str
    environment: Environment
    finding: ScenarioResult
    operator: str | None = None
    threads: Annotated[int, Field(ge=1, le=MAX_THREADS)]
    options: dict[str, str]
    provider_options: dict[str, str] = field(default_factory=dict)
    #: These are all names within the zip.
    model: str
    inputs: tuple[str, ...]
    invalid_inputs: tuple[str, ...] = ()
    custom_ops: tuple[str, ...] = ()
    plugin_library: str | None = None
    #: Positions in ``inputs``: those of one shape, and those of different shapes.
    values: tuple[int, ...]
    shapes: tuple[int, ...] = ()
    in_place: dict[str, str] = field(default_factory=dict)
    random_outputs: tuple[str, ...] = ()
    #: False for a model of the catalogue, and once weights and inputs were replaced with random ones.
    holds_user_data: bool
    reproduction: Reproduction | None = None
    workarounds: tuple[Workaround, ...] = ()
    on_bare_library: bool = False
    #: The node at fault, with its attributes and inputs, where that is known.
    node: str = ""
    #: What is left of the user's, where weights and inputs were replaced.
    remaining: tuple[str, ...] = ()

    @property
    def loading_fails(self) -> bool:
        return self.finding.name == LOAD

    def wheels(self) -> list[str]:
        """The pinned ORT that it was found with, and then its provider's plugin, if that came as a wheel."""
        release, packages = self.environment.onnxruntime, self.environment.packages
        plugin = f"onnxruntime-ep-{self.ep}"
        own = {name: version for name, version in packages.items() if version.partition("+")[0] == release}
        pinned = [f"{name}=={version}" for name, version in own.items() if name != plugin]
        return (pinned or [f"onnxruntime=={release}"]) + (
            [f"{plugin}=={packages[plugin]}"] if plugin in packages else []
        )

    def requirements(self) -> list[str]:
        on_cuda = self.ep in PROVIDERS and PROVIDERS[self.ep].needs_gpu
        wheels = [one for wheel in self.wheels() for one in (with_cuda_libraries(wheel) if on_cuda else [wheel])]
        return [*wheels, "numpy<2" if self.environment.numpy.startswith("1.") else "numpy"]

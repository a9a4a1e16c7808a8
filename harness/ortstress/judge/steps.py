"""What the judge can say, and what it must be told."""

from __future__ import annotations

from dataclasses import dataclass

from ortstress.protocol.evidence import Difference, Events
from ortstress.results.records import ScenarioResult, Verdict


@dataclass(frozen=True)
class Conditions:
    """Facts about the machine and the provider that bear on what evidence means."""

    cores: int
    #: The provider computes on the calling threads, so their CPU time shows whether calls ran side by side.
    on_host: bool = True
    #: ORT holds a lock of the session's during each call.
    takes_turns: bool = False
    #: Rounding may change from one session or call to the next, by the choice of an algorithm or the order of atomics.
    rounding_varies: bool = False
    #: CUDA's calls go to the simulated device.
    is_simulated: bool = False
    #: The inputs whose result ONNX leaves open.
    undefined_inputs: frozenset[int] = frozenset()
    #: The subject is Python code. One thread runs at a time, so calls overlap by switching, which takes no second core.
    under_the_gil: bool = False


@dataclass(frozen=True)
class Ruling:
    verdict: Verdict
    reason: str
    #: Of a case: the scenario whose reason this gives, and the one whose switch points it counts.
    quoted: ScenarioResult | None = None
    counted: ScenarioResult | None = None


@dataclass(frozen=True)
class HuntAgain:
    seconds: float


@dataclass(frozen=True)
class RunControl:
    events: Events


@dataclass(frozen=True)
class AllowRounding:
    """This difference is noise that the golden runs did not meet. Allow it, and go on."""

    difference: Difference

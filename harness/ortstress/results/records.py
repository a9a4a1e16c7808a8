"""What a run found, as plain data. This is also the stored format, so fields are only ever added."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from ortstress.protocol.evidence import Failure, Symptom
from ortstress.protocol.schedules import Frame, Schedule, Unwatched
from ortstress.protocol.urls import is_a_url

FORMAT = 1
#: Stands where a scenario's name would, when loading the model is what fails.
LOAD = "load"
#: The scenario that chooses interleavings under the user's own settings, and the name of the simulated provider.
INTERLEAVE, SIMULATED_EP = "interleave", "cuda-sim"

Verdict = Literal["race", "serial-fault", "clean", "inconclusive", "unsupported"]
#: Gravest first.
FINDINGS: tuple[Verdict, ...] = ("race", "serial-fault")
VERDICTS: tuple[Verdict, ...] = (*FINDINGS, "inconclusive", "unsupported", "clean")
#: "helps" is "not seen in enough calls to tell".
WorkaroundOutcome = Literal["helps", "fails", "unproven", "untried"]
GapKind = Literal[
    "out-of-memory", "could-not-run", "unfinished", "unproved",
    "session-untested", "session-unproved", "session-hammered", "session-unfinished", "own-fault",
]  # fmt: skip


@dataclass(frozen=True)
class Control:
    """The same calls with the concurrency taken away."""

    calls: int
    failures: int
    seconds: float
    #: If concurrency made no difference, the chance that the control would have stayed this clean.
    chance: float | None = None


@dataclass(frozen=True)
class SwitchPoints:
    """The moments of a call at which it was, or could be, stopped for another."""

    tried: int
    total: int


@dataclass(frozen=True)
class Suspect:
    """Something that looks like a race and changed no result. It is listed, and is never a verdict."""

    location: str
    reason: str
    frames: tuple[Frame, ...] = ()


@dataclass(frozen=True)
class Confirmation:
    """A simulated race showed on a real GPU too, which was made to lag."""

    symptom: Symptom
    failures: int
    calls: int
    #: None of these failed. They were made one at a time, on a GPU that lagged as much.
    control_calls: int


@dataclass(frozen=True)
class ScenarioResult:
    name: str
    verdict: Verdict
    reason: str
    symptom: Symptom | None = None
    threads: int = 0
    calls: int = 0
    seconds: float = 0.0
    #: The share of profiled calls that were really running side by side with another.
    overlap: float | None = None
    #: CPU time over wall time: how many cores were really at work.
    parallelism: float | None = None
    excluded_rate: float | None = None
    failures: int = 0
    #: The 95% interval of ``failures / calls``.
    rate_interval: tuple[float, float] | None = None
    #: Separate workers in which it failed, and how long one took to, on average.
    episodes: int = 0
    calls_to_failure: int | None = None
    seconds_to_failure: float | None = None
    failure: Failure | None = None
    control: Control | None = None
    #: One caller is enough, as the race is among ORT's own threads.
    inside_operator: bool = False
    #: Session options of ours, not the user's, that the scenario ran under.
    our_options: dict[str, str] = field(default_factory=dict)
    #: When too few calls are all that keeps it from being clean: about how much more calling it would take.
    seconds_needed: float | None = None
    out_of_memory: bool = False
    switch_points: SwitchPoints | None = None
    suspects: tuple[Suspect, ...] = ()
    #: What the explorer could not watch.
    unwatched: tuple[Unwatched, ...] = ()
    #: It ran on the simulated device.
    simulated: bool = False
    confirmation: Confirmation | None = None

    @property
    def schedule(self) -> Schedule | None:
        """The chosen interleaving that its failure came under."""
        return self.failure.schedule if self.failure else None


@dataclass(frozen=True)
class Workaround:
    name: str
    outcome: WorkaroundOutcome
    evidence: str
    calls: int = 0
    excluded_rate: float | None = None
    #: Calls a second, relative to the configuration that fails.
    throughput: float | None = None
    #: With it, the golden runs fail already.
    fails_on_one_thread: bool = False
    #: It was tried on the larger model that this one was cut from.
    before_shrinking: bool = False


@dataclass(frozen=True)
class Gap:
    """Something that did not run or finish."""

    #: A scenario, a wrapper's session, or what ortstress was doing when it failed itself.
    subject: str
    kind: GapKind
    #: None where the kind or the case's own reason says it all.
    reason: str | None = None
    switch_points: SwitchPoints | None = None


@dataclass(frozen=True)
class CaseResult:
    """One model on one provider."""

    name: str
    ep: str
    verdict: Verdict
    reason: str
    symptom: Symptom | None = None
    calls: int = 0
    seconds: float = 0.0
    first_failure_seconds: float | None = None
    bundle: str | None = None
    excluded_rate: float | None = None
    #: The operator at fault, where ORT's error names it or the model has only one that could be.
    operator: str | None = None
    #: Nodes run, by provider.
    placement: dict[str, int] = field(default_factory=dict)
    #: Output name to the relative difference allowed. Outputs that are not listed had to match bit for bit.
    noise: dict[str, float] = field(default_factory=dict)
    #: Where each input's values and shapes came from.
    inputs: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    workarounds: tuple[Workaround, ...] = ()
    scenarios: tuple[ScenarioResult, ...] = ()
    #: The operator that this case stands for in its provider's core set. A run must test each in at least one case.
    stands_for: str | None = None
    #: None where the interleaving was not chosen.
    switch_points: SwitchPoints | None = None
    suspects: tuple[Suspect, ...] = ()
    #: About the ``--time`` at which the scenarios that only lacked time would be proved too.
    seconds_for_all: int | None = None
    #: The function, or the file and line, of the race.
    location: str | None = None
    #: For a wrapper's finding: whose fault it is. None when that could not be told.
    blame: Literal["code", "onnxruntime"] | None = None
    #: A wrapper whose answer depends on earlier calls. Shared, it must answer as in some serial order of its calls.
    stateful: bool = False
    #: The parts of a wrapper's result that differ between serial runs, and so were not compared.
    left_out: tuple[str, ...] = ()
    #: The verdict comes from the simulated device, and not from hardware.
    simulated: bool = False
    #: Whether a GPU then showed the simulated race too. None where no GPU was asked.
    confirmed: bool | None = None
    #: ``reason`` names these too.
    gaps: tuple[Gap, ...] = ()

    @property
    def title(self) -> str:
        """Which provider a running service uses cannot be known from outside."""
        return self.name if is_a_url(self.name) else f"{self.name} on {self.ep}"

    @property
    def finding(self) -> ScenarioResult | None:
        """The scenario that gave this case its ``race`` or ``serial-fault``."""
        matching = [one for one in self.scenarios if one.verdict == self.verdict and one.verdict in FINDINGS]
        return min(matching, key=lambda one: bool(one.our_options), default=None)

    @property
    def cause(self) -> tuple[str, str, str, str | None]:
        """Equal for findings that one defect is likely to explain."""
        return self.ep, self.operator or self.name, self.verdict, self.symptom


def untested(cases: Sequence[CaseResult]) -> list[str]:
    """What the core set is there to test, and its provider ran in no case, as "LSTM on cuda"."""
    wanted = {(case.stands_for, case.ep) for case in cases if case.stands_for}
    tested = {(case.stands_for, case.ep) for case in cases if case.verdict != "unsupported"}
    return sorted(f"{operator} on {ep}" for operator, ep in wanted - tested)


@dataclass(frozen=True)
class Environment:
    ortstress: str
    onnxruntime: str
    #: Installed ORT distributions, and their versions.
    packages: dict[str, str]
    python: str
    numpy: str
    platform: str
    machine: str
    cores: int
    gpus: tuple[str, ...] = ()
    driver: str | None = None


@dataclass(frozen=True, kw_only=True)
class RunResult:
    format: int = FORMAT
    environment: Environment
    #: UTC, in ISO 8601.
    started: str
    seed: int
    threads: int
    #: The hunting budget.
    time: float
    #: No time was given, so it went on beyond that until each case had a verdict.
    open_ended: bool = False
    #: A command that repeats the run.
    command: str = ""
    #: False while it runs, and for good if it was interrupted.
    complete: bool = False
    #: What could not be written.
    problems: tuple[str, ...] = ()
    cases: tuple[CaseResult, ...] = ()

    @property
    def exit_status(self) -> int:
        verdicts = {case.verdict for case in self.cases}
        if verdicts & set(FINDINGS):
            return 1
        proven = "clean" in verdicts and "inconclusive" not in verdicts
        return 0 if proven and self.complete and not untested(self.cases) else 3

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

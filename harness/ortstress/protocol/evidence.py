"""What a worker reports back, as plain data."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

Symptom = Literal["wrong-output", "error", "crash", "hang"]


@dataclass(frozen=True)
class Element:
    """One differing element. Values are text, as JSON has no NaN."""

    index: tuple[int, ...]
    expected: str
    seen: str


@dataclass(frozen=True)
class Difference:
    """How one output, or one input, differs from what it should be."""

    name: str
    #: "values", "type", "shape", "input-changed" or "changed-later".
    kind: str
    summary: str
    first: Element | None = None
    worst: Element | None = None
    #: Small enough for rounding to explain.
    slight: bool = False
    #: Slight, in an output whose golden runs differed by rounding too.
    may_be_noise: bool = False
    #: The share of differing elements in each of up to 256 equal stretches of the flattened output.
    profile: tuple[float, ...] = ()


@dataclass(frozen=True)
class Span:
    """One call as Python saw it, in seconds from the start of the failing call. Includes waiting for the GIL."""

    thread: int
    input: int
    start: float
    end: float
    failed: bool = False


@dataclass(frozen=True)
class Failure:
    symptom: Symptom
    message: str
    #: None when it happened in the golden runs, or when the process died and cannot say.
    thread: int | None = None
    call: int | None = None
    input: int | None = None
    in_golden_runs: bool = False
    difference: Difference | None = None
    #: Another input to which the wrong output is the right answer, and the threads that were sending it.
    answers_input: int | None = None
    answers_threads: tuple[int, ...] = ()
    node: str | None = None
    operator: str | None = None
    timeline: tuple[Span, ...] = ()
    stacks: str = ""
    log: str = ""


@dataclass(frozen=True)
class Evidence:
    """What happened under one plan."""

    calls: int = 0
    seconds: float = 0.0
    failures: int = 0
    failure: Failure | None = None
    #: Calls made up to the first failure. Later ones are not independent of it: damage can persist.
    calls_to_failure: int | None = None
    seconds_to_failure: float | None = None
    cpu_seconds: float = 0.0
    profiled_calls: int = 0
    #: Profiled calls that were inside ``Run`` together with another.
    overlapped_calls: int = 0
    #: Profiled calls in which an operator shared out its work among ORT's own threads.
    split_calls: int = 0
    #: The worker had run nothing before, so no earlier case can be to blame.
    fresh_worker: bool = False
    #: Time from asking to answer, set-up and the wait for a hang included.
    wall_seconds: float = 0.0
    #: When costs are measured: the time to make all sessions, and the calls' times at evenly spaced quantiles.
    load_seconds: float = 0.0
    latencies: tuple[float, ...] = ()


@dataclass(frozen=True)
class Checkpoint:
    """Not a reply: the worker has trimmed its heap, and waits for the harness to measure it."""

    moment: str


@dataclass(frozen=True)
class GoldenReport:
    """What the golden runs showed."""

    calls: int
    failure: Failure | None = None
    #: Nodes run, by provider.
    placement: dict[str, int] = field(default_factory=dict)
    #: Output name to the relative difference allowed, for the outputs whose golden runs differed by rounding.
    noise: dict[str, float] = field(default_factory=dict)
    #: Feeds of one shape and different data gave different outputs.
    sensitive: bool = True
    #: Repeatable, but further from the single-threaded reference than rounding explains.
    shifted: bool = False
    call_seconds: float = 0.0
    load_seconds: float = 0.0


@dataclass(frozen=True)
class Port:
    """An input or output as ORT describes it, e.g. ``tensor(float)`` with dimensions ``("batch", 3, None)``."""

    name: str
    type: str
    dims: tuple[int | str | None, ...]


@dataclass(frozen=True)
class Signature:
    inputs: tuple[Port, ...]
    #: Initializers that a feed may override.
    overridable: tuple[Port, ...]
    outputs: tuple[Port, ...]
    load_seconds: float


@dataclass(frozen=True)
class Accepted:
    seconds: float
    finite: bool
    output_bytes: int
    #: A checksum of each output, to tell whether two feeds get the same answer.
    checksums: tuple[int, ...] = ()


@dataclass(frozen=True)
class Refused:
    """ORT raised an error while loading a model or trying a feed."""

    message: str


@dataclass(frozen=True)
class Installation:
    python: str
    platform: str
    machine: str
    #: None when onnxruntime cannot be imported; ``problem`` then says why.
    onnxruntime: str | None = None
    numpy: str | None = None
    problem: str | None = None
    #: Installed ORT distributions, and their versions.
    packages: dict[str, str] = field(default_factory=dict)
    providers: tuple[str, ...] = ()
    #: The library or module that was asked for, to the provider's name and the library's path.
    plugins: dict[str, tuple[str, str]] = field(default_factory=dict)
    #: (domain, operator) of every kernel, by provider.
    kernels: dict[str, list[tuple[str, str]]] = field(default_factory=dict)
    session_attributes: tuple[str, ...] = ()
    #: The wheel ships ORT's C library.
    has_c_library: bool = False
    has_global_thread_pool: bool = False


@dataclass(frozen=True)
class Bug:
    """The worker's own code raised: a fault of the harness, never a finding."""

    traceback: str

"""What happened in a worker: all that the judge has to go by."""

from __future__ import annotations

import signal
from dataclasses import astuple, dataclass, field
from typing import Literal

from ortstress.protocol.schedules import Exploration, Frame, Schedule, ScheduleStep

Symptom = Literal["wrong-output", "error", "crash", "hang", "unordered"]
DifferenceKind = Literal[
    "values", "type", "shape", "input-changed", "changed-later", "older-thread", "younger-thread", "sent"
]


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
    kind: DifferenceKind
    summary: str
    first: Element | None = None
    worst: Element | None = None
    #: Small enough for rounding to explain.
    slight: bool = False
    #: Slight, in an output whose golden runs differed by rounding too.
    may_be_noise: bool = False
    #: The share of differing elements in each of up to 256 equal stretches of the flattened output.
    profile: tuple[float, ...] = ()
    #: The largest relative difference, where it is slight.
    relative: float | None = None
    #: A single whole number of a wrapper's result, which may be meant to vary, as the length of a queue does.
    may_be_gauge: bool = False

    @property
    def depends_on_thread(self) -> bool:
        return self.kind in ("older-thread", "younger-thread")


@dataclass(frozen=True)
class Span:
    """One call as Python saw it, in seconds from the start of the failing call. Includes waiting for the GIL."""

    thread: int
    input: int
    start: float
    end: float
    failed: bool = False


@dataclass(frozen=True)
class DeviceStep:
    """One piece of work that a call sent to the simulated device."""

    #: A kernel, a library's function, or a copy.
    name: str
    #: Stands for it and its numbers; and how many steps its call had sent before.
    identity: int
    position: int
    #: Where it is one of two uses of some memory: who it runs on, as "stream 3", and what it does to which.
    stream: str = ""
    writes: bool = False
    memory: Literal["device", "pinned"] = "device"
    node: str | None = None
    operator: str | None = None
    #: In the user's own code.
    sent_from: Frame | None = None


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
    #: The interleaving that brings it about, and what happens in it.
    schedule: Schedule | None = None
    steps: tuple[ScheduleStep, ...] = ()
    #: In a wrapper: the attributes and buffers through which its calls met.
    shared_state: tuple[str, ...] = ()
    #: The two that nothing orders, the earlier first; or the first that differs from the golden runs'.
    device_steps: tuple[DeviceStep, ...] = ()
    #: Where a sanitizer reported it, or where a wrapper's own code raised, crashed or stood.
    place: Frame | None = None
    #: The process got SIGKILL, which is how the system ends one when memory runs out.
    killed: bool = False
    #: A call asked for more memory than the machine has, by a size that it had read wrongly.
    impossible_size: bool = False

    @classmethod
    def of_crash(cls, status: int) -> Failure:
        """``status`` is a process's exit status, or the negative of a signal."""
        if status == -9:
            message = "the process was killed, most likely because the machine ran out of memory"
            return cls("crash", message, killed=True)
        if status < 0:
            return cls("crash", f"the process died of {signal.Signals(-status).name}")
        return cls("crash", f"the process exited with status {status if status < 256 else hex(status)}")


@dataclass(frozen=True)
class Events:
    """How often each thing happened that could set off a fault. A control has to match every kind."""

    calls: int = 0
    disturbances: int = 0
    sessions: int = 0
    threads: int = 0

    def __add__(self, other: Events) -> Events:
        return Events(*(own + more for own, more in zip(astuple(self), astuple(other))))

    def covers(self, other: Events) -> bool:
        return all(own >= wanted for own, wanted in zip(astuple(self), astuple(other)))


@dataclass(frozen=True)
class Evidence:
    """What happened under one plan."""

    events: Events = Events()
    seconds: float = 0.0
    failures: int = 0
    failure: Failure | None = None
    #: What happened up to the first failure. Later calls are not independent of it: damage can persist.
    events_to_failure: Events | None = None
    seconds_to_failure: float | None = None
    cpu_seconds: float = 0.0
    #: What the calls would have taken one after another, by the golden runs.
    serial_seconds: float = 0.0
    #: Calls and time after each session's first calls, which on a GPU can take a thousand times as long.
    steady_calls: int = 0
    steady_seconds: float = 0.0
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
    exploration: Exploration | None = None
    #: What failed while no task was stopped, and so may be the doing of the watching itself.
    failure_when_watched: Failure | None = None
    #: Each failure came in a copy of the process that no other had touched.
    independent_failures: bool = False
    #: On the simulated device: what it does not model, and pairs of steps that are unordered if a guess is right.
    unmodelled: frozenset[str] = frozenset()
    doubts: frozenset[str] = frozenset()
    #: Pairs that surely were, even in a trial that was set aside or in work that no caller checks.
    unordered: frozenset[str] = frozenset()

    @classmethod
    def of_failure(cls, failure: Failure, events: Events, seconds: float = 0.0) -> Evidence:
        """For a failure that ended the run."""
        return cls(events, seconds, 1, failure, events, seconds)

    @property
    def calls(self) -> int:
        return self.events.calls

    @property
    def exposure(self) -> Events:
        """The events that had an independent chance to fail."""
        return self.events_to_failure or self.events

    @property
    def seconds_exposed(self) -> float:
        return self.seconds if self.seconds_to_failure is None else self.seconds_to_failure


@dataclass(frozen=True)
class GoldenReport:
    """What the golden runs showed."""

    calls: int
    failure: Failure | None = None
    #: Nodes run, by provider, and their operators.
    placement: dict[str, int] = field(default_factory=dict)
    operators: dict[str, tuple[str, ...]] = field(default_factory=dict)
    #: Output name to the relative difference allowed, for the outputs whose golden runs differed by rounding.
    noise: dict[str, float] = field(default_factory=dict)
    #: Feeds of one shape and different data gave different outputs.
    sensitive: bool = True
    #: Why not, where other inputs would not help.
    unseen: str = ""
    #: Repeatable, but further from the single-threaded reference than rounding explains.
    shifted: bool = False
    call_seconds: float = 0.0
    load_seconds: float = 0.0
    #: The tensors that the largest node of a call holds at once.
    call_bytes: int = 0
    #: What the calls use that the simulated device does not model.
    unmodelled: tuple[str, ...] = ()
    #: An output points into an input, and so may not outlive it.
    borrows_inputs: bool = False

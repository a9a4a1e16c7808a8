"""Advice as plain data, which is also its JSON."""

from __future__ import annotations

from dataclasses import dataclass, field

from ortstress.results.records import FORMAT, Environment, Verdict


@dataclass(frozen=True)
class Costs:
    """Memory is PSS above a process that has ORT loaded, after trimming the heap."""

    load_mib: float
    #: None with one session.
    extra_session_mib: float | None
    peak_mib: float
    gpu_mib: float | None
    #: Threads that ORT started, the callers aside.
    os_threads: int
    load_seconds: float
    #: Calls a second: the median of the repeats, and each of them.
    throughput: float
    throughputs: tuple[float, ...]
    p50_ms: float
    p99_ms: float


@dataclass(frozen=True)
class Row:
    name: str
    summary: str
    sessions: int
    #: ``unsupported`` when it was not run; ``reason`` then says why.
    verdict: Verdict
    reason: str
    calls: int = 0
    costs: Costs | None = None
    #: How we know that the setting took effect, or that it did not.
    effect: str = ""
    only_c_api: bool = False


@dataclass(frozen=True)
class Recommendation:
    #: None when nothing is both safe and within the goals.
    arrangement: str | None
    text: str
    #: Those whose throughput cannot be told from the fastest's.
    ties: tuple[str, ...] = ()
    python: str | None = None
    cpp: str | None = None


@dataclass(frozen=True)
class ModelAdvice:
    """For one model, or for several in one process."""

    name: str
    ep: str
    recommendation: Recommendation
    explanations: tuple[str, ...] = ()
    inputs: tuple[str, ...] = ()
    arrangements: tuple[Row, ...] = ()


@dataclass(frozen=True)
class Goals:
    memory_limit_mib: float | None = None
    p99_ms: float | None = None


@dataclass(frozen=True, kw_only=True)
class Advice:
    format: int = FORMAT
    environment: Environment
    seed: int
    threads: int
    goals: Goals
    models: list[ModelAdvice] = field(default_factory=list)
    #: The path of the HTML page.
    page: str | None = None

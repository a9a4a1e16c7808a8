"""What the harness can ask of a worker. Each request names the type of its reply."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, Literal, TypeVar, Union

from ortstress.protocol.evidence import Events, Evidence, GoldenReport
from ortstress.protocol.plan import Feeds, Plan, SessionSpec
from ortstress.protocol.replies import Accepted, Installation, Refused, Signature, Surveyed
from ortstress.protocol.schedules import Exploration

#: The newest that Python 3.9 reads. Pickle is safe here: only the harness that started a worker holds its pipes.
PICKLE_PROTOCOL = 5

Reply = TypeVar("Reply")


class Request(Generic[Reply]):
    def sessions(self) -> tuple[SessionSpec, ...]:
        """Those that answering it opens."""
        return ()

    def worker_environment(self) -> dict[str, str]:
        return {name: value for spec in self.sessions() for name, value in spec.environment.items()}

    @property
    def leaves_worker_untouched(self) -> bool:
        """It is answered in a copy of the worker."""
        return False


@dataclass(frozen=True)
class Inspect(Request[Installation]):
    """Report this interpreter's ORT."""

    plugin_libraries: tuple[str, ...] = ()
    plugin_modules: tuple[str, ...] = ()


@dataclass(frozen=True)
class ListSchemas(Request[tuple[dict[str, Any], ...]]):
    """Report every version of every operator, in the fields that ``ortstress_models.kernels.registry`` reads."""


@dataclass(frozen=True)
class ListKernels(Request[tuple[dict[str, Any], ...]]):
    """Asked on its own, as ORT segfaults when it lists a provider whose library cannot load."""

    #: With a simulated device, the CUDA provider's can.
    session: SessionSpec | None = None

    def sessions(self) -> tuple[SessionSpec, ...]:
        return (self.session,) if self.session else ()


@dataclass(frozen=True)
class FindKeys(Request[tuple[str, ...]]):
    """Report which of these option keys occur nowhere in ORT's libraries, nor in the given ones."""

    keys: tuple[str, ...]
    libraries: tuple[str, ...] = ()


@dataclass(frozen=True)
class _OnOneSession(Request[Reply]):
    session: SessionSpec

    def sessions(self) -> tuple[SessionSpec, ...]:
        return (self.session,)


@dataclass(frozen=True)
class Describe(_OnOneSession[Union[Signature, Refused]]):
    """Load a model and report its signature."""


@dataclass(frozen=True)
class Try(_OnOneSession[Union[Accepted, Refused]]):
    """Make one call on one thread, to learn whether the model accepts a feed."""

    feed: str
    in_place: dict[str, str] = field(default_factory=dict)
    #: Where to save the outputs, by name, if they are wanted.
    save_outputs: str | None = None
    #: Outputs that are a scatter's indices, and the axis along which none may repeat; None for whole rows.
    distinct: dict[str, int | None] = field(default_factory=dict)
    #: Give up on it as soon as on any call that is known to be quick.
    bounded: bool = False


@dataclass(frozen=True)
class Survey(_OnOneSession[Union[Surveyed, Refused]]):
    """Send each feed once under the profiler, to learn which nodes run, and where."""

    feeds: tuple[str, ...]
    in_place: dict[str, str] = field(default_factory=dict)
    #: Chooses the bytes that fresh memory holds, where the C library can fill it.
    filling: int = 1


@dataclass(frozen=True)
class MakeGoldenRuns(_OnOneSession[GoldenReport]):
    feeds: Feeds
    #: Where to save the expected outputs.
    expected: str
    seed: int
    seconds: float
    #: The largest relative difference in a float32 output that rounding can explain on this provider.
    rounding: float
    #: The expected outputs of the same session without ORT's own threads, when this one has them.
    reference: str | None = None


@dataclass(frozen=True)
class Prove(_OnOneSession[bool]):
    """Show that a setting took effect, by an experiment that only then can end as it does."""

    feed: str
    claim: Literal["capped-allocator", "no-arena", "reads-shared-memory"]


class SubjectSpec:
    """What a worker needs to make a subject."""

    #: The subject's class, as ``module:name``.
    maker: ClassVar[str]

    def worker_environment(self) -> dict[str, str]:
        return {}


@dataclass(frozen=True)
class Model(SubjectSpec):
    """The subject is the plan's session."""

    maker = "ortstress.worker.subjects.session.subject:SessionSubject"

    feeds: Feeds
    #: The file of expected outputs.
    expected: str
    #: ``expected`` comes from another configuration, so allow whatever rounding could explain.
    loose: bool = False
    #: The compiled loop, for the plans that call through it.
    library: str | None = None
    #: Two small models and their feed, which show what ORT does in a call of any model.
    probe: tuple[str, str, str] | None = None
    #: The variables that preload the explorer's library.
    preloading: dict[str, str] = field(default_factory=dict)

    def worker_environment(self) -> dict[str, str]:
        return self.preloading


@dataclass(frozen=True)
class Experiment(Request[Evidence]):
    """Carry out a plan until ``seconds`` have passed, ``enough`` has happened, or something fails."""

    subject: SubjectSpec
    plan: Plan
    seed: int
    seconds: float
    enough: Events | None = None
    #: Record the first calls with ORT's profiler, to measure their overlap.
    profile: bool = False
    #: Keep going this long after the first failure, to measure its rate. With 0 a schedule is not repeated.
    linger: float = 0.0
    #: What earlier slices have explored, which need not be tried again.
    explored: Exploration | None = None

    def sessions(self) -> tuple[SessionSpec, ...]:
        return (self.plan.session,)

    def worker_environment(self) -> dict[str, str]:
        return {**super().worker_environment(), **self.subject.worker_environment()}

    @property
    def leaves_worker_untouched(self) -> bool:
        return isinstance(self.subject, Model) and self.plan.scenario.detector.protects_pages


@dataclass(frozen=True)
class Measure(Request[tuple[Evidence, ...]]):
    """Hammer all of these at once, time every call, and pause where memory matters for the harness to read it."""

    experiments: tuple[Experiment, ...]

    def sessions(self) -> tuple[SessionSpec, ...]:
        return tuple(one.plan.session for one in self.experiments)

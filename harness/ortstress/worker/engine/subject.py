"""What the engine needs of whatever it tests. Three methods are enough, and the others have defaults."""

from __future__ import annotations

import contextlib
import functools
import random
import threading
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from ortstress.protocol.evidence import Evidence, Failure
from ortstress.protocol.requests import Experiment
from ortstress.protocol.schedules import Exploration
from ortstress.worker.engine import strides
from ortstress.worker.engine.callers import CallerThread, PythonStride, Step
from ortstress.worker.heartbeat import Heartbeat
from ortstress.worker.scheduling.scheduler import Scheduler

Disturbance = Callable[[], object]


class Stride(Protocol):
    """Some calls of one thread, ready to be made and checked."""

    def __call__(self) -> None: ...
    def __len__(self) -> int: ...


@dataclass(frozen=True)
class Timing:
    """What the golden runs took: the quickest call of each input, the slowest of all, and opening an instance."""

    seconds: Sequence[float]
    slowest_call: float
    load_seconds: float


class SubjectError(Exception):
    """The subject raised outside a checked call: as an instance was opened, say."""


@contextlib.contextmanager
def blaming_the_subject() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise SubjectError(str(error) or type(error).__name__) from None


class Subject(ABC):
    """Made for one experiment. Inputs are known by their numbers."""

    #: By number: each input that the plan sends, and how its result is checked.
    steps: dict[int, Step]
    timing: Timing
    #: Its strides are made and checked by compiled code, and can be longer.
    has_a_native_loop = False
    #: Instances may be opened by several threads at once.
    opens_side_by_side = True

    def __init__(self, asked: Experiment, heartbeat: Heartbeat) -> None:
        self.asked, self.heartbeat, self.rng = asked, heartbeat, random.Random(asked.seed)

    @abstractmethod
    def open(self, number: int, *, profile: bool) -> Any:
        """A fresh instance, the ``number``-th of those that are used together."""

    @abstractmethod
    def call(self, instances: Sequence[Any], thread: int) -> Callable[[Any], Any]:
        """How this thread sends an input. It is asked for on that thread."""

    @abstractmethod
    def explain(self, number: int, outcome: Any) -> Failure:
        """Compares a result that failed its check, or an exception, with the golden runs."""

    def exploring(self, search: Callable[[Scheduler], Evidence]) -> Evidence:
        """Gives the search a scheduler for this subject's tasks."""
        return Evidence(exploration=Exploration(obstacle="its calls cannot be stopped"))

    @contextlib.contextmanager
    def hammering(self) -> Iterator[None]:
        yield

    @property
    def is_short_lived(self) -> bool:
        """Each round of the hammer meets fresh instances."""
        return self.asked.plan.scenario.age != "warm"

    def shares(self, threads: int) -> list[list[int]]:
        """The inputs that each thread draws from."""
        return strides.share_out(list(self.steps), threads)

    def first_inputs(self, round_number: int, threads: int) -> list[list[int]]:
        """All that each thread sends to short-lived instances, in order."""
        return self.shares(threads)

    def instances_in_a_round(self) -> int:
        """How many sets of short-lived instances a round's threads go through."""
        return 1

    def profiled_calls(self) -> int:
        """How many calls each thread makes before the overlap is read."""
        return 0

    def output_bytes(self, number: int) -> int:
        return 0

    def lock(self) -> contextlib.AbstractContextManager[Any]:
        """For the plans that hold one around each call."""
        return threading.Lock()

    def strider(self, instances: Sequence[Any], caller: CallerThread) -> Callable[[list[Step]], Stride]:
        return functools.partial(PythonStride, caller, self.call(instances, caller.thread))

    def prepare(self, instances: Sequence[Any]) -> None:
        """Before the threads are let at fresh instances."""
        for thread in range(len(instances)) if self.asked.plan.warm_up else ():
            for step in self.steps.values():
                self.call(instances, thread)(step.input)
                self.heartbeat.step()

    def disturbance(self, instances: Sequence[Any]) -> Disturbance | None:
        return None

    def review(self, *, has_failed: bool) -> Failure | None:
        """Between rounds, for what no single call shows."""
        return None

    def overlap(self, instances: Sequence[Any]) -> Counter[str]:
        """What a profiler has seen of it in these instances' first calls, by the fields of ``Evidence``."""
        return Counter()

    def counted_overlap(self) -> Counter[str]:
        """The same for all calls, where the subject can count it as they are made."""
        return Counter()

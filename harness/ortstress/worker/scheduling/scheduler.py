"""What the explorer asks of a scheduler, whatever its tasks are, and what a strategy gives it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

from ortstress.protocol.evidence import Failure
from ortstress.protocol.schedules import Frame, Schedule, Unwatched


@dataclass(frozen=True)
class Batch:
    """Some schedules to try, the likeliest first, and what was learned in planning them."""

    schedules: Sequence[Schedule] = ()
    #: They count among the switch points from now on, and come again in a later batch.
    later: Sequence[Schedule] = ()
    #: How far the strategy has got with planning, from 0 to 1.
    progress: float = 0.0
    #: They stop in the subject's bookkeeping, and depend so little on what came before that they can share a process.
    is_routine: bool = False
    #: They were drawn at random from too many to try.
    is_a_sample: bool = False
    unwatched: frozenset[Unwatched] = frozenset()
    suspects: frozenset[tuple[Frame, ...]] = frozenset()


#: Chooses schedules from the plain data that it is shown of some calls. Each batch is tried before it goes on.
Strategy = Callable[[], Iterator[Batch]]


@dataclass(frozen=True)
class Attempt:
    schedule: Schedule
    #: The first stop was come to.
    reached: bool
    failure: Failure | None = None
    #: A task waited by some means that the scheduler cannot see into, and from then on they all ran freely.
    took_luck: bool = False
    suspects: frozenset[tuple[Frame, ...]] = frozenset()


class CannotWatchError(Exception):
    """Nothing that a stop brought about would prove anything here. ``failure`` came with no task stopped."""

    def __init__(self, obstacle: str, failure: Failure | None = None) -> None:
        super().__init__(obstacle)
        self.failure = failure


class FailedError(Exception):
    """Something failed while a strategy only watched, and the failure is the subject's own."""

    def __init__(self, attempt: Attempt) -> None:
        self.attempt = attempt


class Scheduler(Protocol):
    @property
    def calls(self) -> int:
        """All that it has made."""

    def strategies(self) -> Sequence[Strategy]: ...

    def attempt(self, schedules: Sequence[Schedule], *, is_routine: bool = False) -> list[Attempt]:
        """Follows one or more of them, from the front."""

    def repeat(self, schedule: Schedule, most: int) -> list[Attempt]:
        """At least once, and each time on instances that nothing else has touched. Empty where that cannot be done."""

    def explained(self, attempt: Attempt) -> Failure:
        """Its failure with the steps that led to it, under this schedule or a plainer one."""

    def fitted(self, schedule: Schedule) -> Schedule | None:
        """One that failed under another plan, as this plan would follow it."""

    def one_at_a_time(self, workload: Schedule | None, number: int) -> Failure | None:
        """The ``number``-th round of a control: the same calls in some orders, with no stops."""

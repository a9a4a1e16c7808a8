"""Chosen interleavings of some tasks, and what came of trying them."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal

#: What was not watched: events past a limit, the rest of a call that started a process, work that a call left to a
#: thread which cannot be stopped, most accesses of a long loop, system calls where Linux cannot report them, and a
#: parallel loop when the call comes to it again. In Python code: the lines of large libraries at which no conflict was
#: seen, their objects past a limit, background work on a timer, and what only a long history brings about.
Unwatched = Literal[
    "limit",
    "fork",
    "other-threads",
    "long-loops",
    "system-calls",
    "repeated-loops",
    "library-lines",
    "library-state",
    "timers",
    "long-histories",
]
#: As in ``interleave.h``.
MOST_CALLS, MOST_CHOICES = 8, 16


@dataclass(frozen=True)
class Stop:
    """A switch point: a moment in a task at which another can get in."""

    #: An update is one instruction that loads and stores, and is stopped in between. A wait is wherever the task
    #: first blocks. The last five are in Python code: at a line, at a call of ORT, when the call has returned, inside
    #: a line, and as a coroutine goes on.
    kind: Literal["read", "write", "update", "lock", "unlock", "wait", "line", "run", "return", "access", "await"]
    #: Just after the event, or else just before it.
    after: bool
    #: Stands for a call stack, in one build of ORT; or for a line of Python.
    place: int
    #: How many events of this kind the task has had there before.
    nth: int


@dataclass(frozen=True)
class Call:
    """A task: one input is sent to one of the subject's instances, such as a session, on a thread of its own."""

    input: int
    instance: int = 0
    #: It first makes an instance of its own. ORT's threads pack the weights then.
    opens: bool = False


@dataclass(frozen=True)
class Choice:
    """This task runs until its stop, or to its end. While it waits for another task, that one runs."""

    #: The position of a call. The next number stands for the helpers, which are the subject's own threads.
    task: int
    until: Stop | None = None


@dataclass(frozen=True)
class Schedule:
    """When the choices have run out, the calls end in their order. One with no choices is called a workload."""

    #: The inputs that every instance has been sent before.
    history: tuple[int, ...]
    calls: tuple[Call, ...]
    choices: tuple[Choice, ...] = ()
    #: Which of the subject's timers runs out after the history, from 1 for the longest. The helpers are what it wakes.
    timer: int = 0

    @classmethod
    def of_two(cls, history: Iterable[int], first: int, second: int, *, apart: bool = False) -> Schedule:
        return cls(tuple(history), (Call(first), Call(second, int(apart))))

    @property
    def inputs(self) -> tuple[int, ...]:
        return (*self.history, *(call.input for call in self.calls))

    @property
    def instances(self) -> int:
        return 1 + max(call.instance for call in self.calls)

    @property
    def helpers(self) -> int:
        return len(self.calls)

    @property
    def stops(self) -> tuple[Stop, ...]:
        return tuple(choice.until for choice in self.choices if choice.until)

    @property
    def stops_a_helper(self) -> bool:
        return any(choice.task == self.helpers for choice in self.choices)

    @property
    def can_be_played(self) -> bool:
        """For one that comes from a file."""
        fits = 0 < len(self.calls) <= MOST_CALLS and 0 < len(self.choices) <= MOST_CHOICES
        tasks_exist = all(0 <= choice.task <= self.helpers for choice in self.choices)
        return fits and tasks_exist and all(call.instance in (0, 1) for call in self.calls)

    @property
    def workload(self) -> Schedule:
        return replace(self, choices=())

    def stopped_at(self, *stops: Stop) -> Schedule:
        """Each call in turn runs to its stop, and those without one to their ends."""
        unstopped = map(Choice, range(len(stops), len(self.calls)))
        return replace(self, choices=(*map(Choice, range(len(stops)), stops), *unstopped))

    def alone(self, task: int) -> Schedule:
        return Schedule(self.history, (self.calls[task],), (Choice(0),))

    def without_last_call(self) -> Schedule:
        choices = tuple(choice for choice in self.choices if choice.task < len(self.calls) - 1)
        return Schedule(self.history, self.calls[:-1], choices)

    def in_order(self, tasks: Iterable[int]) -> Schedule:
        return replace(self, choices=tuple(map(Choice, tasks)))


@dataclass(frozen=True)
class Frame:
    library: str
    offset: int
    #: Where the library has symbols.
    function: str | None = None
    line: str | None = None


@dataclass(frozen=True)
class ScheduleStep:
    #: The task, as a choice names it.
    call: int
    action: str
    #: Innermost first.
    frames: tuple[Frame, ...] = ()
    #: This is where the race is.
    is_the_cause: bool = False


@dataclass(frozen=True)
class Exploration:
    planned: frozenset[Schedule] = frozenset()
    tried: frozenset[Schedule] = frozenset()
    #: Schedules whose stop the task did not come to again.
    missed: frozenset[Schedule] = frozenset()
    #: Those that were drawn at random, and passed. They add no switch points.
    sampled: frozenset[Schedule] = frozenset()
    #: How far the strategies have got with planning, from 0 to 1.
    progress: float = 0.0
    unwatched: frozenset[Unwatched] = frozenset()
    #: Where two calls wrote one address with no lock in common, and both were still right.
    suspects: frozenset[tuple[Frame, ...]] = frozenset()
    #: The time that went to trials; and to opening instances and watching calls, which each slice does anew.
    trying_seconds: float = 0.0
    watching_seconds: float = 0.0
    #: Why calls cannot be watched here.
    obstacle: str | None = None

    @property
    def pending(self) -> frozenset[Schedule]:
        return self.planned - self.tried - self.missed

    @property
    def finished(self) -> bool:
        """More time would add nothing."""
        return self.obstacle is not None or (self.progress == 1 and not self.pending)

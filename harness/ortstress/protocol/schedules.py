"""Chosen interleavings of two calls, and what came of trying them."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Stop:
    """A switch point: a moment in a call at which another can get in."""

    #: The last three are in a wrapper's Python code: at a line, at a call of ORT, and when the wrapper has returned.
    kind: Literal["read", "write", "lock", "unlock", "line", "run", "return"]
    #: Just after the event, or else just before it.
    after: bool
    #: Stands for a call stack, in one build of ORT; or for a line of Python.
    place: int
    #: How many events of this kind the call has had there before.
    nth: int


@dataclass(frozen=True)
class Schedule:
    """The first call runs to its stop, the second to its own or to its end, and then each to its end."""

    #: The feeds that the sessions have been sent before.
    history: tuple[int, ...]
    first: int
    second: int
    #: The second call is made on a session of its own.
    own_session: bool
    stops: tuple[Stop, ...] = ()

    @property
    def feeds(self) -> tuple[int, ...]:
        return (*self.history, self.first, self.second)


@dataclass(frozen=True)
class Frame:
    library: str
    offset: int
    #: Where the library has symbols.
    function: str | None = None
    line: str | None = None


@dataclass(frozen=True)
class ScheduleStep:
    #: 0 for the first call, 1 for the second.
    call: int
    action: str
    #: Innermost first.
    frames: tuple[Frame, ...] = ()


@dataclass(frozen=True)
class Exploration:
    planned: frozenset[Schedule] = frozenset()
    tried: frozenset[Schedule] = frozenset()
    #: Schedules whose stop the call did not come to again.
    missed: frozenset[Schedule] = frozenset()
    #: Those that stop in ORT's bookkeeping, and need no process to themselves.
    routine: frozenset[Schedule] = frozenset()
    #: Pieces of code that were seen to meet, each with the scene in which that is tried.
    meetings: frozenset[tuple[Hashable, Hashable]] = frozenset()
    #: The histories after which calls were watched, of how many; and whether each was watched to its end.
    watched: frozenset[tuple[int, ...]] = frozenset()
    histories: int = 0
    whole: bool = True
    #: Where two calls wrote one address with no lock in common, and both were still right.
    suspects: frozenset[tuple[Frame, ...]] = frozenset()
    #: The time that went to trials, and not to opening sessions and watching calls.
    trying_seconds: float = 0.0
    #: Why calls cannot be watched here.
    obstacle: str | None = None

    @property
    def pending(self) -> frozenset[Schedule]:
        return self.planned - self.tried - self.missed

    @property
    def finished(self) -> bool:
        """More time would add nothing."""
        return self.obstacle is not None or (len(self.watched) == self.histories and not self.pending)

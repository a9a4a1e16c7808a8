"""What one call does when it is alone: its switch points, and what it writes between them."""

from __future__ import annotations

import sys
import threading
from dataclasses import dataclass, field, replace
from time import thread_time
from types import FrameType
from typing import Any

from ortstress.protocol.schedules import Frame, Stop
from ortstress.worker.scheduling.python.places import (
    is_a_librarys,
    is_a_with_statement,
    is_own,
    is_users,
    library_of,
    names_in_line,
    stack_of,
    users_frame,
    where,
)
from ortstress.worker.scheduling.python.shared_state import SharedState
from ortstress.worker.scheduling.python.tracing import Tracer
from ortstress.worker.scheduling.python.world import current

#: Looking at all shared state after each line may take this long in a call, in the user's own lines and again in
#: their libraries'. Then only what has changed is looked at.
_LOOKING_SECONDS = 0.05
#: After so many stops in a call, only what a library's line names is looked at behind it.
_MANY_STOPS = 2000


@dataclass(frozen=True)
class Write:
    #: Such as ``self.buffer``.
    what: str
    place: Frame
    #: The position in the trace of the first switch point after it.
    next_point: int
    #: One step that the interpreter or a lock on the same line guards, such as an append.
    is_atomic: bool = False
    #: To the elements of an array, which are likelier to be a call's data than a counter or a queue is.
    is_buffer: bool = False


@dataclass
class Trace:
    stops: list[Stop] = field(default_factory=list)
    places: list[Frame | None] = field(default_factory=list)
    writes: list[Write] = field(default_factory=list)
    #: A write was noticed late, and so has the wrong line. In the next trace it is watched for.
    is_rough: bool = False
    #: Part of its work was done by something that cannot be stopped.
    escapes: bool = False
    #: Part of it was done by other threads or by coroutines.
    is_spread: bool = False
    #: The positions of the stops at which it holds up the event loop, and with that every other call's coroutines.
    on_the_loop: set[int] = field(default_factory=set)
    #: The libraries that called the user's own code.
    frameworks: set[str] = field(default_factory=set)
    #: What it wrote through an object of theirs that the user's code has imported.
    lent: set[str] = field(default_factory=set)
    #: By the place of a stop: the names in its line.
    names: dict[int, set[str]] = field(default_factory=dict)
    #: What it wrote is not all as it was once it has returned, so that a later call may find it.
    leaves_a_change: bool = False
    #: It can reach more objects than were looked at.
    has_unseen_state: bool = False

    def adopt_writes_of(self, other: Trace) -> None:
        """A line that wrote there did so here too, if only the value that was there already."""
        positions, own = (
            {stop: at for at, stop in enumerate(self.stops)},
            {(one.what, one.place) for one in self.writes},
        )
        for write in other.writes:
            at = positions.get(other.stops[write.next_point])
            is_same_way = at and write.next_point and self.stops[at - 1] == other.stops[write.next_point - 1]
            if at and is_same_way and (write.what, write.place) not in own:
                self.writes.append(replace(write, next_point=at))


class Watcher(Tracer):
    def __init__(self, state: SharedState) -> None:
        super().__init__()
        self._state, self._last_line = state, (Frame("", 0), False)
        #: The time that has gone to it after own lines, and after those of libraries.
        self._looking = [0.0, 0.0]
        #: By thread: the line that it is in, and whether that is a ``with``.
        self._lines: dict[int, tuple[Frame, bool]] = {}
        self._places: dict[int, tuple[Frame, bool]] = {}
        self._names: dict[Frame, set[str]] = {}
        self.trace = Trace()

    @property
    def _line(self) -> tuple[Frame, bool]:
        return self._lines.get(threading.get_ident(), self._last_line)

    def at(self, stop: Stop, frame: FrameType | None) -> None:
        trace, thread = self.trace, threading.get_ident()
        self._look(everywhere=stop.kind in ("run", "return"))
        if frame and stop.place not in self._places:
            self._places[stop.place] = where(users_frame(frame)), is_a_with_statement(frame)
            trace.names[stop.place] = self._names[self._places[stop.place][0]] = names_in_line(frame)
        if frame:
            self._lines[thread] = self._last_line = self._places[stop.place]
        if (strand := current()) and thread == strand.world.loop_thread and stop.kind != "await":
            trace.on_the_loop.add(len(trace.stops))
        trace.is_spread |= len(self._lines) > 1 or stop.kind == "await"
        trace.has_unseen_state |= self._state.is_full
        trace.stops.append(stop)
        trace.places.append(self._places[stop.place][0] if frame else None)
        if stop.kind == "return":  # A framework keeps books on every request in its globals.
            trace.writes = [one for one in trace.writes if self._state.library_with(one.what) not in trace.frameworks]
            trace.lent = {one.what for one in trace.writes if self._state.is_lent_by(one.what, trace.frameworks)}
            left = (one for one in self._state.left_changed() if self._state.library_with(one) not in trace.frameworks)
            trace.leaves_a_change |= bool(trace.writes) and any(True for _ in left)

    def entered(self, frame: FrameType) -> None:
        self._state.add_globals(frame.f_globals, library_of(frame.f_code.co_filename))
        self._lines.setdefault(threading.get_ident(), (where(frame), False))
        if is_own(frame.f_code.co_filename) and frame.f_back and not is_own(frame.f_back.f_code.co_filename):
            self.trace.frameworks.update(filter(None, (library_of(one.f_code.co_filename) for one in stack_of(frame))))

    def left(self, frame: FrameType) -> None:
        self._look(everywhere=False)
        if frame.f_back and is_users((caller := users_frame(frame.f_back)).f_code.co_filename):
            self._lines[threading.get_ident()] = where(caller), False  # The rest of its line is still to come.

    def pausing(self) -> None:
        if threading.get_ident() in self._lines:
            self._look(everywhere=False)

    def binding(self, binding: Any) -> None:
        if path := self._state.path_of(binding):
            self.trace.writes.append(Write(path, self._line[0], len(self.trace.stops)))
            self.trace.leaves_a_change = True

    def _look(self, *, everywhere: bool) -> None:
        start, tracing, (line, is_with) = thread_time(), sys.gettrace(), self._line
        sys.settrace(None)  # Looking may run the user's code, such as a property.
        has_time = self._looking[is_a_librarys(line)] < _LOOKING_SECONDS
        is_hurried = len(self.trace.stops) > _MANY_STOPS and is_a_librarys(line)
        written = self._state.changes(everywhere=has_time, names=self._names.get(line, ()) if is_hurried else None)
        if everywhere and not has_time and (late := self._state.changes(everywhere=True)):
            written, self.trace.is_rough = written + late, True
        sys.settrace(tracing)
        for what in written:
            is_atomic, is_buffer = self._state.is_a_container(what) or is_with, self._state.is_a_buffer(what)
            self.trace.writes.append(Write(what, line, len(self.trace.stops), is_atomic, is_buffer))
        seconds = thread_time() - start
        self._looking[is_a_librarys(line)] += seconds
        if strand := current():
            strand.world.stalls.excused += seconds

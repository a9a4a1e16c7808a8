"""Following one thread's call from line to line, and around its calls into ORT."""

from __future__ import annotations

import sys
import threading
import time
import zlib
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from types import FrameType
from typing import Any, Literal

from ortstress.protocol.schedules import Frame, Stop
from ortstress.worker.ort import own_faults
from ortstress.worker.ort.hooks import Listener, Run, listening
from ortstress.worker.scheduling.python.places import is_a_with_statement, is_users, users_frame, where
from ortstress.worker.scheduling.python.shared_state import SharedState

#: The caller has the result, and has not read it yet.
RETURNED = Stop("return", True, 0, 0)
#: ORT's own Python code is one step, but for this method, which leaves a session without its inside for a while.
_ORT_REBUILDS = "_reset_session"
#: Looking at all shared state after each line may take this long in a call. Then only what has changed is looked at.
_LOOKING_SECONDS = 0.05


class Tracer(Listener):
    """Subclasses say what happens at each switch point."""

    def __init__(self) -> None:
        self._visits: Counter[tuple[object, ...]] = Counter()
        self._thread = 0
        #: Our own code raised, and the rest of the call was not followed.
        self.broke = False

    def at(self, stop: Stop, frame: FrameType | None) -> None:
        raise NotImplementedError

    def entered(self, frame: FrameType) -> None:
        pass

    def left(self, frame: FrameType) -> None:
        pass

    def follow(self, call: Callable[[], Any]) -> Any:
        self._thread = threading.get_ident()
        with listening(self):
            sys.settrace(self._on_call)
            try:
                result = call()
            finally:
                sys.settrace(None)
        if not self.broke:
            self._safely(self.at, RETURNED, None)
        return result

    def stop_following(self) -> None:
        self._thread = 0
        sys.settrace(None)

    def running(self, run: Run) -> None:
        self._safely(self._reach, "run", users_frame(sys._getframe()), False)

    def returned(self) -> None:
        self._safely(self._reach, "run", users_frame(sys._getframe()), True)

    def _safely(self, step: Callable[..., None], *arguments: Any) -> None:
        """What a trace function raises comes out of the user's line."""
        try:
            step(*arguments)
        except Exception:
            self.broke = True
            self.stop_following()
            own_faults.report("following a call line by line")

    def _on_call(self, frame: FrameType, *_: object) -> Any:
        code = frame.f_code
        if code.co_name == "<module>" or not (is_users(code.co_filename) or code.co_name == _ORT_REBUILDS):
            return None
        self._safely(self.entered, frame)
        return self._on_event

    def _on_event(self, frame: FrameType, event: str, _: object) -> Any:
        if event == "line":
            self._safely(self._reach, "line", frame, False)
        elif event == "return":
            self._safely(self.left, frame)
        return self._on_event

    def _reach(self, kind: Literal["line", "run"], frame: FrameType, after: bool) -> None:
        if threading.get_ident() == self._thread:
            key = kind, after, frame.f_code.co_filename, frame.f_lineno
            self._visits[key] += 1
            self.at(Stop(kind, after, zlib.crc32(repr(key[2:]).encode()), self._visits[key] - 1), frame)


@dataclass(frozen=True)
class Write:
    #: Such as ``self.buffer``.
    what: str
    place: Frame
    #: The position in the trace of the first switch point after it.
    next_point: int
    #: One step that the interpreter or a lock on the same line guards, such as an append.
    is_atomic: bool = False


@dataclass
class Trace:
    stops: list[Stop] = field(default_factory=list)
    places: list[Frame | None] = field(default_factory=list)
    writes: list[Write] = field(default_factory=list)
    #: A write was noticed late, and so has the wrong line. In the next trace it is watched for.
    is_rough: bool = False
    #: Another thread ran ORT for it, and cannot be stopped.
    leaves_its_thread: bool = False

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
    """Records a call's switch points, and what it writes between them."""

    def __init__(self, state: SharedState) -> None:
        super().__init__()
        self._state, self._looking, self._line = state, 0.0, Frame("", 0)
        self._places: dict[int, Frame] = {}
        self._is_with = False
        self.trace = Trace()

    def running(self, run: Run) -> None:
        self.trace.leaves_its_thread |= run.is_async or threading.get_ident() != self._thread
        super().running(run)

    def at(self, stop: Stop, frame: FrameType | None) -> None:
        self._look(everywhere=stop.kind != "line")
        if frame and stop.place not in self._places:
            self._places[stop.place] = where(users_frame(frame))
        self._line = self._places.get(stop.place, self._line)
        self._is_with = frame is not None and is_a_with_statement(frame)
        self.trace.stops.append(stop)
        self.trace.places.append(self._places.get(stop.place))

    def entered(self, frame: FrameType) -> None:
        self._state.add_globals(frame.f_globals)

    def left(self, frame: FrameType) -> None:
        self._look(everywhere=False)
        if frame.f_back and is_users((caller := users_frame(frame.f_back)).f_code.co_filename):
            self._line = where(caller)  # The rest of its line is still to come.

    def using(self, binding: Any, *, writes: bool) -> None:
        if writes and threading.get_ident() == self._thread and (path := self._state.path_of(binding)):
            self.trace.writes.append(Write(path, self._line, len(self.trace.stops)))

    def _look(self, *, everywhere: bool) -> None:
        start, tracing = time.perf_counter(), sys.gettrace()
        sys.settrace(None)  # Looking may run the user's code, such as a property.
        has_time = self._looking < _LOOKING_SECONDS
        written = self._state.changes(everywhere=has_time)
        if everywhere and not has_time and (late := self._state.changes(everywhere=True)):
            written, self.trace.is_rough = written + late, True
        sys.settrace(tracing)
        self.trace.writes += [
            Write(what, self._line, len(self.trace.stops), self._state.is_a_container(what) or self._is_with)
            for what in written
        ]
        self._looking += time.perf_counter() - start


class Pathfinder(Tracer):
    """Records only where a call goes."""

    def __init__(self) -> None:
        super().__init__()
        self.places: set[int] = set()

    def at(self, stop: Stop, frame: FrameType | None) -> None:
        self.places.add(stop.place)


class SlowTracer(Tracer):
    """Makes a call slow all along, which shows the parts of its result that are timings."""

    def __init__(self, pause: float, most_seconds: float) -> None:
        super().__init__()
        self._pause, self._left = pause, most_seconds

    def at(self, stop: Stop, frame: FrameType | None) -> None:
        # Each pause takes a share of what is left, so that late lines get one too.
        pause = self._pause if stop.kind == "run" else min(self._pause, self._left / 20)
        if not stop.nth and pause > 1e-4:
            time.sleep(pause)
            self._left -= pause * (stop.kind == "line")

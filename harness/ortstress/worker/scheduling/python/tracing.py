"""Following calls from line to line, and around their calls into ORT."""

from __future__ import annotations

import functools
import sys
import threading
import time
import zlib
from collections import Counter
from collections.abc import Callable
from types import FrameType
from typing import Any, Literal

from ortstress.protocol.schedules import Stop
from ortstress.worker.ort import own_faults
from ortstress.worker.ort.hooks import Listener, Run, listening
from ortstress.worker.scheduling.python.accesses import inner_stops
from ortstress.worker.scheduling.python.places import is_own, is_users, stack_of, users_frame

#: The caller has the result, and has not read it yet.
RETURNED = Stop("return", True, 0, 0)
#: ORT's own Python code is one step, but for this method, which leaves a session without its inside for a while.
_ORT_REBUILDS = "_reset_session"


class Tracer:
    """Subclasses say what happens at each switch point of one call."""

    def __init__(self) -> None:
        self._visits: Counter[tuple[object, ...]] = Counter()
        #: Our own code raised, and the rest of the call was not followed.
        self.broke = False

    def at(self, stop: Stop, frame: FrameType | None) -> None:
        raise NotImplementedError

    def entered(self, frame: FrameType) -> None:
        pass

    def left(self, frame: FrameType) -> None:
        pass

    def pausing(self) -> None:
        """This thread is about to let another run."""

    def binding(self, binding: Any) -> None:
        """An IOBinding is about to be changed."""

    def follow(self, call: Callable[[], Any]) -> Any:
        """On this thread only."""
        with listening(follower := _OneThread(self)):
            follower.trace_this_thread(True)
            try:
                result = call()
            finally:
                follower.trace_this_thread(False)
        self.has_returned()
        return result

    def has_returned(self) -> None:
        self.safely(self.at, RETURNED, None)

    def safely(self, step: Callable[..., None], *arguments: Any) -> None:
        """What a trace function raises comes out of the user's line."""
        try:
            if not self.broke:
                step(*arguments)
        except Exception:
            self.broke = True
            own_faults.report("following a call line by line")

    def reach(self, kind: Literal["line", "access", "await", "run"], frame: FrameType, after: bool = False) -> None:
        key = kind, after, frame.f_code.co_filename, frame.f_lineno
        self._visits[key] += 1
        self.at(Stop(kind, after, _number_of(*key[2:]), self._visits[key] - 1), frame)


@functools.cache
def _number_of(file: str, line: int) -> int:
    return zlib.crc32(repr((file, line)).encode())


def stop_tracing() -> None:
    """Python 3.12 crashes if a frame asks for its instructions on a thread that has no trace function."""
    if sys.gettrace():
        for frame in stack_of(sys._getframe()):
            frame.f_trace_opcodes = False
        sys.settrace(None)


# Python 3.12 reports instructions only if some frame had asked for them before tracing began.
sys._getframe().f_trace_opcodes = True
sys._getframe().f_trace_opcodes = False


class Follower(Listener):
    """Passes what a thread does to the tracer of the call that it works for."""

    #: Of the event loop that all calls share.
    loop_thread: int | None = None

    def tracer_here(self) -> Tracer | None:
        raise NotImplementedError

    def trace_this_thread(self, is_on: bool) -> None:
        """Also in the functions that it is in already, as a background thread is."""
        if not is_on:
            stop_tracing()
        elif sys.gettrace() != self._on_call:
            sys.settrace(self._on_call)
            for frame in stack_of(sys._getframe()):
                frame.f_trace = self._on_call(frame)

    def running(self, run: Run) -> None:
        if tracer := self.tracer_here():
            tracer.safely(tracer.reach, "run", users_frame(sys._getframe()), False)

    def returned(self) -> None:
        if tracer := self.tracer_here():
            tracer.safely(tracer.reach, "run", users_frame(sys._getframe()), True)

    def using(self, binding: Any, *, writes: bool) -> None:
        if writes and (tracer := self.tracer_here()):
            tracer.safely(tracer.binding, binding)

    def _on_call(self, frame: FrameType, *_: object) -> Any:
        code = frame.f_code
        if code.co_name == "<module>" or not (is_users(code.co_filename) or code.co_name == _ORT_REBUILDS):
            return None
        # No other call's coroutine can get in between two awaits, and a web framework has thousands of lines there.
        if threading.get_ident() == self.loop_thread and not is_own(code.co_filename):
            return None
        if tracer := self.tracer_here():
            tracer.safely(tracer.entered, frame)
        if is_own(code.co_filename) and inner_stops(code):
            frame.f_trace = self._on_event  # Python 3.13 wants it first.
            frame.f_trace_opcodes = True
        return self._on_event

    def _on_event(self, frame: FrameType, event: str, _: object) -> Any:
        if event == "return":
            frame.f_trace_opcodes = False  # A coroutine may go on where nothing traces.
        if (event != "opcode" or frame.f_lasti in inner_stops(frame.f_code)) and (tracer := self.tracer_here()):
            if event == "return":
                tracer.safely(tracer.left, frame)
            elif event != "exception":
                tracer.safely(tracer.reach, "line" if event == "line" else "access", frame)
        return self._on_event


class _OneThread(Follower):
    def __init__(self, tracer: Tracer) -> None:
        self._tracer, self._thread = tracer, threading.get_ident()

    def tracer_here(self) -> Tracer | None:
        return self._tracer if threading.get_ident() == self._thread else None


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

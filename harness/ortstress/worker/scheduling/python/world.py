"""Threads of which only one runs at a time, on a clock that stands still while one does.

A thread that has to wait says what for, so it is known to be blocked. The clock moves only while all of them wait,
and then at its real pace: a timeout never runs out because a thread was slow or stopped, nor before something
outside, such as another process, has had its time to answer.
"""

from __future__ import annotations

import _thread
import contextlib
import math
import os
import sys
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from queue import Empty, SimpleQueue
from time import monotonic, sleep
from typing import Any, Protocol

from ortstress.protocol.vitals import MIN_PATIENCE
from ortstress.worker.scheduling.python.places import is_outdated, stack_of
from ortstress.worker.scheduling.python.stalls import StallWatch
from ortstress.worker.scheduling.python.tracing import stop_tracing

#: Each reading moves the clock, so that no two are equal. After so many, a thread is waiting for the clock itself.
_TICK, _MOST_TICKS = 1e-6, 1000
#: How often the waiting threads are asked whether something outside has woken them.
_POLL_SECONDS = 0.0005
#: Threads that have taken this many turns in a row poll for something, and will not come to rest.
MOST_TURNS = 1000
#: When nothing has gone on for this long, a thread of an earlier object may still be needed.
_RECALL_SECONDS = 0.5
_DEADLOCK_SECONDS = 1.0


@dataclass(eq=False)
class Timer:
    deadline: float
    seconds: float
    #: Tells it from the timers that other lines set. None for an event loop's wait, which stands for those.
    origin: object
    #: The task of a schedule that set it.
    task: object = None


class Strand:
    """A thread of a world."""

    def __init__(self, world: World, thread: threading.Thread, task: object = None) -> None:
        self.world, self.thread = world, thread
        #: The task of a schedule that it works for. That is the one which woke it, unless it is a caller's thread.
        self.task, self.is_a_caller = task, False
        self.gate = _thread.allocate_lock()
        self.gate.acquire()
        self.can_go_on: Callable[[], object] = lambda: True
        self.timer: Timer | None = None
        self.is_woken = self.has_ended = self.keeps_its_task = self.goes_last = False
        #: It runs ortstress's own code, which reads the real clock and waits for nothing in the world.
        self.is_outside = False


class Director(Protocol):
    """Decides among the threads that can go on."""

    def moves_on(self, ready: list[Strand], idle_seconds: float) -> bool:
        """Whether it has just let other threads go on."""

    def choose(self, ready: list[Strand]) -> Strand:
        """They come in the order in which they would run without it."""

    def pausing(self, strand: Strand) -> None: ...
    def resumed(self, strand: Strand) -> None: ...


_own = threading.local()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: vars(_own).clear())


def current() -> Strand | None:
    """None on a thread that runs freely."""
    strand: Strand | None = getattr(_own, "strand", None)
    return None if strand is None or strand.is_outside or strand.world.is_closed else strand


@contextlib.contextmanager
def unscheduled() -> Iterator[None]:
    """This thread keeps its turn, and really waits."""
    strand, _own.strand = getattr(_own, "strand", None), None
    try:
        yield
    finally:
        _own.strand = strand


class World:
    """The thread that makes it has the first turn."""

    def __init__(self, step_seconds: float, on_deadlock: Callable[[], None] = lambda: None) -> None:
        """``step_seconds`` is the longest that a thread is known to work without waiting."""
        self.now, self.is_closed = monotonic(), False
        self._on_deadlock = on_deadlock
        #: It has an event loop that waits for a socket or a pipe.
        self.listens_outside = False
        self.director: Director | None = None
        #: Taken off the clock for the time of day.
        self.day_set_back = 0.0
        #: Of the event loop that all calls share.
        self.loop_thread: int | None = None
        #: Those of event loops, each with what says that it has been cancelled.
        self.loop_timers: dict[Timer, Callable[[], bool]] = {}
        #: The origins of the timers that have run out.
        self.expired: set[object] = set()
        #: How often a thread waited by means that are not modelled, or was woken from outside.
        self.surprises = 0
        self.stalls = StallWatch(step_seconds)
        self._ticks, self._last_reading = 0, 0.0
        self._waiting: list[Strand] = []
        self._retired: list[Strand] = []
        #: They lost their turn in a wait that is not modelled, and run freely until their next one that is.
        self.strays: set[Strand] = set()
        self._arrivals: SimpleQueue[Strand] = SimpleQueue()
        self.strands: set[Strand] = set()
        self._maker = _own.strand = Strand(self, threading.current_thread())
        self._maker.is_outside = self._maker.is_a_caller = True
        self._dispatcher = threading.Thread(target=self._dispatch, name="dispatcher", daemon=True)
        self._dispatcher.start()

    def close(self) -> None:
        """Its threads run freely from now on."""
        self.is_closed, _own.strand = True, None
        self._arrivals.put(self._maker)
        self._dispatcher.join()
        for strand in (*self.strands, *self._retired):
            with contextlib.suppress(RuntimeError):
                strand.gate.release()

    @contextlib.contextmanager
    def entered(self) -> Iterator[Strand]:
        """For the maker's thread, while it runs the user's code or waits for that. What that starts comes to rest."""
        self._maker.is_outside = False
        try:
            yield self._maker
        finally:
            self.let_others_rest(self._maker)
            self._maker.is_outside = True

    def admit(self, strand: Strand) -> None:
        """Its thread must call ``begin``."""
        strand.is_woken = True
        self.strands.add(strand)
        self._arrivals.put(strand)

    def has_thread(self, ident: int) -> bool:
        return any(one.thread.ident == ident for one in (self._maker, *list(self.strands)))

    def begin(self, strand: Strand) -> None:
        self._await_turn(strand)

    def end(self, strand: Strand) -> None:
        if self.director:
            self.director.pausing(strand)
        stop_tracing()
        strand.has_ended, _own.strand = True, None
        self.strands.discard(strand)
        self._arrivals.put(strand)

    def wait(
        self, strand: Strand, can_go_on: Callable[[], object], timer: Timer | None = None, *, keeps_task: bool = False
    ) -> None:
        """Until ``can_go_on`` has been true, the timer has run out or the world has closed."""
        if self.director:
            self.director.pausing(strand)
        _own.strand = None  # A finaliser may run at any moment, and must not wait inside this wait.
        strand.can_go_on, strand.timer, strand.is_woken, strand.keeps_its_task = can_go_on, timer, False, keeps_task
        self._arrivals.put(strand)
        self._await_turn(strand)

    def let_others_rest(self, strand: Strand) -> None:
        others = (one for one in list(self.strands) if one is not strand)
        if (
            not any(one.is_woken or one.can_go_on() or self._is_due(one) for one in others)
            and strand not in self.strays
        ):
            return
        strand.goes_last = True
        self.wait(strand, lambda: True, keeps_task=True)
        strand.goes_last = False

    def _await_turn(self, strand: Strand) -> None:
        if not self.is_closed:
            strand.gate.acquire()
        _own.strand, strand.timer, strand.can_go_on = strand, None, bool
        if self.director and not self.is_closed:
            self.director.resumed(strand)
        else:
            stop_tracing()

    def read_clock(self) -> float:
        self._ticks += 1
        reading = monotonic()
        self.now += _TICK if self._ticks < _MOST_TICKS else max(_TICK, reading - self._last_reading)
        self._last_reading = reading
        return self.now

    def set_the_time_of_day(self) -> None:
        """Jumps to timers would add up, until a token in a sample has expired."""
        self.day_set_back = self.now - monotonic()

    def timers(self) -> list[Timer]:
        """Those that have not run out, the earliest first."""
        self.loop_timers = {timer: is_off for timer, is_off in list(self.loop_timers.items()) if not is_off()}
        of_threads = [one.timer for one in list(self._waiting) if one.timer and one.timer.origin]
        return sorted((*of_threads, *self.loop_timers), key=lambda timer: timer.deadline)

    def next_deadline(self) -> float:
        return min((one.timer.deadline for one in self._waiting if one.timer), default=math.inf)

    def retire_outdated(self) -> None:
        """The threads of earlier objects would be asked at every turn, and their timers taken for this object's."""
        frames = sys._current_frames()
        for strand in [one for one in self._waiting if not one.is_a_caller]:
            if any(map(is_outdated, stack_of(frames.get(strand.thread.ident or 0)))):
                self._waiting.remove(strand)
                self.strands.discard(strand)
                self._retired.append(strand)

    def _dispatch(self) -> None:
        running, turns = self._maker, 0
        while True:
            self._follow(running)
            if (chosen := self._next(running.task, is_patient=turns < MOST_TURNS)) is None:
                return
            running, turns, self._ticks = chosen, 0 if chosen.is_a_caller else turns + 1, 0
            self._waiting.remove(running)
            running.gate.release()

    def _follow(self, running: Strand) -> None:
        """Until its turn is over."""
        has_stalled = None
        while not self.is_closed:
            try:
                if self._receive(self.stalls.window) is running:
                    return
            except Empty:
                if running.is_outside:
                    has_stalled = None
                elif not running.thread.is_alive() and self._arrivals.empty():  # An older one does not say so.
                    running.has_ended = True
                    self.strands.discard(running)
                    return
                elif has_stalled is None:
                    has_stalled = self.stalls.watching(running.thread)
                elif has_stalled() and self._is_in_the_way(running) and self._arrivals.empty():
                    self.strays.add(running)
                    self.surprises += running is not self._maker
                    return

    def _is_in_the_way(self, running: Strand) -> bool:
        return running is not self._maker or any(one.timer or one.can_go_on() for one in self._waiting)

    def _receive(self, seconds: float) -> Strand:
        strand = self._arrivals.get(timeout=seconds)
        self.strays.discard(strand)
        if not strand.has_ended:
            self._waiting.append(strand)
        return strand

    def _next(self, waker: Any, *, is_patient: bool) -> Strand | None:
        idle_seconds = 0.0
        while not self.is_closed:
            while not self._arrivals.empty():
                self._receive(0)
            ready = self._ready(waker, is_idle=idle_seconds > 0)
            eager = [one for one in ready if not one.goes_last] if is_patient else ready
            director = self.director
            if director and director.moves_on(eager, idle_seconds):
                idle_seconds = 0.0
            elif ready:
                return director.choose([*eager, *ready]) if director else (eager or ready)[0]
            else:
                idle_seconds += self._idle(idle_seconds)
                if idle_seconds > _DEADLOCK_SECONDS and self._is_deadlocked():
                    self._on_deadlock()
                if idle_seconds > _RECALL_SECONDS:
                    self.strands.update(self._retired)
                    self._waiting, self._retired = self._waiting + self._retired, []
        return None

    def _ready(self, waker: Any, *, is_idle: bool) -> list[Strand]:
        """The one that has waited longest comes first."""
        for strand in self._waiting:
            if strand.is_woken:
                continue
            if strand.can_go_on():
                strand.is_woken = True
                self.surprises += is_idle and not strand.keeps_its_task
                if not (strand.is_a_caller or strand.keeps_its_task):
                    strand.task = waker
            elif strand.timer and self._is_due(strand):
                strand.is_woken = True
                self.expired.add(strand.timer.origin)
        return [one for one in self._waiting if one.is_woken]

    def _is_due(self, strand: Strand) -> bool:
        timer = strand.timer
        return timer is not None and timer.deadline <= self.now

    def _is_deadlocked(self) -> bool:
        """Every thread waits for another, and nothing outside has ever woken one."""
        has_no_timer = self.next_deadline() > self.now + MIN_PATIENCE
        return has_no_timer and not (self.surprises or self.strays or self.listens_outside or self._retired)

    def _idle(self, so_far: float) -> float:
        """By steps that do not depend on how late the system wakes us. They grow, so that a hang looks like sleep."""
        deadline = self.next_deadline()
        seconds = max(_TICK, min(max(_POLL_SECONDS, min(so_far, 1.0) / 20), deadline - self.now))
        sleep(seconds)
        self.now = min(self.now + seconds, max(deadline, self.now))
        return seconds

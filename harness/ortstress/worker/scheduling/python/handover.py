"""Calls on Python threads, of which only one runs at a time: each to its stop, in the order of a schedule's choices."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from types import FrameType
from typing import Any

from ortstress.protocol.schedules import MOST_CALLS, Choice, Stop
from ortstress.worker.scheduling.python.tracing import Tracer

#: A call that has slept this long, and twice as long as it takes alone, waits for the other.
_LEAST_SLEEP = 0.015
#: One that has been busy this long, and many times as long as it takes alone, spins on a lock of its own making.
_LEAST_SPIN, _SLOWDOWN = 0.5, 30
_IDLE_SHARE = 0.2


#: A call, which is to be made under the tracer if it is given one.
Task = Callable[["Tracer | None"], Any]


@dataclass(frozen=True)
class Played:
    outcomes: list[Any]
    #: Whether some call came to its stop.
    reached: bool
    #: A call had to wait for a stopped one.
    blocked: bool
    #: Our own code raised as it followed one of them.
    broke: bool


class _Part(Tracer):
    def __init__(self, stops: list[Stop], on_stop: Callable[[], None], on_going_on: Callable[[Stop], None]) -> None:
        super().__init__()
        self._stops, self._on_stop, self._on_going_on = stops, on_stop, on_going_on
        self.go_on, self.resting = threading.Semaphore(0), threading.Event()
        self.reached = self.is_free = False
        self.ident = self.native_id = 0

    def at(self, stop: Stop, frame: FrameType | None) -> None:
        if self._stops and stop == self._stops[0]:
            del self._stops[0]
            if not self._stops:
                self.stop_following()
            self.reached = True
            self._on_stop()
            if not self.is_free:
                self.resting.set()
                self.go_on.acquire()
            self._on_going_on(stop)

    def play(self, task: Task) -> Any:
        self.ident, self.native_id = threading.get_ident(), threading.get_native_id()
        try:
            return task(self if self._stops else None)
        finally:
            self.is_free = True
            self.resting.set()


class CallingThreads:
    """They last from one schedule to the next, as a server's do."""

    def __init__(self, call_seconds: float) -> None:
        self._call_seconds = call_seconds
        self.threads = [ThreadPoolExecutor(1, thread_name_prefix=f"caller-{number}") for number in range(MOST_CALLS)]

    def close(self) -> None:
        for thread in self.threads:
            thread.shutdown()

    def play(
        self,
        tasks: Sequence[Task],
        choices: Sequence[Choice],
        on_stop: Callable[[], None] = lambda: None,
        on_going_on: Callable[[Stop], None] = lambda stop: None,
    ) -> Played:
        """Should the calls deadlock, the supervisor reports the hang."""
        stops = ([one.until for one in choices if one.task == task and one.until] for task in range(len(tasks)))
        parts, blocked = [_Part(own, on_stop, on_going_on) for own in stops], False
        running: dict[int, Future[Any]] = {}
        for at, choice in enumerate((*choices, *map(Choice, range(len(tasks))))):
            part = parts[choice.task]
            if choice.task not in running:
                running[choice.task] = self.threads[choice.task].submit(part.play, tasks[choice.task])
            elif part.resting.is_set() and not part.is_free:
                part.resting.clear()
                part.go_on.release()
            if not at:
                part.resting.wait()
            elif not self._comes_to_rest(part):
                blocked |= at < len(choices)
        for part in parts:
            part.is_free = True
            part.go_on.release()
        outcomes = [running[task].result() for task in range(len(tasks))]
        return Played(outcomes, any(one.reached for one in parts), blocked, any(one.broke for one in parts))

    def _comes_to_rest(self, part: _Part) -> bool:
        """False when it waits for the other. A wrong guess only lets both run at once, as the system might."""
        alone = self._call_seconds
        window, start = _LEAST_SLEEP + 2 * alone, time.perf_counter()
        used = _cpu_seconds(part)
        while not part.resting.wait(window):
            earlier, used = used, _cpu_seconds(part)
            is_asleep = part.ident and used - earlier < _IDLE_SHARE * window and not _is_runnable(part)
            if is_asleep or time.perf_counter() - start > _LEAST_SPIN + _SLOWDOWN * alone:
                return part.resting.is_set()
        return True


def _cpu_seconds(part: _Part) -> float:
    if not hasattr(time, "pthread_getcpuclockid") or not part.ident:
        return time.process_time()
    return time.clock_gettime(time.pthread_getcpuclockid(part.ident))


def _is_runnable(part: _Part) -> bool:
    """On a busy machine a thread may get no time although it waits for nothing."""
    with contextlib.suppress(OSError):
        return Path(f"/proc/self/task/{part.native_id}/stat").read_text().rpartition(") ")[2][0] in "RD"
    return False

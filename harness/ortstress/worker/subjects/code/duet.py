"""Two calls on two threads, of which only one runs at a time: the first to its stop, then the second, and so on."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from types import FrameType

from ortstress.protocol.schedules import Stop
from ortstress.worker.subjects.code.bench import Bench, Client, Outcome
from ortstress.worker.subjects.code.tracing import Tracer

#: A call that has slept this long, and twice as long as it takes alone, waits for the other.
_LEAST_SLEEP = 0.015
#: One that has been busy this long, and many times as long as it takes alone, spins on a lock of its own making.
_LEAST_SPIN, _SLOWDOWN = 0.5, 30
_IDLE_SHARE = 0.2


@dataclass(frozen=True)
class Played:
    outcomes: list[Outcome]
    #: Whether each call came to its stop.
    reached: list[bool]
    #: The second call had to wait for the first.
    blocked: bool
    #: Our own code raised as it followed one of them.
    broke: bool


class _Part(Tracer):
    def __init__(self, stop: Stop | None, on_stop: Callable[[], None], on_going_on: Callable[[], None]) -> None:
        super().__init__()
        self._stop, self._on_stop, self._on_going_on = stop, on_stop, on_going_on
        self.go_on, self.resting = threading.Event(), threading.Event()
        self.reached = False
        self.ident = self.native_id = 0

    def at(self, stop: Stop, frame: FrameType | None) -> None:
        if stop == self._stop and not self.reached:
            self.stop_following()
            self.reached = True
            self._on_stop()
            if not self.go_on.is_set():
                self.resting.set()
            self.go_on.wait()
            if stop.kind == "run" and not stop.after:
                self._on_going_on()

    def play(self, client: Client, sample: int) -> Outcome:
        self.ident, self.native_id = threading.get_ident(), threading.get_native_id()
        try:
            return client.send(sample, self if self._stop else None)
        finally:
            self.resting.set()


class Duet:
    def __init__(self, bench: Bench) -> None:
        self._bench = bench
        self.threads = [ThreadPoolExecutor(1, thread_name_prefix=f"caller-{number}") for number in range(2)]

    def close(self) -> None:
        for thread in self.threads:
            thread.shutdown()

    def play(self, calls: Sequence[tuple[Client, int]], stops: Sequence[Stop], on_stop: Callable[[], None]) -> Played:
        """``on_stop`` is for the first call's. Should the two deadlock, the supervisor reports the hang."""
        first = _Part(stops[0], on_stop, self._bench.misuse.check_inputs)
        second = _Part((*stops, None)[1], lambda: None, self._bench.misuse.check_inputs)
        running: list[Future[Outcome]] = [self.threads[0].submit(first.play, *calls[0])]
        first.resting.wait()
        running.append(self.threads[1].submit(second.play, *calls[1]))
        blocked = not self._comes_to_rest(second)
        if first.reached:
            first.resting.clear()
        first.go_on.set()
        self._comes_to_rest(first)
        second.go_on.set()
        outcomes = [one.result() for one in running]
        return Played(outcomes, [first.reached, second.reached], blocked, first.broke or second.broke)

    def _comes_to_rest(self, part: _Part) -> bool:
        """False when it waits for the other. A wrong guess only lets both run at once, as the system might."""
        alone = self._bench.golden.slowest_call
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

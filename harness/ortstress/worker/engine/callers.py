"""One calling thread: a stride of calls with nothing between them, then the checks."""

from __future__ import annotations

import operator
from array import array
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any

from ortstress.protocol.evidence import Span

#: Every this many strides, an output that was right is kept and checked again after the next stride.
_RECHECK_EVERY = 16
#: Strides remembered for the timeline of a failure.
_REMEMBERED = 16
#: Calls shown for each thread in the timeline.
_SPANS_PER_THREAD = 9
_SECONDS = operator.attrgetter("seconds")


@dataclass(frozen=True)
class Step:
    """One call to make: the input, its number, the check of its outputs, and what it takes alone."""

    number: int
    input: Any
    check: Callable[[Any], bool]
    seconds: float


@dataclass(frozen=True)
class FailedCall:
    """A failed call, as its thread saw it. It is explained later, out of the other threads' way."""

    thread: int
    call: int
    number: int
    #: The wrong outputs, or the error.
    outcome: Any
    start: float
    changed_later: bool = False


@dataclass
class CallerThread:
    thread: int
    turn: AbstractContextManager[Any]
    report: Callable[[FailedCall], None]
    keeps_latencies: bool = False
    #: Calls in the strides that have ended.
    calls: int = 0
    failures: int = 0
    serial_seconds: float = 0.0
    #: When the current stride began, and when each of its calls ended.
    stamps: list[float] = field(default_factory=list)
    history: deque[tuple[Sequence[Step], Any]] = field(default_factory=lambda: deque(maxlen=_REMEMBERED))
    latencies: array[float] = field(default_factory=lambda: array("f"))
    _strides: int = 0
    _held: tuple[Step, Sequence[Any], int, float] | None = None

    def finished_calls(self) -> int:
        return self.calls + max(0, len(self.stamps) - 1)

    def record(self, steps: Sequence[Step], stamps: Any) -> None:
        self.history.append((steps, stamps))
        self.stamps = []
        self.calls += len(stamps) - 1
        self.serial_seconds += sum(map(_SECONDS, steps[: len(stamps) - 1]))
        if self.keeps_latencies:
            self.latencies.extend(end - start for start, end in zip(stamps, stamps[1:]))

    def fail(self, failed_call: FailedCall) -> None:
        self.failures += 1
        self.report(failed_call)

    def run_stride(self, call: Callable[[Any], Any], steps: Sequence[Step]) -> None:
        outcomes: list[Any] = []
        asked = perf_counter()
        with self.turn:
            # A caller's latency includes its wait for a lock.
            self.stamps = stamps = [asked if self.keeps_latencies else perf_counter()]
            for step in steps:
                try:
                    outcomes.append(call(step.input))
                except Exception as error:
                    outcomes.append(error.with_traceback(None))
                stamps.append(perf_counter())
        first = self.calls + 1
        self.record(steps, stamps)

        held, self._held = self._held, None
        if held and not held[0].check(held[1]):
            self.fail(FailedCall(self.thread, held[2], held[0].number, held[1], held[3], changed_later=True))
        right = True
        for position, (step, outcome) in enumerate(zip(steps, outcomes)):
            right = not isinstance(outcome, Exception) and step.check(outcome)
            if not right:
                self.fail(FailedCall(self.thread, first + position, step.number, outcome, stamps[position]))
        self._strides += 1
        if right and self._strides % _RECHECK_EVERY == 1:
            self._held = (steps[-1], outcomes[-1], self.calls, stamps[-2])


@dataclass(frozen=True)
class PythonStride:
    caller: CallerThread
    call: Callable[[Any], Any]
    steps: Sequence[Step]

    def __len__(self) -> int:
        return len(self.steps)

    def __call__(self) -> None:
        self.caller.run_stride(self.call, self.steps)


def timeline(failed_call: FailedCall, callers: Sequence[CallerThread]) -> tuple[Span, ...]:
    spans: list[Span] = []
    for caller in callers:
        own = [
            Span(
                caller.thread,
                step.number,
                round(float(start) - failed_call.start, 7),
                round(float(end) - failed_call.start, 7),
                failed=caller.thread == failed_call.thread and bool(start == failed_call.start),
            )
            for steps, stamps in caller.history
            for step, start, end in zip(steps, stamps, stamps[1:])
        ]
        nearest = sorted(own, key=lambda span: max(span.start, -span.end, 0))[:_SPANS_PER_THREAD]
        spans += sorted(nearest, key=lambda span: span.start)
    return tuple(spans)

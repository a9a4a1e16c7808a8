"""The one run loop. It works in rounds: the threads are released together, and make their calls until it ends."""

from __future__ import annotations

import contextlib
import functools
import math
import os
import random
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from time import perf_counter
from typing import Any

from ortstress.protocol.evidence import Events, Evidence, Failure
from ortstress.worker.engine.callers import CallerThread, FailedCall, timeline
from ortstress.worker.engine.subject import Disturbance, Stride, Subject, blaming_the_subject
from ortstress.worker.engine.threads import Threads
from ortstress.worker.engine.turns import Turns

#: Long enough that releasing the threads costs little, short enough that a changed input is noticed soon.
ROUND_SECONDS = 0.25
#: Between disturbances. It gives the callers the GIL, which a rejected call never releases, and a lagging GPU.
_PAUSE_SECONDS = 0.0002

Script = Iterator[Stride]


def _keep_lagging(fill_the_device: Disturbance, stop: threading.Event) -> None:
    while True:
        with blaming_the_subject():
            fill_the_device()
        if stop.wait(_PAUSE_SECONDS):
            return


class Rounds:
    def __init__(self, subject: Subject, *, is_timed: bool = False) -> None:
        """``is_timed``: every call's latency is kept, and the system places the threads as it would a server's."""
        self._subject, self._asked, self._vitals = subject, subject.asked, subject.heartbeat.vitals
        self._plan = plan = subject.asked.plan
        self._rng, self._is_timed = random.Random(subject.asked.seed), is_timed
        self.turn: contextlib.AbstractContextManager[Any] = contextlib.nullcontext()
        if plan.take_turns or plan.scenario.locked:
            self.turn = Turns() if plan.take_turns else subject.lock()
        self.callers = [
            CallerThread(thread, self.turn, self._note, keeps_latencies=is_timed) for thread in range(plan.callers)
        ]
        #: The inputs that each thread is sending.
        self.shares: Sequence[Sequence[int]] = ()
        self._counts: Counter[str] = Counter()
        self._failed_call: FailedCall | None = None
        self._evidence = Evidence()
        self._start = self._deadline = self._round_end = math.inf
        self._next_review = 0.0

    def calls(self) -> int:
        return sum(caller.finished_calls() for caller in self.callers)

    def count(self, kind: str, more: int = 1) -> None:
        """``kind`` is a field of ``Events``."""
        self._counts[kind] += more
        setattr(self._vitals, kind, self._counts[kind])

    def events(self) -> Events:
        return Events(self.calls(), **self._counts)

    def start_clock(self) -> None:
        """The plan's time runs from the first moment that this is called."""
        if self._deadline == math.inf:
            self._deadline = perf_counter() + self._asked.seconds

    def play(
        self, threads: Threads, scripts: Sequence[Script], seconds: float = math.inf, disturb: Disturbance | None = None
    ) -> None:
        """One round: until the scripts end, or ``seconds`` or the plan's time have passed."""
        now, cpu_before = perf_counter(), time.process_time()
        self._start = min(self._start, now)
        self._round_end = min(now + seconds, self._deadline) if seconds < math.inf else math.inf
        a_caller_ended = threading.Event()
        vitals, enough = self._vitals, self._asked.enough
        # Disturbances are counted between rounds, and calls as they go.
        is_a_caller = disturb is not None and self._plan.scenario.has_a_disturbing_caller
        most_calls = math.inf if enough is None or is_a_caller or seconds == math.inf else enough.calls

        def drive(script: Script) -> None:
            try:
                for stride in script:
                    vitals.calls_begun += len(stride)
                    stride()
                    if perf_counter() > self._round_end or vitals.calls_begun >= most_calls:
                        break
            finally:
                a_caller_ended.set()

        jobs: list[Callable[[], None]] = [functools.partial(drive, script) for script in scripts]
        if disturb:
            keep_on = self._keep_disturbing if is_a_caller else _keep_lagging
            jobs.append(functools.partial(keep_on, disturb, a_caller_ended))
        threads.together(jobs, self._cores())
        vitals.warm = True
        self.add(cpu_seconds=time.process_time() - cpu_before, seconds=perf_counter() - now)
        if self._failed_call or self._subject.is_short_lived or self.is_over() or perf_counter() > self._next_review:
            self._review()

    def _keep_disturbing(self, disturb: Disturbance, stop: threading.Event) -> None:
        enough = self._asked.enough
        # In a control it has one turn among the callers', and keeps up with them by doing more in it.
        per_call = enough.disturbances / max(1, enough.calls) if enough and self._plan.take_turns else 0.0
        while True:
            with self.turn, blaming_the_subject():
                while True:
                    self.count("disturbances")
                    disturb()
                    behind = self._counts["disturbances"] < per_call * self.calls()
                    if not behind or perf_counter() > self._round_end:
                        break
            if stop.wait(_PAUSE_SECONDS):
                return

    def _cores(self) -> list[int]:
        """Left alone, Linux keeps threads that pass the GIL around on one core, above all beside a busy process."""
        one_at_a_time = self._plan.take_turns or self._plan.scenario.locked or len(self.callers) == 1
        if one_at_a_time or self._is_timed or not hasattr(os, "sched_getaffinity"):
            return []
        cores = sorted(os.sched_getaffinity(0))
        return self._rng.sample(cores, len(cores))

    def is_over(self, *, ignoring: Sequence[str] = ()) -> bool:
        """``ignoring`` names kinds of events that further rounds of this sort would not add to."""
        enough = self._asked.enough
        if perf_counter() > self._deadline:
            return True
        return enough is not None and self.events().covers(replace(enough, **dict.fromkeys(ignoring, 0)))

    def add(self, **amounts: Any) -> None:
        totals = {name: getattr(self._evidence, name) + amount for name, amount in amounts.items()}
        self._evidence = replace(self._evidence, **totals)

    def fail(self, failure: Failure) -> None:
        self._mark_failure()
        self._evidence = replace(self._evidence, failure=self._evidence.failure or failure)

    def evidence(self) -> Evidence:
        seconds = self._evidence.seconds
        if self._subject.is_short_lived and self._start < math.inf:  # Opening instances is most of the work.
            seconds = perf_counter() - self._start
        return replace(
            self._evidence,
            events=self.events(),
            seconds=seconds,
            failures=max(sum(caller.failures for caller in self.callers), int(self._evidence.failure is not None)),
            serial_seconds=sum(caller.serial_seconds for caller in self.callers),
        )

    def _note(self, failed_call: FailedCall) -> None:
        if self._failed_call is None and self._evidence.failure is None:
            self._failed_call = failed_call
            self._mark_failure()
            if self._round_end < math.inf:
                self._round_end = 0.0  # End the round now, while the other threads still remember this moment.

    def _mark_failure(self) -> None:
        if self._evidence.events_to_failure is None:
            now = perf_counter()
            self._deadline = min(self._deadline, now + self._asked.linger)
            # Calls that are under way count too: they may be the ones that did the damage.
            events = replace(self.events(), calls=max(self.calls() + len(self.callers), self._vitals.calls_begun))
            seconds = max(0, now - self._start)
            self._evidence = replace(self._evidence, events_to_failure=events, seconds_to_failure=seconds)

    def _review(self) -> None:
        """Between rounds: explain the first failure, or find one that no single call shows."""
        self._next_review = perf_counter() + ROUND_SECONDS / 2
        failed_call, self._failed_call = self._failed_call, None
        if self._evidence.failure:
            return
        if failure := self._subject.review(has_failed=failed_call is not None):
            self.fail(failure)
        elif failed_call:
            self.fail(self._explained(failed_call))

    def _explained(self, call: FailedCall) -> Failure:
        failure = self._subject.explain(call.number, call.outcome)
        if call.changed_later and failure.difference:
            failure = replace(failure, difference=replace(failure.difference, kind="changed-later"))
        return replace(
            failure,
            thread=call.thread,
            call=call.call,
            answers_threads=tuple(thread for thread, own in enumerate(self.shares) if failure.answers_input in own),
            timeline=timeline(call, self.callers),
        )

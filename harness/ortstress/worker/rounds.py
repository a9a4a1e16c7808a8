"""The one run loop. It works in rounds: the threads are released together, make their calls, and end."""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
import os
import random
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from time import perf_counter
from typing import Any, Protocol

from ortstress.protocol.evidence import Evidence, Failure
from ortstress.protocol.plan import Plan
from ortstress.worker import failures
from ortstress.worker.callers import CallerThread, FailedCall
from ortstress.worker.expected import ExpectedOutputs, InputGuard
from ortstress.worker.heartbeat import Heartbeat
from ortstress.worker.turns import Turns

#: Long enough that starting threads costs little, short enough that a changed input is noticed soon.
ROUND_SECONDS = 0.25


class Stride(Protocol):
    """Some calls of one thread, ready to be made and checked."""

    def __call__(self) -> None: ...
    def __len__(self) -> int: ...


Script = Iterator[Stride]


class OrtError(Exception):
    """ORT raised outside a checked call: in making a session, say."""


@contextlib.contextmanager
def blaming_ort() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise OrtError(str(error)) from None


def together(jobs: Sequence[Callable[[], Any]], cores: Sequence[int] = ()) -> list[Any]:
    """Run each job in a new thread, all released at once, and dealt out to ``cores`` if any are given."""
    barrier = threading.Barrier(len(jobs))

    def released(job: Callable[[], Any], position: int) -> Any:
        if cores:
            os.sched_setaffinity(0, {cores[position % len(cores)]})
        barrier.wait()
        return job()

    with ThreadPoolExecutor(len(jobs), thread_name_prefix="caller") as threads:
        try:
            return list(threads.map(released, jobs, itertools.count()))
        finally:
            barrier.abort()  # When a thread could not start, the others would wait for ever.


class Rounds:
    def __init__(self, plan: Plan, answers: ExpectedOutputs, guard: InputGuard, heartbeat: Heartbeat) -> None:
        self._plan, self._answers, self._guard, self._heartbeat = plan, answers, guard, heartbeat
        self._rng = random.Random(plan.seed)
        self.turn: contextlib.AbstractContextManager[Any] = contextlib.nullcontext()
        if plan.take_turns or plan.locked:
            self.turn = Turns() if plan.take_turns else threading.Lock()
        callers = 1 if plan.scenario.one_caller else plan.threads
        self.callers = [
            CallerThread(thread, self.turn, self._note, keeps_latencies=plan.measure) for thread in range(callers)
        ]
        #: The feeds that each thread is sending.
        self.shares: Sequence[Sequence[int]] = ()
        self._failed_call: FailedCall | None = None
        self._evidence = Evidence()
        self._start = self._deadline = self._round_end = math.inf
        self._next_input_check = 0.0

    def calls(self) -> int:
        return sum(caller.finished_calls() for caller in self.callers)

    def play(
        self,
        scripts: Sequence[Script],
        seconds: float = math.inf,
        disturb: Callable[[], object] | None = None,
    ) -> None:
        """One round: until the scripts end, or ``seconds`` or the plan's time have passed."""
        now, cpu_before = perf_counter(), time.process_time()
        if self._start == math.inf:
            self._start, self._deadline = now, now + self._plan.seconds
        self._round_end = min(now + seconds, self._deadline) if seconds < math.inf else math.inf
        a_caller_ended = threading.Event()
        vitals = self._heartbeat.vitals

        def drive(script: Script) -> None:
            try:
                for stride in script:
                    vitals.calls_bound += len(stride)
                    stride()
                    if perf_counter() > self._round_end:
                        break
            finally:
                a_caller_ended.set()

        def keep_disturbing() -> None:
            assert disturb is not None
            while True:
                with self.turn, blaming_ort():
                    disturb()
                # The pause gives the callers the GIL, which a rejected call never releases.
                if a_caller_ended.wait(0.0002):
                    return

        jobs: list[Callable[[], None]] = [functools.partial(drive, script) for script in scripts]
        together([*jobs, keep_disturbing] if disturb else jobs, self._cores())
        self.add(cpu_seconds=time.process_time() - cpu_before, seconds=perf_counter() - now)
        if self._failed_call or self.is_over() or perf_counter() > self._next_input_check:
            self._review()

    def _cores(self) -> list[int]:
        """Left alone, Linux keeps threads that pass the GIL around on one core, above all beside a busy process."""
        plan = self._plan
        if (
            plan.take_turns
            or plan.locked
            or plan.measure
            or len(self.callers) == 1
            or not hasattr(os, "sched_getaffinity")
        ):
            return []
        cores = sorted(os.sched_getaffinity(0))
        return self._rng.sample(cores, len(cores))

    def is_over(self) -> bool:
        return perf_counter() > self._deadline or (self._plan.calls is not None and self.calls() >= self._plan.calls)

    def add(self, **amounts: Any) -> None:
        totals = {name: getattr(self._evidence, name) + amount for name, amount in amounts.items()}
        self._evidence = replace(self._evidence, **totals)

    def fail(self, failure: Failure) -> None:
        self._mark_failure()
        self._evidence = replace(self._evidence, failure=self._evidence.failure or failure)

    def evidence(self) -> Evidence:
        self._review()
        seconds = self._evidence.seconds
        if self._plan.scenario.age != "warm" and self._start < math.inf:  # Making the sessions is most of the work.
            seconds = perf_counter() - self._start
        failures = max(sum(caller.failures for caller in self.callers), int(self._evidence.failure is not None))
        return replace(self._evidence, calls=self.calls(), seconds=seconds, failures=failures)

    def _note(self, failed_call: FailedCall) -> None:
        if self._failed_call is None and self._evidence.failure is None:
            self._failed_call = failed_call
            self._mark_failure()
            if self._round_end < math.inf:
                self._round_end = 0.0  # End the round now, while the other threads still remember this moment.

    def _mark_failure(self) -> None:
        if self._evidence.calls_to_failure is None:
            now = perf_counter()
            self._deadline = min(self._deadline, now + self._plan.linger)
            # Calls that are under way count too: they may be the ones that did the damage.
            calls = max(self.calls() + len(self.callers), self._heartbeat.vitals.calls_bound)
            seconds = max(0, now - self._start)
            self._evidence = replace(self._evidence, calls_to_failure=calls, seconds_to_failure=seconds)

    def _review(self) -> None:
        """Between rounds: explain the first failure, or find that ORT wrote into a feed."""
        self._next_input_check = perf_counter() + ROUND_SECONDS / 2
        failed_call, self._failed_call = self._failed_call, None
        if self._evidence.failure:
            return
        if changed := self._guard.changed():
            self.fail(Failure("wrong-output", "", input=changed[0], difference=changed[1]))
        elif failed_call:
            explained = failures.explain(failed_call, self._answers, self.shares)
            self.fail(replace(explained, timeline=failures.timeline(failed_call, self.callers)))

"""Many threads call a wrapper at once, and Python switches between them as often as it can."""

from __future__ import annotations

import functools
import itertools
import random
import sys
import threading
import time
from dataclasses import replace

from ortstress.protocol.evidence import Events, Evidence
from ortstress.protocol.wrappers import CallWrapper
from ortstress.worker.threads import Threads
from ortstress.worker.turns import Turns
from ortstress.worker.wrappers.bench import Bench, Client, Outcome, clients_for

#: Python's own interval, 5 ms, is longer than most calls.
_SWITCH_SECONDS = 1e-5
_CALLS_IN_A_COLD_ROUND = 2


def hammer(bench: Bench, asked: CallWrapper) -> Evidence:
    usual = sys.getswitchinterval()
    sys.setswitchinterval(_SWITCH_SECONDS)
    try:
        return _Hammer(bench, asked).run()
    finally:
        sys.setswitchinterval(usual)


class _Hammer:
    def __init__(self, bench: Bench, asked: CallWrapper) -> None:
        self._bench, self._asked, self._plan = bench, asked, asked.plan
        self._is_warm = asked.plan.scenario.age == "warm" and not bench.golden.stateful
        self._start = time.perf_counter()
        self._calls, self._overlapped = [0] * asked.plan.threads, [0] * asked.plan.threads
        self._rounds = 0
        self._inside: set[int] = set()
        self._moves = itertools.count()
        self._failed: list[tuple[int, Outcome]] = []

    def run(self) -> Evidence:
        bench, plan = self._bench, self._plan
        bench.heartbeat.counters.append(lambda: sum(self._calls))
        with Threads(plan.threads) as threads:
            while True:
                self._round(threads)
                for thread, outcome in self._failed:
                    if not bench.is_only_timing(outcome) and (failure := bench.failure_of(outcome)):
                        failure = replace(failure, thread=thread)
                        return self._with_overlap(Evidence.of_failure(failure, self._events, self._seconds))
                self._failed.clear()
                if self._is_over():
                    return self._with_overlap(Evidence(self._events, self._seconds))

    def _with_overlap(self, evidence: Evidence) -> Evidence:
        return replace(evidence, profiled_calls=sum(self._calls), overlapped_calls=sum(self._overlapped))

    @property
    def _events(self) -> Events:
        return Events(sum(self._calls), sessions=0 if self._is_warm else self._rounds)

    @property
    def _seconds(self) -> float:
        return time.perf_counter() - self._start

    def _is_over(self) -> bool:
        enough = self._asked.enough
        return self._seconds > self._asked.seconds or (enough is not None and self._events.covers(enough))

    def _round(self, threads: Threads) -> None:
        plan = self._plan
        lock = Turns() if plan.take_turns else threading.Lock() if plan.scenario.locked else None
        share, copies = plan.scenario.sharing == "shared", plan.take_turns or self._asked.copies
        clients = clients_for(self._bench, plan.threads, lock, share=share, copies=copies)
        self._rounds += 1
        self._bench.heartbeat.vitals.sessions = self._events.sessions
        if self._is_warm or plan.warm_up:
            for client in clients[: 1 if share else None]:
                self._send(0, client, 0)
        threads.together([functools.partial(self._work, *pair) for pair in enumerate(clients)])

    def _work(self, thread: int, client: Client) -> None:
        golden, rng = self._bench.golden, random.Random(f"{self._asked.seed} {self._rounds} {thread}")
        most = client.calls_left if self._is_warm or golden.stateful else _CALLS_IN_A_COLD_ROUND
        # Each thread starts on another sample, except in every other cold round, where all meet on one key.
        sample = (self._rounds + thread * (self._is_warm or self._rounds % 2)) % golden.samples
        for done in itertools.count():
            if done >= most or self._failed or (done >= _CALLS_IN_A_COLD_ROUND and self._is_over()):
                return
            self._send(thread, client, sample)
            sample = rng.randrange(golden.samples)

    def _send(self, thread: int, client: Client, sample: int) -> None:
        self._calls[thread] += 1
        self._bench.heartbeat.vitals.calls_begun = sum(self._calls)
        met, move = bool(self._inside), next(self._moves)
        self._inside.add(thread)
        outcome = client.send(sample)
        self._inside.discard(thread)
        self._overlapped[thread] += met or next(self._moves) != move + 1
        seen = outcome.seen
        if isinstance(seen, BaseException) or self._bench.comparer.wrong_parts(outcome.expected, seen):
            self._failed.append((thread, outcome))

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
from ortstress.worker.engine.threads import Threads
from ortstress.worker.engine.turns import Turns
from ortstress.worker.subjects.code.bench import Bench, Client, Outcome, clients_for
from ortstress.worker.subjects.code.serial_orders import SerialOrders, UndecidedError

#: Python's own interval, 5 ms, is longer than most calls.
_SWITCH_SECONDS = 1e-5
_CALLS_IN_A_COLD_ROUND = 2
#: In a round whose calls must be put in order. Rounds grow while that takes few objects, as more of a long one overlap.
_MOST_CALLS_TO_ORDER, _FEW_OBJECTS = 64, 4
#: Finding an order may take the time of this many objects, and at least these seconds.
_OBJECTS_TO_ORDER, _SECONDS_TO_ORDER = 30, 10.0
#: Every so many such rounds meet an object with a past, as state may change its ways once a window has filled.
_USED_OBJECT_EVERY = 4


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
        self._failed: list[tuple[int | None, Outcome]] = []
        self._orders = SerialOrders(bench)
        self._calls_to_order = _CALLS_IN_A_COLD_ROUND

    def run(self) -> Evidence:
        bench, plan = self._bench, self._plan
        bench.heartbeat.counters.append(lambda: sum(self._calls))
        with Threads(plan.threads) as threads:
            while True:
                self._round(threads)
                for thread, outcome in self._failed:
                    if failure := bench.failure_of(outcome):
                        failure = replace(failure, thread=thread)
                        return self._with_overlap(Evidence.of_failure(failure, self._events, self._seconds))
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
        log = clients[0].log
        if log is not None and self._rounds % _USED_OBJECT_EVERY == 0:
            for sample, _ in self._bench.golden.streams[0]:
                self._send(0, clients[0], sample)
        threads.together([functools.partial(self._work, *pair) for pair in enumerate(clients)])
        if log is not None and not self._failed:
            self._put_in_order(log)

    def _put_in_order(self, calls: list[Outcome]) -> None:
        bench = self._bench
        seconds = max(_SECONDS_TO_ORDER, _OBJECTS_TO_ORDER * bench.golden.make_seconds)
        try:
            if unexplained := self._orders.unexplained(calls, seconds):
                self._failed.append((None, unexplained))
        except UndecidedError:
            bench.notebook.undecided_rounds += 1
            bench.save_notebook()
        wanted = 2 * self._calls_to_order if self._orders.objects <= _FEW_OBJECTS else self._calls_to_order // 2
        self._calls_to_order = max(_CALLS_IN_A_COLD_ROUND, min(wanted, _MOST_CALLS_TO_ORDER // self._plan.threads))

    def _work(self, thread: int, client: Client) -> None:
        golden, rng = self._bench.golden, random.Random(f"{self._asked.seed} {self._rounds} {thread}")
        most = client.calls_left if self._is_warm or golden.stateful else _CALLS_IN_A_COLD_ROUND
        most = most if client.log is None else self._calls_to_order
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
        seen, expected = outcome.seen, outcome.expected
        if isinstance(seen, BaseException) or (expected and self._bench.comparer.wrong_parts(expected, seen)):
            self._failed.append((thread, outcome))

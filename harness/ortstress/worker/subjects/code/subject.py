"""The user's callable, with its samples and the answers of its golden runs. An instance is one object from ``make``."""

from __future__ import annotations

import contextlib
import itertools
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ortstress.protocol.evidence import Evidence, Failure
from ortstress.protocol.requests import Experiment
from ortstress.protocol.wrappers import Address, Wrapper
from ortstress.worker.engine.callers import Step
from ortstress.worker.engine.subject import Subject, Timing
from ortstress.worker.heartbeat import Heartbeat
from ortstress.worker.scheduling.scheduler import Scheduler
from ortstress.worker.subjects.code.scheduler import CodeScheduler
from ortstress.worker.subjects.code.serial_orders import SerialOrders, UndecidedError
from ortstress.worker.subjects.code.web.exchange import Service
from ortstress.worker.subjects.code.workspace import Client, Outcome, clients_of, raised, workspace_for

#: Python's own interval, 5 ms, is longer than most calls.
_SWITCH_SECONDS = 1e-5
_FIRST_CALLS = 2
#: In a round whose calls must be put in order. Rounds grow while that takes few objects, as more of a long one overlap.
_MOST_CALLS_TO_ORDER, _FEW_OBJECTS = 64, 4
#: Finding an order may take the time of this many objects, and at least these seconds.
_OBJECTS_TO_ORDER, _SECONDS_TO_ORDER = 30, 10.0
#: Every so many such rounds meet an object with a past, as state may change its ways once a window has filled.
_USED_OBJECT_EVERY = 4


class CodeSubject(Subject):
    opens_side_by_side = False

    def __init__(self, asked: Experiment, heartbeat: Heartbeat) -> None:
        super().__init__(asked, heartbeat)
        assert isinstance(asked.subject, Wrapper)
        self._workspace, self._plan = workspace_for(asked.subject, heartbeat), asked.plan
        self._workspace.forget_new_draws()
        self._golden = golden = self._workspace.golden
        self.timing = Timing([golden.slowest_call] * golden.samples, golden.slowest_call, golden.make_seconds)
        self.steps = {n: Step(n, n, self._is_right, golden.slowest_call) for n in range(golden.samples)}
        self._clients: list[Client] = []
        self._lives, self._orders, self._calls_to_order = 0, SerialOrders(self._workspace), _FIRST_CALLS
        self._inside: set[int] = set()
        self._moves, self._met = itertools.count(), [Counter[str]() for _ in range(asked.plan.callers)]

    def open(self, number: int, *, profile: bool) -> Any:
        self._clients = []
        workspace, starts = self._workspace, not self._plan.scenario.forked
        return workspace.another_object(starts=starts) if number else workspace.fresh_objects(1, starts=starts)[0]

    def prepare(self, instances: Sequence[Any]) -> None:
        for instance in instances:
            if self._plan.scenario.forked and isinstance(instance, Service):
                instance.start()
        self._clients, self._lives = (
            clients_of(self._workspace, instances, self._plan.callers, self._plan),
            self._lives + 1,
        )
        if self._plan.warm_up or not self.is_short_lived:
            for client in self._clients[: len(instances)]:
                client.send(0)
        if self._clients[0].log is not None and self._lives % _USED_OBJECT_EVERY == 0:
            for sample, _ in self._golden.streams[0]:
                self._clients[0].send(sample)
                self.heartbeat.step()

    def call(self, instances: Sequence[Any], thread: int) -> Callable[[int], Outcome]:
        client, inside, counts = self._clients[thread], self._inside, self._met[thread]

        def send(sample: int) -> Outcome:
            met, move = bool(inside), next(self._moves)
            inside.add(thread)
            outcome = client.send(sample)
            inside.discard(thread)
            counts.update(profiled_calls=1, overlapped_calls=met or next(self._moves) != move + 1)
            return outcome

        return send

    def _is_right(self, outcome: Outcome) -> bool:
        seen, expected = outcome.seen, outcome.expected
        return not (isinstance(seen, BaseException) or (expected and self._workspace.wrong_parts(expected, seen)))

    def explain(self, number: int, outcome: Any) -> Failure:
        failure = raised(outcome) if isinstance(outcome, BaseException) else self._workspace.failure_of(outcome)
        assert failure is not None
        return failure

    def exploring(self, search: Callable[[Scheduler], Evidence]) -> Evidence:
        self.heartbeat.expect(self._plan.threads * self._golden.slowest_call + self._golden.make_seconds)
        with contextlib.closing(CodeScheduler(self._workspace, self.asked)) as scheduler:
            return search(scheduler)

    @contextlib.contextmanager
    def hammering(self) -> Iterator[None]:
        usual = sys.getswitchinterval()
        # A running service's calls meet in its own process, and switching often here only sends it fewer.
        sys.setswitchinterval(usual if isinstance(self._workspace.wrapper.make, Address) else _SWITCH_SECONDS)
        try:
            yield
        finally:
            sys.setswitchinterval(usual)

    @property
    def is_short_lived(self) -> bool:
        """A stateful object's calls are played again to judge them, or follow a golden stream to its end."""
        return super().is_short_lived or self._golden.stateful

    def shares(self, threads: int) -> list[list[int]]:
        """All, so that two threads also meet on one key; but each thread's first is another."""
        samples = self._golden.samples
        return [[(thread - step) % samples for step in range(1, samples + 1)] for thread in range(threads)]

    def first_inputs(self, round_number: int, threads: int) -> list[list[int]]:
        """Each thread starts on another sample, except in every other round, where all meet on one key."""
        samples, inputs = range(self._golden.samples), []
        for thread, client in enumerate(self._clients):
            count = _FIRST_CALLS if not self._golden.stateful else self._calls_to_order
            count = int(client.calls_left) if self._golden.stateful and client.log is None else count
            first = (round_number + thread * (round_number % 2)) % len(samples)
            inputs.append([first, *self.rng.choices(samples, k=count)][:count])
        return inputs

    def lock(self) -> contextlib.AbstractContextManager[Any]:
        """A client holds the user's lock itself, as the result is read after it has been freed."""
        return contextlib.nullcontext()

    def review(self, *, has_failed: bool) -> Failure | None:
        if self._plan.scenario.sharing == "shared":
            self._workspace.loads.review(self._golden.opened_once)
        calls = self._clients[0].log if self._clients and not has_failed else None
        if calls is None:
            return None
        unexplained, self._clients = None, []
        try:
            seconds = max(_SECONDS_TO_ORDER, _OBJECTS_TO_ORDER * self._golden.make_seconds)
            unexplained = self._orders.unexplained(calls, seconds)
        except UndecidedError:
            self._workspace.notebook.undecided_rounds += 1
            self._workspace.save_notebook()
        wanted = 2 * self._calls_to_order if self._orders.objects <= _FEW_OBJECTS else self._calls_to_order // 2
        self._calls_to_order = max(_FIRST_CALLS, min(wanted, _MOST_CALLS_TO_ORDER // self._plan.threads))
        return self._workspace.failure_of(unexplained) if unexplained else None

    def counted_overlap(self) -> Counter[str]:
        return sum(self._met, Counter())

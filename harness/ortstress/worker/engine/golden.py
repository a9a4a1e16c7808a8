"""Golden runs: fresh instances on one thread, each sent the inputs in some order."""

from __future__ import annotations

import random
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from ortstress.protocol.evidence import Failure
from ortstress.worker.engine.subject import Timing
from ortstress.worker.heartbeat import Heartbeat

#: Sends the input of a number to one instance.
Sender = Callable[[int], Any]
Instance = TypeVar("Instance")


class GoldenFailureError(Exception):
    def __init__(self, failure: Failure) -> None:
        self.failure = replace(failure, in_golden_runs=True)


class SerialRuns:
    """What a difference between two of them means is the subject's to say."""

    def __init__(self, heartbeat: Heartbeat, raised: Callable[[Any], Failure]) -> None:
        self._heartbeat, self._raised = heartbeat, raised
        self._seconds: dict[int, list[float]] = defaultdict(list)
        self.calls, self._load_seconds = 0, 0.0

    @property
    def timing(self) -> Timing:
        quickest = [min(self._seconds[number]) for number in sorted(self._seconds)]
        return Timing(quickest, max(map(max, self._seconds.values()), default=0.0), self._load_seconds)

    def forget_timings(self) -> None:
        self._seconds.clear()

    def open(self, opener: Callable[[], Instance]) -> Instance:
        start = time.perf_counter()
        instance = opener()
        self._load_seconds = time.perf_counter() - start
        self._heartbeat.step()
        return instance

    def call(self, send: Sender, number: int) -> Any:
        self.calls += 1
        self._heartbeat.vitals.calls = self._heartbeat.vitals.calls_begun = self.calls
        start = time.perf_counter()
        try:
            result = send(number)
        except (Exception, SystemExit) as error:
            raise self.failed(number, self._raised(error)) from None
        self._seconds[number].append(time.perf_counter() - start)
        return result

    def stream(self, send: Sender, order: Iterable[int]) -> Iterator[tuple[int, Any]]:
        return ((number, self.call(send, number)) for number in order)

    def failed(self, number: int, failure: Failure) -> GoldenFailureError:
        return GoldenFailureError(replace(failure, call=self.calls, input=number))


def random_orders(inputs: Sequence[int], length: int, seed: int, deadline: float) -> Iterator[list[int]]:
    rng = random.Random(seed)
    while time.perf_counter() < deadline:
        yield rng.choices(inputs, k=length)

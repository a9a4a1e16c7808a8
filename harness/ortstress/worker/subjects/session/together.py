"""Several experiments at once in one process, each with its own model."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from ortstress.protocol.evidence import Evidence
from ortstress.protocol.requests import Experiment, Together
from ortstress.worker.heartbeat import Heartbeat
from ortstress.worker.subjects.session.hammer import hammer


def hammer_together(request: Together, heartbeat: Heartbeat, checkpoint: Callable[[str], None]) -> tuple[Evidence, ...]:
    barrier = threading.Barrier(len(request.experiments))

    def meet(moment: str) -> None:
        if barrier.wait() == 0:
            checkpoint(moment)
        barrier.wait()

    def carry_out(experiment: Experiment) -> Evidence:
        try:
            return hammer(experiment, heartbeat, functools.partial(_unless_broken, meet))
        finally:
            barrier.abort()  # One that fails early must not keep the others waiting.

    with ThreadPoolExecutor(len(request.experiments)) as threads:
        return tuple(threads.map(carry_out, request.experiments))


def _unless_broken(meet: Callable[[str], None], moment: str) -> None:
    try:
        meet(moment)
    except threading.BrokenBarrierError:
        return

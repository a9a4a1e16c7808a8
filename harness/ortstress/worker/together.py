"""Several plans at once in one process, each with its own model."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from ortstress.worker.evidence import Evidence
from ortstress.worker.hammer import hammer
from ortstress.worker.plan import Plan, Together
from ortstress.worker.pulse import Pulse


def hammer_together(request: Together, pulse: Pulse, checkpoint: Callable[[str], None]) -> tuple[Evidence, ...]:
    barrier = threading.Barrier(len(request.plans))

    def meet(moment: str) -> None:
        if barrier.wait() == 0:
            checkpoint(moment)
        barrier.wait()

    def carry_out(plan: Plan) -> Evidence:
        try:
            return hammer(plan, pulse, functools.partial(_unless_broken, meet))
        finally:
            barrier.abort()  # One that fails early must not keep the others waiting.

    with ThreadPoolExecutor(len(request.plans)) as threads:
        return tuple(threads.map(carry_out, request.plans))


def _unless_broken(meet: Callable[[str], None], moment: str) -> None:
    try:
        meet(moment)
    except threading.BrokenBarrierError:
        return

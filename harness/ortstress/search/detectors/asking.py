"""One experiment in one worker."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import replace

from ortstress.cases.wrapper import accepted
from ortstress.protocol.evidence import Evidence, Failure
from ortstress.protocol.requests import Experiment
from ortstress.runtime.pool import WorkerPool
from ortstress.runtime.supervisor import Death


def evidence_from(
    workers: WorkerPool,
    experiment: Experiment,
    *,
    fresh: bool,
    failure_of: Callable[[Death], Failure] = lambda death: death.failure,
) -> Evidence:
    """A worker's death is evidence too."""
    start = time.monotonic()
    reply = workers.ask(experiment, fresh=fresh)
    wall = time.monotonic() - start
    if isinstance(reply, Death):
        reply = Evidence.of_failure(failure_of(reply), reply.events, max(0.0, wall - reply.silent_seconds))
    return replace(accepted(workers, reply), fresh_worker=fresh, wall_seconds=wall)

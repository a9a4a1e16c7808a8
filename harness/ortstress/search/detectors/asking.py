"""One experiment in one worker."""

from __future__ import annotations

import time
from dataclasses import replace

from ortstress.protocol.evidence import Evidence
from ortstress.protocol.requests import Experiment
from ortstress.runtime.pool import WorkerPool
from ortstress.runtime.supervisor import Death


def evidence_from(workers: WorkerPool, experiment: Experiment, *, fresh: bool) -> Evidence:
    """A worker's death is evidence too."""
    start = time.monotonic()
    reply = workers.ask(experiment, fresh=fresh)
    wall = time.monotonic() - start
    if isinstance(reply, Death):
        reply = Evidence.of_failure(reply.failure, reply.events, max(0.0, wall - reply.silent_seconds))
    return replace(reply, fresh_worker=fresh, wall_seconds=wall)

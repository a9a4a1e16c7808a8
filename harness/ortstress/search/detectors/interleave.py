"""The explorer on a session: it needs our library preloaded, and its places named."""

from __future__ import annotations

import os
import time
from dataclasses import replace
from pathlib import Path

from ortstress.protocol.evidence import Evidence
from ortstress.protocol.replies import Installation
from ortstress.protocol.requests import Experiment, Model
from ortstress.protocol.schedules import Exploration
from ortstress.runtime.native import native_library, why_missing
from ortstress.runtime.pool import WorkerPool
from ortstress.runtime.probes import write_probe
from ortstress.runtime.supervisor import Death
from ortstress.runtime.symbols import symbolised
from ortstress.worker.preloading import LIBRARY_VARIABLE, preloaded, preloading


def why_not_here(installation: Installation) -> str | None:
    if not installation.platform.startswith("Linux") or installation.machine != "x86_64":
        return "choosing the interleaving works only on Linux x86-64"
    if installation.sanitizer:
        return f"{installation.sanitizer} watches this process instead"
    return why_missing("interleave")


def preloading_environment() -> dict[str, str]:
    library = Path(str(native_library("interleave")))
    environment = preloading(library, preloaded(), os.environ.get("LD_LIBRARY_PATH"))
    # Looking a symbol up late writes to a library's statics.
    return {**environment, LIBRARY_VARIABLE: str(library), "LD_BIND_NOW": "1"}


def interleave(workers: WorkerPool, experiment: Experiment, *, fresh: bool) -> Evidence:
    # Every search starts from an untouched copy of its worker. A new one only shows that addresses do not matter.
    fresh = fresh and not experiment.plan.take_turns
    assert isinstance(experiment.subject, Model)
    probe = write_probe(workers.scratch, "bare")[0], *write_probe(workers.scratch, "parallel")
    experiment = replace(
        experiment, subject=replace(experiment.subject, preloading=preloading_environment(), probe=probe)
    )
    start = time.monotonic()
    reply = workers.ask(experiment, fresh=fresh)
    if isinstance(reply, Death):  # Only its copies make calls, so this says nothing of a schedule or of its control.
        reply = Evidence(exploration=Exploration(obstacle=f"its worker was lost: {reply.failure.message}"))
    evidence = replace(reply, fresh_worker=fresh, wall_seconds=time.monotonic() - start)
    if failure := evidence.failure:
        steps = tuple(replace(step, frames=symbolised(step.frames)) for step in failure.steps)
        evidence = replace(evidence, failure=replace(failure, steps=steps))
    if explored := evidence.exploration:
        known = experiment.explored.suspects if experiment.explored else frozenset()
        suspects = known | {symbolised(frames) for frames in explored.suspects - known}
        evidence = replace(evidence, exploration=replace(explored, suspects=suspects))
    return evidence

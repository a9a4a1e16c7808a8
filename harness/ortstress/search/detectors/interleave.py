"""The interleaving detector: one call is stopped at each of its switch points, and another runs there."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path

from ortstress.protocol.evidence import Evidence
from ortstress.protocol.replies import Installation
from ortstress.protocol.requests import Experiment
from ortstress.runtime.native import native_library
from ortstress.runtime.pool import WorkerPool
from ortstress.runtime.probes import write_probe
from ortstress.runtime.symbols import symbolised
from ortstress.search.detectors.asking import evidence_from


def why_not_here(installation: Installation) -> str | None:
    if not installation.platform.startswith("Linux") or installation.machine != "x86_64":
        return "choosing the interleaving works only on Linux x86-64"
    if installation.sanitizer:
        return f"{installation.sanitizer} watches this process instead"
    if native_library("interleave") is None:
        return "this install of ortstress lacks its native library, and there is no C compiler (cc, or $CC) to build it"
    return None


def preloading_environment() -> dict[str, str]:
    library = Path(str(native_library("interleave")))
    # LD_PRELOAD splits a path at its spaces. A name needs the search path, which a launcher script may replace.
    by_name = {"LD_PRELOAD": library.name, "LD_LIBRARY_PATH": str(library.parent)}
    preload = by_name if " " in str(library) else {"LD_PRELOAD": str(library)}
    environment = {name: ":".join(filter(None, (ours, os.environ.get(name)))) for name, ours in preload.items()}
    return {**environment, "LD_BIND_NOW": "1"}  # Looking a symbol up late writes to a library's statics.


def interleave(workers: WorkerPool, experiment: Experiment, *, fresh: bool) -> Evidence:
    # Every search starts from an untouched copy of its worker. A new one only shows that addresses do not matter.
    fresh = fresh and not experiment.plan.take_turns
    experiment = replace(experiment, environment=preloading_environment(), probe=write_probe(workers.scratch, "bare"))
    evidence = evidence_from(workers, experiment, fresh=fresh)
    if failure := evidence.failure:
        steps = tuple(replace(step, frames=symbolised(step.frames)) for step in failure.steps)
        evidence = replace(evidence, failure=replace(failure, steps=steps))
    if explored := evidence.exploration:
        known = experiment.explored.suspects if experiment.explored else frozenset()
        suspects = known | {symbolised(frames) for frames in explored.suspects - known}
        evidence = replace(evidence, exploration=replace(explored, suspects=suspects))
    return evidence

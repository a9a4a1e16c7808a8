"""A detector takes an experiment on a prepared case, with its budget, and yields evidence. It gives no verdict."""

from __future__ import annotations

from typing import Protocol

from ortstress.protocol.evidence import Evidence
from ortstress.protocol.plan import Detector
from ortstress.protocol.requests import Experiment
from ortstress.runtime.pool import WorkerPool
from ortstress.search.detectors.hammer import hammer
from ortstress.search.detectors.interleave import interleave


class Detect(Protocol):
    def __call__(self, workers: WorkerPool, experiment: Experiment, *, fresh: bool) -> Evidence:
        """``fresh`` asks for a worker that has run nothing."""


DETECTORS: dict[Detector, Detect] = {"interleave": interleave, "hammer": hammer}

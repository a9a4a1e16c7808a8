"""A few calls of a model under the profiler, to learn what the provider makes of it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ortstress.protocol.plan import SessionSpec
from ortstress.protocol.replies import Refused, Surveyed
from ortstress.protocol.requests import Survey
from ortstress.runtime.pool import WorkerPool
from ortstress.runtime.supervisor import Death
from ortstress.worker.values.feed_files import save_feed
from ortstress_models import BuiltModel


@dataclass(frozen=True)
class Surveyor:
    workers: WorkerPool
    #: Its model is replaced.
    session: SessionSpec
    folder: Path
    filling: int = 1

    def __call__(self, built: BuiltModel, sizes: Sequence[int], **options: str) -> Surveyed | Refused | Death:
        """With a seed of its own, so that a case holds the same nodes in every run."""
        model, rng = self.folder / "surveyed.onnx", np.random.default_rng(0)
        model.write_bytes(built.model.SerializeToString())
        feeds = tuple(str(self.folder / f"surveyed-{number}.npz") for number in range(len(sizes)))
        for file, size in zip(feeds, sizes, strict=True):
            save_feed(file, built.make_feed(rng, size))
        session = replace(self.session, model=str(model), options={**built.options, **self.session.options, **options})
        return self.workers.ask(Survey(session.without_ort_threads(), feeds, dict(built.in_place), self.filling))

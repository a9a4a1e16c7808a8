"""Going on with a sweep that the same command began, on the same build."""

from __future__ import annotations

import importlib.metadata
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ortstress.config.command import command_for
from ortstress.config.settings import Settings
from ortstress.protocol.wrappers import Function
from ortstress.results.keeping import Unfinished, find_unfinished
from ortstress.search.jobs import Job


def identity_of(jobs: Sequence[Job], words: Sequence[str], settings: Settings) -> str:
    command = command_for(words, settings, without=("seed", "time"))
    return repr((command, jobs[0].installation, importlib.metadata.version("ortstress")))


def resume(jobs: Sequence[Job], identity: str, settings: Settings) -> Unfinished | None:
    """The jobs that it has done get their results, and the others its seed."""
    # The user's own files may have changed since, and their old verdicts would be false.
    has_users_files = settings.custom_ops or any(isinstance(job.target.source, Path | Function) for job in jobs)
    seed = settings.seed if "seed" in settings.model_fields_set else None
    earlier = find_unfinished(settings.out, identity, seed) if settings.resume and not has_users_files else None
    if earlier is None:
        return None
    done = {(case.name, case.ep): case for case in earlier.done}
    for job in jobs:
        job.result = done.get((job.target.name, job.provider.name))
        job.is_done = job.result is not None
        job.target = replace(job.target, settings=job.target.settings.model_copy(update={"seed": earlier.seed}))
    return earlier

"""The files that a run's result and bundles are made from."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path

from ortstress.cases.graphs.files import read_model
from ortstress.results.audience import is_private
from ortstress.search.jobs import Job


def any_is_private(jobs: Iterable[Job]) -> bool:
    return any(map(_has_a_private_source, jobs))


def _has_a_private_source(job: Job) -> bool:
    """Code may read any file, and objects may come from anywhere, so both count as private."""
    source, settings = job.target.source, job.target.settings
    if job.target.is_a_wrapper:
        return True
    if settings.inputs is not None:
        is_a_path = isinstance(settings.inputs, str | os.PathLike)
        if not is_a_path or Path(settings.inputs).suffix.lower() == ".py" or is_private(Path(settings.inputs)):
            return True
    plugin = (
        [Path(job.provider.plugin_library)] if job.provider.plugin_library and not job.provider.plugin_module else []
    )
    if any(map(is_private, (*settings.custom_ops, *plugin))):
        return True
    return isinstance(source, Path) and (
        is_private(source) or any(map(is_private, read_model(source).external.values()))
    )

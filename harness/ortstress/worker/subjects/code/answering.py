"""A worker's answers to the requests about a wrapper."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ortstress.protocol import wrappers as asked
from ortstress.protocol.vitals import UNKNOWN_PATIENCE
from ortstress.worker.heartbeat import Heartbeat
from ortstress.worker.subjects.code import samples
from ortstress.worker.subjects.code.golden import make_golden_runs
from ortstress.worker.subjects.code.web.exchange import Service
from ortstress.worker.subjects.code.workspace import workspace_for

#: The object that was made to learn its parameters, until the samples have been checked against it.
_opened: list[Callable[..., Any]] = []


def answer(request: asked.WrapperRequest[Any], heartbeat: Heartbeat) -> object:
    workspace = workspace_for(request.wrapper, heartbeat)
    if isinstance(request, asked.OpenWrapper):
        _opened[:] = workspace.fresh_objects(1)
        make = request.wrapper.make
        has_samples = isinstance(make, asked.Function) and bool(workspace.code.find(replace(make, name="samples")))
        return asked.Opened(samples.required_parameters(_opened[0]), has_samples, isinstance(_opened[0], Service))
    if isinstance(request, asked.CollectSamples):
        return samples.collect(request, workspace.code, _opened.pop(), workspace.files)
    if isinstance(request, asked.MakeWrapperGoldenRuns):
        workspace.heartbeat.vitals.idle_patience = UNKNOWN_PATIENCE[0]
        return make_golden_runs(workspace, request.seconds, request.searching_seconds)
    assert isinstance(request, asked.IsOnlyTiming)
    return workspace.is_only_timing(request.doubt)

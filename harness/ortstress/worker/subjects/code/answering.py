"""A worker's answers to the requests about a wrapper."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ortstress.protocol import wrappers as asked
from ortstress.protocol.replies import Refused
from ortstress.protocol.vitals import UNKNOWN_PATIENCE
from ortstress.worker.heartbeat import Heartbeat
from ortstress.worker.subjects.code import samples
from ortstress.worker.subjects.code.bench import Bench
from ortstress.worker.subjects.code.golden import make_golden_runs
from ortstress.worker.subjects.code.hammer import hammer
from ortstress.worker.subjects.code.interleave import interleave
from ortstress.worker.subjects.code.loading import UsersError

#: The user's set-up may be waiting for a download.
_SET_UP_SECONDS = 600.0

_benches: list[Bench] = []
#: The object that was made to learn its parameters, until the samples have been checked against it.
_opened: list[Callable[..., Any]] = []


def answer(request: asked.WrapperRequest[Any], heartbeat: Heartbeat) -> object:
    heartbeat.vitals.idle_patience = _SET_UP_SECONDS
    try:
        if not _benches:
            _benches.append(Bench(request.wrapper, heartbeat))
        vars(_benches[0].notebook).update(vars(asked.Notebook.of(request.wrapper)))  # The harness writes in it too.
        return _answer(request, _benches[0])
    except UsersError as error:
        return Refused(str(error))


def _answer(request: object, bench: Bench) -> object:
    if isinstance(request, asked.OpenWrapper):
        _opened[:] = bench.fresh_objects(1)
        has_samples = bench.code.find(replace(request.wrapper.make, name="samples")) is not None
        return asked.Opened(samples.required_parameters(_opened[0]), has_samples)
    if isinstance(request, asked.CollectSamples):
        return samples.collect(request, bench.code, _opened.pop())
    if isinstance(request, asked.MakeWrapperGoldenRuns):
        bench.heartbeat.vitals.idle_patience = UNKNOWN_PATIENCE[0]
        return make_golden_runs(bench, request.seconds, request.searching_seconds)
    if isinstance(request, asked.IsOnlyTiming):
        return bench.is_only_timing(request.doubt)
    assert isinstance(request, asked.CallWrapper)
    bench.forget_new_draws()
    bench.heartbeat.expect(request.plan.threads * bench.golden.slowest_call + bench.golden.make_seconds)
    return (interleave if request.plan.scenario.detector == "interleave" else hammer)(bench, request)

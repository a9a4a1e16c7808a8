"""What goes before and after a worker's answer, where CUDA's calls go to the simulated device."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ortstress.protocol.evidence import Evidence
from ortstress.protocol.plan import SessionSpec
from ortstress.protocol.requests import Experiment, MakeGoldenRuns, Model, Request
from ortstress.worker.devices import simulator
from ortstress.worker.simulation.step_log import with_nodes
from ortstress.worker.values.expected import lessons_beside


def on_simulated_device(request: Request[Any], spec: SessionSpec, answer: Callable[[], Any]) -> Any:
    # Before the interleaving detector starts, or that would watch the device's own memory.
    simulator.start(str(spec.simulator), *spec.hardware)
    model = request.subject if isinstance(request, Experiment) and isinstance(request.subject, Model) else None
    simulator.load_lessons(lessons_beside(model.expected) if model else None)
    simulator.forget_findings()
    reply = answer()
    if isinstance(reply, Evidence):
        unmodelled, doubts, unordered = simulator.take_notes()
        reply = replace(reply, unmodelled=unmodelled, doubts=doubts, unordered=unordered)
    # The interleaving detector names them itself, in a copy of its worker.
    feeds = request.feeds if isinstance(request, MakeGoldenRuns) else model and model.feeds
    if feeds and not request.leaves_worker_untouched and reply.failure and reply.failure.device_steps:
        reply = replace(reply, failure=with_nodes(reply.failure, spec, feeds))
    return reply

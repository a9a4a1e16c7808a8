"""The steps that calls send to the simulated device, and the nodes that send them."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ortstress.protocol.evidence import DeviceStep, Failure
from ortstress.protocol.plan import Feeds, SessionSpec
from ortstress.worker.devices import simulator
from ortstress.worker.ort.makers import caller_of, make_call
from ortstress.worker.ort.profiles import nodes_running_at, profiled
from ortstress.worker.ort.sessions import create_session
from ortstress.worker.values.feed_files import load_feed

#: A download's ``substance``: the host put it there; a kernel did; a kernel may have changed what the host put there.
REAL, COMPUTED, COMPUTED_OVER_REAL = range(3)
WITH_A_BODY = ("If", "Loop", "Scan")
_LOGGED = np.dtype(
    [("identity", "u8"), ("nanoseconds", "u8"), ("downloaded", "u8"), ("position", "u4"), ("substance", "u4")]
)


@contextlib.contextmanager
def logging_into(steps: list[Any]) -> Iterator[None]:
    simulator.library().device_begin_log()
    try:
        yield
    finally:
        steps.extend(simulator.fetch("device_end_log", _LOGGED))


def nodes_of(session: Any, steps: Sequence[Any]) -> list[tuple[str | None, str | None]]:
    """It ends the session's profile."""
    return nodes_running_at(session, [int(step["nanoseconds"]) / 1e3 for step in steps])


def unordered(error: simulator.UnorderedError) -> Failure:
    def described(step: simulator.Step) -> DeviceStep:
        plain = DeviceStep(step.name.decode(), step.identity, step.position, step.sender_name, bool(step.writes))
        return replace(plain, memory="pinned") if step.is_pinned else plain

    return Failure("unordered", str(error), device_steps=tuple(map(described, error.steps)))


def with_nodes(failure: Failure, spec: SessionSpec, feeds: Feeds) -> Failure:
    """Name the node of each of its steps, by making the calls again under the profiler."""
    logged: list[Any] = []
    session = create_session(profiled(spec.unarranged()))
    call = make_call("run", caller_of(session, spec, feeds.in_place))
    with logging_into(logged):
        for file in feeds.files:
            with contextlib.suppress(Exception):
                call(load_feed(file))
            if {step.identity for step in failure.device_steps} - {0} <= {int(one["identity"]) for one in logged}:
                break
    nodes = nodes_of(session, logged)

    def named(step: DeviceStep) -> DeviceStep:
        """Many nodes send the very same step, so its position in the call decides."""
        alike = [at for at, one in enumerate(logged) if one["identity"] == step.identity]
        nearest = min(alike, key=lambda at: abs(int(logged[at]["position"]) - step.position), default=None)
        return step if nearest is None else replace(step, node=nodes[nearest][0], operator=nodes[nearest][1])

    steps = tuple(map(named, failure.device_steps))
    # It is the earlier work that was still queued when its memory was let go.
    blamed = next((step for step in steps if step.operator), failure)
    return replace(failure, device_steps=steps, node=blamed.node, operator=blamed.operator)

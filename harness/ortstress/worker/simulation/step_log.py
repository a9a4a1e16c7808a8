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
from ortstress.worker.ort.profiles import Visit, nodes_running_at, profiled, visits_at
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
    return nodes_running_at(session, _moments(steps))


def _moments(steps: Sequence[Any]) -> list[float]:
    return [int(step["nanoseconds"]) / 1e3 for step in steps]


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
    visits = visits_at(session, _moments(logged))
    places = [_place_of(step, logged) for step in failure.device_steps]
    found = [(step, at) for step, at in zip(failure.device_steps, places) if at is not None and visits[at]]
    inner = {step: visits[at][-1] for step, at in found}
    steps = tuple(
        replace(step, node=inner[step].node, operator=inner[step].operator) if step in inner else step
        for step in failure.device_steps
    )
    if not found:
        return failure
    step, at = found[0]  # It is the earlier work that was still queued when its memory was let go.
    blamed = _owner(visits, at, writes=step.writes) if failure.symptom == "unordered" else visits[at][-1]
    return replace(failure, device_steps=steps, node=blamed.node, operator=blamed.operator)


def _place_of(step: DeviceStep, logged: Sequence[Any]) -> int | None:
    """Many nodes send the very same step, so its position in the call decides."""
    alike = [at for at, one in enumerate(logged) if one["identity"] == step.identity]
    return min(alike, key=lambda at: abs(int(logged[at]["position"]) - step.position), default=None)


def _owner(visits: Sequence[Sequence[Visit]], at: int, *, writes: bool) -> Visit:
    """A node's last step writes its output, and its first reads its input. In a body, the outer node holds those."""
    inner, neighbour = visits[at][-1], at + 1 if writes else at - 1
    is_its_own = 0 <= neighbour < len(visits) and inner in visits[neighbour]
    outer = [one for one in visits[at][:-1] if one.operator in WITH_A_BODY]
    return inner if is_its_own or not outer else outer[-1]

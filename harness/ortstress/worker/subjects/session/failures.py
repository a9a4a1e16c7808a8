"""Turning a failed call into a failure that explains itself."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ortstress.protocol.evidence import DeviceStep, Difference, Failure, Span
from ortstress.worker.devices import simulator
from ortstress.worker.engine.callers import CallerThread, FailedCall
from ortstress.worker.ort.sessions import blamed_node
from ortstress.worker.values.expected import ExpectedOutputs

#: Calls shown for each thread in the timeline.
_SPANS_PER_THREAD = 9


def explain(failed_call: FailedCall, answers: ExpectedOutputs, shares: Sequence[Sequence[int]]) -> Failure:
    if isinstance(failed_call.outcome, Exception):
        return replace(
            raised(failed_call.outcome), thread=failed_call.thread, call=failed_call.call, input=failed_call.number
        )
    difference, other = answers.explain(failed_call.number, failed_call.outcome)
    difference = replace(difference, kind="changed-later") if failed_call.changed_later else difference
    return replace(
        wrong_output(difference, failed_call.outcome),
        thread=failed_call.thread,
        call=failed_call.call,
        input=failed_call.number,
        answers_input=other,
        answers_threads=tuple(thread for thread, own in enumerate(shares) if other in own),
    )


def wrong_output(difference: Difference, outputs: Sequence[Any] = ()) -> Failure:
    if difference.name != simulator.SENT:
        return Failure("wrong-output", "", difference=difference)
    stray = getattr(outputs[-1], "stray", None) if outputs else None
    steps = (DeviceStep(stray.name.decode(), stray.identity, stray.position),) if stray else ()
    difference = Difference(simulator.SENT, "sent", "is not what the same call sends alone")
    return Failure("wrong-output", "", difference=difference, device_steps=steps)


def raised(error: Exception) -> Failure:
    if isinstance(error, simulator.UnorderedError):
        steps = (
            DeviceStep(
                one.name.decode(),
                one.identity,
                one.position,
                one.sender_name,
                bool(one.writes),
                "pinned" if one.is_pinned else "device",
            )
            for one in error.steps
        )
        return Failure("unordered", str(error), device_steps=tuple(steps))
    node, operator = blamed_node(str(error))
    message, impossible_size = str(error) or type(error).__name__, hasattr(error, "impossible_size")
    return Failure("error", message, node=node, operator=operator, impossible_size=impossible_size)


def death(status: int | None, silent_seconds: float) -> Failure:
    """``status`` is None for a process that was given up on."""
    if status is None:
        return Failure("hang", f"no call finished for {silent_seconds:.0f} s")
    return Failure.of_crash(status)


def timeline(failed_call: FailedCall, callers: Sequence[CallerThread]) -> tuple[Span, ...]:
    spans: list[Span] = []
    for caller in callers:
        own = [
            Span(
                caller.thread,
                step.number,
                round(float(start) - failed_call.start, 7),
                round(float(end) - failed_call.start, 7),
                failed=caller.thread == failed_call.thread and bool(start == failed_call.start),
            )
            for steps, stamps in caller.history
            for step, start, end in zip(steps, stamps, stamps[1:])
        ]
        nearest = sorted(own, key=lambda span: max(span.start, -span.end, 0))[:_SPANS_PER_THREAD]
        spans += sorted(nearest, key=lambda span: span.start)
    return tuple(spans)

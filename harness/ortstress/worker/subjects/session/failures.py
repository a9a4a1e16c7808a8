"""Turning a failed call into a failure that explains itself."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ortstress.protocol.evidence import DeviceStep, Difference, Failure
from ortstress.worker.devices import simulator
from ortstress.worker.ort.sessions import blamed_node
from ortstress.worker.simulation.step_log import unordered
from ortstress.worker.values.expected import ExpectedOutputs


def explain(number: int, outcome: Any, answers: ExpectedOutputs) -> Failure:
    if isinstance(outcome, Exception):
        return replace(raised(outcome), input=number)
    difference, other = answers.explain(number, outcome)
    return replace(wrong_output(difference, outcome), input=number, answers_input=other)


def wrong_output(difference: Difference, outputs: Sequence[Any] = ()) -> Failure:
    if difference.name != simulator.SENT:
        return Failure("wrong-output", "", difference=difference)
    stray = getattr(outputs[-1], "stray", None) if outputs else None
    steps = (DeviceStep(stray.name.decode(), stray.identity, stray.position),) if stray else ()
    difference = Difference(simulator.SENT, "sent", "is not what the same call sends alone")
    return Failure("wrong-output", "", difference=difference, device_steps=steps)


def raised(error: Exception) -> Failure:
    if isinstance(error, simulator.UnorderedError):
        return unordered(error)
    node, operator = blamed_node(str(error))
    message, impossible_size = str(error) or type(error).__name__, hasattr(error, "impossible_size")
    return Failure("error", message, node=node, operator=operator, impossible_size=impossible_size)


def death(status: int | None, silent_seconds: float) -> Failure:
    """``status`` is None for a process that was given up on."""
    if status is None:
        return Failure("hang", f"no call finished for {silent_seconds:.0f} s")
    return Failure.of_crash(status)

"""Places in native code, and a schedule, in words."""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence

from ortstress.protocol.evidence import Failure
from ortstress.protocol.schedules import Frame, Schedule

_FRAMES_SHOWN = 2
_TEMPLATE_ARGUMENTS = re.compile(r"(?<=\w)<[^<>]*>")
_PYTHON_TAG = re.compile(r"\.cpython-[\w-]+")


def place(frame: Frame) -> str:
    where = frame.line or f"{_PYTHON_TAG.sub('', frame.library)}+{frame.offset:#x}"
    if not frame.function:
        return where
    name = frame.function
    while (shorter := _TEMPLATE_ARGUMENTS.sub("", name)) != name:
        name = shorter
    return f"{name.partition('(')[0] or name} ({where})"


def location_of(failure: Failure) -> str | None:
    """Where the race is. A schedule says more than the place where it ended, unless the threads still stand there."""
    own = place(failure.place) if failure.place else None
    if own and failure.symptom == "hang":
        return own
    if failure.symptom == "unordered":
        return " and ".join(step.name for step in failure.device_steps)
    # Of a wrapper's schedule, a write says more than a stop. The second call's does only if it was stopped there.
    calls = range(len(failure.schedule.stops) if failure.schedule else 0)
    writes = [
        step for call in calls for step in failure.steps if step.call == call and step.action.startswith("writes ")
    ]
    steps = (
        (*writes, *failure.steps)
        if failure.schedule and _what_is_shared(failure.schedule) == "object"
        else failure.steps
    )
    stops = (place(step.frames[0]) for step in steps if step.frames)
    return next(stops, own)


def schedule_columns(failure: Failure) -> list[tuple[str, str]]:
    """A heading, and then the rows of a column for each call."""
    schedule = failure.schedule
    assert schedule is not None
    own = f", on its own {_what_is_shared(schedule)}" if schedule.own_session else ""
    rows = [(f"first call (input {schedule.first})", f"second call (input {schedule.second}{own})")]
    for step in failure.steps:
        places = (
            f"  {word} {place(frame)}" for word, frame in zip(("in", "from"), step.frames[:_FRAMES_SHOWN], strict=False)
        )
        rows += [("", line) if step.call else (line, "") for line in itertools.chain([step.action], places)]
    return rows


def _what_is_shared(schedule: Schedule) -> str:
    return "object" if any(stop.kind in ("line", "run", "return") for stop in schedule.stops) else "session"


def history_sentence(failure: Failure) -> str:
    assert failure.schedule is not None
    history = failure.schedule.history
    if len(history) > 1:
        return f"after a call for each of the inputs {', '.join(map(str, history))}"
    return f"after a call for input {history[0]}" if history else f"in a fresh {_what_is_shared(failure.schedule)}"


def schedule_text(failure: Failure) -> str:
    return f"{history_sentence(failure)}\n{in_two_columns(schedule_columns(failure))}"


def in_two_columns(table: Sequence[tuple[str, str]]) -> str:
    heading, *rows = table
    width = max(len(left) for left, _ in (heading, *rows))
    lines = [f"{left:<{width}} | {right}".rstrip() for left, right in (heading, *rows)]
    return "\n".join([lines[0], f"{'-' * width}-+-{'-' * len(heading[1])}", *lines[1:]])

"""Places in native code, and a schedule, in words."""

from __future__ import annotations

import re
from collections.abc import Sequence

from ortstress.protocol.evidence import Failure
from ortstress.protocol.schedules import Frame, Schedule

_FRAMES_SHOWN, _MOST_COLUMNS, _HISTORY_SHOWN = 2, 3, 8
_ORDINALS = ("first", "second", "third", "fourth", "fifth", "sixth", "seventh", "eighth")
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
    has_a_cause = any(step.is_the_cause for step in failure.steps)
    if own and failure.symptom == "hang" and not (failure.shared_state and has_a_cause):
        return own
    if failure.symptom == "unordered":
        return own or " and ".join(step.name for step in failure.device_steps)
    steps = sorted(failure.steps, key=lambda step: not step.is_the_cause)
    return next((place(step.frames[0]) for step in steps if step.frames), own)


def schedule_columns(failure: Failure) -> list[tuple[str, ...]]:
    """A heading, and then the rows of a column for each task that has a step."""
    schedule = failure.schedule
    assert schedule is not None
    # Of a crowd, the calls that only pass by would make the table too wide to read.
    acting = {step.call for step in failure.steps if step.frames or step.call == failure.steps[-1].call}
    is_few = len(schedule.calls) <= _MOST_COLUMNS
    tasks = sorted({*range(len(schedule.calls)), *acting}) if is_few else sorted(acting)[:_MOST_COLUMNS]
    rows = [tuple(_task_name(schedule, task) for task in tasks)]
    for step in failure.steps:
        places = (
            f"  {word} {place(frame)}" for word, frame in zip(("in", "from"), step.frames[:_FRAMES_SHOWN], strict=False)
        )
        lines = (
            (step.action, *places)
            if step.call in tasks
            else (f"(the {_call_name(schedule, step.call)} {step.action})",)
        )
        column = step.call if step.call in tasks else tasks[-1]
        rows += [tuple(line if task == column else "" for task in tasks) for line in lines]
    return rows


def _task_name(schedule: Schedule, task: int) -> str:
    if task == schedule.helpers:
        return "background work" if schedule.timer else "a thread of the operator's"
    call = schedule.calls[task]
    own = f", on its own {_what_is_shared(schedule)}" if call.instance else ""
    own += ", which opens the session" * call.opens
    return f"{_call_name(schedule, task) if len(schedule.calls) > 1 else 'the call'} (input {call.input}{own})"


def _call_name(schedule: Schedule, task: int) -> str:
    if task == schedule.helpers:
        return "helpers' call"
    return f"{_ORDINALS[task]} call" if task < len(_ORDINALS) else f"call number {task + 1}"


def _what_is_shared(schedule: Schedule) -> str:
    in_python = ("line", "run", "return", "access", "await")
    return "object" if any(stop.kind in in_python for stop in schedule.stops) else "session"


def history_sentence(failure: Failure) -> str:
    assert failure.schedule is not None
    history = failure.schedule.history
    if len(history) > _HISTORY_SHOWN:
        return f"after {len(history):,} calls"
    if len(history) > 1:
        return f"after a call for each of the inputs {', '.join(map(str, history))}"
    return f"after a call for input {history[0]}" if history else f"in a fresh {_what_is_shared(failure.schedule)}"


def schedule_text(failure: Failure) -> str:
    return f"{history_sentence(failure)}\n{in_columns(schedule_columns(failure))}"


def in_columns(table: Sequence[Sequence[str]]) -> str:
    widths = [*(max(len(row[at]) for row in table) for at in range(len(table[0]) - 1)), len(table[0][-1])]
    heading, *rows = (" | ".join(map(str.ljust, row, widths)).rstrip() for row in table)
    return "\n".join([heading, "-+-".join("-" * width for width in widths), *rows])

"""What happened in a failing schedule of Python code, step by step."""

from __future__ import annotations

from collections.abc import Sequence

from ortstress.protocol.schedules import Frame, Schedule, ScheduleStep, Stop
from ortstress.worker.scheduling.python.points import POINTS_BEFORE_A_WRITE
from ortstress.worker.scheduling.python.tracing import RETURNED, Trace, Write

_ACTIONS = {
    ("line", False): "is stopped before the line",
    ("run", False): "is stopped as it calls ORT",
    ("run", True): "is stopped as ORT returns",
    ("return", True): "is stopped after it has returned, before its result is read",
}


def culprit(stop: Stop, first: Trace, second: Trace) -> Write | None:
    """For the earliest stop that fails: the first call's write just before it, or one that it was about to make."""
    at, theirs = first.stops.index(stop), {one.what for one in second.writes}
    near = [one for one in first.writes if at <= one.next_point <= at + POINTS_BEFORE_A_WRITE]
    near = [one for one in near if one.next_point <= at + 1 or one.what in theirs]
    return min(near, key=lambda one: (one.next_point > at + 1, one.what not in theirs, one.next_point), default=None)


def shared_names(stop: Stop, first: Trace, second: Trace) -> tuple[str, ...]:
    write, mine = culprit(stop, first, second), {one.what for one in first.writes}
    theirs = [one.what for one in second.writes]
    return tuple(dict.fromkeys([*([write.what] if write else []), *([one for one in theirs if one in mine] or theirs)]))


def steps_of(
    schedule: Schedule, traces: Sequence[Trace], endings: Sequence[str], *, blocked: bool
) -> list[ScheduleStep]:
    first, second = traces
    stop = schedule.stops[0]
    write, at = culprit(stop, first, second), first.stops.index(stop)
    steps = [_stopped(0, stop, first)]
    if write and write.next_point <= at:
        steps.insert(0, ScheduleStep(0, f"writes {write.what}", (write.place,), is_the_cause=True))
    elif not (write or second.writes) and at and (before := first.places[at - 1]):
        steps.insert(
            0, ScheduleStep(0, "writes to something that Python cannot see into", (before,), is_the_cause=True)
        )
    theirs = [one for one in second.writes if not write or one.what == write.what]
    # The second call's write says where the race is only if that call was stopped there.
    is_cause = len(schedule.stops) > 1 and not write
    steps += [ScheduleStep(1, f"writes {one.what}", (one.place,), is_cause) for one in theirs[:1] if not blocked]
    is_held = blocked or len(schedule.stops) > 1
    if len(schedule.stops) > 1 and not blocked:
        steps.append(_stopped(1, schedule.stops[1], second))
    if blocked or not is_held:
        steps.append(ScheduleStep(1, "waits" if blocked else endings[1]))
    if write and write.next_point > at:
        steps.append(ScheduleStep(0, f"writes {write.what}", (write.place,), is_the_cause=True))
    return [*steps, ScheduleStep(0, endings[0]), *([ScheduleStep(1, endings[1])] if is_held else [])]


def _stopped(call: int, stop: Stop, trace: Trace) -> ScheduleStep:
    place: Frame | None = trace.places[trace.stops.index(stop)] if stop != RETURNED else None
    return ScheduleStep(call, _ACTIONS[stop.kind, stop.after], (place,) if place else ())

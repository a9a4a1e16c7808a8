"""Which schedules a wrapper's traces suggest, and how one is told."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from ortstress.protocol.schedules import Frame, Schedule, ScheduleStep, Stop
from ortstress.worker.wrappers.places import is_a_librarys
from ortstress.worker.wrappers.tracing import RETURNED, Trace, Write

#: Writes of each call that are tried in pairs, with both calls stopped.
_MOST_PAIRED = 4
#: The longest history of a scene. It is long enough to fill the small caches whose evictions race.
LONGEST_HISTORY = 8
_ACTIONS = {
    ("line", False): "is stopped before the line",
    ("run", False): "is stopped as it calls ORT",
    ("run", True): "is stopped as ORT returns",
    ("return", True): "is stopped after it has returned, before its result is read",
}


def usual_scenes(samples: int, *, own_objects: bool, warm_up: bool) -> list[Schedule]:
    """Schedules without stops. The first call meets an object that has been used, and a fresh one."""
    last = samples - 1
    warm, cold = (Schedule(history, 0, last, own_objects) for history in ((1 % samples,), ()))
    return [warm] if warm_up else [warm, cold]


def scenes_for_shared_state(samples: int, *, own_objects: bool, warm_up: bool) -> list[Schedule]:
    """Once a call is known to write: the same input twice, a hit in a cache, and the oldest entry of a full one."""
    other, last = 1 % samples, samples - 1
    filled = [tuple(range(length)) for length in range(2, min(samples, LONGEST_HISTORY + 1))]
    scenes = [((last,), 0, other), ((0,), 0, last), ((other,), 0, 0), ((), 0, 0), ((), last, 0), ((0,), last, 0)]
    scenes += [(history, 0, last) for history in filled]
    return [Schedule(*scene, own_objects) for scene in scenes if scene[0] or not warm_up]


def around_writes(scene: Schedule, first: Trace, second: Trace) -> Iterator[Schedule]:
    """The likeliest first: just after each write, just before it, and then with the second call stopped too."""
    mine, theirs = (
        list({(one.what, one.place): one for one in trace.writes[::-1]}.values()) for trace in (first, second)
    )
    mine, theirs = (sorted(writes, key=lambda one: one.next_point) for writes in (mine, theirs))
    for offset in (0, -1):
        yield from (replace(scene, stops=(first.stops[max(0, one.next_point + offset)],)) for one in mine)
    for one in mine[:_MOST_PAIRED]:
        for other in theirs[:_MOST_PAIRED]:
            yield replace(scene, stops=(first.stops[max(0, one.next_point - 1)], second.stops[other.next_point]))


def everywhere(scene: Schedule, trace: Trace) -> list[Schedule]:
    """Around ORT, then the user's own lines, then their libraries'. Of a loop, the first two visits and the last."""
    last = {replace(stop, nth=0): stop for stop in trace.stops}
    points = [
        (stop.kind == "line", bool(place and is_a_librarys(place)), stop.nth > 0, at)
        for at, (stop, place) in enumerate(zip(trace.stops, trace.places))
        if stop.nth < 2 or last[replace(stop, nth=0)] == stop
    ]
    return [replace(scene, stops=(trace.stops[point[-1]],)) for point in sorted(points)]


def culprit(stop: Stop, first: Trace, second: Trace) -> Write | None:
    """The first call's write that is nearest to its stop, and of those one that the second call makes too."""
    at, theirs = first.stops.index(stop), {one.what for one in second.writes}

    def distance(write: Write) -> tuple[bool, bool, int]:
        return write.what not in theirs, write.next_point > at, abs(write.next_point - at)

    adjacent = [one for one in first.writes if one.next_point in (at, at + 1)]
    return min(adjacent or first.writes, key=distance, default=None)


def unguarded_writes(schedule: Schedule, first: Trace, second: Trace) -> set[tuple[Frame, ...]]:
    """Of a schedule in which the second call did not have to wait: what both calls write on either side of the stop.

    The stop must come before the write and not after it, as a lock may be freed in between.
    """
    if schedule.own_session or not schedule.history or schedule.stops[1:]:
        return set()
    at, theirs = first.stops.index(schedule.stops[0]), {one.what for one in second.writes}
    return {(one.place,) for one in first.writes if one.next_point == at + 1 and one.what in theirs}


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
        steps.insert(0, ScheduleStep(0, f"writes {write.what}", (write.place,)))
    theirs = [one for one in second.writes if not write or one.what == write.what]
    steps += [ScheduleStep(1, f"writes {one.what}", (one.place,)) for one in theirs[:1] if not blocked]
    is_held = blocked or len(schedule.stops) > 1
    if len(schedule.stops) > 1 and not blocked:
        steps.append(_stopped(1, schedule.stops[1], second))
    if blocked or not is_held:
        steps.append(ScheduleStep(1, "waits" if blocked else endings[1]))
    if write and write.next_point > at:
        steps.append(ScheduleStep(0, f"writes {write.what}", (write.place,)))
    return [*steps, ScheduleStep(0, endings[0]), *([ScheduleStep(1, endings[1])] if is_held else [])]


def _stopped(call: int, stop: Stop, trace: Trace) -> ScheduleStep:
    place: Frame | None = trace.places[trace.stops.index(stop)] if stop != RETURNED else None
    return ScheduleStep(call, _ACTIONS[stop.kind, stop.after], (place,) if place else ())

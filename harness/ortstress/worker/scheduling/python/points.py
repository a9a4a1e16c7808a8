"""Which schedules the traces of two calls suggest."""

from __future__ import annotations

import itertools
from collections import defaultdict
from dataclasses import replace

from ortstress.protocol.schedules import Frame, Schedule
from ortstress.worker.scheduling.python.places import is_a_librarys
from ortstress.worker.scheduling.python.tracing import Trace, Write

#: Writes of each call that are tried in pairs, with both calls stopped.
_MOST_PAIRED = 4
#: Enough to reach back to the check that the write depends on.
POINTS_BEFORE_A_WRITE = 5


def _distinct_writes(trace: Trace) -> list[Write]:
    """A loop's write counts once, in its first and in its last iteration."""
    by_place = defaultdict(list)
    for write in trace.writes:
        by_place[write.what, write.place].append(write)
    return sorted(
        {one for same in by_place.values() for one in (same[0], same[-1])}, key=lambda one: (one.next_point, one.what)
    )


def around_writes(scene: Schedule, first: Trace) -> list[Schedule]:
    """The likeliest first: just after each write, and then just before it."""
    points = [max(0, one.next_point + offset) for offset in (0, -1) for one in _distinct_writes(first)]
    return [scene.stopped_at(first.stops[at]) for at in dict.fromkeys(points)]


def with_both_stopped(scene: Schedule, first: Trace, second: Trace) -> list[Schedule]:
    """The first call has passed its check, or is about to run its session, and the second is half-way through."""
    mine = dict.fromkeys(first.stops[max(0, one.next_point - 1)] for one in _distinct_writes(first))
    theirs = dict.fromkeys(second.stops[one.next_point] for one in _distinct_writes(second))
    runs = [stop for stop in first.stops if stop.kind == "run" and not stop.after][:1]
    pairs = itertools.product([*mine][:_MOST_PAIRED] + runs, [*theirs][:_MOST_PAIRED])
    return [scene.stopped_at(*pair) for pair in pairs]


def everywhere(scene: Schedule, trace: Trace) -> list[Schedule]:
    """Around ORT, then the user's own lines, then their libraries'. Of a loop, the first two visits and the last."""
    last = {replace(stop, nth=0): stop for stop in trace.stops}
    points = [
        (stop.kind == "line", bool(place and is_a_librarys(place)), stop.nth > 0, at)
        for at, (stop, place) in enumerate(zip(trace.stops, trace.places))
        if stop.nth < 2 or last[replace(stop, nth=0)] == stop
    ]
    return [scene.stopped_at(trace.stops[point[-1]]) for point in sorted(points)]


def where_it_is_cold(scene: Schedule, cold: Trace, warm: Trace) -> list[Schedule]:
    """Fresh objects are dear. A first call is special only in lines that it alone runs, and where it writes."""
    writes, usual = [one.next_point for one in cold.writes], set(warm.stops)
    setting_up = set(cold.stops[max(0, min(writes) - POINTS_BEFORE_A_WRITE) : max(writes) + 1] if writes else ())
    return [one for one in everywhere(scene, cold) if one.stops[0] not in usual or one.stops[0] in setting_up]


def unguarded_writes(schedule: Schedule, first: Trace, second: Trace) -> set[tuple[Frame, ...]]:
    """Of a schedule in which the second call did not have to wait: what both calls write on either side of the stop.

    The stop must come before the write and not after it, as a lock may be freed in between.
    """
    if schedule.instances > 1 or not schedule.history or schedule.stops[1:] or schedule.stops[0] not in first.stops:
        return set()
    at, theirs = first.stops.index(schedule.stops[0]), {one.what for one in second.writes}
    return {
        (one.place,) for one in first.writes if one.next_point == at + 1 and one.what in theirs and not one.is_atomic
    }

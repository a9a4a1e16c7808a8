"""Which schedules the traces of two calls suggest."""

from __future__ import annotations

import itertools
from collections import defaultdict
from dataclasses import replace

from ortstress.protocol.schedules import Frame, Schedule, Stop, Unwatched
from ortstress.worker.scheduling.python.places import is_a_librarys
from ortstress.worker.scheduling.python.shared_state import last_name
from ortstress.worker.scheduling.python.watching import Trace, Write

#: Writes of each call that are tried in pairs, with both calls stopped.
_MOST_PAIRED = 4
#: Writes after which many calls pass.
_MOST_PASSED = 8
#: Enough to reach back to the check that the write depends on.
POINTS_BEFORE_A_WRITE = 5
#: So few stops in libraries are all tried. Of more, only those at which calls conflict.
_FEW_IN_LIBRARIES = 200


def _distinct_writes(trace: Trace) -> list[Write]:
    """A loop's write counts once, in its first and in its last iteration."""
    by_place = defaultdict(list)
    for write in trace.writes:
        by_place[write.what, write.place].append(write)
    return sorted(
        {one for same in by_place.values() for one in (same[0], same[-1])},
        key=lambda one: (is_a_librarys(one.place), one.next_point, one.what),
    )


def _open_to_others(trace: Trace, at: int) -> Stop:
    """The first stop from there on at which another call's coroutines can run too."""
    while at in trace.on_the_loop:
        at += 1
    return trace.stops[at]


def around_writes(workload: Schedule, first: Trace) -> list[Schedule]:
    """The likeliest first: just after each write, and then just before it."""
    points = [max(0, one.next_point + offset) for offset in (0, -1) for one in _distinct_writes(first)]
    return [workload.stopped_at(stop) for stop in dict.fromkeys(_open_to_others(first, at) for at in points)]


def after_own_writes(trace: Trace) -> list[Stop]:
    """And as ORT first returns, which may have filled a buffer that Python cannot see into."""
    own = [one.next_point for one in _distinct_writes(trace) if one.place.library not in trace.frameworks]
    runs = [at for at, stop in enumerate(trace.stops) if stop.kind == "run" and stop.after][: bool(own)]
    return list(dict.fromkeys(_open_to_others(trace, at) for at in (*own[:_MOST_PASSED], *runs)))


def with_both_stopped(workload: Schedule, first: Trace, second: Trace) -> list[Schedule]:
    """The first call has passed its check, or is about to run its session, and the second is half-way through."""
    mine = dict.fromkeys(_open_to_others(first, max(0, one.next_point - 1)) for one in _distinct_writes(first))
    theirs = dict.fromkeys(_open_to_others(second, one.next_point) for one in _distinct_writes(second))
    runs = [stop for stop in first.stops if stop.kind == "run" and not stop.after][:1]
    pairs = itertools.product([*mine][:_MOST_PAIRED] + runs, [*theirs][:_MOST_PAIRED])
    return [workload.stopped_at(*pair) for pair in pairs]


def _in_libraries(trace: Trace) -> set[int]:
    places = enumerate(zip(trace.stops, trace.places))
    return {at for at, (stop, place) in places if stop.kind == "line" and place and is_a_librarys(place)}


def _is_thinned(trace: Trace) -> bool:
    return len({trace.stops[at].place for at in _in_libraries(trace)}) > _FEW_IN_LIBRARIES


def _conflicts(trace: Trace, other: Trace) -> set[int]:
    """Around its writes, and on both sides of each line that names what either call writes.

    Between two such points a call touches nothing that the other does, so one stop there stands for all.
    """
    names = {last_name(one.what) for one in (*trace.writes, *other.writes)}
    naming = [at + 1 for at, stop in enumerate(trace.stops) if names & trace.names.get(stop.place, set())]
    return {at + offset for at in (*naming, *(one.next_point for one in trace.writes)) for offset in (-1, 0)}


def worth_trying(trace: Trace, other: Trace) -> list[Stop]:
    """Around ORT, then the user's own lines, then their libraries'. Of a loop, the first two visits and the last."""
    last, in_libraries = {replace(stop, nth=0): stop for stop in trace.stops}, _in_libraries(trace)
    skipped = in_libraries - (_conflicts(trace, other) if _is_thinned(trace) else in_libraries)
    points = [
        (stop.kind in ("line", "access"), at in in_libraries, stop.nth > 0, at)
        for at, stop in enumerate(trace.stops)
        if at not in skipped and (stop.nth < 2 or last[replace(stop, nth=0)] == stop)
    ]
    return [trace.stops[point[-1]] for point in sorted(points)]


def left_out(*traces: Trace) -> frozenset[Unwatched]:
    gaps: dict[Unwatched, bool] = {
        "other-threads": any(one.escapes for one in traces),
        "library-lines": any(map(_is_thinned, traces)),
        "library-state": any(_is_thinned(one) and one.has_unseen_state for one in traces),
    }
    return frozenset(gap for gap, is_there in gaps.items() if is_there)


def everywhere(workload: Schedule, trace: Trace, other: Trace) -> list[Schedule]:
    return [workload.stopped_at(stop) for stop in worth_trying(trace, other)]


def where_it_is_cold(workload: Schedule, cold: Trace, warm: Trace) -> list[Schedule]:
    """Fresh objects are dear. A first call is special only in lines that it alone runs, and where it writes."""
    writes, usual = [one.next_point for one in cold.writes], set(warm.stops)
    setting_up = set(cold.stops[max(0, min(writes) - POINTS_BEFORE_A_WRITE) : max(writes) + 1] if writes else ())
    return [one for one in everywhere(workload, cold, cold) if one.stops[0] not in usual or one.stops[0] in setting_up]


def unguarded_writes(schedule: Schedule, first: Trace, second: Trace) -> set[tuple[Frame, ...]]:
    """Of a schedule in which the second call did not have to wait: what both calls write on either side of the stop.

    The stop must come before the write and not after it, as a lock may be freed in between.
    """
    is_plain = schedule.instances == 1 and schedule.history and len(schedule.calls) == 2 and not schedule.timer
    if not is_plain or schedule.stops[1:] or schedule.stops[0] not in first.stops or schedule.stops[0].kind == "await":
        return set()
    at, theirs = first.stops.index(schedule.stops[0]), {one.what for one in second.writes}
    plain = (one for one in first.writes if not one.is_atomic and one.place.library not in first.frameworks)
    return {(one.place,) for one in plain if one.next_point == at + 1 and one.what in theirs}

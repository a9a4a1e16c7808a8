"""Which schedules a wrapper's traces suggest, and how one is told."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

from ortstress.protocol.schedules import Frame, Schedule, ScheduleStep, Stop
from ortstress.worker.subjects.code.places import is_a_librarys
from ortstress.worker.subjects.code.tracing import RETURNED, Trace, Write

#: Writes of each call that are tried in pairs, with both calls stopped.
_MOST_PAIRED = 4
#: Enough to reach back to the check that the write depends on.
_POINTS_BEFORE_A_WRITE = 5
#: The longest history of a scene. It is long enough to fill the small caches whose evictions race.
_LONGEST_HISTORY = 8
_ACTIONS = {
    ("line", False): "is stopped before the line",
    ("run", False): "is stopped as it calls ORT",
    ("run", True): "is stopped as ORT returns",
    ("return", True): "is stopped after it has returned, before its result is read",
}


class Casting:
    """Which samples meet. A mix-up shows only between two whose answers differ."""

    def __init__(
        self, samples: int, unlikeness: Callable[[int, int], int], *, own_objects: bool, warm_up: bool
    ) -> None:
        self._samples, self._unlikeness = range(samples), unlikeness
        self._own_objects, self._warm_up = own_objects, warm_up
        self._second = self._partner(0, self._samples)

    def _partner(self, first: int, among: Sequence[int]) -> int:
        return max(reversed(among), key=lambda other: self._unlikeness(first, other))

    def _scenes(self, scenes: Sequence[tuple[tuple[int, ...], int, int]]) -> list[Schedule]:
        return [Schedule(*scene, self._own_objects) for scene in scenes if scene[0] or not self._warm_up]

    def _after_another(self, first: int, second: int) -> tuple[tuple[int, ...], int, int]:
        """So that neither call finds its answer in a cache."""
        return (next((one for one in self._samples if one not in (first, second)), second),), first, second

    def usual(self) -> list[Schedule]:
        """Schedules without stops. The first call meets an object that has been used, and a fresh one."""
        return self._scenes([self._after_another(0, self._second), ((), 0, self._second)])

    def for_other_branches(self, paths: Sequence[set[int]]) -> list[Schedule]:
        """``paths`` holds the lines of each sample. One with new lines meets its like, and the usual first call."""
        seen, pairs = set(paths[0]), []
        for sample in sorted(self._samples, key=lambda one: one != self._second):
            if new := paths[sample] - seen:
                alike = [one for one in self._samples if one != sample and new & paths[one]] or [sample]
                pairs += [(sample, self._partner(sample, alike)), (sample, 0), (0, sample)]
                seen |= new
        # The usual second call may not come to the first one's lines at all.
        if own := paths[0] - paths[self._second]:
            pairs.append((0, self._partner(0, [one for one in self._samples if one and own & paths[one]] or [0])))
        return self._scenes([self._after_another(*pair) for pair in pairs])

    def for_shared_state(self) -> list[Schedule]:
        """Once a call is known to write: the same input twice, a hit in a cache, and the oldest entry of a full one."""
        second, last = self._second, self._samples[-1]
        (other,), _, _ = self._after_another(0, second)
        scenes = [
            ((second,), 0, other),
            ((0,), 0, second),
            ((other,), 0, 0),
            ((0,), second, 0),
            ((), 0, 0),
            ((), second, 0),
        ]
        lengths = range(2, min(len(self._samples), _LONGEST_HISTORY + 1))
        return self._scenes([*scenes, *((tuple(range(length)), 0, last) for length in lengths)])


def _distinct_writes(trace: Trace) -> list[Write]:
    """A loop's write counts once, at its first and at its last turn."""
    by_place = defaultdict(list)
    for write in trace.writes:
        by_place[write.what, write.place].append(write)
    return sorted(
        {one for same in by_place.values() for one in (same[0], same[-1])}, key=lambda one: (one.next_point, one.what)
    )


def around_writes(scene: Schedule, first: Trace) -> list[Schedule]:
    """The likeliest first: just after each write, and then just before it."""
    points = [max(0, one.next_point + offset) for offset in (0, -1) for one in _distinct_writes(first)]
    return [replace(scene, stops=(first.stops[at],)) for at in dict.fromkeys(points)]


def with_both_stopped(scene: Schedule, first: Trace, second: Trace) -> list[Schedule]:
    """The first call has passed its check, or is about to run its session, and the second is half-way through."""
    mine = dict.fromkeys(first.stops[max(0, one.next_point - 1)] for one in _distinct_writes(first))
    theirs = dict.fromkeys(second.stops[one.next_point] for one in _distinct_writes(second))
    runs = [stop for stop in first.stops if stop.kind == "run" and not stop.after][:1]
    pairs = itertools.product([*mine][:_MOST_PAIRED] + runs, [*theirs][:_MOST_PAIRED])
    return [replace(scene, stops=pair) for pair in pairs]


def everywhere(scene: Schedule, trace: Trace) -> list[Schedule]:
    """Around ORT, then the user's own lines, then their libraries'. Of a loop, the first two visits and the last."""
    last = {replace(stop, nth=0): stop for stop in trace.stops}
    points = [
        (stop.kind == "line", bool(place and is_a_librarys(place)), stop.nth > 0, at)
        for at, (stop, place) in enumerate(zip(trace.stops, trace.places))
        if stop.nth < 2 or last[replace(stop, nth=0)] == stop
    ]
    return [replace(scene, stops=(trace.stops[point[-1]],)) for point in sorted(points)]


def where_it_is_cold(scene: Schedule, cold: Trace, warm: Trace) -> list[Schedule]:
    """Fresh objects are dear. A first call is special only in lines that it alone runs, and where it writes."""
    writes, usual = [one.next_point for one in cold.writes], set(warm.stops)
    setting_up = set(cold.stops[max(0, min(writes) - _POINTS_BEFORE_A_WRITE) : max(writes) + 1] if writes else ())
    return [one for one in everywhere(scene, cold) if one.stops[0] not in usual or one.stops[0] in setting_up]


def culprit(stop: Stop, first: Trace, second: Trace) -> Write | None:
    """For the earliest stop that fails: the first call's write just before it, or one that it was about to make."""
    at, theirs = first.stops.index(stop), {one.what for one in second.writes}
    near = [one for one in first.writes if at <= one.next_point <= at + _POINTS_BEFORE_A_WRITE]
    near = [one for one in near if one.next_point <= at + 1 or one.what in theirs]
    return min(near, key=lambda one: (one.next_point > at + 1, one.what not in theirs, one.next_point), default=None)


def unguarded_writes(schedule: Schedule, first: Trace, second: Trace) -> set[tuple[Frame, ...]]:
    """Of a schedule in which the second call did not have to wait: what both calls write on either side of the stop.

    The stop must come before the write and not after it, as a lock may be freed in between.
    """
    if schedule.own_session or not schedule.history or schedule.stops[1:]:
        return set()
    at, theirs = first.stops.index(schedule.stops[0]), {one.what for one in second.writes}
    return {
        (one.place,) for one in first.writes if one.next_point == at + 1 and one.what in theirs and not one.is_atomic
    }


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
    elif not (write or second.writes) and at and (before := first.places[at - 1]):
        steps.insert(0, ScheduleStep(0, "writes to something that Python cannot see into", (before,)))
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

"""What a call does only because another is under way: it takes a second slot, falls back, or waits.

The later call is watched beside the stopped ones. Where it does something new it is stopped too, and another joins.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from ortstress.protocol.schedules import MOST_CALLS, Call, Choice, Frame, Schedule, Stop
from ortstress.worker.scheduling.native.frames import frames_of
from ortstress.worker.scheduling.native.interleaving import KINDS, SAME_POINTER, Trial
from ortstress.worker.scheduling.native.switch_points import Access, Rank
from ortstress.worker.scheduling.native.two_calls import Candidate, Watches
from ortstress.worker.scheduling.native.watching import Watcher
from ortstress.worker.scheduling.scheduler import Batch

#: A new path is known by how it begins: it is stopped at its first few accesses, and goes deeper from fewer.
_NEW_ACCESSES, _DEEPER = 6, 2
_WAITING = Stop("wait", False, 0, 0)


def with_calls(workload: Schedule, count: int, inputs: Sequence[int]) -> Schedule:
    """The further calls have the first one's shape, and other data as far as that goes."""
    unused = [one for one in inputs if one not in {call.input for call in workload.calls}] or list(inputs)
    more = (Call(unused[at % len(unused)]) for at in range(count - len(workload.calls)))
    return replace(workload, calls=(*workload.calls, *more))


def contended_paths(watcher: Watcher, watches: Watches, tried: Sequence[Candidate]) -> Iterator[Batch]:
    inside = [one for one in tried if one.rank in (Rank.UNGUARDED, Rank.HOLDING) and one.point.stop.after]
    inside = [
        one for one in inside if one.point.is_suspect or (one.schedule.instances == 1 and not watcher.device_lock)
    ]
    inside = list({(one.point.stop.place, one.schedule.instances): one for one in reversed(inside)}.values())[::-1]
    besides = watcher.record([one.schedule for one in inside], "write", since=1)
    yield Batch(suspects=frozenset(filter(None, map(_suspect, inside, besides))))
    if watcher.device_lock:
        return
    known = {(one.place, one.address) for watch in watches.every for one in watch.recorded()}
    level = [(one.schedule, beside) for one, beside in zip(inside, besides) if one.schedule.instances == 1]
    stops = [schedule.stops[0] for schedule, _ in level]
    queues = [
        one for schedule, beside in level if beside.blocked for one in _queues(schedule, stops, watcher.feeds.values)
    ]
    crowds = [crowd for schedule, _ in level for crowd in _crowds(schedule, watcher.feeds.values)]
    while level and len(level[0][0].calls) < MOST_CALLS:
        schedules, deeper = [], []
        for schedule, beside in level:
            found = watches.routine.beyond_bookkeeping(beside, watcher.bookkeeping, with_counters=True)
            new = [one for one in found if (one.event.place, one.event.address) not in known][:_NEW_ACCESSES]
            known.update((one.event.place, one.event.address) for one in found)
            joined = with_calls(schedule, len(schedule.calls) + 1, watcher.feeds.values)
            stops = [stop for access in new for stop in _stops_at(access)]
            schedules += [one.stopped_at(*schedule.stops, stop) for stop in stops for one in (schedule, joined)]
            deeper += [joined.stopped_at(*schedule.stops, stop) for stop in stops if stop.after][:_DEEPER]
        yield Batch(schedules)
        level = list(zip(deeper, watcher.record(deeper, "write", since=len(deeper[0].stops)))) if deeper else []
    yield Batch(queues + crowds)


def _stops_at(access: Access) -> list[Stop]:
    return [access.stop(after=after) for after in (False, True) if after or access.event.kind != KINDS["unlock"]]


def _queues(schedule: Schedule, stops: Sequence[Stop], inputs: Sequence[int]) -> list[Schedule]:
    """Two calls wait for the stopped one. Once it has ended, both must get on, and not both at once."""
    waiting = (schedule.choices[0], Choice(1, _WAITING), Choice(2, _WAITING), Choice(0))
    three = with_calls(schedule, 3, inputs)
    return [replace(three, choices=(*waiting, Choice(1, stop), Choice(2))) for stop in (None, *stops[:_NEW_ACCESSES])]


def _crowds(schedule: Schedule, inputs: Sequence[int]) -> list[Schedule]:
    """Many calls pass the stopped one, as a ring of buffers needs; or all stand there, until a pool has run out."""
    crowd, (stop,) = with_calls(schedule, MOST_CALLS, inputs), schedule.stops
    return [crowd.stopped_at(stop), crowd.stopped_at(*[stop] * (MOST_CALLS - 1))]


def _suspect(candidate: Candidate, beside: Trial) -> tuple[Frame, ...] | None:
    """Alone, two calls take the same slot of a table. Side by side, an atomic counter may give each its own.

    A second call that had to wait shows a lock of some kind. Storing the very pointer that the first call stored, to
    something of the session's, does not count.
    """
    stop = beside.stop_events[0]
    writes = (one for one in beside.recorded() if one.kind == KINDS["write"] and not one.flags & SAME_POINTER)
    is_met = beside.reached[0] and not beside.blocked and any(one.address == stop.address for one in writes)
    return frames_of(beside.stacks[stop.stack], exact=True) if candidate.point.is_suspect and is_met else None

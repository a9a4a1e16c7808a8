"""The exhaustive strategy: one call is stopped at each of its switch points, and a second one runs there."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field

from ortstress.protocol.schedules import Schedule
from ortstress.worker.scheduling.native.device_points import device_points, lent_words
from ortstress.worker.scheduling.native.interleaving import Trial, new_trial
from ortstress.worker.scheduling.native.switch_points import (
    Point,
    Rank,
    around_atomics,
    doubted_locks,
    points,
    two_stops,
)
from ortstress.worker.scheduling.native.watching import Routine, Watcher


@dataclass(frozen=True)
class Watches:
    #: The first call's writes, and its reads where those were watched.
    writing: Trial
    reading: Trial | None
    #: The writes of each second call, by its workload.
    seconds: dict[Schedule, Trial]
    routine: Routine = field(default_factory=Routine)
    #: As most calls do. They write nothing for another call to read, or for another session to meet.
    only_keep_books: bool = False

    @property
    def every(self) -> list[Trial]:
        return [watch for watch in (self.writing, self.reading, *self.seconds.values()) if watch]

    @property
    def arena(self) -> set[int]:
        """The locks of ORT's allocators."""
        return {lock for watch in self.every for lock in watch.allocator_locks if lock} | self.routine.locks


@dataclass(frozen=True)
class Candidate:
    schedule: Schedule
    #: Of its first stop.
    point: Point
    rank: Rank
    #: The two calls have one shape and one session.
    is_alike: bool = False

    @property
    def is_routine(self) -> bool:
        """It stops in ORT's bookkeeping, whose state lies in the session."""
        is_dull = self.rank in (Rank.DEVICE, Rank.ARENA, Rank.COUNTER)
        return is_dull and self.point.stop.kind != "read"

    @property
    def order(self) -> tuple[object, ...]:
        """Those of one workload come together, as the first call comes to their stops."""
        return repr(self.schedule.calls), self.point.access.position, self.point.stop.after

    @property
    def meeting(self) -> Hashable:
        """Schedules in which the same code meets, with the same feeds, are tried after one history only."""
        point, schedule, first = self.point, self.schedule, self.schedule.calls[0].input
        if (point.is_the_same_for_all_feeds or self.rank == Rank.ARENA) and len(schedule.stops) == 1:
            return schedule.stops
        is_known = first in schedule.history
        if point.rank == Rank.DEVICE:  # What the arena is asked for changes once a shape has its memory pattern.
            return schedule.calls, schedule.stops, is_known and self.is_alike
        returns_to_it = is_known and schedule.history[-1] != first
        changes = [(one.event.place, one.changes_nothing) for one in (point.access, point.other) if one]
        return schedule.calls, schedule.stops, returns_to_it, *changes


def watch_workloads(watcher: Watcher, workloads: Sequence[Schedule]) -> Watches:
    """They have one history and one first call."""
    first, copies = workloads[0].alone(0), watcher.can_copy()
    # Without copies of the process, each cold call has a session of its own, and their addresses say nothing.
    if not copies and not first.history:
        (writing,) = watcher.record([first], "write")
        return Watches(
            writing, None, dict.fromkeys(workloads, writing), Routine.of([writing], watcher.bookkeeping, set())
        )
    shared, apart = ([one for one in workloads if one.instances == count] for count in (1, 2))
    writing, *others = watcher.record([first, *(one.alone(1) for one in shared)], "write")
    lent = lent_words(watcher, shared[0], writing, others[0]) if watcher.device_lock and shared else set()
    routine = Routine.of((writing, *others), watcher.bookkeeping, lent)
    beyond = (
        one.unwatched() & {"limit", "fork"} or routine.beyond_bookkeeping(one, watcher.bookkeeping, with_counters=False)
        for one in (writing, *others)
    )
    if shared and not any(beyond):
        # Two sessions can still meet on the simulated device, whose memory is not watched.
        unwatched = dict.fromkeys(apart if watcher.device_lock else (), new_trial(first))
        return Watches(writing, new_trial(first), {**dict(zip(shared, others)), **unwatched}, routine, True)
    others += watcher.record([one.alone(1) for one in apart], "write")
    words = set().union(*(one.written_words() for one in others))
    # Other threads would meet pages that they cannot even read.
    reading = watcher.record([first], "read", words)[0] if copies else None
    return Watches(writing, reading, dict(zip((*shared, *apart), others)), routine)


def candidates_in(watches: Watches, watcher: Watcher) -> list[Candidate]:
    """The likeliest first."""
    found = [one for workload in watches.seconds for one in _candidates(workload, watches, watcher)]
    return sorted(found, key=lambda one: one.rank)


def _candidates(workload: Schedule, watches: Watches, watcher: Watcher) -> Iterator[Candidate]:
    routine, books, apart = watches.routine, watcher.bookkeeping, workload.instances > 1
    writes, theirs = routine.others_in(watches.writing, books), routine.others_in(watches.seconds[workload], books)
    reads = routine.others_in(watches.reading, books) if watches.reading else None
    arena = watches.arena
    found = points(writes, reads, theirs, arena, books.places, own_session=apart)
    mirrored = points(theirs, None, writes, arena, books.places, own_session=apart)
    if watcher.device_lock:
        is_alike = all(call.input in watcher.feeds.values for call in workload.calls)
        on_device = device_points(
            writes, arena - watcher.provider_locks, watcher.device_lock, is_alike=is_alike, own_session=apart
        )
        yield from (
            Candidate(workload.stopped_at(one.stop), one, one.rank, is_alike and not apart) for one in on_device
        )
        found = [point for point in found if point.access.event.address not in arena and point.rank != Rank.HOLDING]
    for point in (one for one in found if one.rank != Rank.TWO_STOPS):
        rank = Rank.ARENA if point.rank == Rank.GAP and point.stop.place in books.places else point.rank
        yield Candidate(workload.stopped_at(point.stop), point, rank)
    lock_free = around_atomics(found, mirrored) if workload.calls[1].input in watcher.feeds.values else ()
    for point, second in (*two_stops(found, mirrored, theirs), *doubted_locks(writes, theirs), *lock_free):
        yield Candidate(workload.stopped_at(point.stop, second.stop), point, Rank.TWO_STOPS)

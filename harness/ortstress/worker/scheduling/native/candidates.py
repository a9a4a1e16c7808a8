"""Watching the calls of a scene, and the schedules that this suggests."""

from __future__ import annotations

from collections.abc import Container, Hashable, Sequence
from dataclasses import dataclass, field, replace

from ortstress.protocol.schedules import Schedule
from ortstress.worker.scheduling.native import copies, interleaving
from ortstress.worker.scheduling.native.device_points import Routine, device_points, routine_in
from ortstress.worker.scheduling.native.interleaving import COUNTER, Trial
from ortstress.worker.scheduling.native.stage import Stage
from ortstress.worker.scheduling.native.switch_points import Access, Rank, doubted_locks, points, two_stops
from ortstress.worker.scheduling.native.telling import Seen


@dataclass(frozen=True)
class Watches:
    #: The first call's writes, and its reads where those were watched.
    writing: Trial
    reading: Trial | None
    #: The writes of each second call, by its schedule without stops.
    seconds: dict[Schedule, Trial]
    routine: Routine = field(default_factory=Routine)

    @property
    def whole(self) -> bool:
        return not any(watch.incomplete for watch in (self.writing, self.reading, *self.seconds.values()) if watch)


@dataclass(frozen=True)
class Candidate:
    schedule: Schedule
    #: One for each stop.
    seen: tuple[Seen, ...]
    #: It stops in ORT's bookkeeping, whose state lies in the session.
    is_routine: bool
    #: The two calls have one shape and one session.
    is_alike: bool = False

    @property
    def meeting(self) -> Hashable:
        """Schedules in which the same code meets, with the same feeds, are tried after one history only."""
        point = self.seen[0].point
        if point.is_the_same_for_all_feeds and len(self.seen) == 1:
            return self.schedule.stops
        is_known = self.schedule.first in self.schedule.history
        if point.rank == Rank.DEVICE:  # What the arena is asked for changes once a shape has its memory pattern.
            return replace(self.schedule, history=()), is_known and self.is_alike
        returns_to_it = is_known and self.schedule.history[-1] != self.schedule.first
        changes = [(one.event.place, one.changes_nothing) for one in (point.access, point.other) if one]
        return replace(self.schedule, history=()), returns_to_it, *changes


def watch_scene(stage: Stage, scene: Sequence[Schedule], common: Container[int]) -> Watches:
    first, forks = (0, scene[0].first), copies.can_fork()
    # Without copies of the process, each cold call has a session of its own, and their addresses say nothing.
    if not forks and not scene[0].history:
        (writing,) = stage.watch([first], "write")
        return Watches(writing, None, dict.fromkeys(scene, writing))
    shared = [one for one in scene if not one.own_session]
    writing, *others = stage.watch([first, *((0, one.second) for one in shared)], "write")
    apart = [one for one in scene if one.own_session]
    routine = routine_in(stage, shared[0], (writing, *others), common) if stage.device_lock and shared else Routine()
    if shared and all(_only_keeps_books(one, common, routine) for one in (writing, *others)):
        # Two sessions can still meet on the simulated device, whose memory is not watched.
        unwatched = dict.fromkeys(apart if stage.device_lock else (), interleaving.new_trial())
        return Watches(writing, interleaving.new_trial(), {**dict(zip(shared, others)), **unwatched}, routine)
    others += stage.watch([(1, one.second) for one in apart], "write")
    words = set().union(*(one.written_words() for one in others))
    # Other threads would meet pages that they cannot even read.
    reading = stage.watch([first], "read", words)[0] if forks else None
    return Watches(writing, reading, dict(zip((*shared, *apart), others)), routine)


def _only_keeps_books(watch: Trial, common: Container[int], routine: Routine) -> bool:
    """As most calls do. They write nothing for another call to read, or for another session to meet."""
    arena = {*watch.allocator_locks, *routine.locks}

    def is_bookkeeping(access: Access) -> bool:
        if access.event.place in common or access.event.address in arena:
            return True
        # A lock that is not one of those has just failed this test.
        return access.meaning == "write" and bool(access.locks or access.event.flags & COUNTER)

    return not watch.incomplete and all(map(is_bookkeeping, routine.others_in(watch)))


def candidates_in(watches: Watches, common: Container[int], stage: Stage) -> list[Candidate]:
    """The likeliest first."""
    writing, reading = watches.writing, watches.reading
    writes, reads = watches.routine.others_in(writing), watches.routine.others_in(reading) if reading else None
    arena = {lock for watch in (writing, *watches.seconds.values()) for lock in watch.allocator_locks if lock}
    arena |= watches.routine.locks
    ranked: list[tuple[Rank, Candidate]] = []
    for plain, other in watches.seconds.items():
        theirs = watches.routine.others_in(other)
        found = points(writes, reads, theirs, arena, common, own_session=plain.own_session)
        mirrored = points(theirs, None, writes, arena, common, own_session=plain.own_session)
        if stage.device_lock:
            is_alike = stage.have_one_shape(plain.first, plain.second)
            for point in device_points(
                writes,
                arena - stage.provider_locks,
                stage.device_lock,
                is_alike=is_alike,
                own_session=plain.own_session,
            ):
                schedule, seen = replace(plain, stops=(point.stop,)), Seen(point, writing, other)
                ranked.append((point.rank, Candidate(schedule, (seen,), True, is_alike and not plain.own_session)))
            found = [point for point in found if point.access.event.address not in arena]
        alone = [(point, None) for point in found if point.rank != Rank.TWO_STOPS]
        for point, second in [*alone, *two_stops(found, mirrored, theirs), *doubted_locks(writes, theirs)]:
            is_read, met_by_read = point.stop.kind == "read", point.other and point.other.meaning == "read"
            seen = Seen(
                point, reading if reading and is_read else writing, reading if reading and met_by_read else other
            )
            if second:
                schedule = replace(plain, stops=(point.stop, second.stop))
                ranked.append((Rank.TWO_STOPS, Candidate(schedule, (seen, Seen(second, other, writing)), False)))
                continue
            rank = Rank.ARENA if point.rank == Rank.GAP and point.stop.place in common else point.rank
            ranked.append(
                (rank, Candidate(replace(plain, stops=(point.stop,)), (seen,), rank > Rank.GAP and not is_read))
            )
    return [candidate for _, candidate in sorted(ranked, key=lambda entry: entry[0])]

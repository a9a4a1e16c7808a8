"""The order in which the strategies for native code go over a session."""

from __future__ import annotations

from collections.abc import Generator, Hashable, Iterator, Sequence

from ortstress.protocol.schedules import Schedule, Stop
from ortstress.worker.scheduling.native.contention import contended_paths, with_calls
from ortstress.worker.scheduling.native.rare_paths import keeps_count, rare_workloads
from ortstress.worker.scheduling.native.switch_points import Rank
from ortstress.worker.scheduling.native.two_calls import Candidate, Watches, candidates_in, watch_workloads
from ortstress.worker.scheduling.native.watching import Watcher
from ortstress.worker.scheduling.priorities import random_schedules
from ortstress.worker.scheduling.scheduler import Batch

#: Random schedules: so many for each pair of stops, up to a bound, with this many calls.
_SAMPLES_FOR_A_PAIR, _MOST_SAMPLES, _SAMPLED_CALLS = 1, 150, 3
_FENCING_SECONDS = 1.0


class CallsMeeting:
    """Races between calls. Later strategies go by what the earlier ones have watched."""

    def __init__(self, watcher: Watcher, by_history: Sequence[Sequence[Schedule]], seed: int, sampled: int) -> None:
        """``sampled`` is how many random schedules earlier slices have tried."""
        self._watcher, self._by_history, self._seed, self._sampled = watcher, by_history, seed, sampled
        self._meetings: dict[Hashable, Schedule] = {}
        self._places: set[int] = set()
        self._latest: tuple[Watches, list[Candidate]] | None = None
        self._has_state = False
        self._keeps_to_its_tensors: bool | None = None

    def two_calls(self) -> Iterator[Batch]:
        put_off: list[Schedule] = []
        for done, workloads in enumerate(self._by_history, 1):
            put_off += yield from self._after_one_history(workloads, done / len(self._by_history))
        yield from self._three_calls_at_random()
        yield from self._long_histories()
        yield Batch(put_off, is_routine=True, progress=1)

    def _after_one_history(
        self, workloads: Sequence[Schedule], progress: float
    ) -> Generator[Batch, None, list[Schedule]]:
        """Returns what it has put off: where calls share more than ORT's books, a race is likelier there."""
        watches = watch_workloads(self._watcher, workloads)
        self._places.update(one.place for watch in watches.every for one in watch.recorded())
        every = candidates_in(watches, self._watcher)
        new = [
            one
            for one in every
            if self._meetings.setdefault(one.meeting, one.schedule.workload) == one.schedule.workload
        ]
        in_order = sorted((one for one in new if one.is_routine), key=lambda one: one.order)
        routine = [one.schedule for one in self._without_independent_steps(in_order, watches)]
        self._latest, self._has_state = (watches, every), self._has_state or not watches.only_keep_books
        unwatched = frozenset().union(*(watch.unwatched() for watch in watches.every))
        yield Batch([one.schedule for one in new if not one.is_routine], routine, progress, unwatched=unwatched)
        if self._watcher.can_copy():
            yield from contended_paths(self._watcher, watches, new)
        if not watches.only_keep_books and not self._watcher.device_lock:
            return routine
        yield Batch(routine, is_routine=True)
        return []

    def _without_independent_steps(self, routine: list[Candidate], watches: Watches) -> list[Candidate]:
        """Two calls' uses of the arena can be swapped with no effect, if each keeps to the tensors that it was lent.

        One fenced call shows that. It opens a session, so it is made only where the points would take longer.
        """
        watcher, arena = self._watcher, watches.arena
        lending = [one for one in routine if one.point.access.event.address in arena]
        first = next(iter(watches.seconds)).calls[0].input
        is_worth_it = len(lending) * watcher.call_seconds(first) > _FENCING_SECONDS
        if self._keeps_to_its_tensors is None and is_worth_it and watcher.can_copy() and not watcher.device_lock:
            places = watcher.places_without_the_arena(first)
            self._keeps_to_its_tensors = places is not None and places <= self._places
        return [one for one in routine if one not in lending] if self._keeps_to_its_tensors else routine

    def _three_calls_at_random(self) -> Iterator[Batch]:
        assert self._latest is not None
        watches, candidates = self._latest
        workload = next(iter(watches.seconds))
        if self._watcher.device_lock or workload.instances > 1 or not self._watcher.can_copy():
            return
        own = watches.routine.beyond_bookkeeping(watches.writing, self._watcher.bookkeeping, with_counters=True)
        # Under a lock the order of critical sections is all that varies, and two calls show that.
        is_open = any(one.rank == Rank.UNGUARDED and one.schedule.instances == 1 for one in candidates)
        sites = [one for one in own if one.event.nth < 2 and not one.locks and is_open]
        stops: list[Stop] = [one.stop(after=one.meaning == "unlock") for one in sites]
        count = min(_MOST_SAMPLES, _SAMPLES_FOR_A_PAIR * (_SAMPLED_CALLS * len(stops)) ** 2) - self._sampled
        crowd = with_calls(workload, _SAMPLED_CALLS, self._watcher.feeds.values)
        yield Batch(random_schedules(crowd, [stops] * _SAMPLED_CALLS, self._seed, count), is_a_sample=True)

    def _long_histories(self) -> Iterator[Batch]:
        assert self._latest is not None
        watches, workload = self._latest[0], self._by_history[-1][0]
        watcher = self._watcher
        if workload.instances > 1 or watcher.device_lock or not watcher.can_copy():
            return
        if self._has_state or keeps_count(watcher, watches):
            for rare in rare_workloads(watcher, watches, workload.history, set(self._places)):
                routine = yield from self._after_one_history([rare], 1)
                yield Batch(routine, is_routine=True)

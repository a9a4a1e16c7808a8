"""What the strategies for native code are shown of a session's calls."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol

from ortstress.protocol.plan import Feeds
from ortstress.protocol.schedules import Frame, Schedule
from ortstress.worker.scheduling.native.interleaving import COUNTER, KINDS, Trial
from ortstress.worker.scheduling.native.switch_points import Access, accesses

#: An event of the pool's may lie this deep in the code of a lock.
POOL_DEPTH = 4


@dataclass(frozen=True)
class Bookkeeping:
    """What ORT does in a call of any model, as when it counts the calls or lends one a stream."""

    places: frozenset[int] = frozenset()
    #: The instructions by which it hands work to its pool of threads. They are trusted, like the C library's locks.
    pool: frozenset[int] = frozenset()
    #: Among the CUDA provider's statics. It takes one of them around every call of cuDNN, to look the function up.
    provider_locks: frozenset[Frame] = frozenset()

    def outside_the_pool(self, watch: Trial) -> list[Access]:
        stacks = range(watch.stack_count)
        own = {stack for stack in stacks if self.pool.isdisjoint(watch.stacks[stack][:POOL_DEPTH])}
        return [one for one in accesses(watch.recorded()) if one.event.stack in own]


@dataclass(frozen=True)
class Routine:
    """Memory that only looks shared, and the spin locks of ORT's bookkeeping, which are the arena's up to 1.19."""

    words: frozenset[int] = frozenset()
    locks: frozenset[int] = frozenset()

    @classmethod
    def of(cls, watches: Sequence[Trial], bookkeeping: Bookkeeping, lent: set[int]) -> Routine:
        found = [one for watch in watches for one in accesses(watch.recorded())]
        taken = (one.event for one in found if one.meaning == "lock" and one.event.kind == KINDS["write"])
        locks = frozenset(event.address for event in taken if event.place in bookkeeping.places)
        return cls(frozenset(lent).union(*(one.event.words() for one in found if one.locks & locks)), locks)

    def others_in(self, watch: Trial, bookkeeping: Bookkeeping) -> list[Access]:
        found = bookkeeping.outside_the_pool(watch)
        return [one for one in found if one.meaning in ("lock", "unlock") or one.event.words()[0] not in self.words]

    def beyond_bookkeeping(self, watch: Trial, bookkeeping: Bookkeeping, *, with_counters: bool) -> list[Access]:
        arena = {*watch.allocator_locks, *self.locks}
        found = self.others_in(watch, bookkeeping)
        books = arena | {one.event.address for one in found if one.event.place in bookkeeping.places}
        return [
            one
            for one in found
            if one.event.address not in books
            and not one.locks & books
            and (with_counters or not one.event.flags & COUNTER)
        ]


class Watcher(Protocol):
    feeds: Feeds
    bookkeeping: Bookkeeping
    #: The mutex that the simulated device takes and frees before each step, and the addresses of the provider's.
    device_lock: int | None
    provider_locks: set[int]

    def can_copy(self) -> bool:
        """Each watch starts from the very same state, in a copy of the process."""

    def call_seconds(self, number: int) -> float: ...

    def record(
        self, schedules: Sequence[Schedule], kind: str, words: Iterable[int] = (), since: int = 0
    ) -> list[Trial]:
        """They have one history."""

    def places_without_the_arena(self, number: int) -> set[int] | None:
        """Where a call writes or locks beyond the bookkeeping, when each tensor is fenced. None if it then fails."""

    def places_in_series(self, history: tuple[int, ...], inputs: Sequence[int]) -> list[set[int]]:
        """Where each of these calls writes or locks beyond the bookkeeping, when one follows the other."""

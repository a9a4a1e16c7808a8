"""From what two calls were seen to do, to the points at which one is worth stopping for the other. Needs no ORT."""

from __future__ import annotations

import enum
import itertools
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from ortstress.protocol.schedules import Stop
from ortstress.worker.scheduling.native.interleaving import (
    BY_THE_KERNEL,
    COUNTER,
    IN_HEAP,
    KINDS,
    MAY_BE_A_STORE,
    PRIVATE_LOCK,
    SHARED_LOCK,
    SWAP,
    UPDATES,
    Event,
)

_NAMES = {number: name for name, number in KINDS.items()}
#: A loop, or a thousand nodes of one kind, come to one place again and again. The first few and the last are tried.
_FIRST_VISITS = 3
#: What a check guards begins soon after it: within so many of the places that the call then writes at.
_GUARDED_PLACES = 4


class Rank(enum.IntEnum):
    """The likeliest first."""

    DEVICE = -1
    UNGUARDED = 0
    GAP = 1
    HOLDING = 2
    ARENA = 3
    COUNTER = 4
    #: A point of this rank is only ever the first of two.
    TWO_STOPS = 5


@dataclass(frozen=True)
class Access:
    event: Event
    #: "read", "write", "lock", "unlock" or "send". A write that takes or frees a spin lock counts as what it does.
    meaning: str
    #: The locks that guard it: for a write, only those that are held exclusively.
    locks: frozenset[int]
    position: int

    @property
    def changes_nothing(self) -> bool:
        return bool(self.meaning == "write" and self.event.size == 1 and self.event.before == self.event.after)

    def stop(self, *, after: bool, nth: int | None = None) -> Stop:
        return Stop(_NAMES[self.event.kind], after, self.event.place, self.event.nth if nth is None else nth)  # type: ignore[arg-type]

    def stop_inside(self) -> Stop:
        return Stop("update", False, self.event.place, self.event.nth)


@dataclass(frozen=True)
class Point:
    rank: Rank
    stop: Stop
    access: Access
    #: What the other call does at the same address.
    other: Access | None = None

    @property
    def is_the_same_for_all_feeds(self) -> bool:
        idle = self.other is not None and self.access.changes_nothing and self.other.changes_nothing
        return self.rank in (Rank.ARENA, Rank.COUNTER) or idle

    @property
    def is_suspect(self) -> bool:
        """Two plain writes to one address, with no lock in common."""
        both = [one for one in (self.access, self.other) if one and one.meaning == "write"]
        plain = [one for one in both if not one.event.flags & (SWAP | COUNTER | BY_THE_KERNEL)]
        same_address = len(plain) == 2 and plain[0].event.address == plain[1].event.address
        return self.rank == Rank.UNGUARDED and self.stop.after and same_address


def accesses(events: Sequence[Event]) -> list[Access]:
    spin_locks, found = _spin_locks(events), []
    held: dict[int, bool] = {}
    for position, event in enumerate(events):
        meaning = spin_locks.get(position, _NAMES[event.kind])
        if event.flags & PRIVATE_LOCK:
            continue
        if meaning == "unlock":
            held.pop(event.address, None)
        locks = frozenset(lock for lock, exclusive in held.items() if exclusive or meaning != "write")
        found.append(Access(event, meaning, locks, position))
        if meaning == "lock":
            held[event.address] = not event.flags & SHARED_LOCK
    words = {events[position].address for position in spin_locks}
    return [one for one in found if one.meaning != "read" or one.event.address not in words]


def _spin_locks(events: Sequence[Event]) -> dict[int, str]:
    """An atomic swap that raises a byte from zero takes a lock, if a later write of the call lowers it again."""
    meanings, raised = {}, {}
    for position, event in enumerate(events):
        if event.kind != KINDS["write"]:
            continue
        if event.flags & SWAP and not event.before and event.after:
            raised[event.address] = position
        elif event.address in raised and not event.after:
            meanings[raised.pop(event.address)], meanings[position] = "lock", "unlock"
    return meanings


def points(
    writes: Sequence[Access],
    reads: Sequence[Access] | None,
    other: Sequence[Access],
    arena: Iterable[int],
    common: Container[int],
    *,
    own_session: bool,
) -> list[Point]:
    """``writes`` and ``reads`` are two watches of the first call, and ``other`` holds the second call's writes."""
    other_writes = _by_word(one for one in other if one.meaning == "write")
    other_locks = {one.event.address: one for one in reversed(other) if one.meaning == "lock"}
    # On one session, the other call reads what this one does.
    other_reads = {} if own_session else _by_word(one for one in reads or () if one.meaning == "read")
    in_order = reads or []
    after_reads = {then.event.place for one, then in zip(in_order, in_order[1:]) if one.meaning == "read"}
    unguarded = _unguarded_writes(writes, other_writes, other_reads, other_locks, own_session=own_session)
    found = [
        # With no read in between, just before one event is as good as just after the last.
        *(
            one
            for one in unguarded
            if one.stop.after or one.stop.kind == "update" or reads is None or one.stop.place in after_reads
        ),
        *_unguarded_reads(reads or (), other_writes),
        *_around_locks(writes, other_locks, set(arena), own_session=own_session),
        *_counters(writes, other_writes, own_session=own_session),
    ]
    visits = defaultdict(list)
    for point in (one for one in found if one.rank != Rank.HOLDING or one.stop.place not in common):
        # Some releases count their calls without a lock. No output depends on that.
        # Nor on what ORT lends to one call at a time, such as a stream, which each gets when it runs alone.
        writer = point.other if point.other and point.stop.kind == "read" else point.access
        counts = point.rank == Rank.UNGUARDED and (point.stop.place in common or writer.event.place in common)
        visits[point.stop.kind, point.stop.after, point.stop.place].append(
            replace(point, rank=Rank.COUNTER) if counts else point
        )
    kept = [
        one
        for same in visits.values()
        for one in (*same[: _FIRST_VISITS if same[0].rank < Rank.HOLDING else 1], same[-1])
    ]
    return sorted({point.stop: point for point in kept}.values(), key=lambda point: (point.rank, not point.stop.after))


def _by_word(found: Iterable[Access]) -> dict[int, list[Access]]:
    """One access for each set of locks is enough."""
    by_word: dict[int, dict[frozenset[int], Access]] = defaultdict(dict)
    for one in found:
        for word in one.event.words():
            by_word[word].setdefault(one.locks, one)
    return {word: list(by_locks.values()) for word, by_locks in by_word.items()}


def _clash(access: Access, others: dict[int, list[Access]]) -> Access | None:
    """An access of the other call that no common lock keeps apart from this one."""
    near = (other for word in access.event.words() for other in others.get(word, ()))
    return next((other for other in near if not access.locks & other.locks), None)


def _unguarded_writes(
    writes: Sequence[Access],
    other_writes: dict[int, list[Access]],
    other_reads: dict[int, list[Access]],
    other_locks: dict[int, Access],
    *,
    own_session: bool,
) -> Iterator[Point]:
    for access in writes:
        if access.meaning != "write" or access.event.flags & COUNTER:
            continue
        clash = _clash(access, other_writes) or _clash(access, other_reads)
        # The other call may read it in a branch that this one never took. One session's lock guards no static.
        exposed = not access.locks
        if own_session:
            exposed = not access.event.flags & IN_HEAP and not access.locks & other_locks.keys()
        if clash or exposed:
            yield from (Point(Rank.UNGUARDED, access.stop(after=after), access, clash) for after in (True, False))
        if clash and access.event.flags & UPDATES:
            yield Point(Rank.UNGUARDED, access.stop_inside(), access, clash)


def _unguarded_reads(reads: Sequence[Access], other_writes: dict[int, list[Access]]) -> Iterator[Point]:
    """A trial watches only the words that its second call writes, so only reads of those are counted."""
    counts: Counter[int] = Counter()
    for access in reads:
        if access.meaning == "read" and access.event.words()[0] in other_writes:
            counts[access.event.place] += 1
            if (clash := _clash(access, other_writes)) and not clash.event.flags & COUNTER:
                yield Point(Rank.UNGUARDED, access.stop(after=False, nth=counts[access.event.place] - 1), access, clash)


def _around_locks(
    writes: Sequence[Access], other_locks: dict[int, Access], arena: set[int], *, own_session: bool
) -> Iterator[Point]:
    for access in writes:
        address = access.event.address
        if own_session and address not in other_locks:
            continue
        rank = Rank.ARENA if address in arena else Rank.GAP
        if access.meaning == "unlock":
            yield Point(rank, access.stop(after=True), access, other_locks.get(address))
        elif access.meaning == "lock" and access.locks:  # The other call may take the two in the opposite order.
            yield Point(rank, access.stop(after=False), access, other_locks.get(address))
        if (
            access.meaning == "lock" and rank == Rank.GAP and not own_session
        ):  # It may do otherwise when it finds it held.
            yield Point(Rank.HOLDING, access.stop(after=True), access, other_locks.get(address))


def _counters(writes: Sequence[Access], other_writes: dict[int, list[Access]], *, own_session: bool) -> Iterator[Point]:
    """Most count references, at many places. It is enough to be inside the first and the last of them."""
    by_address = defaultdict(list)
    for access in writes:
        if access.meaning == "write" and access.event.flags & COUNTER and not access.locks:
            by_address[access.event.address].append(access)
    for first, *later in by_address.values():
        clash = _clash(first, other_writes)
        if clash or not own_session:
            yield Point(Rank.COUNTER, first.stop(after=True), first, clash)
            yield from (Point(Rank.COUNTER, last.stop(after=False), last, clash) for last in later[-1:])
            yield Point(Rank.TWO_STOPS, first.stop(after=False), first, clash)


def two_stops(
    first: Sequence[Point], second: Sequence[Point], other: Sequence[Access]
) -> Iterator[tuple[Point, Point]]:
    """Check-then-act: both calls have passed the check, and the second is in the middle of what it guards."""
    sections = Counter(point.access.event.address for point in first if point.rank == Rank.GAP and point.stop.after)
    checked = [
        point
        for point in first
        if (point.stop.kind == "write" and not point.stop.after)
        or (point.rank == Rank.GAP and point.stop.after and sections[point.access.event.address] > 1)
    ]
    acting = [one for one in second if one.rank == Rank.UNGUARDED and not one.is_the_same_for_all_feeds]
    acting = [one for one in acting if one.stop.after]
    acting.sort(key=lambda point: point.access.position)
    passed_at = {access.event.place: access.position for access in reversed(other)}
    for one in _first_at_each_place(checked):
        later = [point for point in acting if point.access.position >= passed_at.get(one.stop.place, 0)]
        yield from ((one, point) for point in _first_at_each_place(later)[:_GUARDED_PLACES])


def around_atomics(first: Sequence[Point], second: Sequence[Point]) -> Iterator[tuple[Point, Point]]:
    """Lock-free code: one call is about to swap, going by what it has read, and the other has just swapped."""
    swaps = [
        _first_at_each_place([one for one in found if one.access.event.flags & SWAP and one.stop.after == after])
        for found, after in ((first, False), (second, True))
    ]
    about_to, just_did = ([one for one in found if one.rank == Rank.UNGUARDED] for found in swaps)
    return itertools.product(about_to, just_did)


def doubted_locks(writes: Sequence[Access], other: Sequence[Access]) -> Iterator[tuple[Point, Point]]:
    """An atomic store looks just like taking a spin lock. If it is only that, both calls get past it."""
    taking = [one for one in writes if one.meaning == "lock" and one.event.flags & MAY_BE_A_STORE]
    for point in _first_at_each_place([Point(Rank.TWO_STOPS, one.stop(after=False), one) for one in taking]):
        inside = [one for one in other if one.meaning == "write" and point.access.event.address in one.locks]
        acting = _first_at_each_place([Point(Rank.TWO_STOPS, one.stop(after=True), one) for one in inside])
        yield from ((point, one) for one in acting[:_GUARDED_PLACES])


def _first_at_each_place(found: Sequence[Point]) -> list[Point]:
    return list({point.stop.place: point for point in reversed(found)}.values())[::-1]

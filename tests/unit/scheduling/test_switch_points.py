"""From what calls were seen to do, to the stops and schedules worth trying. No thread runs here."""

import random

from hypothesis import given
from hypothesis import strategies as st

from ortstress.protocol.schedules import MOST_CALLS, Call, Choice, Schedule, Stop
from ortstress.worker.scheduling.native.interleaving import COUNTER, IN_HEAP, KINDS, SHARED_LOCK, SWAP, UPDATES, Event
from ortstress.worker.scheduling.native.switch_points import Rank, accesses, around_atomics, points, two_stops
from ortstress.worker.scheduling.priorities import random_schedule, random_schedules

SCRATCH, FLAG, MUTEX, OTHER_MUTEX, ARENA = 0x1000, 0x2000, 0x3000, 0x4000, 0x5000


def seen(*steps):
    """Each step is a kind, an address, and more fields. Its place is its position, unless it gives one."""
    events = []
    for position, (kind, address, *more) in enumerate(steps, 1):
        fields = {"place": position, "size": 4, "after": 1, **dict(*more)}
        fields["flags"] = fields.get("flags", 0) | IN_HEAP
        nth = sum((one.place, one.kind) == (fields["place"], KINDS[kind]) for one in events)
        events.append(Event(address=address, kind=KINDS[kind], nth=nth, **fields))
    return accesses(events)


def points_of(call, other=None, common=(), own_session=False):
    return points(call, None, call if other is None else other, [ARENA], common, own_session=own_session)


def stops(found, rank):
    return [(one.stop.kind, one.stop.after, one.stop.place) for one in found if one.rank == rank]


def test_an_unguarded_write_is_stopped_on_both_sides_and_is_a_suspect():
    found = points_of(seen(("write", SCRATCH)))
    assert stops(found, Rank.UNGUARDED) == [("write", True, 1), ("write", False, 1)]
    assert [one.is_suspect for one in found] == [True, False]


def test_one_instruction_that_loads_and_stores_is_stopped_in_between_too():
    assert ("update", False, 1) in stops(points_of(seen(("write", SCRATCH, {"flags": UPDATES}))), Rank.UNGUARDED)


def test_a_guarded_write_is_no_point_but_its_lock_is():
    found = points_of(seen(("lock", MUTEX), ("write", SCRATCH), ("unlock", MUTEX)))
    assert [(one.rank, one.stop.kind) for one in found] == [(Rank.GAP, "unlock"), (Rank.HOLDING, "lock")]


def test_neither_another_lock_nor_a_read_lock_guards_a_write():
    other = seen(("lock", OTHER_MUTEX), ("write", SCRATCH), ("unlock", OTHER_MUTEX))
    assert stops(points_of(seen(("lock", MUTEX), ("write", SCRATCH), ("unlock", MUTEX)), other), Rank.UNGUARDED)
    reading = seen(("lock", MUTEX, {"flags": SHARED_LOCK}), ("write", SCRATCH), ("unlock", MUTEX))
    assert stops(points_of(reading), Rank.UNGUARDED)


def test_a_swap_that_is_undone_later_is_a_spin_lock():
    call = seen(("write", FLAG, {"flags": SWAP}), ("write", SCRATCH), ("write", FLAG, {"before": 1, "after": 0}))
    assert [one.meaning for one in call] == ["lock", "write", "unlock"]
    assert not stops(points_of(call), Rank.UNGUARDED)


def test_a_second_lock_is_stopped_before_so_that_the_other_call_can_take_them_the_other_way():
    call = seen(("lock", MUTEX), ("lock", OTHER_MUTEX), ("unlock", OTHER_MUTEX), ("unlock", MUTEX))
    assert ("lock", False, 2) in stops(points_of(call), Rank.GAP)


def test_of_a_loop_the_first_visits_and_the_last_are_tried():
    found = points_of(seen(*[("write", SCRATCH, {"place": 7})] * 50))
    assert sorted(one.stop.nth for one in found if one.stop.after) == [0, 1, 2, 49]


def test_bookkeeping_comes_last():
    call = seen(
        ("lock", ARENA), ("unlock", ARENA), ("write", FLAG), ("write", MUTEX, {"flags": COUNTER}), ("write", SCRATCH)
    )
    ranks = [(one.rank, one.stop.place) for one in points_of(call, common={3}) if one.stop.after]
    assert ranks == [(Rank.UNGUARDED, 5), (Rank.ARENA, 2), (Rank.COUNTER, 3), (Rank.COUNTER, 4)]


def test_two_sessions_meet_only_where_both_write():
    assert not points_of(seen(("write", SCRATCH)), seen(("write", FLAG)), own_session=True)
    assert points_of(seen(("write", SCRATCH)), own_session=True)


def test_a_check_and_what_it_guards_take_two_stops():
    call = seen(("write", FLAG), ("write", SCRATCH))
    pairs = [(one.stop, other.stop) for one, other in two_stops(points_of(call), points_of(call), call)]
    assert (Stop("write", False, 1, 0), Stop("write", True, 2, 0)) in pairs


def test_every_swap_of_lock_free_code_meets_every_other():
    found = points_of(seen(*[("write", FLAG, {"flags": SWAP, "before": 2, "after": 3})] * 6))
    assert len(list(around_atomics(found, found))) == 36


THREE = Schedule((), (Call(0), Call(1), Call(2)))
STOPS = [[Stop("write", True, place, 0) for place in range(4)]] * 3


@given(st.integers())
def test_a_random_schedule_ends_every_call_and_keeps_the_order_of_its_stops(seed):
    schedule = random_schedule(THREE, STOPS, random.Random(seed))
    assert schedule.can_be_played
    for task in range(3):
        *own, last = (choice.until for choice in schedule.choices if choice.task == task)
        assert (last, own) == (None, sorted(set(own), key=STOPS[task].index))


def test_random_schedules_follow_their_seed_and_reach_an_order_that_needs_three_calls():
    drawn = random_schedules(THREE, STOPS, 1, 300)
    assert drawn == random_schedules(THREE, STOPS, 1, 300) != random_schedules(THREE, STOPS, 2, 300)
    assert any(
        one.choices[0].until == STOPS[0][1] and one.choices[1].until == STOPS[0][2] and not one.choices[2].until
        for one in drawn
    )


def test_a_schedule_from_a_file_must_fit_the_scheduler():
    assert THREE.stopped_at(STOPS[0][0]).can_be_played
    assert not Schedule((), THREE.calls, (Choice(4),)).can_be_played
    assert not Schedule((), (Call(0),) * (MOST_CALLS + 1), (Choice(0),)).can_be_played

"""The switch points of a call on the simulated device: before each step that it sends, and around the arena."""

from __future__ import annotations

from collections.abc import Container, Iterator, Sequence

from ortstress.protocol.schedules import Schedule
from ortstress.worker.scheduling.native.interleaving import Trial
from ortstress.worker.scheduling.native.switch_points import Access, Point, Rank, accesses
from ortstress.worker.scheduling.native.watching import Watcher

#: Of a call's visits to one place, this many are tried: the first few, and the rest spread evenly up to the last.
_FIRST_VISITS, _MOST_VISITS = 3, 6


def lent_words(watcher: Watcher, workload: Schedule, first: Trial, second: Trial) -> set[int]:
    """Alone, each call borrows the same stream. Once the first has begun to send work, the second gets another."""
    steps = (one for one in accesses(first.recorded()) if one.meaning == "unlock")
    step = next((one for one in steps if one.event.address == watcher.device_lock), None)
    if step is None or not workload.history:
        return set()
    (beside,) = watcher.record([workload.stopped_at(step.stop(after=True))], "write")
    return second.written_words() - beside.written_words()


def device_points(
    writes: Sequence[Access], arena: Container[int], device_lock: int, *, is_alike: bool, own_session: bool
) -> Iterator[Point]:
    """``is_alike``: the second call has the first's shape, and so asks the arena for just what that one has freed.

    Any other call can only disturb what the first is about to send, which it does at one visit as well as at another.
    """
    last_visits = {one.event.place: one for one in writes if one.meaning == "unlock" and one.event.address in arena}
    for last in last_visits.values():
        count, is_step = last.event.nth + 1, last.event.address == device_lock
        if is_alike and not own_session:
            visits = _spread(count)
        else:
            visits = sorted({0, 0 if own_session else count - 1}) if is_step else []
        access = Access(last.event, "send", last.locks, last.position) if is_step else last
        yield from (Point(Rank.DEVICE, last.stop(after=True, nth=nth), access) for nth in visits)


def _spread(count: int) -> list[int]:
    later = _MOST_VISITS - _FIRST_VISITS
    spread = (_FIRST_VISITS + (count - 1 - _FIRST_VISITS) * (step + 1) // later for step in range(later))
    return sorted({nth for nth in (*range(_FIRST_VISITS), *spread) if 0 <= nth < count})

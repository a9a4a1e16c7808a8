"""Races inside an operator: a helper is stopped where its work contends with other work of the same call."""

from __future__ import annotations

import mmap
from collections.abc import Iterator
from dataclasses import replace

from ortstress.protocol.schedules import Call, Choice, Schedule, Stop, Unwatched
from ortstress.worker.scheduling.native.interleaving import UPDATES, Trial, watch_for_words
from ortstress.worker.scheduling.native.switch_points import Access
from ortstress.worker.scheduling.native.watching import Watcher
from ortstress.worker.scheduling.scheduler import Batch


def in_a_call(watcher: Watcher, history: tuple[int, ...]) -> Iterator[Batch]:
    """ORT shares out only the work of large inputs."""
    feeds = watcher.feeds
    large = feeds.shapes[-1] if feeds.shapes else feeds.values[0]
    # With no copies of the process, a tensor has the same address in each trial only once its shape is familiar.
    history = history if watcher.can_copy() else (*history, large, large)
    yield from _stopping_a_helper(watcher, Schedule(history, (Call(large),), (Choice(1),)))


def while_opening(watcher: Watcher) -> Iterator[Batch]:
    """Helpers pack the weights as a session is made. The smallest input then shows whether they came out right."""
    small = watcher.feeds.group("small")[0]
    yield from _stopping_a_helper(watcher, Schedule((), (Call(small, opens=True),), (Choice(1),)))


def _stopping_a_helper(watcher: Watcher, eager: Schedule) -> Iterator[Batch]:
    """In ``eager``, a helper runs whenever it can."""
    wanted = watch_for_words(eager)
    assert wanted is not None
    (survey,) = watcher.record([wanted[0]], wanted[1])
    yield Batch(unwatched=survey.unwatched(), progress=0.5)
    if not survey.contested_count:
        return
    (watch,) = watcher.record([eager], "write", survey.written_words())
    found = watcher.bookkeeping.outside_the_pool(watch)
    guards = {lock for one in found if one.meaning == "write" for lock in one.locks} - set(watch.allocator_locks)
    found = [
        one for one in found if one.meaning == "write" or (one.meaning == "unlock" and one.event.address in guards)
    ]
    # A helper that is stopped at its last visit has left no work to the others.
    stops = [stop for one in found if one.event.nth < 2 for stop in _stops_at(one)]
    # The second call's own helpers may meet the stopped one in a static.
    pair = replace(eager, calls=(*eager.calls, Call(watcher.feeds.values[-1])))
    unwatched = watch.unwatched() | _lost_sight(survey, watch)
    yield Batch([replace(eager, choices=(Choice(1, stop), Choice(0))) for stop in stops], unwatched=unwatched)
    if not survey.parallel_pieces and not eager.calls[0].opens:
        yield Batch([replace(pair, choices=(Choice(2, stop), Choice(1))) for stop in stops if stop.after])


def _lost_sight(survey: Trial, watch: Trial) -> set[Unwatched]:
    """Memory that was contested lay elsewhere when the call was watched again, so no stop can be put there."""
    pages = {word // mmap.PAGESIZE for word in survey.written_words()}
    is_lost = pages - {event.address // mmap.PAGESIZE for event in watch.recorded()} and not watch.gaps
    return {"other-threads"} if is_lost else set()


def _stops_at(access: Access) -> list[Stop]:
    if access.meaning == "unlock":
        return [access.stop(after=True)]
    before = access.stop_inside() if access.event.flags & UPDATES else access.stop(after=False)
    return [before, access.stop(after=True)]

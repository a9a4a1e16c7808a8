"""Paths that only a long history leads to, such as every hundredth call's, or that of a cache which is full."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from ortstress.protocol.schedules import Schedule
from ortstress.worker.scheduling.native.interleaving import COUNTER
from ortstress.worker.scheduling.native.two_calls import Watches
from ortstress.worker.scheduling.native.watching import Watcher

#: Each is just past some round numbers and powers of two. A short series comes first, as most rare paths lie in it.
_LENGTHS = (140, 1100)
#: A series may take about this long. Watching adds so much for each call, and for each of its events.
_SERIES_SECONDS, _SECONDS_FOR_A_WATCH, _SECONDS_FOR_AN_EVENT = 1.5, 5e-4, 2e-5
_MOST_PATHS = 4


def keeps_count(watcher: Watcher, watches: Watches) -> bool:
    """``watches`` are of a call that repeats the one before. Does even that leave something changed?"""
    first: dict[int, int] = {}
    last: dict[int, int] = {}
    added: dict[int, int] = {}
    for one in watches.routine.beyond_bookkeeping(watches.writing, watcher.bookkeeping, with_counters=True):
        event = one.event
        if event.flags & COUNTER:  # Few of a place's visits are recorded, but counts of references still cancel out.
            added[event.place] = (event.nth + 1) * (event.after - event.before)
        elif one.meaning == "write":
            first.setdefault(event.address, event.before)
            last[event.address] = event.after
    return first != last or sum(added.values()) % 256 != 0


def rare_workloads(watcher: Watcher, watches: Watches, history: tuple[int, ...], known: set[int]) -> Iterator[Schedule]:
    """Each call that touches what no other did meets an ordinary one, in both orders."""
    feeds, found = watcher.feeds, 0
    quick = sorted(feeds.shapes, key=watcher.call_seconds)[: len(feeds.shapes) // 2]
    distinct = [*dict.fromkeys((*feeds.values, *quick))]
    each = (
        watcher.call_seconds(feeds.values[0])
        + _SECONDS_FOR_A_WATCH
        + _SECONDS_FOR_AN_EVENT * watches.writing.event_count
    )
    lengths = {min(one, int(_SERIES_SECONDS / each)) for one in _LENGTHS} if keeps_count(watcher, watches) else {0}
    for length in sorted(lengths):
        inputs = [*distinct, *distinct[:2], *itertools.islice(itertools.cycle(feeds.values), length)]
        for position, places in enumerate(watcher.places_in_series(history, inputs)):
            if places - known and (found := found + 1) <= _MOST_PATHS:
                before, number = (*history, *inputs[:position]), inputs[position]
                # What has gone unused for longest is what a cache evicts.
                oldest = next((one for one in reversed(dict.fromkeys(before[::-1])) if one != number), number)
                yield Schedule.of_two(before, number, oldest)
                yield Schedule.of_two(before, oldest, number)
            known = known | places

"""Paths that only a long history leads to, such as every hundredth call's, or that of a cache which is full."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from ortstress.protocol.schedules import Schedule
from ortstress.worker.scheduling.native.two_calls import Watches
from ortstress.worker.scheduling.native.watching import Watcher

#: Past the round numbers and powers of two up to a thousand, as far as a second of calls goes.
_LONGEST, _SERIES_SECONDS = 1100, 1.2
_MOST_PATHS = 4


def keeps_count(watcher: Watcher, watches: Watches) -> bool:
    """``watches`` are of a call that repeats the one before. Does even that leave something changed?"""
    first: dict[int, int] = {}
    last: dict[int, int] = {}
    for one in watches.routine.beyond_bookkeeping(watches.writing, watcher.bookkeeping, with_counters=True):
        if one.meaning == "write":
            first.setdefault(one.event.address, one.event.before)
            last[one.event.address] = one.event.after
    return first != last


def rare_scenes(watcher: Watcher, history: tuple[int, ...], known: set[int], *, is_long: bool) -> Iterator[Schedule]:
    """Each call that touches what no other did meets an ordinary one, in both orders."""
    feeds = watcher.feeds
    quick = sorted(feeds.shapes, key=watcher.call_seconds)[: len(feeds.shapes) // 2]
    inputs = [*dict.fromkeys((*feeds.values, *quick))] * 2
    if is_long:
        length = min(_LONGEST, int(_SERIES_SECONDS / watcher.call_seconds(feeds.values[0])))
        inputs += itertools.islice(itertools.cycle(feeds.values), length)
    rare = []
    for position, places in enumerate(watcher.places_in_series(history, inputs)):
        rare += [position] if places - known else []
        known = known | places
    for position in rare[:_MOST_PATHS]:
        before, number = (*history, *inputs[:position]), inputs[position]
        # What has gone unused for longest is what a cache evicts.
        oldest = next((one for one in reversed(dict.fromkeys(before[::-1])) if one != number), number)
        yield Schedule.of_two(before, number, oldest)
        yield Schedule.of_two(before, oldest, number)

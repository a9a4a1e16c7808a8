"""The strategies for Python code beyond two calls: background work, a third call, and an object with a long past."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Protocol

from ortstress.protocol.schedules import Choice, Schedule, Stop
from ortstress.worker.scheduling.priorities import random_schedules
from ortstress.worker.scheduling.python import points
from ortstress.worker.scheduling.python.two_calls import LineWatcher, two_calls
from ortstress.worker.scheduling.python.watching import Trace
from ortstress.worker.scheduling.python.workloads import SamplePairs
from ortstress.worker.scheduling.scheduler import Batch

#: Of the subject's timers, the longest first.
_MOST_TIMERS = 4
#: Long enough for what is done every 10, 16, 32, 50 or 100 calls.
_LONG_HISTORY, _MOST_RARE_PATHS = 128, 3
#: How many calls pass a stopped one, which is the largest pool that comes full circle; and if calls are slow.
_PASSERS, _SLOW_PASSERS = 32, 8
#: For each workload. They come on top of the schedules that the writes suggest.
_RANDOM_SCHEDULES = 16


class TaskWatcher(LineWatcher, Protocol):
    def timers(self, workload: Schedule) -> int:
        """How many are waiting once its history is over."""

    def background(self, workload: Schedule) -> Trace | None:
        """Of what its timer wakes. None where that rightly changes the answers, so that none is known to be right."""

    def has_to_wait(self, schedule: Schedule) -> bool:
        """Whether its second call cannot end while the first is stopped."""

    def paths_in_a_row(self, workload: Schedule) -> list[set[int]]:
        """The lines that each call of its history runs, as far as there is time."""


def all_schedules(watcher: TaskWatcher, pairs: SamplePairs) -> Iterator[Batch]:
    """The few that something points to come before the many of two calls, and random ones of three come last."""
    by_progress = [(0.2, _background_work), (0.7, _third_call), (0.7, _wake_ups), (0.7, _long_past)]
    for batch in two_calls(watcher, pairs):
        yield batch
        while by_progress and by_progress[0][0] <= batch.progress:
            yield from by_progress.pop(0)[1](watcher, pairs)
    for three, first, second in _crowds(watcher, pairs):
        stops = [_in_order(first, second), *[_in_order(second, first)] * 2]
        yield Batch(random_schedules(three, stops, len(three.history), _RANDOM_SCHEDULES), is_a_sample=True)


def _background_work(watcher: TaskWatcher, pairs: SamplePairs) -> Iterator[Batch]:
    """A timer runs out as a call comes. Either of the two is stopped for the other."""
    usual = pairs.usual()[0]
    timers = watcher.timers(usual)
    if timers > _MOST_TIMERS:
        yield Batch(unwatched=frozenset(["timers"]))
    for number in range(1, min(timers, _MOST_TIMERS) + 1):
        workload = replace(usual, timer=number)
        if (work := watcher.background(workload)) is None:
            yield Batch(unwatched=frozenset(["timers"]))
            continue
        call, helpers = watcher.traces(usual)[0], workload.helpers
        if not work.writes and all(place.library in call.frameworks for place in work.places if place):
            continue  # As when a framework ends its idle threads.
        orders = [(helpers, stop, 0) for stop in points.worth_trying(work, call) if stop.kind != "return"]
        orders += [(0, stop, helpers) for stop in (points.worth_trying(call, work) if work.writes else ())]
        choices = ((Choice(one, stop), Choice(other), Choice(one)) for one, stop, other in orders)
        yield Batch([replace(workload, choices=some) for some in choices], unwatched=points.left_out(work))


def _crowds(watcher: TaskWatcher, pairs: SamplePairs) -> Iterator[tuple[Schedule, Trace, Trace]]:
    for workload in (
        one for one in pairs.usual() if one.instances == 1 and (one.history or not watcher.objects_are_dear)
    ):
        first, second = watcher.traces(workload)
        is_new = workload.history or first.leaves_a_change  # Or a fresh object is as a used one.
        if is_new and (first.writes or second.writes):
            yield pairs.with_a_third(workload), first, second


def _third_call(watcher: TaskWatcher, pairs: SamplePairs) -> Iterator[Batch]:
    """Two calls are stopped, and a third runs."""
    return (Batch(points.with_both_stopped(*crowd)) for crowd in _crowds(watcher, pairs))


def _wake_ups(watcher: TaskWatcher, pairs: SamplePairs) -> Iterator[Batch]:
    """A call waits for one that is inside ORT. It goes on the moment that it is woken, or only after a third call."""
    usual = pairs.usual()[0]
    for workload in [] if watcher.follows_streams or usual.instances > 1 else (usual, pairs.with_equal_inputs(usual)):
        first, _ = watcher.traces(workload)
        inside = next((at for at, stop in enumerate(first.stops) if stop.kind == "run"), None)
        if inside is None or not first.writes:
            return
        if inside not in first.on_the_loop and watcher.has_to_wait(workload.stopped_at(run := first.stops[inside])):
            waiting, worth = (Choice(0, run), Choice(1)), set(points.worth_trying(first, first))
            later = [stop for stop in first.stops[inside + 1 :] if stop in worth]
            yield Batch([replace(workload, choices=(*waiting, Choice(0, stop), Choice(1))) for stop in later])
            yield Batch(
                [replace(pairs.with_a_third(workload), choices=(*waiting, Choice(0), Choice(2, run), Choice(1)))]
            )


def _long_past(watcher: TaskWatcher, pairs: SamplePairs) -> Iterator[Batch]:
    if not watcher.follows_streams and any(trace.writes for trace in watcher.traces(pairs.usual()[0])):
        paths = watcher.paths_in_a_row(long := pairs.in_a_row(_LONG_HISTORY))
        rare = _with_new_lines(paths, len(set(long.history)))
        if len(paths) < _LONG_HISTORY or len(rare) > _MOST_RARE_PATHS:
            yield Batch(unwatched=frozenset(["long-histories"]))
        yield from _many_passing(watcher, pairs, _PASSERS if len(paths) == _LONG_HISTORY else _SLOW_PASSERS)
        for workload in map(pairs.in_a_row, rare[:_MOST_RARE_PATHS]):
            first, second = watcher.traces(workload)
            yield Batch(points.around_writes(workload, first) + points.everywhere(workload, first, second))
            yield Batch(points.with_both_stopped(workload, first, second))


def _many_passing(watcher: TaskWatcher, pairs: SamplePairs, count: int) -> Iterator[Batch]:
    """A pool or a ring that lends its buffers in turn comes back to the stopped call's only after all the others."""
    usual = pairs.usual()[0]
    if usual.instances == 1:
        crowd = pairs.with_passers(usual, count)
        yield Batch([crowd.stopped_at(stop) for stop in points.after_own_writes(watcher.traces(usual)[0])])


def _in_order(trace: Trace, other: Trace) -> Sequence[Stop]:
    worth = set(points.worth_trying(trace, other))
    return [stop for stop in trace.stops if stop in worth]


def _with_new_lines(paths: Sequence[set[int]], samples: int) -> list[int]:
    """The calls that run lines which none before has, as for a flush, although each sample has been sent by then."""
    return [at for at in range(samples, len(paths)) if paths[at].difference(*paths[:at])]

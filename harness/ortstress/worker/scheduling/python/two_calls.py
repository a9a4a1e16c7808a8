"""The exhaustive strategy for Python code: one call is stopped at each of its lines, and a second one runs there."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Protocol

from ortstress.protocol.schedules import Schedule
from ortstress.worker.scheduling.python import points
from ortstress.worker.scheduling.python.watching import Trace
from ortstress.worker.scheduling.python.workloads import SamplePairs
from ortstress.worker.scheduling.scheduler import Batch

#: So few switch points are tried at once, even where nothing points to one of them.
_FEW_LINES = 30


class LineWatcher(Protocol):
    #: Making an object takes too long to do it for every schedule.
    objects_are_dear: bool
    #: Each object is stateful and a call's own, and so takes its golden stream and no other samples.
    follows_streams: bool

    def traces(self, workload: Schedule) -> tuple[Trace, Trace]:
        """Of each call alone."""

    def paths(self, workload: Schedule) -> list[set[int]]:
        """The lines that each sample runs on an object that has been used."""


def two_calls(watcher: LineWatcher, pairs: SamplePairs) -> Iterator[Batch]:
    """Workloads are watched only as they are needed, so that an easy race is found at once."""
    usual, traces = pairs.usual(), watcher.traces
    for workload in usual:
        yield Batch(points.around_writes(workload, traces(workload)[0]), progress=0.2)
    warm, cold = traces(usual[0])[0], usual[1:]
    lines = points.everywhere(usual[0], *traces(usual[0]))
    if warm.is_spread and not watcher.follows_streams:
        # What serves several calls at once, as a batcher does, may treat them by their order.
        usual.append(swapped := pairs.swapped(usual[0]))
        yield Batch(points.around_writes(swapped, traces(swapped)[0]), progress=0.3)
        lines += points.everywhere(swapped, *traces(swapped))
    lines += [one for workload in cold for one in points.where_it_is_cold(workload, traces(workload)[0], warm)]
    yield Batch(later=lines, progress=0.5, unwatched=points.left_out(warm))
    branches = [] if watcher.follows_streams else _new(pairs.for_other_branches(watcher.paths(usual[0])), usual)
    for workload in branches:
        first, second = traces(workload)
        yield Batch(points.around_writes(workload, first), progress=0.6)
        known = {one.stops for one in lines}
        lines += [one for one in points.everywhere(workload, first, second) if second.writes or one.stops not in known]
    for workload in usual:
        both = points.with_both_stopped(workload, *traces(workload))
        if workload.history or not watcher.objects_are_dear:
            yield Batch(both, progress=0.7)
        else:
            lines += both
    seen = [(bool(one.history), trace) for one in (*usual, *branches) for trace in traces(one)]
    writing = {is_used for is_used, trace in seen if trace.writes}
    more = [] if watcher.follows_streams else _new(pairs.for_shared_state(), (*usual, *branches))
    if not any(trace.leaves_a_change for _, trace in seen):  # No history can matter, but equal inputs may.
        more = [one for one in more if one.history and one.calls[0] == one.calls[1]]
    for workload in (more := _unlike([one for one in more if bool(one.history) in writing], watcher)):
        first, second = traces(workload)
        # A call that only reads what the other writes, as on a hit in a cache, has no write to be stopped at.
        every_line = points.everywhere(workload, first, second) if second.writes and workload.history else []
        is_urgent = not first.writes and len(every_line) < _FEW_LINES
        lines += [] if is_urgent else every_line
        yield Batch(every_line if is_urgent else points.around_writes(workload, first), progress=0.8)
    lines += [one for workload in (*branches, *more) for one in points.with_both_stopped(workload, *traces(workload))]
    every = (trace for workload in (*usual, *branches, *more) for trace in traces(workload))
    yield Batch(lines, progress=1, unwatched=points.left_out(*every))


def _new(workloads: Sequence[Schedule], known: Sequence[Schedule]) -> list[Schedule]:
    return [one for one in dict.fromkeys(workloads) if one not in known]


def _unlike(workloads: Sequence[Schedule], watcher: LineWatcher) -> list[Schedule]:
    """Of ever longer histories after which the same calls go the same way, the shortest and the longest."""
    ways = [(one.calls, [trace.stops for trace in watcher.traces(one)]) for one in workloads]
    return [one for at, one in enumerate(workloads) if not (at and ways[at - 1 : at + 2] == [ways[at]] * 3)]

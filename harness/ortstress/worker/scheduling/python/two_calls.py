"""The exhaustive strategy for Python code: one call is stopped at each of its lines, and a second one runs there."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Protocol

from ortstress.protocol.schedules import Schedule
from ortstress.worker.scheduling.python import points
from ortstress.worker.scheduling.python.scenes import SamplePairs
from ortstress.worker.scheduling.python.watching import Trace
from ortstress.worker.scheduling.scheduler import Batch

#: So few switch points are tried at once, even where nothing points to one of them.
_FEW_LINES = 30


class LineWatcher(Protocol):
    #: Making an object takes too long to do it for every schedule.
    objects_are_dear: bool
    #: Each object is stateful and a call's own, and so takes its golden stream and no other samples.
    follows_streams: bool

    def traces(self, scene: Schedule) -> tuple[Trace, Trace]:
        """Of each call alone."""

    def paths(self, scene: Schedule) -> list[set[int]]:
        """The lines that each sample runs on an object that has been used."""


def two_calls(watcher: LineWatcher, pairs: SamplePairs) -> Iterator[Batch]:
    """Scenes are watched only as they are needed, so that an easy race is found at once."""
    usual, traces = pairs.usual(), watcher.traces
    for scene in usual:
        yield Batch(points.around_writes(scene, traces(scene)[0]), progress=0.2)
    warm, cold = traces(usual[0])[0], usual[1:]
    lines = points.everywhere(usual[0], *traces(usual[0]))
    if warm.is_spread and not watcher.follows_streams:
        # What serves several calls at once, as a batcher does, may treat them by their order.
        usual.append(swapped := pairs.swapped(usual[0]))
        yield Batch(points.around_writes(swapped, traces(swapped)[0]), progress=0.3)
        lines += points.everywhere(swapped, *traces(swapped))
    lines += [one for scene in cold for one in points.where_it_is_cold(scene, traces(scene)[0], warm)]
    yield Batch(later=lines, progress=0.5, unwatched=points.left_out(warm))
    branches = [] if watcher.follows_streams else _new(pairs.for_other_branches(watcher.paths(usual[0])), usual)
    for scene in branches:
        first, second = traces(scene)
        yield Batch(points.around_writes(scene, first), progress=0.6)
        known = {one.stops for one in lines}
        lines += [one for one in points.everywhere(scene, first, second) if second.writes or one.stops not in known]
    for scene in usual:
        both = points.with_both_stopped(scene, *traces(scene))
        if scene.history or not watcher.objects_are_dear:
            yield Batch(both, progress=0.7)
        else:
            lines += both
    seen = [(bool(one.history), trace) for one in (*usual, *branches) for trace in traces(one)]
    writing = {is_used for is_used, trace in seen if trace.writes}
    more = [] if watcher.follows_streams else _new(pairs.for_shared_state(), (*usual, *branches))
    if not any(trace.leaves_a_change for _, trace in seen):  # No history can matter, but equal inputs may.
        more = [one for one in more if one.history and one.calls[0] == one.calls[1]]
    for scene in (more := _unlike([one for one in more if bool(one.history) in writing], watcher)):
        first, second = traces(scene)
        # A call that only reads what the other writes, as on a hit in a cache, has no write to be stopped at.
        every_line = points.everywhere(scene, first, second) if second.writes and scene.history else []
        is_urgent = not first.writes and len(every_line) < _FEW_LINES
        lines += [] if is_urgent else every_line
        yield Batch(every_line if is_urgent else points.around_writes(scene, first), progress=0.8)
    lines += [one for scene in (*branches, *more) for one in points.with_both_stopped(scene, *traces(scene))]
    every = (trace for scene in (*usual, *branches, *more) for trace in traces(scene))
    yield Batch(lines, progress=1, unwatched=points.left_out(*every))


def _new(scenes: Sequence[Schedule], known: Sequence[Schedule]) -> list[Schedule]:
    return [one for one in dict.fromkeys(scenes) if one not in known]


def _unlike(scenes: Sequence[Schedule], watcher: LineWatcher) -> list[Schedule]:
    """Of ever longer histories after which the same calls go the same way, the shortest and the longest."""
    ways = [(one.calls, [trace.stops for trace in watcher.traces(one)]) for one in scenes]
    return [one for at, one in enumerate(scenes) if not (at and ways[at - 1 : at + 2] == [ways[at]] * 3)]

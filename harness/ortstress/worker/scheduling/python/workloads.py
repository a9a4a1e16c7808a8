"""Which samples meet, after which history."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace

from ortstress.protocol.schedules import Call, Schedule

#: The longest history of a workload. It is long enough to fill the small caches whose evictions race.
_LONGEST_HISTORY = 8


class SamplePairs:
    """A mix-up shows only between two whose answers differ."""

    def __init__(
        self, samples: int, unlikeness: Callable[[int, int], int], *, own_objects: bool, warm_up: bool
    ) -> None:
        self._samples, self._unlikeness = range(samples), unlikeness
        self._own_objects, self._warm_up = own_objects, warm_up
        self._second = self._partner(0, self._samples)

    def _partner(self, first: int, among: Sequence[int]) -> int:
        return max(reversed(among), key=lambda other: self._unlikeness(first, other))

    def _workloads(self, workloads: Sequence[tuple[tuple[int, ...], int, int]]) -> list[Schedule]:
        return [
            Schedule.of_two(*workload, apart=self._own_objects)
            for workload in workloads
            if workload[0] or not self._warm_up
        ]

    def _after_another(self, first: int, second: int) -> tuple[tuple[int, ...], int, int]:
        """So that neither call finds its answer in a cache."""
        return (next((one for one in self._samples if one not in (first, second)), second),), first, second

    def usual(self) -> list[Schedule]:
        """The first call meets an object that has been used, and a fresh one."""
        return self._workloads([self._after_another(0, self._second), ((), 0, self._second)])

    def swapped(self, workload: Schedule) -> Schedule:
        return self._workloads([(workload.history, workload.calls[1].input, workload.calls[0].input)])[0]

    def with_equal_inputs(self, workload: Schedule) -> Schedule:
        return self._workloads([(workload.history, workload.calls[0].input, workload.calls[0].input)])[0]

    def with_a_third(self, workload: Schedule) -> Schedule:
        first, second = (call.input for call in workload.calls)
        others = [one for one in self._samples if one not in (first, second)]
        unused = [one for one in others if one not in workload.history]
        return replace(workload, calls=(*workload.calls, Call(self._partner(second, unused or others or [first]))))

    def with_passers(self, workload: Schedule, count: int) -> Schedule:
        """So many calls after the first, none of which has its answer."""
        first, second = workload.calls
        unlike = [Call(one) for one in self._samples if self._unlikeness(first.input, one)] or [second]
        return replace(workload, calls=(first, *itertools.islice(itertools.cycle(unlike), count)))

    def in_a_row(self, length: int) -> Schedule:
        """The samples are sent in turn, and the first call is the next of them."""
        *history, first = (at % len(self._samples) for at in range(length + 1))
        return self._workloads([(tuple(history), first, self._partner(first, self._samples))])[0]

    def for_other_branches(self, paths: Sequence[set[int]]) -> list[Schedule]:
        """``paths`` holds the lines of each sample. One with new lines meets its like, and the usual first call."""
        seen, pairs = set(paths[0]), []
        for sample in sorted(self._samples, key=lambda one: one != self._second):
            if new := paths[sample] - seen:
                alike = [one for one in self._samples if one != sample and new & paths[one]] or [sample]
                pairs += [(sample, self._partner(sample, alike)), (sample, 0), (0, sample)]
                seen |= new
        # The usual second call may not come to the first one's lines at all.
        if own := paths[0] - paths[self._second]:
            pairs.append((0, self._partner(0, [one for one in self._samples if one and own & paths[one]] or [0])))
        return self._workloads([self._after_another(*pair) for pair in pairs])

    def for_shared_state(self) -> list[Schedule]:
        """Once a call is known to write: the same input twice, a hit in a cache, and the oldest entry of a full one."""
        second, last = self._second, self._samples[-1]
        (other,), _, _ = self._after_another(0, second)
        workloads = [
            ((second,), 0, other),
            ((0,), 0, second),
            ((other,), 0, 0),
            ((0,), second, 0),
            ((), 0, 0),
            ((), second, 0),
        ]
        lengths = range(2, min(len(self._samples), _LONGEST_HISTORY + 1))
        return self._workloads([*workloads, *((tuple(range(length)), 0, last) for length in lengths)])

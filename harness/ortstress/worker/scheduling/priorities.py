"""Random schedules of several calls, by priorities that change at a few stops (PCT; Burckhardt and others, 2010).

The task with the highest priority runs. At each chosen stop, the running task's priority drops below all others. A race
that needs ``depth`` orderings is met with a chance that does not shrink with the number of other ways to interleave.
"""

from __future__ import annotations

import random
from collections.abc import Sequence
from dataclasses import replace

from ortstress.protocol.schedules import Choice, Schedule, Stop

_DEPTHS = (2, 2, 3, 3, 4)


def random_schedule(workload: Schedule, stops: Sequence[Sequence[Stop]], rng: random.Random) -> Schedule:
    """``stops`` has those of each call, in the order in which it comes to them."""
    every = [(task, at) for task, own in enumerate(stops) for at in range(len(own))]
    changes = sorted(rng.sample(every, min(len(every), rng.choice(_DEPTHS))))
    ahead = [[stops[task][at] for task, at in changes if task == own] for own in range(len(stops))]
    by_priority, choices = rng.sample(range(len(stops)), len(stops)), []
    while by_priority:
        task = by_priority.pop(0)
        choices.append(Choice(task, ahead[task].pop(0) if ahead[task] else None))
        if choices[-1].until:
            by_priority.append(task)
    return replace(workload, choices=tuple(choices))


def random_schedules(workload: Schedule, stops: Sequence[Sequence[Stop]], seed: int, count: int) -> list[Schedule]:
    rng = random.Random(seed)
    drawn = (random_schedule(workload, stops, rng) for _ in range(count if any(stops) else 0))
    return list(dict.fromkeys(drawn))

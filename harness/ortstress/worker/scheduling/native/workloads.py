"""Which feeds meet, after which history."""

from __future__ import annotations

from collections.abc import Callable

from ortstress.protocol.plan import Feeds, Plan
from ortstress.protocol.schedules import Schedule


def workloads(plan: Plan, feeds: Feeds, size_of: Callable[[int], int]) -> list[list[Schedule]]:
    """Schedules without stops, by history. Each history begins with the one before.

    A cache that hits writes nothing, and one that misses reads little. So the first call meets a fresh session, one
    that has seen only another shape, and one that has just been sent the same feed. The second call has the first's
    shape, a larger one that the session has never seen, or a smaller one.

    On CUDA, a new shape starts a search for an algorithm, whose wait for the device orders what was set up before it.
    So there two calls also return to a shape that the session knows, after another.
    """
    first, same = feeds.values[0], feeds.values[1 % len(feeds.values)]
    larger = [number for number in feeds.shapes if size_of(number) > size_of(first)]
    smaller = [number for number in feeds.shapes if size_of(number) < size_of(first)]
    other_shapes = [*larger[:1], *smaller[-1:]]
    before = next(iter(smaller or larger[1:] or feeds.values[2:] or [same]))
    histories = [(), (before,), (before, *smaller[1:-1], first)]
    if plan.warm_up:
        histories = [(*range(len(feeds.files)), first)]
    pairs = [(second, False) for second in (same, *other_shapes) if plan.scenario.sharing == "shared"]
    pairs += [(second, True) for second in (same, *other_shapes[:1]) if plan.second_session]
    found = [[Schedule.of_two(history, first, second, apart=own) for second, own in pairs] for history in histories]
    if plan.session.simulator and plan.scenario.sharing == "shared" and before not in feeds.values:
        found.append([Schedule.of_two((*histories[-1], before), first, same)])
    return found

"""What happened in a failing schedule of Python code, step by step."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ortstress.protocol.schedules import Frame, Schedule, ScheduleStep
from ortstress.worker.scheduling.python.handover import MOST_AT_ONCE, Hold, Played
from ortstress.worker.scheduling.python.points import POINTS_BEFORE_A_WRITE
from ortstress.worker.scheduling.python.watching import Trace, Write

_ACTIONS = {
    ("line", False): "is stopped before the line",
    ("access", False): "is stopped inside the line",
    ("await", False): "is stopped at an await",
    ("run", False): "is stopped as it calls ORT",
    ("run", True): "is stopped as ORT returns",
    ("return", True): "is stopped after it has returned, before its result is read",
}


@dataclass(frozen=True)
class Account:
    steps: tuple[ScheduleStep, ...]
    #: The state that carried the wrong value.
    shared: tuple[str, ...]


def _own_writes(trace: Trace) -> list[Write]:
    """A framework keeps books on every request, and is not what the user has to mend."""
    return [one for one in trace.writes if one.place.library not in trace.frameworks]


def _culprit(at: int, mine: Trace, theirs: set[str]) -> Write | None:
    """For the earliest stop that fails: the write just before it, or one that the call was about to make."""
    since = at
    while since - 1 in mine.on_the_loop:  # All that a coroutine does between two awaits is one step.
        since -= 1
    near = [one for one in _own_writes(mine) if since <= one.next_point <= at + POINTS_BEFORE_A_WRITE]
    near = [one for one in near if one.next_point <= at + 1 or one.what in theirs]
    if mine.stops[at].kind == "access" and all(one.place != mine.places[at] for one in near):
        return None  # It is between two locks.
    if near:
        return min(
            near, key=lambda one: (one.next_point > at + 1, one.what not in theirs, not one.is_buffer, one.next_point)
        )
    # It is stopped far from any write, as inside ORT. What it writes next may undo what the other call has written.
    both = [one for one in _own_writes(mine) if one.what in theirs]
    # Past all its writes, a line that it is stopped before is the read, which says more than the write.
    earlier = both[-1] if both and mine.stops[at].kind not in ("line", "return") else None
    return next((one for one in both if one.next_point > at), earlier)


def account_of(
    schedule: Schedule, traces: Mapping[int, Trace], played: Played, endings: Sequence[str], raised_at: Frame | None
) -> Account:
    """``traces`` are by task, and ``endings`` by call."""
    holds = [one for one in played.holds if one.stop in traces[one.task].stops] or played.holds
    # In a crowd, or where one call is stopped twice, the earlier stops only prepare for it.
    is_last_chief = len(schedule.calls) > 2 or len({one.task for one in holds}) == 1
    blamed = [_Suspicion(schedule, traces, one) for one in (holds[::-1] if is_last_chief else holds)]
    chief = blamed[0] if len(schedule.calls) == 2 else next((one for one in blamed if one.write), blamed[0])
    write, rival = chief.write, chief.rival
    delivery = played.delivery if write is None or write.is_atomic else None
    # Putting an item into a container is sound. The fault is in the line that counts on its still being there.
    misses_its_item = bool(write and write.is_atomic) and _place_of(chief.hold, traces) == (raised_at,)
    stopped, steps = [one.task for one in played.holds], []
    for number, hold in enumerate(played.holds, 1):
        if hold is chief.hold:
            steps += chief.steps_before(is_the_cause=not (delivery or misses_its_item))
        # Where one call is stopped twice and no write explains it, the race is at its last stop.
        is_unexplained = number > 1 and len({*stopped}) == 1 and not (write or delivery)
        is_cause = hold is chief.hold and (is_unexplained or misses_its_item)
        action = _ACTIONS[hold.stop.kind, hold.stop.after]
        steps.append(ScheduleStep(hold.task, action, _place_of(hold, traces), is_cause))
        if hold is chief.hold and rival not in played.blocked:
            # The other's write says where the race is only if that was stopped there, or no call makes it.
            is_cause = not (write or delivery) and (len(played.holds) > 1 or rival == schedule.helpers)
            theirs = [one for one in _own_writes(traces[rival]) if not write or one.what == write.what]
            steps += [ScheduleStep(rival, f"writes {one.what}", (one.place,), is_cause) for one in theirs[:1]]
        waiting = (task for task, after in sorted(played.blocked.items()) if after == number and task not in stopped)
        steps += [ScheduleStep(task, "waits") for task in waiting]
    late = [task for task in range(len(endings)) if task in stopped or played.blocked.get(task) == len(stopped)]
    early = {task: ending for task, ending in enumerate(endings) if task not in late}
    if len(endings) > MOST_AT_ONCE and (passers := [task for task in early if task > 1 and early[task] == "returns"]):
        early = {task: ending for task, ending in early.items() if task not in passers[1:]}
        early[passers[0]] += {0: "", 1: ", as does the next"}.get(more := len(passers) - 1, f", as do the next {more}")
    steps += [ScheduleStep(task, ending) for task, ending in early.items()]
    if write and write.next_point > chief.at:
        steps.append(ScheduleStep(chief.hold.task, f"writes {write.what}", (write.place,), not delivery))
    if delivery:
        steps.append(ScheduleStep(chief.hold.task, "has a result handed over", (delivery,), is_the_cause=True))
    steps += [ScheduleStep(task, endings[task]) for task in late]
    return Account(tuple(steps), chief.shared_names())


def _place_of(hold: Hold, traces: Mapping[int, Trace]) -> tuple[Frame, ...]:
    trace = traces[hold.task]
    place = trace.places[trace.stops.index(hold.stop)] if hold.stop in trace.stops else None
    place = hold.place if place is None or place.library in trace.frameworks else place
    return (place,) if place and place.library not in trace.frameworks else ()


class _Suspicion:
    """That the race is at this stop."""

    def __init__(self, schedule: Schedule, traces: Mapping[int, Trace], hold: Hold) -> None:
        self.hold, self._mine = hold, traces[hold.task]
        tasks = [one.task for one in schedule.choices]
        after = tasks[tasks.index(hold.task) :] + list(range(len(schedule.calls)))
        self.rival = next(task for task in after if task != hold.task)
        self._theirs = [one.what for one in _own_writes(traces[self.rival])]
        # An earlier slice may have planned it, when the call took another path.
        self.at = self._mine.stops.index(hold.stop) if hold.stop in self._mine.stops else 0
        self.write = _culprit(self.at, self._mine, set(self._theirs)) if hold.stop in self._mine.stops else None

    def steps_before(self, *, is_the_cause: bool) -> list[ScheduleStep]:
        task, write = self.hold.task, self.write
        if write and write.next_point <= self.at:
            return [ScheduleStep(task, f"writes {write.what}", (write.place,), is_the_cause)]
        before = self._mine.places[self.at - 1] if self.at and is_the_cause and not (write or self._theirs) else None
        if before and before.library not in self._mine.frameworks:
            return [ScheduleStep(task, "writes to something that Python cannot see into", (before,), is_the_cause)]
        return []

    def shared_names(self) -> tuple[str, ...]:
        mine, write = _own_writes(self._mine), self.write
        both = [what for what in self._theirs if any(one.what == what for one in mine)]
        if write and write.is_atomic and write.what in both:  # The value was in this container, whatever else moved.
            return (write.what,)
        others = [what for what in both or self._theirs if what not in self._mine.lent]
        return tuple(dict.fromkeys([*([write.what] if write else []), *others]))

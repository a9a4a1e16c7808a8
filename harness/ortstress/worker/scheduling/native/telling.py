"""What happened in a failing schedule, step by step."""

from __future__ import annotations

from dataclasses import dataclass

from ortstress.protocol.schedules import Frame, ScheduleStep
from ortstress.worker.scheduling.native.frames import frames_of
from ortstress.worker.scheduling.native.interleaving import Trial
from ortstress.worker.scheduling.native.stage import Outcome
from ortstress.worker.scheduling.native.switch_points import Access, Point, Rank

_DOING = {
    "read": "reads shared memory",
    "write": "writes shared memory",
    "lock": "takes a lock",
    "unlock": "frees a lock",
}
_MEETING = {"read": "reads the same address", "write": "writes the same address", "lock": "takes the same lock"}
_ENDINGS = {
    "wrong-output": "returns a wrong output",
    "error": "raises an error",
    "crash": "crashes",
    "hang": "hangs",
    "unordered": "returns",
}


@dataclass(frozen=True)
class Seen:
    """A point, with the watches that hold its stack and that of the other call's access."""

    point: Point
    watch: Trial
    other_watch: Trial

    def frames(self) -> tuple[Frame, ...]:
        return _frames(self.point.access, self.watch)


def steps_of(outcome: Outcome, seen: tuple[Seen, ...]) -> tuple[ScheduleStep, ...]:
    trial, failure = outcome.trial, outcome.failure
    assert failure is not None
    steps = [_stopped(call, one) for call, one in enumerate(seen) if trial.reached[call]]
    if seen and (other := seen[0].point.other):
        steps.insert(1, ScheduleStep(1, _MEETING[other.meaning], _frames(other, seen[0].other_watch)))
    if trial.deadlock:
        waits = [frames_of(trial.last_stacks[call], exact=False) for call in (1, 0)]
        return (*steps, *(ScheduleStep(call, "waits for the other's lock", one) for call, one in zip((1, 0), waits)))
    failing = trial.crashed - 1 if trial.crashed else failure.thread or 0
    where = frames_of(trial.last_stacks[failing], exact=True) if trial.crashed else ()
    for call in (0, 1) if trial.reached[1] else (1, 0):
        steps.append(
            ScheduleStep(call, _ENDINGS[failure.symptom], where) if call == failing else ScheduleStep(call, "returns")
        )
        if call == failing and failure.symptom in ("crash", "hang"):
            break
    return tuple(steps)


def _stopped(call: int, seen: Seen) -> ScheduleStep:
    if seen.point.access.meaning == "send":
        return ScheduleStep(call, "is stopped before its next step on the device", seen.frames())
    if seen.point.rank == Rank.DEVICE:
        return ScheduleStep(call, "is stopped after it has used the arena", seen.frames())
    when = "after" if seen.point.stop.after else "before"
    return ScheduleStep(call, f"is stopped {when} it {_DOING[seen.point.access.meaning]}", seen.frames())


def _frames(access: Access, watch: Trial) -> tuple[Frame, ...]:
    return frames_of(watch.stacks[access.event.stack], exact=access.stop(after=True).kind in ("read", "write"))

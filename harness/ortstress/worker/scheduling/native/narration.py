"""What happened in a failing schedule, step by step."""

from __future__ import annotations

from ortstress.protocol.evidence import Failure
from ortstress.protocol.schedules import Schedule, ScheduleStep, Stop
from ortstress.worker.scheduling.native.frames import frames_of
from ortstress.worker.scheduling.native.interleaving import BY_THE_KERNEL, KINDS, Event, Trial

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


def steps_of(
    schedule: Schedule, trial: Trial, failure: Failure, beside: Trial | None, device_lock: int | None
) -> tuple[ScheduleStep, ...]:
    """``beside`` has what the next task does while the first is at its stop."""
    failing = trial.crashed - 1 if trial.crashed else failure.thread or 0
    steps, ended = [], set()
    for at, choice in enumerate((*schedule.choices, *schedule.in_order(range(len(schedule.calls))).choices)):
        task = choice.task
        if choice.until and trial.reached[at] and choice.until.kind == "wait":
            steps.append(ScheduleStep(task, "waits"))
        elif choice.until and trial.reached[at]:
            event = trial.stop_events[at]
            frames = frames_of(trial.stacks[event.stack], exact=choice.until.kind not in ("lock", "unlock"))
            steps.append(
                ScheduleStep(task, _stopped(choice.until, event, trial, device_lock), frames, is_the_cause=not at)
            )
            steps += _meeting(event, beside) if beside and not at else []
        elif task not in ended and task != schedule.helpers:
            ended.add(task)
            if trial.deadlock and (frames := frames_of(trial.last_stacks[task], exact=False)) and trial.waits[task]:
                steps.append(ScheduleStep(task, "waits for ever", frames))
            elif task != failing or trial.deadlock:
                steps.append(ScheduleStep(task, "returns"))
            else:
                where = frames_of(trial.last_stacks[task], exact=True) if trial.crashed else ()
                steps.append(ScheduleStep(task, _ENDINGS[failure.symptom], where))
                if failure.symptom in ("crash", "hang"):
                    break
    if failing == schedule.helpers:
        steps.append(ScheduleStep(failing, "crashes", frames_of(trial.last_stacks[failing], exact=True)))
    return tuple(steps)


def _stopped(stop: Stop, event: Event, trial: Trial, device_lock: int | None) -> str:
    if event.address == device_lock:
        return "is stopped before its next step on the device"
    if event.address in trial.allocator_locks:
        return "is stopped after it has used the arena"
    if stop.kind == "update":
        return "is stopped between loading and storing shared memory"
    doing = "changes a file or a mapping" if event.flags & BY_THE_KERNEL else _DOING[stop.kind]
    return f"is stopped {'after' if stop.after else 'before'} it {doing}"


def _meeting(stop: Event, beside: Trial) -> list[ScheduleStep]:
    """A write says more than a read."""
    for kind in ("write", "read", "lock"):
        for one in beside.recorded():
            if one.kind == KINDS[kind] and one.words()[0] == stop.words()[0]:
                action = "does so too" if one.flags & BY_THE_KERNEL else _MEETING[kind]
                return [ScheduleStep(one.task, action, frames_of(beside.stacks[one.stack], exact=kind != "lock"))]
    return []

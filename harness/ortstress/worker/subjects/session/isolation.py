"""The worker itself never opens a session to explore. Each search runs in a copy of it, and so meets cold statics."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ortstress.protocol.evidence import Events, Evidence, Failure
from ortstress.protocol.requests import Experiment, Model
from ortstress.protocol.schedules import Choice, Exploration, Schedule
from ortstress.protocol.vitals import UNKNOWN_PATIENCE
from ortstress.worker.heartbeat import Heartbeat
from ortstress.worker.ort.profiles import nodes_running_at, profiled
from ortstress.worker.scheduling.native import copies, interleaving
from ortstress.worker.scheduling.native.children import Child
from ortstress.worker.scheduling.scheduler import CannotWatchError, Scheduler
from ortstress.worker.simulation.step_log import with_nodes
from ortstress.worker.subjects.session import failures
from ortstress.worker.subjects.session.bookkeeping import bookkeeping_for
from ortstress.worker.subjects.session.scheduler import SessionScheduler
from ortstress.worker.values.expected import ExpectedOutputs

#: The stopped task is held this long, so that the profiler's clock surely places it in one node.
_HELD_SECONDS = 0.01


class Isolation:
    def __init__(self, asked: Experiment, expected: ExpectedOutputs, heartbeat: Heartbeat) -> None:
        assert isinstance(asked.subject, Model)
        self._asked, self._model, self._expected, self._heartbeat = asked, asked.subject, expected, heartbeat
        self._patience = UNKNOWN_PATIENCE[0] + 20 * max(expected.slowest_call, expected.load_seconds)

    def run(self, search: Callable[[Scheduler], Evidence]) -> Evidence:
        if not interleaving.start(arena=self._asked.plan.session.has_arena):
            why = (
                "--python must pass the environment on, and must not have an allocator of its own linked in statically"
            )
            return Evidence(exploration=Exploration(obstacle=why))
        copies.begin()
        start, evidence = time.perf_counter(), self._search(search, may_copy=True)
        # An obstacle may come from copying itself, as when a subject keeps count of what it has written to a file.
        if _is_obstructed(evidence) and not _is_obstructed(again := self._search(search, may_copy=False)):
            evidence = again
        if evidence.failure and evidence.failure.schedule and self._asked.linger:
            return replace(evidence, failure=self._with_nodes(evidence.failure), seconds=time.perf_counter() - start)
        return evidence

    def _in_a_copy(self, work: Callable[[Callable[[Any], None]], Any]) -> Child:
        vitals = self._heartbeat.vitals
        vitals.idle_patience = vitals.busy_patience = 2 * self._patience
        steps = [vitals.steps]

        def is_making_progress() -> bool:
            steps.append(vitals.steps)
            return bool(steps.pop(0) != steps[0])

        return Child(work).wait(self._patience, is_making_progress)

    def _scheduler(self) -> Callable[[], SessionScheduler]:
        books = bookkeeping_for(self._asked.plan.session, self._model.probe)
        return functools.partial(SessionScheduler, self._asked, self._expected, books, self._heartbeat)

    def _search(self, search: Callable[[Scheduler], Evidence], *, may_copy: bool) -> Evidence:
        new_scheduler, start = self._scheduler(), time.perf_counter()

        def work(report: Callable[[Any], None]) -> Evidence:
            if not may_copy:
                copies.forbid()
            scheduler = new_scheduler()
            scheduler.sessions.on_risk = lambda schedule: report((scheduler.calls, schedule))
            return search(scheduler)

        child = self._in_a_copy(work)
        if child.returned:
            evidence: Evidence = child.result
            return evidence
        death, (calls, schedule) = failures.death(child.status, self._patience), child.progress or (0, None)
        if (
            schedule is None
            or (schedule.stops and not interleaving.has_stopped())
            or not (schedule.stops or self._asked.plan.take_turns)
        ):
            when = "before a call came to its stop" if schedule and schedule.stops else "while a call was only watched"
            return Evidence(exploration=Exploration(obstacle=f"{when}, {death.message}"), failure_when_watched=death)
        failure = replace(death, schedule=schedule if schedule.stops else None)
        return Evidence.of_failure(failure, Events(calls), time.perf_counter() - start)

    def _with_nodes(self, failure: Failure) -> Failure:
        if failure.device_steps:
            named = functools.partial(with_nodes, failure, self._asked.plan.session, self._model.feeds)
            failure = self._in_a_copy(lambda _: named()).result or failure
        schedule, new_scheduler = failure.schedule, self._scheduler()
        is_named = failure.symptom == "unordered" and failure.operator
        if not (schedule and schedule.stops) or schedule.calls[0].opens or is_named:  # No node runs during an opening.
            return failure
        node, operator = self._in_a_copy(lambda _: _stopped_node(new_scheduler(), schedule)).result or (None, None)
        is_nearer = operator and failure.device_steps  # A step that differs may be far from the cause.
        return replace(failure, node=node, operator=operator) if is_nearer or not failure.operator else failure


def _is_obstructed(evidence: Evidence) -> bool:
    return bool(evidence.exploration and evidence.exploration.obstacle)


def _stopped_node(scheduler: SessionScheduler, schedule: Schedule) -> tuple[str | None, str | None]:
    """Come to the first stop again under the profiler, with nothing beside it but a pause."""
    sessions, first = scheduler.sessions, schedule.choices[0]
    sessions.spec = profiled(sessions.spec)
    call = schedule.calls[0 if schedule.stops_a_helper else first.task]
    paused = Schedule(schedule.history, (call, call), (Choice(2 * schedule.stops_a_helper, first.until), Choice(1)))
    try:
        sessions.ready_for([schedule])
        trial = interleaving.new_trial(paused, words=scheduler.words_for(schedule))
    except CannotWatchError:
        return None, None
    interleaving.play(trial, sessions.call(call), lambda: time.sleep(_HELD_SECONDS))
    moment = trial.stopped_at / 1e3 + _HELD_SECONDS * 1e6 / 2
    return nodes_running_at(sessions.opened[call.instance], [moment])[0] if trial.reached[0] else (None, None)

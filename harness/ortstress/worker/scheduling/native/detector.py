"""The worker's side of the interleaving detector.

The worker itself never opens a session. Each search runs in a copy of it, and so meets statics that are still cold.
"""

from __future__ import annotations

import functools
import time
from collections.abc import Callable
from dataclasses import astuple, replace

from ortstress.protocol.evidence import Evidence
from ortstress.protocol.requests import Experiment
from ortstress.protocol.schedules import Exploration, Schedule
from ortstress.protocol.vitals import UNKNOWN_PATIENCE
from ortstress.worker.heartbeat import Heartbeat
from ortstress.worker.ort.profiles import nodes_running_at, profiled
from ortstress.worker.scheduling.native import copies, interleaving
from ortstress.worker.scheduling.native.bookkeeping import bookkeeping_for
from ortstress.worker.scheduling.native.explorer import Explorer
from ortstress.worker.scheduling.native.stage import CannotWatchError, Stage
from ortstress.worker.simulation.step_log import WITH_A_BODY, with_nodes
from ortstress.worker.subjects.session import failures
from ortstress.worker.values.expected import ExpectedOutputs

#: The first call is held this long at its stop, so that the profiler's clock surely places it in one node.
_HELD_SECONDS = 0.01


def interleave(asked: Experiment, heartbeat: Heartbeat) -> Evidence:
    if not interleaving.start(arena=asked.plan.session.has_arena):
        reason = "--python must pass the environment on, and must not have an allocator of its own linked in statically"
        return Evidence(exploration=Exploration(obstacle=reason))
    copies.begin()
    known, start = asked.plan.schedule, time.perf_counter()
    if known and _fits(known, asked) and not asked.explored:
        evidence = _in_a_copy(asked, heartbeat, lambda explorer: explorer.replay(known))
        if evidence.failure or asked.plan.take_turns:
            return evidence
    # A schedule belongs to one build and one model. For another it is looked for again.
    rest = replace(asked, seconds=asked.seconds - (time.perf_counter() - start))
    evidence = _in_a_copy(rest, heartbeat, Explorer.explore)
    if evidence.failure and evidence.failure.device_steps and asked.linger:
        named = functools.partial(with_nodes, evidence.failure, asked.plan.session, asked.feeds)
        child = interleaving.Child(lambda _: named())
        _wait(child, asked, heartbeat)
        evidence = replace(evidence, failure=child.message) if child.returned else evidence
    if evidence.failure and evidence.failure.schedule and asked.linger:
        failure, (node, operator) = evidence.failure, _stopped_node(asked, heartbeat, evidence.failure.schedule)
        # A step that differs may be far from the cause. So may work in a body whose node has let the memory go.
        is_nearer = operator in WITH_A_BODY if failure.symptom == "unordered" else operator and failure.device_steps
        if is_nearer or not failure.operator:
            failure = replace(failure, node=node, operator=operator)
        return replace(evidence, failure=failure, seconds=time.perf_counter() - start)
    return evidence


def _fits(schedule: Schedule, asked: Experiment) -> bool:
    plan = asked.plan
    as_found = not plan.warm_up and (plan.scenario.sharing == "shared" or schedule.own_session)
    return as_found and max(schedule.feeds) < len(asked.feeds.files)


def _wait(child: interleaving.Child, asked: Experiment, heartbeat: Heartbeat) -> float:
    """Returns how long a silence was allowed."""
    expected, vitals = ExpectedOutputs.load(asked.expected), heartbeat.vitals
    patience = UNKNOWN_PATIENCE[0] + 20 * max(expected.slowest_call, expected.load_seconds)
    vitals.idle_patience = vitals.busy_patience = 2 * patience
    steps = [vitals.steps]

    def is_making_progress() -> bool:
        steps.append(vitals.steps)
        return bool(steps.pop(0) != steps[0])

    child.wait(patience, is_making_progress)
    return patience


def _in_a_copy(asked: Experiment, heartbeat: Heartbeat, search: Callable[[Explorer], Evidence]) -> Evidence:
    """An obstacle may come from copying itself, as when a subject keeps count of what it has written to a file."""

    def with_copies(explorer: Explorer) -> Evidence:
        evidence = search(explorer)
        if evidence.failure and copies.can_leave_a_trace():
            schedule = evidence.failure.schedule
            if schedule is None or explorer.fails_without_its_stops(schedule):
                return Evidence(exploration=Exploration(obstacle="its trials disturb one another through a file"))
        return evidence

    def without_copies(explorer: Explorer) -> Evidence:
        copies.forbid()
        return search(explorer)

    evidence = _search(asked, heartbeat, with_copies)
    if not _is_obstructed(evidence):
        return evidence
    again = _search(asked, heartbeat, without_copies)
    return evidence if _is_obstructed(again) else again


def _is_obstructed(evidence: Evidence) -> bool:
    return bool(evidence.exploration and evidence.exploration.obstacle)


def _search(asked: Experiment, heartbeat: Heartbeat, search: Callable[[Explorer], Evidence]) -> Evidence:
    common = bookkeeping_for(asked)
    child = interleaving.Child(lambda report: search(Explorer(asked, common, heartbeat, report)))
    patience = _wait(child, asked, heartbeat)
    if child.returned:
        evidence: Evidence = child.message
        return evidence
    death = failures.death(child.status, patience)
    evidence, schedule = child.message or (Evidence(), None)
    if schedule is None or (schedule.stops and not interleaving.first_was_stopped()):
        when = "before a call came to its stop" if schedule else "while a call was only watched"
        return replace(evidence, exploration=Exploration(obstacle=f"{when}, {death.message}"))
    return Evidence.of_failure(replace(death, schedule=schedule), evidence.events, evidence.seconds)


def _stopped_node(asked: Experiment, heartbeat: Heartbeat, schedule: Schedule) -> tuple[str | None, str | None]:
    """Stop the first call again, alone and under the profiler."""

    def find(_: object) -> tuple[str | None, str | None]:
        stage = Stage(asked, bookkeeping_for(asked), heartbeat, lambda schedule: None)
        try:
            stage.open(two=schedule.own_session, profiled=profiled)
            stage.live_through(schedule.history)
            second = [(int(schedule.own_session), schedule.second)]
            words = stage.watch(second, "write")[0].written_words() if schedule.stops[0].kind == "read" else ()
        except CannotWatchError:
            return None, None
        trial = interleaving.new_trial([astuple(schedule.stops[0])], "", words)
        interleaving.play(trial, stage.call(0, schedule.first), lambda: time.sleep(_HELD_SECONDS))
        moment = trial.stopped_at / 1e3 + _HELD_SECONDS * 1e6 / 2
        return nodes_running_at(stage.session, [moment])[0] if trial.reached[0] else (None, None)

    child = interleaving.Child(find)
    _wait(child, asked, heartbeat)
    found: tuple[str | None, str | None] = child.message if child.returned else (None, None)
    return found

"""Watching the calls of each scene, and trying the schedules that this suggests."""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace

from ortstress.protocol.evidence import Events, Evidence
from ortstress.protocol.requests import Experiment
from ortstress.protocol.schedules import Exploration, Schedule
from ortstress.worker.compare import as_value
from ortstress.worker.heartbeat import Heartbeat
from ortstress.worker.interleave import interleaving
from ortstress.worker.interleave.scenes import scenes
from ortstress.worker.interleave.stage import CannotWatchError, Outcome, Stage
from ortstress.worker.interleave.switch_points import Point, Rank, accesses, points, two_stops
from ortstress.worker.interleave.telling import Seen, steps_of

#: A failing schedule is tried this often, as far as this time goes, to show that the stop is its cause.
_REPEATS, _REPEATING_SECONDS = 6, 1.0


class Explorer:
    """It leaves its process changed, so each run has a process of its own."""

    def __init__(self, asked: Experiment, heartbeat: Heartbeat, report: Callable[[object], None]) -> None:
        self._asked, self._plan = asked, asked.plan
        self._start = time.perf_counter()
        self._deadline = self._start + asked.seconds
        self._so_far = asked.explored or Exploration()
        self._stage = Stage(asked, heartbeat, lambda schedule: report((self._evidence(), schedule)))
        self._written: dict[Schedule, set[int]] = {}
        self._seen: dict[Schedule, tuple[Seen, ...]] = {}

    def explore(self) -> Evidence:
        by_history = scenes(self._plan, self._asked.feeds, self._size_of)
        self._so_far = replace(self._so_far, histories=len(by_history))
        try:
            self._stage.open(two=self._plan.second_session)
            for done, scene in enumerate(by_history):
                history, now = scene[0].history, time.perf_counter()
                unfinished = history not in self._so_far.watched or any(
                    one.history == history for one in self._so_far.pending
                )
                if now > self._deadline and done:
                    break
                self._stage.live_through(history)
                if unfinished and (
                    failed := self._explore(scene, now + (self._deadline - now) / (len(by_history) - done))
                ):
                    return self._failed(failed)
        except CannotWatchError as error:
            self._so_far = replace(self._so_far, obstacle=str(error))
        return self._evidence()

    def replay(self, schedule: Schedule) -> Evidence:
        """The schedule alone; or, in a control, its two calls in both orders for as long as is asked."""
        try:
            self._stage.open(two=schedule.own_session)
            self._stage.live_through(schedule.history)
            self._plan_schedules([replace(schedule, stops=())])
        except CannotWatchError as error:
            return replace(self._evidence(), exploration=Exploration(obstacle=str(error)))
        if self._plan.take_turns:
            return self._control(replace(schedule, stops=()))
        (outcome,) = self._stage.attempt([schedule], self._words)
        return self._failed(outcome) if outcome.failure and outcome.reached else self._evidence()

    def _control(self, plain: Schedule) -> Evidence:
        stage, enough = self._stage, self._asked.enough or Events()
        stage.calls = 0
        while True:
            found = [one.failure for one in stage.attempt([plain] * stage.at_once(), self._words)]
            failure = next(filter(None, found), None) or stage.reversed_order(plain)
            if failure:
                return Evidence.of_failure(failure, Events(stage.calls), time.perf_counter() - self._start)
            if stage.calls >= enough.calls or time.perf_counter() > self._deadline:
                return self._evidence()

    def _explore(self, scene: Sequence[Schedule], deadline: float) -> Outcome | None:
        planned = self._plan_schedules(scene)
        so_far = self._so_far
        self._so_far = replace(so_far, planned=so_far.planned | {*planned}, watched=so_far.watched | {scene[0].history})
        pending = [one for one in planned if one not in so_far.tried and one not in so_far.missed]
        # However short the time, each turn gets on.
        while pending:
            routine = list(itertools.takewhile(self._is_routine, pending))
            batch = routine or pending[: self._stage.at_once()]
            outcomes = self._stage.attempt_in_a_row(batch) if routine else self._stage.attempt(batch, self._words)
            done = {outcome.schedule for outcome in outcomes}
            pending = [one for one in pending if one not in done]
            for outcome in outcomes:
                if outcome.failure and not outcome.reached:
                    raise CannotWatchError(
                        f"a call fails before its stop: {outcome.failure.message or outcome.failure.symptom}"
                    )
                if outcome.failure:
                    return outcome
                self._note(outcome)
            if time.perf_counter() > deadline:
                break
        return None

    def _is_routine(self, schedule: Schedule) -> bool:
        return len(schedule.stops) == 1 and self._seen[schedule][0].point.rank in (Rank.ARENA, Rank.COUNTER)

    def _note(self, outcome: Outcome) -> None:
        so_far, schedule = self._so_far, outcome.schedule
        if not outcome.reached:
            self._so_far = replace(so_far, missed=so_far.missed | {schedule})
            return
        seen = self._seen[schedule]
        # A second call that had to wait shows a lock of some kind that we do not know.
        suspect = len(seen) == 1 and seen[0].point.is_suspect and not outcome.trial.blocked
        suspects = so_far.suspects | {seen[0].frames()} if suspect else so_far.suspects
        self._so_far = replace(so_far, tried=so_far.tried | {schedule}, suspects=suspects)

    def _plan_schedules(self, scene: Sequence[Schedule]) -> list[Schedule]:
        """The likeliest first."""
        stage, first, history = self._stage, (0, scene[0].first), scene[0].history
        # Without copies of the process, each cold call has a session of its own, and their addresses say nothing.
        comparable = interleaving.can_fork() or history
        own, *others = stage.watch(
            [first, *((int(one.own_session), one.second) for one in scene if comparable)], "write"
        )
        others = others or [own] * len(scene)
        self._written.update({one: watch.written_words() for one, watch in zip(scene, others)})
        words = set().union(*(self._written[one] for one in scene))
        # Other threads would meet pages that they cannot even read.
        reading = stage.watch([first], "read", words)[0] if interleaving.can_fork() else None
        if own.incomplete or (reading and reading.incomplete):
            self._so_far = replace(self._so_far, whole=False)
        writes, reads = accesses(own.recorded()), accesses(reading.recorded()) if reading else None
        arena = {lock for watch in (own, *others) for lock in watch.allocator_locks if lock}
        meetings = dict(self._so_far.meetings)
        ranked: list[tuple[Rank, int, Schedule]] = []
        for order, (plain, other) in enumerate(zip(scene, others)):
            theirs = accesses(other.recorded())
            found = points(writes, reads, theirs, arena, own_session=plain.own_session)
            mirrored = points(theirs, None, writes, arena, own_session=plain.own_session)
            for point, second in [*((point, None) for point in found), *two_stops(found, mirrored, theirs)]:
                schedule = replace(plain, stops=(point.stop, second.stop) if second else (point.stop,))
                if meetings.setdefault(_meeting(schedule, point), (history, order)) != (history, order):
                    continue
                met_by = reading if point.other and point.other.meaning == "read" else other
                seen = Seen(point, (reading if point.stop.kind == "read" else own) or own, met_by or other)
                self._seen[schedule] = (seen, Seen(second, other, own)) if second else (seen,)
                ranked.append((Rank.TWO_STOPS if second else point.rank, order, schedule))
        self._so_far = replace(self._so_far, meetings=frozenset(meetings.items()))
        return [schedule for _, _, schedule in sorted(ranked, key=lambda entry: entry[:2])]

    def _words(self, schedule: Schedule) -> set[int]:
        return self._written[replace(schedule, stops=())]

    def _size_of(self, number: int) -> int:
        return sum(part.size for value in self._stage.feed(number).values() for part in as_value(value).parts)

    def _failed(self, outcome: Outcome) -> Evidence:
        assert outcome.failure is not None
        steps = steps_of(outcome, self._seen.get(outcome.schedule, ()))
        failure = replace(outcome.failure, schedule=outcome.schedule, steps=steps, thread=None, call=None)
        found_after, exposure = time.perf_counter() - self._start, Events(self._stage.calls)
        repeats: list[Outcome] = []
        waited_out = failure.symptom == "hang" and not outcome.trial.deadlock
        deadline = time.perf_counter() + _REPEATING_SECONDS
        while self._asked.linger and interleaving.can_fork() and not waited_out and len(repeats) < _REPEATS:
            repeats += self._stage.attempt(
                [outcome.schedule] * min(_REPEATS - len(repeats), self._stage.at_once()), self._words
            )
            if time.perf_counter() > deadline:
                break
        evidence = replace(self._evidence(), failure=failure, failures=1, seconds_to_failure=found_after)
        if again := sum(one.failure is not None for one in repeats):
            # The search chose this schedule for failing, so only its repeats say how often it does.
            events = Events(2 * len(repeats))
            return replace(evidence, events=events, events_to_failure=events, failures=again, independent_failures=True)
        return replace(evidence, events_to_failure=exposure)

    def _evidence(self) -> Evidence:
        return Evidence(Events(self._stage.calls), time.perf_counter() - self._start, exploration=self._so_far)


def _meeting(schedule: Schedule, point: Point) -> Hashable:
    """Schedules in which the same code meets, with the same feeds, are tried after one history only."""
    if point.is_routine and len(schedule.stops) == 1:
        return schedule.stops
    changes = [(one.event.place, one.changes_nothing) for one in (point.access, point.other) if one]
    return replace(schedule, history=()), *changes

"""Watching the calls of each scene, and trying the schedules that this suggests."""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from ortstress.protocol.evidence import Events, Evidence
from ortstress.protocol.requests import Experiment
from ortstress.protocol.schedules import Exploration, Schedule
from ortstress.worker.heartbeat import Heartbeat
from ortstress.worker.scheduling.native import copies
from ortstress.worker.scheduling.native.bookkeeping import Bookkeeping
from ortstress.worker.scheduling.native.candidates import candidates_in, watch_scene
from ortstress.worker.scheduling.native.scenes import scenes
from ortstress.worker.scheduling.native.stage import CannotWatchError, Outcome, Stage
from ortstress.worker.scheduling.native.telling import Seen, steps_of
from ortstress.worker.values.compare import as_value

#: A failing schedule is tried this often, as far as this time goes, to show that the stop is its cause.
_REPEATS, _REPEATING_SECONDS = 6, 1.0
#: The histories share the time, but one that is left unfinished may have to be watched again.
_SHORTEST_SHARE = 1.0


class Explorer:
    """It leaves its process changed, so each run has a process of its own."""

    def __init__(
        self, asked: Experiment, common: Bookkeeping, heartbeat: Heartbeat, report: Callable[[object], None]
    ) -> None:
        self._asked, self._plan, self._common = asked, asked.plan, common.places
        self._start = time.perf_counter()
        self._deadline = self._start + asked.seconds
        self._so_far = asked.explored or Exploration()
        self._stage = Stage(asked, common, heartbeat, lambda schedule: report((self._evidence(), schedule)))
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
                share = (self._deadline - now) / (len(by_history) - done)
                deadline = min(self._deadline, now + max(share, _SHORTEST_SHARE))
                if unfinished and (failed := self._explore(scene, deadline)):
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

    def fails_without_its_stops(self, schedule: Schedule) -> bool:
        return self._stage.reversed_order(schedule) is not None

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
        history = scene[0].history
        planned = sorted((one for one in self._so_far.pending if one.history == history), key=repr)
        if history not in self._so_far.watched or not self._so_far.routine.issuperset(planned):
            # A call can take another path when it is watched again. What the earlier watch showed is still tried.
            planned = list(dict.fromkeys([*self._plan_schedules(scene), *planned]))
        so_far = self._so_far
        self._so_far = replace(so_far, planned=so_far.planned | {*planned}, watched=so_far.watched | {history})
        pending = [one for one in planned if one not in so_far.tried and one not in so_far.missed]
        # However short the time, each turn gets on.
        while pending:
            start = time.perf_counter()
            routine = list(itertools.takewhile(self._so_far.routine.__contains__, pending))
            batch = routine or pending[: self._stage.at_once()]
            outcomes = self._stage.attempt_in_a_row(batch) if routine else self._stage.attempt(batch, self._words)
            self._so_far = replace(
                self._so_far, trying_seconds=self._so_far.trying_seconds + time.perf_counter() - start
            )
            done = {outcome.schedule for outcome in outcomes}
            pending = [one for one in pending if one not in done]
            for outcome in outcomes:
                if outcome.failure and not outcome.reached:
                    raise CannotWatchError(
                        f"a call fails before its stop: {outcome.failure.message or outcome.failure.symptom}"
                    )
                if outcome.failure:
                    if outcome.schedule not in self._seen:  # To say where it is.
                        self._plan_schedules(scene)
                    return outcome
                self._note(outcome)
            if time.perf_counter() > deadline:
                break
        return None

    def _note(self, outcome: Outcome) -> None:
        so_far, schedule = self._so_far, outcome.schedule
        if not outcome.reached:
            self._so_far = replace(so_far, missed=so_far.missed | {schedule})
            return
        seen = self._seen.get(schedule, ())
        # A second call that had to wait shows a lock of some kind that we do not know.
        suspect = len(seen) == 1 and seen[0].point.is_suspect and not outcome.trial.blocked
        suspect = suspect and seen[0].frames() not in so_far.suspects and self._stage.second_writes_there_too(schedule)
        suspects = so_far.suspects | {seen[0].frames()} if suspect else so_far.suspects
        self._so_far = replace(so_far, tried=so_far.tried | {schedule}, suspects=suspects)

    def _plan_schedules(self, scene: Sequence[Schedule]) -> list[Schedule]:
        """The likeliest first."""
        watches = watch_scene(self._stage, scene, self._common)
        self._written.update({plain: watch.written_words() for plain, watch in watches.seconds.items()})
        meetings = dict(self._so_far.meetings)
        candidates = []
        for one in candidates_in(watches, self._common, self._stage):
            scene_of_it = replace(one.schedule, stops=())
            if meetings.setdefault(one.meeting, scene_of_it) == scene_of_it:
                candidates.append(one)
        self._seen.update({one.schedule: one.seen for one in candidates})
        self._so_far = replace(
            self._so_far,
            whole=self._so_far.whole and watches.whole,
            meetings=frozenset(meetings.items()),
            routine=self._so_far.routine | {one.schedule for one in candidates if one.is_routine},
        )
        return [one.schedule for one in candidates]

    def _words(self, schedule: Schedule) -> set[int]:
        return self._written.get(replace(schedule, stops=()), set())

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
        while self._asked.linger and copies.can_fork() and not waited_out and len(repeats) < _REPEATS:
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

"""The explorer: it tries the schedules that the strategies choose, until one fails or none is left."""

from __future__ import annotations

import itertools
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ortstress.protocol.evidence import Events, Evidence
from ortstress.protocol.requests import Experiment
from ortstress.protocol.schedules import Exploration, Schedule
from ortstress.worker.engine.subject import Subject
from ortstress.worker.scheduling.scheduler import Attempt, Batch, CannotWatchError, FailedError, Scheduler

#: A failing schedule is tried this often, as far as this time goes, to show that the stop is its cause.
_REPEATS, _REPEATING_SECONDS = 6, 1.0
#: After a failure that took luck, as a later schedule often shows the same race for sure.
_SECONDS_FOR_A_SURE_SCHEDULE = 2.0


def explore(subject: Subject) -> Evidence:
    return subject.exploring(lambda scheduler: _Explorer(subject.asked, scheduler).run())


class _Explorer:
    def __init__(self, asked: Experiment, scheduler: Scheduler) -> None:
        self._asked, self._scheduler, self._start = asked, scheduler, time.perf_counter()
        self._deadline, self._trying = self._start + asked.seconds, 0.0
        self._so_far = asked.explored or Exploration()
        self._by_luck: Attempt | None = None

    def run(self) -> Evidence:
        try:
            return self._run()
        except CannotWatchError as error:
            self._so_far = replace(self._so_far, obstacle=str(error))
            return replace(self._evidence(), failure_when_watched=error.failure)

    def _run(self) -> Evidence:
        known = self._asked.plan.schedule
        try:
            if self._asked.plan.take_turns:
                return self._control(known and known.workload)
            found = (known and not self._asked.explored and self._replay(known)) or self._search() or self._by_luck
        except FailedError as failed:  # After a failure by luck, it may be the damage that that left.
            found = self._by_luck or failed.attempt
        return self._failed(found) if found else self._evidence()

    def _replay(self, known: Schedule) -> Attempt | None:
        """A schedule belongs to one build and one model. For another it is looked for again."""
        schedule = self._scheduler.fitted(known)
        attempts = self._scheduler.repeat(schedule, 1) if schedule else []
        return next((one for one in attempts if one.failure and one.reached), None)

    def _control(self, workload: Schedule | None) -> Evidence:
        for number in itertools.count():
            if failure := self._scheduler.one_at_a_time(workload, number):
                return Evidence.of_failure(failure, Events(self._scheduler.calls), time.perf_counter() - self._start)
            is_enough = self._scheduler.calls >= (self._asked.enough or Events()).calls
            if (number and is_enough) or time.perf_counter() > self._deadline:
                break
        return self._evidence()

    def _search(self) -> Attempt | None:
        for batch in self._batches():
            self._plan(batch)
            so_far = self._so_far
            done = so_far.tried | so_far.missed | so_far.sampled
            pending = [one for one in dict.fromkeys(batch.schedules) if one not in done]
            while pending and not self._is_late():
                attempts = self._attempt(pending, batch)
                if failed := next((one for one in attempts if one.failure and not one.took_luck), None):
                    return failed
                tried = {one.schedule for one in attempts}
                pending = [one for one in pending if one not in tried]
            if self._is_late() and (pending or self._so_far.progress < 1):
                break
        return None

    def _batches(self) -> Iterator[Batch]:
        strategies = self._scheduler.strategies()
        for done, strategy in enumerate(strategies):
            yield from (replace(one, progress=(done + min(one.progress, 0.99)) / len(strategies)) for one in strategy())
        # A call can take another path when it is watched again. What an earlier slice saw is still tried.
        yield Batch(sorted(self._so_far.pending, key=repr), progress=1.0)

    def _plan(self, batch: Batch) -> None:
        so_far = self._so_far
        self._so_far = replace(
            so_far,
            planned=so_far.planned.union(() if batch.is_a_sample else batch.schedules, batch.later),
            progress=max(so_far.progress, batch.progress),
            unwatched=so_far.unwatched | batch.unwatched,
            suspects=so_far.suspects | batch.suspects,
        )

    def _is_late(self) -> bool:
        """However short the time, each slice gets on."""
        return time.perf_counter() > self._deadline and self._trying > 0

    def _attempt(self, pending: Sequence[Schedule], batch: Batch) -> list[Attempt]:
        start = time.perf_counter()
        attempts = self._scheduler.attempt(pending, is_routine=batch.is_routine)
        seconds, so_far = time.perf_counter() - start, self._so_far
        self._trying += seconds
        reached, missed = ({one.schedule for one in attempts if one.reached == flag} for flag in (True, False))
        if batch.is_a_sample:
            so_far = replace(so_far, sampled=so_far.sampled | reached | missed)
        else:
            so_far = replace(so_far, tried=so_far.tried | reached, missed=so_far.missed | missed)
        suspects = so_far.suspects.union(*(one.suspects for one in attempts))
        self._so_far = replace(so_far, suspects=suspects, trying_seconds=so_far.trying_seconds + seconds)
        if not self._by_luck and (lucky := next((one for one in attempts if one.failure and one.took_luck), None)):
            self._by_luck = lucky
            self._deadline = max(self._deadline, time.perf_counter() + _SECONDS_FOR_A_SURE_SCHEDULE)
        return attempts

    def _failed(self, attempt: Attempt) -> Evidence:
        assert attempt.failure is not None
        found_after, exposure = time.perf_counter() - self._start, Events(self._scheduler.calls)
        failure = self._scheduler.explained(attempt) if attempt.reached else attempt.failure
        repeats: list[Attempt] = []
        deadline = time.perf_counter() + _REPEATING_SECONDS
        while self._asked.linger and failure.schedule and len(repeats) < _REPEATS:
            repeats += (more := self._scheduler.repeat(failure.schedule, _REPEATS - len(repeats)))
            if not more or time.perf_counter() > deadline:
                break
        evidence = replace(self._evidence(), failure=failure, failures=1, seconds_to_failure=found_after)
        if again := sum(one.failure is not None for one in repeats):
            # The search chose this schedule for failing, so only its repeats say how often it does.
            events = Events(sum(len(one.schedule.calls) for one in repeats))
            return replace(evidence, events=events, events_to_failure=events, failures=again, independent_failures=True)
        return replace(evidence, events_to_failure=exposure)

    def _evidence(self) -> Evidence:
        seconds = time.perf_counter() - self._start
        explored = replace(self._so_far, watching_seconds=seconds - self._trying)
        return Evidence(Events(self._scheduler.calls), seconds, exploration=explored)

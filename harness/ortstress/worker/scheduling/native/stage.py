"""The sessions that trials run on, and one trial from its start to its verdict-free outcome."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import astuple, dataclass, replace
from typing import Any

from ortstress.protocol.evidence import Failure
from ortstress.protocol.requests import Experiment
from ortstress.protocol.schedules import Schedule
from ortstress.protocol.vitals import MIN_PATIENCE, SLOWDOWN
from ortstress.worker.devices import simulator
from ortstress.worker.engine.callers import FailedCall
from ortstress.worker.heartbeat import Heartbeat
from ortstress.worker.ort.makers import caller_of, make_call
from ortstress.worker.ort.sessions import create_session
from ortstress.worker.scheduling.native import copies, interleaving
from ortstress.worker.scheduling.native.bookkeeping import Bookkeeping
from ortstress.worker.scheduling.native.frames import address_of
from ortstress.worker.scheduling.native.interleaving import KINDS, SAME_POINTER, Child, Trial
from ortstress.worker.subjects.session import failures
from ortstress.worker.values.expected import ExpectedOutputs
from ortstress.worker.values.feed_files import load_feed

#: Stepping through a call takes about this long at most, as the events that are recorded have a limit.
_WATCHING_SECONDS = 10.0
#: Roughly what a copy of the process costs, and how long and how many trials may share one.
_COPYING_SECONDS, _ROW_SECONDS, _MOST_IN_A_ROW = 0.01, 0.2, 32


class CannotWatchError(Exception):
    """A call fails although nothing stopped it, so a failure after a stop would prove nothing."""


@dataclass(frozen=True)
class Outcome:
    schedule: Schedule
    trial: Trial
    failure: Failure | None

    @property
    def reached(self) -> bool:
        return bool(self.trial.reached[0])


class Stage:
    """Where the process can be copied, each trial runs in a copy, and so starts from the very same state."""

    def __init__(
        self, asked: Experiment, common: Bookkeeping, heartbeat: Heartbeat, on_risk: Callable[[Schedule | None], None]
    ) -> None:
        """``on_risk`` is told of a trial that this process itself is about to run, and may not survive."""
        self._asked, self._common, self._heartbeat, self._on_risk = asked, common, heartbeat, on_risk
        expected = ExpectedOutputs.load(asked.expected)
        self.expected = expected.loosened() if asked.loose else expected
        self.feed = functools.cache(lambda number: load_feed(asked.feeds.files[number]))
        self._spec = asked.plan.session
        self._sessions: list[Any] = []
        self._history: tuple[int, ...] = ()
        #: A trial has run on the sessions since their history.
        self._used = False
        self.calls = 0
        #: The address of the mutex that the simulated device takes and frees before each step.
        self.device_lock = simulator.address_of("device_stop") if self._spec.simulator else None
        self.provider_locks: set[int] = set()
        self._alone = False

    def open(self, *, two: bool, profiled: Callable[[Any], Any] = lambda spec: spec) -> None:
        self._sessions.clear()
        try:
            self._sessions += [create_session(profiled(self._spec)) for _ in range(1 + two)]
        except Exception as error:
            raise CannotWatchError(f"the model does not load beside our library: {error}") from None
        self._history, self._used = (), False
        self.provider_locks = set(map(address_of, self._common.provider_locks))
        for lock in self.provider_locks:
            interleaving.take_for_routine(lock)
        self._heartbeat.step()

    @property
    def session(self) -> Any:
        return self._sessions[0]

    def have_one_shape(self, first: int, second: int) -> bool:
        return first in self._asked.feeds.values and second in self._asked.feeds.values

    def live_through(self, history: tuple[int, ...]) -> None:
        """It must begin with the history so far."""
        for number in history[len(self._history) :]:
            self._call_on_each(number)
        self._history, self._used = history, False

    def _call_on_each(self, number: int) -> None:
        for position in range(len(self._sessions)):
            try:
                outcome: Any = self.call(position, number)()
            except Exception as error:
                outcome = error
            if self._failure([outcome], [number]):
                raise CannotWatchError("a call fails beside our library, with no other call under way")
            self.calls += 1
            self._heartbeat.step()

    def call(self, session: int, number: int) -> Callable[[], Any]:
        caller = caller_of(self._sessions[session], self._spec, self._asked.feeds.in_place)
        return functools.partial(make_call("run", caller), self.feed(number))

    def watch(self, calls: Sequence[tuple[int, int]], kind: str, words: Iterable[int] = ()) -> list[Trial]:
        """Record each call, which is a session and a feed, alone."""
        jobs = [(interleaving.new_trial(record=kind, words=words), [call]) for call in calls]
        for failure in self._run(jobs, [None] * len(jobs)):
            if failure:
                raise CannotWatchError(f"a call that is only watched fails: {failure.message or failure.symptom}")
        return [trial for trial, _ in jobs]

    def attempt(self, schedules: Sequence[Schedule], words: Callable[[Schedule], Iterable[int]]) -> list[Outcome]:
        """``words`` gives what a schedule's second call writes."""
        jobs = [self._job(one, words(one) if one.stops and one.stops[0].kind == "read" else ()) for one in schedules]
        found = self._run(jobs, schedules)
        return [Outcome(one, trial, failure) for one, (trial, _), failure in zip(schedules, jobs, found)]

    def attempt_in_a_row(self, schedules: Sequence[Schedule]) -> list[Outcome]:
        """The first few of some schedules that depend little on what came before, and so can share a copy.

        One that does not simply pass is tried again in a copy of its own.
        """
        expected, cores = self.expected, self.at_once()
        seconds = sum(expected.seconds[one] for one in (schedules[0].first, schedules[0].second))
        resetting = expected.seconds[self._history[-1]] if self._history else expected.load_seconds
        if not copies.can_fork() or resetting > _COPYING_SECONDS:
            return self.attempt(schedules[:cores], lambda _: ())
        length = max(1, min(_MOST_IN_A_ROW, int(_ROW_SECONDS / (seconds + resetting))))
        jobs = {one: self._job(one, ()) for one in schedules[: length * cores]}

        def play(row: Sequence[Schedule], send: Callable[[object], None]) -> object:
            del self._sessions[1 + any(one.own_session for one in row) :]
            self._on_risk, passed = lambda schedule: None, []
            with contextlib.suppress(CannotWatchError):
                for one in row:
                    if self._in_this_process(*jobs[one], one) or not jobs[one][0].reached[0]:
                        break
                    passed.append(one)
                    send(passed)
            return passed

        rows = [row for core in range(cores) if (row := list(jobs)[core::cores])]
        children = [copies.Copy(functools.partial(play, row)) for row in rows]
        passed = [self._wait(child, _WATCHING_SECONDS).message or [] for child in children]
        self.calls += 2 * sum(map(len, passed))
        broke_off = [row[len(done)] for row, done in zip(rows, passed) if row != done]
        return [Outcome(one, jobs[one][0], None) for done in passed for one in done] + self.attempt(
            broke_off, lambda _: ()
        )

    def written_beside(self, schedule: Schedule) -> set[int]:
        """The words that the second call writes while the first is at its stop, and the first up to there."""
        trial, calls = self._job(schedule, (), record="write")
        self._run([(trial, calls)], [schedule])
        return trial.written_words()

    def second_writes_there_too(self, schedule: Schedule) -> bool:
        """Alone, two calls take the same slot of a table. Side by side, an atomic counter may give each its own.

        Storing the very pointer that the first call stored, to something of the session's, does not count.
        """
        trial, calls = self._job(schedule, (), record="write")
        self._run([(trial, calls)], [schedule])
        stop, writes = schedule.stops[0], [one for one in trial.recorded() if one.kind == KINDS["write"]]
        at = next((at for at, one in enumerate(writes) if (one.place, one.nth) == (stop.place, stop.nth)), len(writes))
        return any(one.address == writes[at].address and not one.flags & SAME_POINTER for one in writes[at + 1 :])

    def _job(self, schedule: Schedule, words: Iterable[int], record: str = "") -> tuple[Trial, list[tuple[int, int]]]:
        seconds = self.expected.seconds[schedule.first] + self.expected.seconds[schedule.second]
        trial = interleaving.new_trial([astuple(stop) for stop in schedule.stops], record, words, seconds)
        return trial, [(0, schedule.first), (int(schedule.own_session), schedule.second)]

    def reversed_order(self, schedule: Schedule) -> Failure | None:
        calls = [(int(schedule.own_session), schedule.second), (0, schedule.first)]
        return self._run([(interleaving.new_trial(), calls)], [replace(schedule, stops=())])[0]

    def at_once(self) -> int:
        """Only one call of a trial runs at a time, so each core can have a trial."""
        if self._alone or not copies.can_run_side_by_side():
            return 1
        return min(len(os.sched_getaffinity(0)), self._asked.plan.threads)

    def _run(
        self, jobs: Sequence[tuple[Trial, list[tuple[int, int]]]], schedules: Sequence[Schedule | None]
    ) -> list[Failure | None]:
        for _, calls in jobs:
            self.calls += len(calls)
            for _, number in calls:
                self.feed(number)
        if not copies.can_fork():
            return [self._in_this_process(*job, schedule) for job, schedule in zip(jobs, schedules)]
        found, step = [], self.at_once()
        for start in range(0, len(jobs), step):
            batch = jobs[start : start + step]
            children = [copies.Copy(lambda _, job=job: self._play(*job)) for job in batch]  # type: ignore[misc]
            found += [self._outcome(child, trial) for child, (trial, _) in zip(children, batch)]
        if any(found) and min(step, len(jobs)) > 1:  # The copies may have met, as in a file that each call opens.
            self._alone = True
            for trial, _ in jobs:
                trial.forget_outcome()
            return self._run(jobs, schedules)
        return found

    def _play(self, trial: Trial, calls: list[tuple[int, int]]) -> Failure | None:
        outcomes = interleaving.play(trial, *(self.call(*call) for call in calls))
        return self._failure(outcomes, [number for _, number in calls])

    def _in_this_process(self, trial: Trial, calls: list[tuple[int, int]], schedule: Schedule | None) -> Failure | None:
        if self._used and self._history:
            self._call_on_each(self._history[-1])
        elif self._used:
            self.open(two=len(self._sessions) > 1)
        self._used, trial.exit_on_deadlock = True, False
        self._on_risk(schedule)
        failure = self._play(trial, calls)
        self._heartbeat.step()
        self._on_risk(None)
        return failure

    @property
    def _patience(self) -> float:
        return max(MIN_PATIENCE, SLOWDOWN * 2 * self.expected.slowest_call)

    def _wait(self, child: Child, more_seconds: float) -> Child:
        def keep_the_heart_beating() -> bool:
            self._heartbeat.step()
            return False

        return child.wait(self._patience + more_seconds, keep_the_heart_beating)

    def _outcome(self, child: Child, trial: Trial) -> Failure | None:
        watched = trial.record or (trial.stops[0].kind and not trial.reached[0] and self.expected.events_per_call > 100)
        self._wait(child, _WATCHING_SECONDS if watched else 0)
        if child.returned:
            failure: Failure | None = child.message
            return failure
        if trial.deadlock:
            return Failure("hang", "each call waits for a lock that the other holds")
        return failures.death(child.status, self._patience)

    def _failure(self, outcomes: Sequence[Any], numbers: Sequence[int]) -> Failure | None:
        for thread, (outcome, number) in enumerate(zip(outcomes, numbers)):
            if isinstance(outcome, Exception) or self.expected.first_wrong(number, outcome) is not None:
                failed_call = FailedCall(thread, 1, number, outcome, 0.0)
                return failures.explain(failed_call, self.expected, [[one] for one in numbers])
        return None

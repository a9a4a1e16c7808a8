"""Playing trials on a plan's sessions. Each runs in a copy of the process where it can, from the very same state."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from ortstress.protocol.evidence import Failure
from ortstress.protocol.plan import Feeds, Plan
from ortstress.protocol.schedules import Call, Schedule
from ortstress.protocol.vitals import MIN_PATIENCE, SLOWDOWN
from ortstress.worker.heartbeat import Heartbeat
from ortstress.worker.ort.makers import caller_of, make_call
from ortstress.worker.ort.sessions import create_session
from ortstress.worker.scheduling.native import copies, interleaving
from ortstress.worker.scheduling.native.children import Child
from ortstress.worker.scheduling.native.interleaving import WITHOUT_SPINNING, Trial
from ortstress.worker.scheduling.scheduler import CannotWatchError
from ortstress.worker.subjects.session import failures
from ortstress.worker.values.expected import ExpectedOutputs
from ortstress.worker.values.feed_files import load_feed

#: How long a copy that runs many trials may be silent.
_WATCHING_SECONDS = 10.0

Job = tuple[Schedule, Trial]


class Sessions:
    def __init__(self, plan: Plan, feeds: Feeds, expected: ExpectedOutputs, heartbeat: Heartbeat) -> None:
        self._plan, self._feeds, self._expected, self._heartbeat = plan, feeds, expected, heartbeat
        self.spec = plan.session.with_options(**WITHOUT_SPINNING)
        self.feed = functools.cache(lambda number: load_feed(feeds.files[number]))
        #: Is told of a trial that this process itself is about to run, and may not survive.
        self.on_risk: Callable[[Schedule | None], None] = lambda schedule: None
        self.on_opening: Callable[[], None] = lambda: None
        self.opened: list[Any] = []
        self._history: tuple[int, ...] = ()
        #: A trial has run on the sessions since their history.
        self.are_used = False
        self.calls, self._one_at_once = 0, False

    def bring_to(self, history: tuple[int, ...], instances: int = 1) -> None:
        """A session is opened only when it is first needed."""
        if history[: len(self._history)] != self._history:
            self.opened, self._history, self.are_used = [], (), False
        for session in self.opened:
            self._send(session, history[len(self._history) :])
        self.are_used &= history == self._history
        self._history = history
        while len(self.opened) < instances:
            interleaving.drop_foreign_blocks()
            try:
                self.opened.append(create_session(self.spec))
            except Exception as error:
                raise CannotWatchError(f"the model does not load beside our library: {error}") from None
            self.on_opening()
            self._heartbeat.step()
            self._send(self.opened[-1], history)

    def _send(self, session: Any, inputs: Sequence[int]) -> None:
        for number in inputs:
            try:
                outcome: Any = self._call(session, number)()
            except Exception as error:
                outcome = error
            if failure := self._failure([outcome], [Call(number)]):
                raise CannotWatchError("a call fails beside our library, with no other call under way", failure)
            self.calls += 1
            self._heartbeat.step()

    def _call(self, session: Any, number: int) -> Callable[[], Any]:
        caller = caller_of(session, self.spec, self._feeds.in_place)
        return functools.partial(make_call("run", caller), self.feed(number))

    def call(self, call: Call) -> Callable[[], Any]:
        if call.opens:
            return lambda: self._call(create_session(self.spec), call.input)()
        return self._call(self.opened[call.instance], call.input)

    def at_once(self) -> int:
        """Only one task of a trial runs at a time, so each core can have a trial."""
        if self._one_at_once or not copies.can_run_side_by_side():
            return 1
        return min(len(os.sched_getaffinity(0)), self._plan.threads)

    def ready_for(self, schedules: Sequence[Schedule]) -> None:
        """They have one history."""
        calls = [call for schedule in schedules for call in schedule.calls]
        if not all(call.opens for call in calls):
            self.bring_to(schedules[0].history, 1 + max(call.instance for call in calls))
        for call in calls:
            self.feed(call.input)

    def run(self, jobs: Sequence[Job]) -> list[Failure | None]:
        self.ready_for([schedule for schedule, _ in jobs])
        self.calls += sum(len(schedule.calls) for schedule, _ in jobs)
        if not copies.can_fork():
            return [self.in_this_process(*job) for job in jobs]
        found, step = [], self.at_once()
        for start in range(0, len(jobs), step):
            batch = jobs[start : start + step]
            children = [copies.Copy(lambda _, job=job: self.play(*job)) for job in batch]  # type: ignore[misc]
            found += [self._outcome(child, *job) for child, job in zip(children, batch)]
        if any(found) and min(step, len(jobs)) > 1:  # The copies may have met, as in a file that each call opens.
            self._one_at_once = True
            for _, trial in jobs:
                trial.forget_outcome()
            return self.run(jobs)
        return found

    def play(self, schedule: Schedule, trial: Trial) -> Failure | None:
        failure = self._failure(interleaving.play(trial, *map(self.call, schedule.calls)), schedule.calls)
        # A sum over the pieces of a loop rightly depends on their order in its last bits.
        return (
            None
            if schedule.stops_a_helper and failure and failure.difference and failure.difference.slight
            else failure
        )

    def in_this_process(self, schedule: Schedule, trial: Trial, *, resets: bool = True) -> Failure | None:
        if self.are_used and resets and self._history:
            for session in self.opened:
                self._send(session, self._history[-1:])
        elif self.are_used and resets:
            count, self.opened = len(self.opened), []
            self.bring_to((), count)
        self.are_used, trial.exit_on_deadlock = True, False
        self.on_risk(schedule)
        failure = self.play(schedule, trial)
        self._heartbeat.step()
        self.on_risk(None)
        return failure

    def copy_for(self, work: Callable[[Callable[[Any], None]], Any]) -> Child:
        """For work of many trials, which tells of its progress."""

        def in_the_copy(send: Callable[[Any], None]) -> None:
            self.on_risk = lambda schedule: None
            with contextlib.suppress(CannotWatchError):
                work(send)

        return copies.Copy(in_the_copy)

    def last_message(self, child: Child) -> Any:
        return self._wait(child, _WATCHING_SECONDS + SLOWDOWN * self._expected.load_seconds).progress

    @property
    def _patience(self) -> float:
        return max(MIN_PATIENCE, SLOWDOWN * 2 * self._expected.slowest_call)

    def _wait(self, child: Child, more_seconds: float, trial: Trial | None = None) -> Child:
        faults = [0]

        def is_making_progress() -> bool:
            self._heartbeat.step()
            faults.append(trial.faults if trial else 0)
            return faults.pop(0) != faults[0]

        return child.wait(self._patience + more_seconds, is_making_progress)

    def _outcome(self, child: Child, schedule: Schedule, trial: Trial) -> Failure | None:
        self._wait(child, len(schedule.calls) * self._expected.slowest_call, trial)
        if child.returned:
            failure: Failure | None = child.result
            return failure
        if trial.deadlock:
            return Failure("hang", "every call that is left waits, and nothing can wake it")
        trial.was_waited_out = child.status is None
        return failures.death(child.status, self._patience)

    def _failure(self, outcomes: Sequence[Any], calls: Sequence[Call]) -> Failure | None:
        for task, (outcome, call) in enumerate(zip(outcomes, calls)):
            if isinstance(outcome, Exception) or self._expected.first_wrong(call.input, outcome) is not None:
                failure = failures.explain(call.input, outcome, self._expected)
                senders = tuple(at for at, other in enumerate(calls) if other.input == failure.answers_input)
                return replace(failure, thread=task, answers_threads=senders)
        return None

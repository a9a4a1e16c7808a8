"""Scheduling the calls of a session, and its helper threads, through the preloaded library."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from ortstress.protocol.evidence import Failure
from ortstress.protocol.requests import Experiment, Model
from ortstress.protocol.schedules import MOST_CALLS, Call, Choice, Schedule
from ortstress.worker.devices import simulator
from ortstress.worker.heartbeat import Heartbeat
from ortstress.worker.scheduling.native import copies, helper_threads, interleaving
from ortstress.worker.scheduling.native.frames import address_of
from ortstress.worker.scheduling.native.interleaving import Trial, new_trial, watch_for_words
from ortstress.worker.scheduling.native.narration import steps_of
from ortstress.worker.scheduling.native.strategies import CallsMeeting
from ortstress.worker.scheduling.native.watching import Bookkeeping, Routine
from ortstress.worker.scheduling.native.workloads import workloads
from ortstress.worker.scheduling.scheduler import Attempt, CannotWatchError, FailedError, Strategy
from ortstress.worker.subjects.session.trials import Job, Sessions
from ortstress.worker.values.compare import as_value
from ortstress.worker.values.expected import ExpectedOutputs

#: Roughly what a copy of the process costs, and how long and how many trials may share one.
_COPYING_SECONDS, _ROW_SECONDS, _MOST_IN_A_ROW = 0.01, 0.2, 32


class SessionScheduler:
    """It leaves its process changed, so each search has a process of its own."""

    def __init__(self, asked: Experiment, expected: ExpectedOutputs, books: Bookkeeping, heartbeat: Heartbeat) -> None:
        assert isinstance(asked.subject, Model)
        self._asked, self._plan, self._expected = asked, asked.plan, expected
        self._heartbeat = heartbeat
        self.feeds, self.bookkeeping = asked.subject.feeds, books
        self.sessions = Sessions(asked.plan, self.feeds, expected, heartbeat)
        self.sessions.on_opening = self._find_provider_locks
        self.device_lock = simulator.address_of("device_stop") if asked.plan.session.simulator else None
        self.provider_locks: set[int] = set()
        self._words: dict[tuple[Schedule, str], set[int]] = {}
        self._failed: dict[Schedule, Trial] = {}

    @property
    def calls(self) -> int:
        return self.sessions.calls

    def _find_provider_locks(self) -> None:
        self.provider_locks = set(map(address_of, self.bookkeeping.provider_locks))
        for lock in self.provider_locks:
            interleaving.take_for_routine(lock)

    def strategies(self) -> Sequence[Strategy]:
        by_history = workloads(self._plan, self.feeds, self._size_of)
        sampled = len(self._asked.explored.sampled) if self._asked.explored else 0
        between = CallsMeeting(self, by_history, self._asked.seed, sampled).two_calls
        self.sessions.bring_to(by_history[0][0].history)
        # An operator may start threads of its own in each call.
        may_have_helpers = interleaving.count_helpers() or self._plan.session.custom_ops
        if not may_have_helpers or self.device_lock:
            return [between]
        inside = functools.partial(helper_threads.in_a_call, self, by_history[0][0].history)
        opening = functools.partial(helper_threads.while_opening, self)
        if not self.can_copy():
            return [between, inside]  # Statics are cold only once then, and a session has new addresses each time.
        return [inside, between, opening] if self._plan.second_session else [inside, between]

    def _size_of(self, number: int) -> int:
        return sum(part.size for value in self.sessions.feed(number).values() for part in as_value(value).parts)

    def can_copy(self) -> bool:
        return copies.can_fork()

    def call_seconds(self, number: int) -> float:
        return max(self._expected.seconds[number], 1e-6)

    def record(
        self, schedules: Sequence[Schedule], kind: str, words: Iterable[int] = (), since: int = 0
    ) -> list[Trial]:
        jobs = [(one, new_trial(one, kind, since, words, self._seconds_of(one))) for one in schedules]
        for (schedule, trial), failure in zip(jobs, self.sessions.run(jobs) if jobs else ()):
            if failure and trial.reached[0]:
                raise FailedError(self._attempt(schedule, trial, failure))
            unwatched = self._each_alone([schedule])[0] if failure and schedule.stops_a_helper else None
            if unwatched and unwatched.failure and not self.sessions.run([self._job(schedule.workload)])[0]:
                raise FailedError(unwatched)  # The order of the pieces is enough.
            if failure:
                raise CannotWatchError(
                    f"a call that is only watched fails: {failure.message or failure.symptom}", failure
                )
            if not schedule.stops:
                self._words[schedule, kind] = trial.written_words()
        return [trial for _, trial in jobs]

    def places_without_the_arena(self, number: int) -> set[int] | None:
        def play(send: Callable[[object], None]) -> None:
            plan = self._plan.with_options(enable_cpu_mem_arena="False", enable_mem_pattern="False")
            interleaving.start(arena=False)
            sessions = Sessions(plan, self.feeds, self._expected.loosened(), self._heartbeat)
            schedule = Schedule((number,), (Call(number),), (Choice(0),))
            sessions.ready_for([schedule])
            trial = new_trial(schedule, "write", call_seconds=self._seconds_of(schedule))
            trial.fences = True
            if not sessions.play(schedule, trial) and not trial.gaps:
                send(self._places_in(trial))

        places: set[int] | None = self.sessions.last_message(self.sessions.copy_for(play))
        return places

    def _places_in(self, trial: Trial) -> set[int]:
        return {one.event.place for one in Routine().beyond_bookkeeping(trial, self.bookkeeping, with_counters=False)}

    def places_in_series(self, history: tuple[int, ...], inputs: Sequence[int]) -> list[set[int]]:
        series = [Schedule(history, (Call(number),), (Choice(0),)) for number in inputs]

        def play(send: Callable[[object], None]) -> None:
            found: list[set[int]] = []
            seen: set[int] = set()
            for schedule in series:
                trial = new_trial(schedule, "write", call_seconds=self._seconds_of(schedule))
                if self.sessions.in_this_process(schedule, trial, resets=False):
                    break  # A fault that needs no second call is the hammer's to find, with its control.
                found.append(self._places_in(trial))
                if not found[-1] <= seen:  # The calls after the last new place are of no use.
                    send(found)
                seen |= found[-1]

        self.sessions.ready_for(series)
        places: list[set[int]] = self.sessions.last_message(self.sessions.copy_for(play)) or []
        self.sessions.calls += len(series)
        return places

    def _seconds_of(self, schedule: Schedule) -> float:
        expected = self._expected
        return sum(expected.seconds[call.input] + call.opens * expected.load_seconds for call in schedule.calls)

    def words_for(self, schedule: Schedule) -> set[int]:
        wanted = watch_for_words(schedule) if schedule.stops else None
        if wanted and wanted not in self._words:
            self.record([wanted[0]], wanted[1])
        return self._words[wanted] if wanted else set()

    def _job(self, schedule: Schedule) -> Job:
        return schedule, new_trial(schedule, words=self.words_for(schedule), call_seconds=self._seconds_of(schedule))

    def attempt(self, schedules: Sequence[Schedule], *, is_routine: bool = False) -> list[Attempt]:
        history = schedules[0].history
        alike = list(itertools.takewhile(lambda one: one.history == history, schedules))
        self.sessions.ready_for(alike[:1])
        resetting = self._expected.seconds[history[-1]] if history else self._expected.load_seconds
        if is_routine and copies.can_fork() and resetting <= _COPYING_SECONDS:
            return self._in_rows(alike, resetting)
        if is_routine and copies.can_fork() and not self.device_lock and alike[0].instances == 1:
            return self._in_chains(alike)
        return self._each_alone(alike[: self.sessions.at_once()])

    def _each_alone(self, schedules: Sequence[Schedule]) -> list[Attempt]:
        jobs = list(map(self._job, schedules))
        attempts = [self._attempt(*job, failure) for job, failure in zip(jobs, self.sessions.run(jobs) if jobs else ())]
        for failure in (one.failure for one in attempts if one.failure and not one.reached):
            raise CannotWatchError(f"a call fails before its stop: {failure.message or failure.symptom}", failure)
        return attempts

    def _attempt(self, schedule: Schedule, trial: Trial, failure: Failure | None) -> Attempt:
        self._failed.update({schedule: trial} if failure else {})
        return Attempt(schedule, any(trial.reached) or not schedule.stops, failure)

    def _in_rows(self, schedules: Sequence[Schedule], resetting: float) -> list[Attempt]:
        """Each core has one copy of the process. A trial that does not simply pass gets a copy of its own."""
        sessions, cores = self.sessions, self.sessions.at_once()
        length = max(1, min(_MOST_IN_A_ROW, int(_ROW_SECONDS / (self._seconds_of(schedules[0]) + resetting))))
        jobs = list(map(self._job, schedules[: length * cores]))
        sessions.ready_for([schedule for schedule, _ in jobs])

        def play(row: Sequence[Job], send: Callable[[object], None]) -> None:
            del sessions.opened[max(schedule.instances for schedule, _ in row) :]
            for passed, (schedule, trial) in enumerate(row, 1):
                if sessions.in_this_process(schedule, trial) or not trial.reached[0]:
                    return
                send(passed)

        rows = [row for core in range(cores) if (row := jobs[core::cores])]
        children = [sessions.copy_for(functools.partial(play, row)) for row in rows]
        counts = [sessions.last_message(child) or 0 for child in children]
        passed = [schedule for row, count in zip(rows, counts) for schedule, _ in row[:count]]
        sessions.calls += sum(len(schedule.calls) for schedule in passed)
        broke_off = [row[count][0] for row, count in zip(rows, counts) if count < len(row)]
        return [Attempt(schedule, reached=True) for schedule in passed] + self._each_alone(broke_off)

    def _in_chains(self, schedules: Sequence[Schedule]) -> list[Attempt]:
        """One first call serves several schedules, with another second call at each stop. That saves nearly half."""
        first = schedules[0].calls[0]
        alike = itertools.takewhile(lambda one: one.calls[0] == first and one.instances == 1, schedules)
        waiting, cores = list(alike), self.sessions.at_once()
        length = min(MOST_CALLS - 1, -(-len(waiting) // cores))
        chains = [chain for at in range(cores) if (chain := waiting[at * length : (at + 1) * length])]
        jobs = [self._job(_chained(chain)) for chain in chains]
        passed, doubted = [], []
        for chain, (_, trial), failure in zip(chains, jobs, self.sessions.run(jobs)):
            reached = 0 if failure else sum(trial.reached)
            passed += chain[:reached]
            doubted += chain if failure else chain[reached : reached + 1]
        return [Attempt(schedule, reached=True) for schedule in passed] + self._each_alone(doubted)

    def repeat(self, schedule: Schedule, most: int) -> list[Attempt]:
        earlier = self._failed.get(schedule)
        waited_out = earlier is not None and earlier.was_waited_out
        if waited_out or (earlier is not None and not copies.can_fork()):
            return []
        self.sessions.ready_for([schedule])
        return self._each_alone([schedule] * min(most, self.sessions.at_once()))

    def explained(self, attempt: Attempt) -> Failure:
        while len(attempt.schedule.calls) > 2 and not self._failed[attempt.schedule].was_waited_out:
            if not (fewer := self._each_alone([attempt.schedule.without_last_call()])[0]).failure:
                break
            attempt = fewer
        schedule, failure, beside = attempt.schedule, attempt.failure, None
        assert failure is not None
        trial = self._failed[schedule]
        if copies.can_leave_a_trace() and self.one_at_a_time(schedule.workload, 1):
            raise CannotWatchError("its trials disturb one another through a file", failure)
        if trial.reached[0] and not schedule.stops_a_helper and copies.can_fork() and not trial.was_waited_out:
            first = schedule.choices[0]
            pair = replace(schedule, choices=(first, Choice((first.task + 1) % len(schedule.calls))))
            is_read = schedule.stops[0].kind == "read"
            words = self.words_for(pair) if is_read else trial.stop_events[0].words()[:1]
            beside = new_trial(pair, "write" if is_read else "read", 1, words, self._seconds_of(pair))
            with contextlib.suppress(CannotWatchError):
                self.sessions.run([(pair, beside)])
        steps = steps_of(schedule, trial, failure, beside, self.device_lock)
        return replace(failure, schedule=schedule, steps=steps, thread=None)

    def fitted(self, schedule: Schedule) -> Schedule | None:
        plan = self._plan
        as_found = not plan.warm_up and (plan.scenario.sharing == "shared" or schedule.instances > 1)
        return schedule if as_found and max(schedule.inputs) < len(self.feeds.files) else None

    def one_at_a_time(self, workload: Schedule | None, number: int) -> Failure | None:
        workload = workload or workloads(self._plan, self.feeds, self._size_of)[0][0]
        self.sessions.ready_for([workload])
        tasks = range(len(workload.calls))
        orders = [
            workload.in_order(tasks[:: 1 if (number + at) % 2 == 0 else -1]) for at in range(self.sessions.at_once())
        ]
        return next(filter(None, self.sessions.run(list(map(self._job, orders)))), None)


def _chained(chain: Sequence[Schedule]) -> Schedule:
    choices = (choice for task, one in enumerate(chain, 1) for choice in (one.choices[0], Choice(task)))
    return Schedule(chain[0].history, (chain[0].calls[0], *(one.calls[1] for one in chain)), tuple(choices))
